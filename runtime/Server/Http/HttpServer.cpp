#include "runtime/Server/Http/HttpServer.h"

#include <algorithm>
#include <event2/util.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <ranges>
#include <sys/resource.h>
#include <unistd.h>

namespace rlx::server {
namespace {

constexpr double kTimerSeconds = 0.1;
constexpr double kWarningIntervalSeconds = 60;
/// At the descriptor limit, a connection that is idle for longer is closed.
constexpr double kMinIdleSeconds = 1;
/// For connections to /health, and for files that the process opens later.
constexpr size_t kReservedDescriptorCount = 16;

size_t raiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  // macOS rejects an unlimited value.
  const rlimit raised{std::min<rlim_t>(limit.rlim_max, 1 << 20),
                      limit.rlim_max};
  if (raised.rlim_cur > limit.rlim_cur &&
      setrlimit(RLIMIT_NOFILE, &raised) == 0)
    return raised.rlim_cur;
  return limit.rlim_cur;
}

size_t computeMaxConnectionCount(size_t descriptorLimit) {
  std::error_code error;
  const size_t usedCount =
      std::distance(std::filesystem::directory_iterator("/dev/fd", error), {}) +
      kReservedDescriptorCount;
  return std::max(descriptorLimit, usedCount + 1) - usedCount;
}

void setSocketOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

void configureSocket(int socket) {
  evutil_make_socket_nonblocking(socket);
  evutil_make_socket_closeonexec(socket);
}

int createListener(const Address &address) {
  const int listener = ::socket(address.data()->sa_family, SOCK_STREAM, 0);
  setSocketOption(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (listener < 0 || bind(listener, address.data(), address.size()) != 0 ||
      listen(listener, SOMAXCONN) != 0) {
    const std::string cause = describeErrno();
    close(listener);
    fail({.hint = "choose another --host or --port"}, "cannot listen on {}: {}",
         address.getUrl(), cause);
  }
  configureSocket(listener);
  return listener;
}

void configureConnection(int socket) {
  configureSocket(socket);
  // Each token is sent immediately.
  setSocketOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // Otherwise the kernel would buffer megabytes for a stalled reader.
  setSocketOption(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 128 << 10);
  // Detects a client whose host disappears while nothing is sent to it.
  setSocketOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
#ifdef TCP_KEEPIDLE
  setSocketOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  setSocketOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
#endif
}

} // namespace

HttpServer::HttpServer(EventLoop &loop, const Address &address,
                       HttpHandler &handler)
    : loop(loop), handler(handler), descriptorLimit(raiseDescriptorLimit()),
      maxConnectionCount(computeMaxConnectionCount(descriptorLimit)),
      listener(createListener(address)),
      acceptEvent(loop, EventLoop::Event::Kind::Readable, listener,
                  [this] { acceptConnections(); }),
      timer(loop, EventLoop::Event::Kind::Timer, -1,
            [this] { checkConnections(); }) {
  acceptEvent.setEnabled(true);
  timer.startTimer(kTimerSeconds);
}

HttpServer::~HttpServer() {
  acceptEvent.setEnabled(false);
  close(listener);
}

void HttpServer::acceptConnections() {
  // Bounded, so that a flood of connections does not starve the open ones.
  for (int count = 0; count < 64; ++count) {
    const int socket = accept(listener, nullptr, nullptr);
    if (socket < 0 && errno != EMFILE && errno != ENFILE && errno != ENOBUFS &&
        errno != ENOMEM)
      return;
    if (socket < 0 || connections.size() >= maxConnectionCount)
      closeIdleConnections();
    // It would fail again immediately, so the timer resumes it.
    if (socket < 0)
      return acceptEvent.setEnabled(false);
    configureConnection(socket);
    const auto connection = std::make_shared<Connection>(*this, socket);
    connections[connection.get()] = connection;
  }
}

void HttpServer::closeIdleConnections() {
  if (!warningTime || warningTime->seconds() > kWarningIntervalSeconds) {
    warningTime.emplace();
    handler.logWarning(
        formatText("{} connections exhaust the limit of {} file descriptors, "
                   "so idle ones are closed; raise it with `ulimit -n`",
                   connections.size(), descriptorLimit));
  }
  for (auto next = connections.begin(); next != connections.end();) {
    Connection &connection = *next++->second;
    if (!connection.hasOpenRequest() &&
        connection.idleTime.seconds() > kMinIdleSeconds)
      connection.close();
  }
}

void HttpServer::checkConnections() {
  for (auto next = connections.begin(); next != connections.end();)
    next++->second->checkLiveness();
  acceptEvent.setEnabled(true);
}

void HttpServer::removeConnection(const Connection &connection) {
  // One of its own callbacks may be running, so a later task destroys it.
  loop.post([owner = std::move(connections.extract(&connection).mapped())] {});
  stopIfDrained();
}

size_t HttpServer::getOpenRequestCount() const {
  return std::ranges::count_if(std::views::values(connections),
                               &Connection::hasOpenRequest);
}

void HttpServer::drain() {
  draining = true;
  stopIfDrained();
}

void HttpServer::stopIfDrained() {
  if (draining && getOpenRequestCount() == 0)
    loop.stop();
}

} // namespace rlx::server
