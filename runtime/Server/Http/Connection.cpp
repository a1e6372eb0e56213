#include "runtime/Server/Http/Connection.h"

#include "runtime/Server/Http/HttpServer.h"

#include <array>
#include <charconv>
#include <ctime>
#include <unistd.h>

namespace rlx::server {
namespace {

constexpr size_t kMaxUnsentBytes = 64 << 10;
constexpr size_t kMaxPipelinedBytes = 256 << 10;
/// For the bodies that all connections are still receiving.
constexpr size_t kMaxReceivedBodyBytes = 256 << 20;
/// For a client that neither sends nor reads. It exceeds nginx's keep-alive
/// timeout, so that the proxy closes idle connections first.
constexpr double kIdleTimeoutSeconds = 75;
/// For a client that does not read while the server drains.
constexpr double kDrainTimeoutSeconds = 5;

bool isTransientErrno() { return errno == EAGAIN || errno == EINTR; }

const char *getReasonPhrase(int status) {
  constexpr auto kPhrases = std::to_array<std::pair<int, const char *>>(
      {{200, "OK"},
       {204, "No Content"},
       {400, "Bad Request"},
       {401, "Unauthorized"},
       {403, "Forbidden"},
       {404, "Not Found"},
       {405, "Method Not Allowed"},
       {413, "Content Too Large"},
       {415, "Unsupported Media Type"},
       {429, "Too Many Requests"},
       {431, "Request Header Fields Too Large"},
       {503, "Service Unavailable"}});
  for (const auto &[code, phrase] : kPhrases)
    if (code == status)
      return phrase;
  return "Internal Server Error";
}

std::string formatHttpDate() {
  const time_t now = std::time(nullptr);
  tm fields{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%a, %d %b %Y %T GMT",
                gmtime_r(&now, &fields));
  return text.data();
}

} // namespace

Connection::Connection(HttpServer &server, int socket)
    : server(server), socket(socket),
      readEvent(server.loop, EventLoop::Event::Kind::Readable, socket,
                [this] { receive(); }),
      writeEvent(server.loop, EventLoop::Event::Kind::Writable, socket, [this] {
        flush();
        if (hasFailed)
          close();
        else if (state == State::Flushing && output.empty())
          finishResponse();
        else if (isStreaming() && !isOutputFull())
          this->server.handler.onWritable();
      }) {
  parser.emplace(request);
  readEvent.setEnabled(true);
}

Connection::~Connection() {
  if (state == State::Closed)
    return;
  readEvent.setEnabled(false);
  writeEvent.setEnabled(false);
  ::close(socket);
}

void Connection::receive() {
  if (state == State::Closed)
    return;
  std::array<char, 64 << 10> buffer;
  const ssize_t size = recv(socket, buffer.data(), buffer.size(), 0);
  if (size < 0 && !isTransientErrno())
    return close();
  if (size == 0)
    return handleEndOfInput();
  if (size < 0 || state == State::Lingering)
    return;
  if (state == State::Receiving && parser->hasHeaders())
    idleTime = {};
  else if (state == State::Receiving && input.empty())
    requestTime = {};
  input.append(buffer.data(), size);
  if (state == State::Receiving)
    return parseInput();
  // Reading must continue, or a disconnect would go unseen. So this much
  // pipelined input is dropped, and the client sends it again on a new
  // connection.
  if (input.size() > kMaxPipelinedBytes) {
    isLastResponse = true;
    input.clear();
  }
}

/// The client has either disconnected, or closed only its own direction and
/// still reads. Only a write tells them apart, since the first answers it with
/// a reset. So this sends the next byte of the response early: the first of the
/// status line, or a leading zero of a chunk's size.
void Connection::handleEndOfInput() {
  if (!hasOpenRequest())
    return close();
  readEvent.setEnabled(false);
  if (std::exchange(hasInputEnded, true) || !output.empty())
    return;
  if (state == State::Handling) {
    enqueue("H");
    hasSentFirstByte = true;
  } else if (isStreaming() && request.isHttp11) {
    enqueue("0");
  }
  flush();
  checkLiveness();
}

void Connection::parseInput() {
  try {
    if (!parser->hasHeaders()) {
      parser->parse(input);
      if (!parser->hasHeaders())
        return;
      server.handler.onHeaders(*this);
      if (!parser->isComplete() && request.isHttp11 &&
          request.findHeader("expect")) {
        enqueue("HTTP/1.1 100 Continue\r\n\r\n");
        flush();
      }
    }
    parser->parse(input);
    server.receivedBodyBytes += request.body.size() - receivedBodyBytes;
    receivedBodyBytes = request.body.size();
    if (!parser->isComplete()) {
      if (server.receivedBodyBytes > kMaxReceivedBodyBytes)
        throw HttpError(
            503, "the server is receiving too many bodies; try again later");
      return;
    }
    resetParser();
    server.handler.onRequest(*this);
  } catch (...) {
    // The next request's start is unknown if this one was not read whole.
    isLastResponse = parser && (!parser->isComplete() || !parser->hasHeaders());
    resetParser();
    request.body = std::string();
    server.handler.onError(*this, convertCurrentException());
  }
}

void Connection::resetParser() {
  server.receivedBodyBytes -= std::exchange(receivedBodyBytes, 0);
  parser.reset();
  state = State::Handling;
}

void Connection::setHeader(std::string_view name, std::string_view value) {
  responseHeaders.append(name).append(": ").append(value).append("\r\n");
}

void Connection::writeHead(int status, std::string_view contentType) {
  isLastResponse |= !request.isKeepAlive || server.isDraining();
  setHeader("Date", formatHttpDate());
  if (!contentType.empty())
    setHeader("Content-Type", contentType);
  if (isLastResponse || !request.isHttp11)
    setHeader("Connection", isLastResponse ? "close" : "keep-alive");
  enqueue(formatText("HTTP/1.1 {} {}\r\n{}\r\n", status,
                     getReasonPhrase(status),
                     std::exchange(responseHeaders, ""))
              .substr(std::exchange(hasSentFirstByte, false)));
}

void Connection::send(int status, std::string_view contentType,
                      std::string body) {
  if (status != 204)
    setHeader("Content-Length", std::to_string(body.size()));
  writeHead(status, contentType);
  if (request.method != "HEAD")
    enqueue(std::move(body));
  endStream();
}

void Connection::beginStream(std::string_view contentType) {
  // Without chunks, only closing can end the body.
  if (request.isHttp11)
    setHeader("Transfer-Encoding", "chunked");
  else
    isLastResponse = true;
  writeHead(200, contentType);
  state = State::Streaming;
}

void Connection::write(std::string_view part) {
  if (part.empty())
    return;
  std::string chunk;
  chunk.reserve(part.size() + 20);
  if (request.isHttp11) {
    std::array<char, 16> digits;
    chunk
        .append(digits.data(),
                std::to_chars(digits.data(), digits.data() + digits.size(),
                              part.size(), 16)
                    .ptr)
        .append("\r\n");
  }
  enqueue(std::move(chunk.append(part).append(request.isHttp11 ? "\r\n" : "")));
  flush();
}

void Connection::endStream() {
  if (isStreaming() && request.isHttp11)
    enqueue("0\r\n\r\n");
  onDisconnect = nullptr;
  state = State::Flushing;
  flush();
  // Its callback starts the next request, once the handler has returned.
  writeEvent.activate();
}

bool Connection::isOutputFull() const {
  return hasFailed || unsentBytes >= kMaxUnsentBytes;
}

void Connection::enqueue(std::string bytes) {
  unsentBytes += bytes.size();
  if (output.empty())
    idleTime = {};
  if (!output.empty() && output.back().size() + bytes.size() < kMaxUnsentBytes)
    output.back() += bytes;
  else if (!bytes.empty())
    output.push_back(std::move(bytes));
}

void Connection::flush() {
  while (!output.empty() && !hasFailed) {
    const std::string &front = output.front();
    const ssize_t size = ::send(socket, front.data() + outputOffset,
                                front.size() - outputOffset, MSG_NOSIGNAL);
    if (size < 0) {
      hasFailed = !isTransientErrno();
      break;
    }
    idleTime = {};
    unsentBytes -= size;
    outputOffset += size;
    if (outputOffset == front.size()) {
      output.pop_front();
      outputOffset = 0;
    }
  }
  // A socket that has failed is writable, so that callback closes it.
  writeEvent.setEnabled(!output.empty());
}

void Connection::finishResponse() {
  idleTime = requestTime = {};
  request = {};
  if (isLastResponse) {
    state = State::Lingering;
    input.clear();
    shutdown(socket, SHUT_WR);
  } else {
    state = State::Receiving;
    parser.emplace(request);
    parseInput();
  }
  // If the input has ended, this reads its end again.
  hasInputEnded = false;
  readEvent.setEnabled(true);
  server.stopIfDrained();
}

void Connection::checkLiveness() {
  if (state == State::Closed)
    return;
  // After the end of the input, no event reports a reset.
  if (hasInputEnded) {
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) != 0 || error)
      return close();
  }
  if ((!output.empty() || !hasOpenRequest()) &&
      idleTime.seconds() > (server.isDraining() && hasOpenRequest()
                                ? kDrainTimeoutSeconds
                                : kIdleTimeoutSeconds))
    close();
}

void Connection::close() {
  if (state == State::Closed)
    return;
  resetParser();
  state = State::Closed;
  output.clear();
  readEvent.setEnabled(false);
  writeEvent.setEnabled(false);
  ::close(socket);
  if (const auto callback = std::exchange(onDisconnect, nullptr))
    callback();
  server.removeConnection(*this);
}

} // namespace rlx::server
