#include "runtime/Server/Http/RequestParser.h"

#include "runtime/Server/Http/HttpError.h"

// Valid input fails one of Beast's assertions: an empty chunked body that
// arrives in two parts. Its checks of the input do not depend on them.
#define BOOST_DISABLE_ASSERTS

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <charconv>

namespace rlx::server {
namespace {

namespace http = boost::beast::http;

std::string decodePath(std::string_view target) {
  // A request to a proxy names the scheme and the host too.
  if (const size_t scheme = target.find("://");
      !target.starts_with('/') && scheme != std::string_view::npos)
    target.remove_prefix(std::min(target.find('/', scheme + 3), target.size()));
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t index = 0; index < target.size(); ++index) {
    uint8_t byte = target[index];
    if (byte == '%' && index + 2 < target.size()) {
      const char *digits = &target[index + 1];
      if (std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2)
        index += 2;
      else
        byte = '%';
    }
    path += char(byte);
  }
  return path;
}

[[noreturn]] void throwParseError(const boost::beast::error_code &error) {
  if (error == http::error::body_limit)
    throw HttpError(413,
                    formatText("the body exceeds the limit of {} MiB",
                               RequestParser::kMaxBodyBytes >> 20),
                    "", "request_too_large");
  if (error == http::error::header_limit)
    throw HttpError(431, formatText("the headers exceed the limit of {} KiB",
                                    RequestParser::kMaxHeaderBytes >> 10));
  throw HttpError(400, "the request is not valid HTTP/1.1: " + error.message());
}

} // namespace

class RequestParser::BeastParser final : public http::basic_parser<true> {
public:
  explicit BeastParser(HttpRequest &request) : request(request) {
    header_limit(kMaxHeaderBytes);
    body_limit(kMaxBodyBytes);
  }

private:
  using Text = boost::beast::string_view;
  using Status = boost::beast::error_code;

  void on_request_impl(http::verb, Text method, Text target, int version,
                       Status &) override {
    request.method = method;
    request.path = decodePath({target.data(), target.size()});
    request.isHttp11 = version >= 11;
  }
  void on_field_impl(http::field, Text name, Text value, Status &) override {
    // Trailers are dropped, since access control has seen only the headers.
    if (!hasSeenHeaders)
      request.headers.emplace_back(toLowerCase({name.data(), name.size()}),
                                   value);
  }
  void on_header_impl(Status &status) override {
    hasSeenHeaders = true;
    // The body's length would be ambiguous.
    if (request.findHeader("transfer-encoding") && !chunked())
      status = http::error::bad_transfer_encoding;
  }
  size_t on_body_impl(Text part, Status &) override {
    request.body.append(part.data(), part.size());
    return part.size();
  }
  size_t on_chunk_body_impl(uint64_t, Text part, Status &status) override {
    return on_body_impl(part, status);
  }
  void on_response_impl(int, Text, int, Status &) override {}
  void on_body_init_impl(const boost::optional<uint64_t> &, Status &) override {
  }
  void on_chunk_header_impl(uint64_t, Text, Status &) override {}
  void on_finish_impl(Status &) override {}

  friend RequestParser;
  HttpRequest &request;
  size_t headerBytes = 0;
  bool hasSeenHeaders = false;
};

std::string toLowerCase(std::string_view text) {
  std::string lowered(text);
  for (char &character : lowered)
    if (character >= 'A' && character <= 'Z')
      character += 'a' - 'A';
  return lowered;
}

std::optional<std::string_view>
HttpRequest::findHeader(std::string_view name) const {
  for (const auto &[key, value] : headers)
    if (key == name)
      return value;
  return std::nullopt;
}

RequestParser::RequestParser(HttpRequest &request)
    : parser(std::make_unique<BeastParser>(request)) {}
RequestParser::~RequestParser() = default;

bool RequestParser::hasHeaders() const { return parser->hasSeenHeaders; }
bool RequestParser::isComplete() const { return parser->is_done(); }

void RequestParser::parse(std::string &input) {
  // Some clients end the previous body with an empty line.
  if (!parser->got_some())
    input.erase(0, input.find_first_not_of("\r\n"));
  const bool hadHeaders = hasHeaders();
  size_t offset = 0;
  while (offset < input.size() && !isComplete() && hasHeaders() == hadHeaders) {
    boost::beast::error_code error;
    offset += parser->put(
        boost::asio::const_buffer(&input[offset], input.size() - offset),
        error);
    if (error == http::error::need_more) {
      // Beast limits neither a chunk's header nor the trailers.
      if (input.size() - offset > kMaxHeaderBytes)
        throwParseError(http::error::header_limit);
      break;
    }
    if (error)
      throwParseError(error);
  }
  // Beast's limit applies to each call, and not to their sum.
  parser->headerBytes += hadHeaders ? 0 : offset;
  if (parser->headerBytes > kMaxHeaderBytes)
    throwParseError(http::error::header_limit);
  input.erase(0, offset);
  if (hasHeaders())
    parser->request.isKeepAlive = parser->keep_alive();
}

} // namespace rlx::server
