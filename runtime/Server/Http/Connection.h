#pragma once

#include "runtime/Server/Http/EventLoop.h"
#include "runtime/Server/Http/RequestParser.h"
#include "runtime/Support/Stopwatch.h"

#include <deque>

namespace rlx::server {

class HttpServer;

/// A client's socket, which carries one request and its response at a time.
/// The handler may use it from `onRequest` until it completes the response or
/// `onDisconnect` runs. No method of the response calls the handler back.
class Connection {
public:
  Connection(HttpServer &server, int socket);
  Connection(const Connection &) = delete;
  ~Connection();

  HttpRequest &getRequest() { return request; }
  /// Since the request's first byte.
  double getElapsedSeconds() const { return requestTime.seconds(); }

  void setHeader(std::string_view name, std::string_view value);
  /// Sends a whole response.
  void send(int status, std::string_view contentType, std::string body);
  /// Streams a response with status 200.
  void beginStream(std::string_view contentType);
  void write(std::string_view part);
  void endStream();
  bool isStreaming() const { return state == State::Streaming; }
  /// Whether the writer of a stream should pause until `onWritable`.
  bool isOutputFull() const;

  /// Called if the connection closes before the response is complete.
  std::function<void()> onDisconnect;

private:
  friend HttpServer;

  enum class State : uint8_t {
    Receiving,
    /// The handler has the request, and has sent nothing.
    Handling,
    Streaming,
    /// The response is complete, and waits in `output`.
    Flushing,
    /// The last response is sent. Input is discarded until the client closes,
    /// since closing with unread input would reset the connection.
    Lingering,
    Closed
  };

  bool hasOpenRequest() const {
    return state == State::Handling || state == State::Streaming ||
           state == State::Flushing;
  }
  void receive();
  void handleEndOfInput();
  void parseInput();
  void resetParser();
  void writeHead(int status, std::string_view contentType);
  void enqueue(std::string bytes);
  void flush();
  void finishResponse();
  /// Closes the connection if it has failed or timed out.
  void checkLiveness();
  void close();

  HttpServer &server;
  int socket;
  State state = State::Receiving;
  EventLoop::Event readEvent;
  EventLoop::Event writeEvent;
  /// Since bytes last moved, or the state changed.
  Stopwatch idleTime;
  Stopwatch requestTime;

  std::string input;
  bool hasInputEnded = false;
  HttpRequest request;
  std::optional<RequestParser> parser;
  /// This connection's part of `HttpServer::receivedBodyBytes`.
  size_t receivedBodyBytes = 0;

  std::string responseHeaders;
  std::deque<std::string> output;
  /// The part of `output.front()` that is sent.
  size_t outputOffset = 0;
  size_t unsentBytes = 0;
  bool hasSentFirstByte = false;
  bool hasFailed = false;
  bool isLastResponse = false;
};

} // namespace rlx::server
