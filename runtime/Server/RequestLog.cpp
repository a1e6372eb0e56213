#include "runtime/Server/RequestLog.h"

#include "runtime/Server/Protocols/JsonText.h"

#include <cmath>
#include <ctime>

namespace rlx::server {

std::string toAsciiJson(const Json &json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true,
                   Json::error_handler_t::replace);
}

std::string formatRequestLog(Connection &connection,
                             const RequestLogEntry &entry) {
  constexpr size_t kMaxFieldBytes = 128;
  const auto roundSeconds = [](double seconds) {
    return std::round(seconds * 1e3) / 1e3;
  };
  const HttpRequest &request = connection.getRequest();
  Json line = {{"time", formatTimestamp(std::time(nullptr))},
               {"method", request.method.substr(0, kMaxFieldBytes)},
               {"path", request.path.substr(0, kMaxFieldBytes)},
               {"status", entry.status},
               {"seconds", roundSeconds(connection.getElapsedSeconds())}};
  if (entry.keyNumber > 0)
    line["key"] = entry.keyNumber;
  // A message may quote the request, so only these fields are logged.
  if (entry.error && !entry.error->param.empty())
    line["param"] = entry.error->param.substr(0, kMaxFieldBytes);
  if (entry.error && !entry.error->apiCode.empty())
    line["code"] = entry.error->apiCode;
  if (entry.active) {
    const Response &response = entry.active->getResponse();
    if (!response.writer->id.empty())
      line["id"] = response.writer->id;
    line["model"] = response.prepared.model.name;
    line["prompt_tokens"] = response.usage.promptTokenCount;
    line["cached_tokens"] = response.usage.cachedTokenCount;
    line["completion_tokens"] = response.usage.completionTokenCount;
    if (entry.active->firstTokenSeconds)
      line["first_token_seconds"] =
          roundSeconds(*entry.active->firstTokenSeconds);
  }
  std::string text = toAsciiJson(line);
  if (!entry.quotedBody.empty()) {
    text.pop_back();
    appendAll(text, R"(,"body":)", entry.quotedBody, "}");
  }
  return text;
}

} // namespace rlx::server
