#include "runtime/Server/Http/Address.h"

#include "runtime/Support/Error.h"

#include <arpa/inet.h>
#include <array>
#include <cstring>
#include <netdb.h>

namespace rlx::server {

bool isLoopbackLiteral(const std::string &host) {
  in_addr ipv4{};
  in6_addr ipv6{};
  return (inet_pton(AF_INET, host.c_str(), &ipv4) == 1 &&
          ntohl(ipv4.s_addr) >> 24 == IN_LOOPBACKNET) ||
         (inet_pton(AF_INET6, host.c_str(), &ipv6) == 1 &&
          IN6_IS_ADDR_LOOPBACK(&ipv6));
}

Address::Address(const std::string &host, uint16_t port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo *found = nullptr;
  // Clients try either family for this name, but many scripts use 127.0.0.1.
  if (const int status =
          getaddrinfo(host == "localhost" ? "127.0.0.1" : host.c_str(),
                      std::to_string(port).c_str(), &hints, &found))
    fail({.hint = "give --host an address of this machine"},
         "cannot listen on '{}': {}", host, gai_strerror(status));
  length = found->ai_addrlen;
  std::memcpy(&storage, found->ai_addr, length);
  freeaddrinfo(found);
}

Address::Address(int socket) {
  if (getsockname(socket, reinterpret_cast<sockaddr *>(&storage), &length) != 0)
    fail({.code = ErrorCode::SystemFailure},
         "cannot read a socket's address: {}", describeErrno());
}

std::pair<std::string, std::string> Address::getHostAndPort() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(data(), length, host.data(), host.size(), port.data(),
              port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), port.data()};
}

bool Address::isLoopback() const {
  return isLoopbackLiteral(getHostAndPort().first);
}

std::string Address::getUrl() const {
  const auto [host, port] = getHostAndPort();
  return "http://" + (storage.ss_family == AF_INET6 ? "[" + host + "]" : host) +
         ":" + port;
}

} // namespace rlx::server
