#include "tools/rlxc/HubClient.h"

#include "lib/Support/Subprocess.h"
#include "runtime/Support/Error.h"
#include "tools/rlx/Console.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

#include <fstream>
#include <future>
#include <thread>

namespace rlx::tool {
namespace {

namespace fs = std::filesystem;
using llvm::StringRef;

constexpr int kMaxRetryCount = 5;
constexpr uint64_t kMaxRetryDelaySeconds = 300;
constexpr uint64_t kDefaultTimeoutSeconds = 10;
constexpr int kCurlWriteError = 23, kCurlRangeError = 33;
/// Name resolution, connection, HTTP/2, truncation, timeout and TLS handshake.
constexpr std::array kTransientCurlErrors = {5,  6,  7,  16, 18, 28,
                                             35, 52, 55, 56, 92};

/// curl parses the response, and prints one of these on each line.
enum Field : uint8_t {
  Status,
  RedirectUrl,
  Etag,
  LinkedEtag,
  ContentLength,
  LinkedSize,
  Commit,
  HubErrorCode,
  RetryAfter,
  FieldCount
};
constexpr const char *kWriteOut =
    "%{http_code}\n%{redirect_url}\n%header{etag}\n%header{x-linked-etag}\n"
    "%header{content-length}\n%header{x-linked-size}\n%header{x-repo-commit}\n"
    "%header{x-error-code}\n%header{retry-after}";

std::string getVariable(const char *name, const std::string &fallback = "") {
  const std::string value = llvm::sys::Process::GetEnv(name).value_or("");
  return value.empty() ? fallback : value;
}

bool isVariableTrue(const char *name) {
  return llvm::is_contained({"1", "on", "yes", "true"},
                            StringRef(StringRef(getVariable(name)).lower()));
}

std::optional<uint64_t> parseUnsigned(StringRef text) {
  uint64_t value = 0;
  return text.getAsInteger(10, value) ? std::nullopt : std::optional(value);
}

/// Empty unless `text` is `digitCount` hexadecimal digits.
std::string parseHash(StringRef text, size_t digitCount) {
  return text.size() == digitCount && llvm::all_of(text, llvm::isHexDigit)
             ? text.lower()
             : "";
}

/// From the environment, else from the file that `hf auth login` writes.
std::string findToken() {
  if (isVariableTrue("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
    return "";
  std::string token =
      getVariable("HF_TOKEN", getVariable("HUGGING_FACE_HUB_TOKEN"));
  if (StringRef(token).trim().empty()) {
    const std::string home = getVariable(
        "HF_HOME", getVariable("XDG_CACHE_HOME", "~/.cache") + "/huggingface");
    llvm::SmallString<128> path;
    llvm::sys::fs::expand_tilde(getVariable("HF_TOKEN_PATH", home + "/token"),
                                path);
    std::getline(std::ifstream(path.c_str()), token);
  }
  // A line break would end the header.
  std::erase_if(token, llvm::isSpace);
  return token;
}

uint64_t getFileSize(const fs::path &file) {
  std::error_code error;
  const uint64_t size = fs::file_size(file, error);
  return error ? 0 : size;
}

/// Waits 0, 1, 2, 4 and then 8 seconds, or as long as the hub asks.
void waitBeforeRetry(const std::string &resource, const HubResponse &response,
                     int retryIndex) {
  const uint64_t seconds =
      std::min(response.retryAfterSeconds.value_or((1U << retryIndex) / 2),
               kMaxRetryDelaySeconds);
  logWarning(formatText("{}: {}; retrying in {} s", resource,
                        response.describeFailure(), seconds));
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
}

} // namespace

bool isHubOffline() {
  return isVariableTrue(getVariable("HF_HUB_OFFLINE").empty()
                            ? "TRANSFORMERS_OFFLINE"
                            : "HF_HUB_OFFLINE");
}

bool HubResponse::isTransientFailure() const {
  return status == 408 || status == 429 || status >= 500 ||
         (status < 400 && llvm::is_contained(kTransientCurlErrors, curlStatus));
}

std::string HubResponse::describeFailure() const {
  if (status < 400)
    return curlMessage;
  return formatText("the hub returned HTTP {}{}", status,
                    errorCode.empty() ? "" : " (" + errorCode + ")");
}

HubClient::HubClient()
    : endpoint(StringRef(getVariable("HF_ENDPOINT", "https://huggingface.co"))
                   .rtrim('/')),
      token(findToken()) {}

std::string HubClient::getHint(const HubResponse &response) const {
  const std::string login =
      token.empty() ? "run `hf auth login` or set HF_TOKEN"
                    : "check that your token is valid and has access";
  if (response.errorCode == "GatedRepo")
    return "request access on the model's page, and " + login;
  if (response.errorCode == "RevisionNotFound")
    return "check the revision";
  if (response.errorCode == "RepoNotFound" || response.status == 401 ||
      response.status == 403)
    return "check the repository's name; if it is private, " + login;
  if (response.status == 404)
    return "check the file's name";
  if (response.curlStatus == kCurlWriteError)
    return "free disk space, or set XDG_CACHE_HOME";
  return response.status >= 400 ? "try again later"
                                : "check the network, and HF_ENDPOINT if set";
}

HubResponse HubClient::runCurl(const std::string &url,
                               const char *timeoutVariable,
                               std::vector<std::string> arguments) const {
  const auto curl = llvm::sys::findProgramByName("curl");
  if (!curl)
    fail({.hint = "install it, or give a local file"},
         "{}: downloading needs curl", url);
  // In a file, because any user can read a process's arguments. curl does not
  // forward this header when a redirect changes the host.
  const TemporaryFile headers(token.empty() ? ""
                                            : "Authorization: Bearer " + token);
  const TemporaryFile output, errors;
  // curl rejects a timeout whose milliseconds overflow.
  const std::string timeout = std::to_string(
      std::clamp<uint64_t>(parseUnsigned(getVariable(timeoutVariable))
                               .value_or(kDefaultTimeoutSeconds),
                           1, INT32_MAX / 1000));
  arguments.insert(arguments.begin(),
                   {*curl, "--fail", "--globoff", "--no-progress-meter",
                    "--header", "@" + headers.path, "--connect-timeout",
                    timeout, "--speed-limit", "1", "--speed-time", timeout,
                    "--write-out", kWriteOut, "--url", url});
  HubResponse response;
  response.curlStatus = llvm::sys::ExecuteAndWait(
      *curl, std::vector<StringRef>(arguments.begin(), arguments.end()),
      std::nullopt, {"", output.path, errors.path});
  response.curlMessage = StringRef(errors.read()).split('\n').first.str();

  const std::string text = output.read();
  llvm::SmallVector<StringRef> fields;
  StringRef(text).split(fields, '\n');
  fields.resize(FieldCount);
  if (fields[Etag] == "%header{etag}")
    fail({.hint = "update it, or give a local file"},
         "{}: downloading needs curl 7.84 or later", url);
  response.status = parseUnsigned(fields[Status]).value_or(0);
  response.redirectUrl = fields[RedirectUrl];
  response.etag = fields[fields[LinkedEtag].empty() ? Etag : LinkedEtag];
  response.size = parseUnsigned(fields[LinkedSize]);
  if (!response.size && response.redirectUrl.empty())
    response.size = parseUnsigned(fields[ContentLength]);
  // A plain ETag may be any hash.
  response.sha256 = parseHash(fields[LinkedEtag].ltrim("W/").trim('"'), 64);
  response.commit = parseHash(fields[Commit], 40);
  response.errorCode = fields[HubErrorCode];
  response.retryAfterSeconds = parseUnsigned(fields[RetryAfter]);
  return response;
}

HubResponse HubClient::fetchMetadata(const std::string &resource,
                                     bool shouldRetry) const {
  constexpr int kMaxRedirectCount = 10;
  std::string url = endpoint + "/" + resource;
  for (int retryCount = 0, redirectCount = 0;;) {
    // The token goes only to the endpoint.
    HubClient client = *this;
    if (!url.starts_with(endpoint + "/"))
      client.token.clear();
    HubResponse response = client.runCurl(
        url, "HF_HUB_ETAG_TIMEOUT",
        {"--head", "--proto", "=http,https", "--output", "/dev/null"});
    if (response.isTransientFailure() && shouldRetry &&
        retryCount < kMaxRetryCount) {
      waitBeforeRetry(resource, response, retryCount++);
      continue;
    }
    // The redirect to a large file's storage carries that file's metadata.
    if (!response.isSuccess() || response.redirectUrl.empty() ||
        !response.sha256.empty())
      return response;
    if (++redirectCount > kMaxRedirectCount)
      fail({.hint = "check HF_ENDPOINT"}, "{}: too many redirects", url);
    url = response.redirectUrl;
  }
}

HubResponse HubClient::download(const std::string &resource,
                                const fs::path &file,
                                std::optional<uint64_t> size) const {
  if (!size || getFileSize(file) > *size)
    fs::remove(file);
  ProgressBar bar("downloading " + fs::path(resource).filename().string());
  uint64_t maxReachedSize = getFileSize(file);
  for (int retryCount = 0;;) {
    const uint64_t startSize = getFileSize(file);
    if (startSize > 0 && startSize == size)
      return {};
    auto transfer = std::async(std::launch::async, [&] {
      return runCurl(endpoint + "/" + resource, "HF_HUB_DOWNLOAD_TIMEOUT",
                     {"--location", "--continue-at", "-", "--output", file});
    });
    while (transfer.wait_for(std::chrono::milliseconds(100)) !=
           std::future_status::ready)
      bar.update(getFileSize(file) - startSize, size ? *size - startSize : 0);
    const HubResponse response = transfer.get();
    if (response.curlStatus == kCurlRangeError && startSize > 0) {
      // The server cannot resume.
      fs::remove(file);
      continue;
    }
    if (getFileSize(file) > maxReachedSize) {
      maxReachedSize = getFileSize(file);
      retryCount = 0;
    }
    if (!response.isTransientFailure() || retryCount == kMaxRetryCount)
      return response;
    waitBeforeRetry(resource, response, retryCount++);
  }
}

} // namespace rlx::tool
