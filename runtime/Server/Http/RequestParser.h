// HTTP/1.1 requests, parsed by Boost.Beast. Only RequestParser.cpp includes it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace rlx::server {

struct HttpRequest {
  /// `name` is in lower case.
  std::optional<std::string_view> findHeader(std::string_view name) const;

  std::string method;
  /// Percent-decoded, without the query.
  std::string path;
  /// Names are in lower case.
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;
  /// False for HTTP/1.0, which has no chunked encoding.
  bool isHttp11 = false;
  bool isKeepAlive = false;
};

/// Parses one request incrementally.
class RequestParser {
public:
  static constexpr size_t kMaxHeaderBytes = 64 << 10;
  static constexpr size_t kMaxBodyBytes = 8 << 20;

  /// Fills in `request`, which must outlive the parser.
  explicit RequestParser(HttpRequest &request);
  ~RequestParser();

  /// Removes from `input` the bytes that it parses. It stops once after the
  /// headers, and at the end of the request. Throws `HttpError`.
  void parse(std::string &input);
  bool hasHeaders() const;
  bool isComplete() const;

private:
  class BeastParser;
  std::unique_ptr<BeastParser> parser;
};

/// Lowers ASCII letters only.
std::string toLowerCase(std::string_view text);

} // namespace rlx::server
