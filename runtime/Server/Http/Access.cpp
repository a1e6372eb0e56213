#include "runtime/Server/Http/Access.h"

#include "runtime/Server/Http/Address.h"
#include "runtime/Server/Http/HttpError.h"

#include <algorithm>

namespace rlx::server {
namespace {

bool isLoopbackHost(std::string_view header) {
  const std::string host = toLowerCase(
      header.starts_with('[') ? header.substr(1, header.find(']') - 1)
                              : header.substr(0, header.find(':')));
  return host == "localhost" || isLoopbackLiteral(host);
}

/// The running time depends only on the length of `candidate`.
bool isEqualInConstantTime(std::string_view candidate, std::string_view key) {
  volatile int difference = candidate.size() != key.size();
  for (size_t index = 0; index < candidate.size(); ++index)
    difference = difference | (candidate[index] ^ key[index % key.size()]);
  return !difference;
}

std::string_view getBearerToken(const HttpRequest &request) {
  constexpr std::string_view kScheme = "bearer ";
  const auto header = request.findHeader("authorization").value_or("");
  return toLowerCase(header).starts_with(kScheme)
             ? header.substr(kScheme.size())
             : "";
}

} // namespace

std::string_view AccessPolicy::checkOrigin(const HttpRequest &request) const {
  // With DNS rebinding, a page appears to have the server's own origin, but it
  // cannot know an API key.
  const auto host = request.findHeader("host");
  if (keys.empty() && host && !isLoopbackHost(*host))
    throw HttpError(
        403,
        "without an API key, Host must be localhost or a loopback address");
  const auto origin = request.findHeader("origin");
  if (!origin)
    return "";
  const std::string name = toLowerCase(*origin);
  const bool isOwnOrigin = host && (name == "http://" + toLowerCase(*host) ||
                                    name == "https://" + toLowerCase(*host));
  if (!(hasChatPage && isOwnOrigin) &&
      !std::ranges::contains(allowedOrigins, name) &&
      !std::ranges::contains(allowedOrigins, "*"))
    throw HttpError(403, "requests from this web page are refused; name its "
                         "origin in the server's --allow-origin");
  return *origin;
}

size_t AccessPolicy::checkApiKey(const HttpRequest &request) const {
  size_t keyNumber = 0;
  // Anthropic's clients send the first header, and may send both.
  for (const std::string_view candidate :
       {request.findHeader("x-api-key").value_or(""), getBearerToken(request)})
    for (size_t index = 0; index < keys.size(); ++index)
      if (isEqualInConstantTime(candidate, keys[index]))
        keyNumber = index + 1;
  if (keyNumber == 0 && !keys.empty())
    throw HttpError(
        401,
        "the API key is missing or wrong; send 'Authorization: Bearer KEY'", "",
        "invalid_api_key");
  return keyNumber;
}

} // namespace rlx::server
