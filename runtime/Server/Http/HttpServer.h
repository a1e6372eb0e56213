// Accepts connections. All of it runs on the event loop's thread.
#pragma once

#include "runtime/Server/Http/Address.h"
#include "runtime/Server/Http/Connection.h"
#include "runtime/Server/Http/HttpError.h"

#include <map>

namespace rlx::server {

class HttpHandler {
public:
  /// Throws to reject a request without reading its body.
  virtual void onHeaders(Connection &connection) = 0;
  /// Responds now or later, or throws.
  virtual void onRequest(Connection &connection) = 0;
  /// Responds to a malformed request, or to what the two above threw.
  virtual void onError(Connection &connection, const HttpError &error) = 0;
  /// Some stream's output may no longer be full.
  virtual void onWritable() = 0;
  virtual void logWarning(std::string_view message) = 0;

protected:
  ~HttpHandler() = default;
};

class HttpServer {
public:
  /// Raises the process's soft descriptor limit to its hard limit.
  HttpServer(EventLoop &loop, const Address &address, HttpHandler &handler);
  ~HttpServer();

  /// Includes the bound port.
  std::string getUrl() const { return Address(listener).getUrl(); }
  size_t getConnectionCount() const { return connections.size(); }
  /// Whether the remaining descriptors must be kept for short requests.
  bool isNearDescriptorLimit() const {
    return connections.size() > maxConnectionCount;
  }
  size_t getOpenRequestCount() const;
  /// Disables keep-alive, and stops the loop once every response is sent.
  void drain();
  bool isDraining() const { return draining; }

private:
  friend Connection;

  void acceptConnections();
  void closeIdleConnections();
  void checkConnections();
  void removeConnection(const Connection &connection);
  void stopIfDrained();

  EventLoop &loop;
  HttpHandler &handler;
  const size_t descriptorLimit;
  const size_t maxConnectionCount;
  const int listener;
  EventLoop::Event acceptEvent;
  EventLoop::Event timer;
  std::map<const Connection *, std::shared_ptr<Connection>> connections;
  size_t receivedBodyBytes = 0;
  /// Since the last warning about the descriptor limit.
  std::optional<Stopwatch> warningTime;
  bool draining = false;
};

} // namespace rlx::server
