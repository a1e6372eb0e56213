#pragma once

#include <cstdint>
#include <string>
#include <sys/socket.h>

namespace rlx::server {

/// An address to listen on.
class Address {
public:
  /// Throws `Error` if `host` does not resolve.
  Address(const std::string &host, uint16_t port);
  /// A socket's bound address.
  explicit Address(int socket);

  bool isLoopback() const;
  std::string getUrl() const;
  const sockaddr *data() const {
    return reinterpret_cast<const sockaddr *>(&storage);
  }
  socklen_t size() const { return length; }

private:
  /// Both are numeric.
  std::pair<std::string, std::string> getHostAndPort() const;

  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
};

/// Whether `host` is a numeric loopback address.
bool isLoopbackLiteral(const std::string &host);

} // namespace rlx::server
