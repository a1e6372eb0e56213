// HTTP requests to a Hugging Face hub, through the `curl` program. It reads the
// same environment variables as huggingface_hub.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace rlx::tool {

/// The outcome of one request.
struct HubResponse {
  bool isSuccess() const { return curlStatus == 0 && status < 400; }
  /// Whether the same request may succeed later.
  bool isTransientFailure() const;
  std::string describeFailure() const;

  int curlStatus = 0;
  std::string curlMessage;
  /// The HTTP status, or 0 if there was no response.
  int status = 0;
  std::string redirectUrl;
  /// Of the large file behind a redirect, if there is one.
  std::string etag;
  std::optional<uint64_t> size;
  /// Empty unless the hub states it.
  std::string sha256;
  std::string commit;
  /// X-Error-Code, such as "GatedRepo".
  std::string errorCode;
  std::optional<uint64_t> retryAfterSeconds;
};

class HubClient {
public:
  HubClient();

  /// Sends HEAD for `resource`, a path below the endpoint.
  HubResponse fetchMetadata(const std::string &resource,
                            bool shouldRetry) const;
  /// Appends the missing bytes to `file`, and resumes after transient failures.
  HubResponse download(const std::string &resource,
                       const std::filesystem::path &file,
                       std::optional<uint64_t> size) const;
  /// What the user can do about a failed request.
  std::string getHint(const HubResponse &response) const;

private:
  HubResponse runCurl(const std::string &url, const char *timeoutVariable,
                      std::vector<std::string> arguments) const;

  std::string endpoint;
  std::string token;
};

/// Whether HF_HUB_OFFLINE forbids requests.
bool isHubOffline();

} // namespace rlx::tool
