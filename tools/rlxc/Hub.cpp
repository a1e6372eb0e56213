// The download cache: REPOSITORY/REVISION/FILE, with its ETag in FILE.etag. A
// download in progress is FILE.HASH.incomplete, where HASH identifies the ETag.
#include "tools/rlxc/Hub.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/OutputFile.h"
#include "tools/rlx/Console.h"
#include "tools/rlxc/HubClient.h"
#include "tools/rlxc/Sha256.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/xxhash.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fstream>
#include <sys/file.h>
#include <unistd.h>

namespace rlx::tool {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartialSuffix = ".incomplete";

struct RemoteFile {
  fs::path cachePath;
  /// Below the hub's endpoint.
  std::string resource;
  HubResponse metadata;
};

/// Makes concurrent bakes wait for one download. curl inherits the lock, so it
/// stays held if only this process is killed.
class DirectoryLock {
public:
  explicit DirectoryLock(const fs::path &directory) {
    fs::create_directories(directory);
    // NFS locks only files that are open for writing.
    descriptor = open((directory / ".lock").c_str(), O_RDWR | O_CREAT, 0666);
    if (descriptor < 0)
      fail({.code = ErrorCode::SystemFailure,
            .file = directory,
            .hint = "set XDG_CACHE_HOME"},
           "cannot write to it: {}", describeErrno());
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      logInfo("waiting for another download to " + directory.string());
      flock(descriptor, LOCK_EX);
    }
  }
  DirectoryLock(const DirectoryLock &) = delete;
  ~DirectoryLock() { close(descriptor); }

private:
  int descriptor;
};

fs::path getEtagPath(const RemoteFile &file) {
  return file.cachePath.string() + ".etag";
}

fs::path getPartialPath(const RemoteFile &file) {
  return fmt::format("{}.{:016x}{}", file.cachePath.string(),
                     llvm::xxh3_64bits(file.metadata.etag), kPartialSuffix);
}

bool hasExpectedSize(const fs::path &path, const HubResponse &metadata) {
  return fs::exists(path) &&
         (!metadata.size || fs::file_size(path) == *metadata.size);
}

bool isCacheCurrent(const RemoteFile &file) {
  std::string etag;
  std::getline(std::ifstream(getEtagPath(file)), etag);
  return !etag.empty() && etag == file.metadata.etag &&
         hasExpectedSize(file.cachePath, file.metadata);
}

/// Removes the partial downloads that cannot be resumed.
void removeStalePartials(const RemoteFile &file) {
  for (const fs::path &path :
       fs::directory_iterator(file.cachePath.parent_path()))
    if (path.native().starts_with(file.cachePath.native() + ".") &&
        path.extension() == kPartialSuffix &&
        (path != getPartialPath(file) || file.metadata.etag.empty()))
      fs::remove(path);
}

[[noreturn]] void failRequest(const std::string &input, const HubClient &client,
                              const HubResponse &response) {
  fail({.code = response.status / 100 == 4 ? ErrorCode::InvalidInput
                                           : ErrorCode::SystemFailure,
        .file = input,
        .hint = client.getHint(response)},
       "{}", response.describeFailure());
}

/// Leaves a verified copy at the partial path.
void downloadAndVerify(const std::string &input, const HubClient &client,
                       const RemoteFile &file) {
  const fs::path path = getPartialPath(file);
  const HubResponse &metadata = file.metadata;
  removeStalePartials(file);
  if (const HubResponse response =
          client.download(file.resource, path, metadata.size);
      !response.isSuccess())
    failRequest(input, client, response);
  const bool isSizeCorrect = hasExpectedSize(path, metadata);
  if (!isSizeCorrect || (!metadata.sha256.empty() &&
                         computeFileSha256(path) != metadata.sha256)) {
    fs::remove(path);
    fail({.code = ErrorCode::SystemFailure, .file = input, .hint = "try again"},
         "the download of {} does not have the {} that the hub states",
         file.cachePath.filename(), isSizeCorrect ? "SHA-256" : "size");
  }
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  fsync(descriptor);
  close(descriptor);
  logInfo("downloaded " + file.resource);
}

void updateCache(const std::string &input, const HubClient &client,
                 std::vector<RemoteFile> files) {
  std::erase_if(files, isCacheCurrent);
  if (files.empty())
    return;
  const DirectoryLock lock(files.front().cachePath.parent_path());
  std::erase_if(files, isCacheCurrent);
  for (const RemoteFile &file : files)
    downloadAndVerify(input, client, file);
  // An interruption must not leave a complete set of old and new shards.
  for (const RemoteFile &file : files)
    fs::remove(file.cachePath);
  for (const RemoteFile &file : files) {
    OutputFile etagFile(getEtagPath(file));
    etagFile.write(0, file.metadata.etag);
    etagFile.commit();
    fs::rename(getPartialPath(file), file.cachePath);
  }
}

/// `name`, or all shards of its set.
std::vector<std::string> getShardNames(const std::string &name) {
  llvm::SmallVector<llvm::StringRef> parts;
  if (!llvm::Regex("^(.*)-[0-9]{5}-of-([0-9]{5})\\.gguf$").match(name, &parts))
    return {name};
  std::vector<std::string> names;
  for (int shard = 1; shard <= std::stoi(parts[2].str()); ++shard)
    names.push_back(fmt::format("{}-{:05}-of-{}.gguf", parts[1].str(), shard,
                                parts[2].str()));
  return names;
}

void fetchShards(const std::string &input, const std::string &repository,
                 std::string revision, const std::vector<std::string> &names,
                 const fs::path &directory) {
  const bool isCached =
      std::ranges::all_of(names, [&](const std::string &name) {
        return fs::exists(directory / name);
      });
  if (isHubOffline()) {
    if (!isCached)
      fail({.file = input, .hint = "unset HF_HUB_OFFLINE to download it"},
           "offline mode is on, and it is not in {}", directory);
    return;
  }
  const HubClient client;
  std::vector<RemoteFile> files;
  for (const std::string &name : names) {
    auto getResource = [&] {
      return fmt::format("{}/resolve/{}/{}", repository, revision, name);
    };
    HubResponse metadata = client.fetchMetadata(getResource(), !isCached);
    if (!metadata.isSuccess()) {
      if (!isCached || metadata.status == 404)
        failRequest(input, client, metadata);
      return logWarning(fmt::format("{}: {}; using the cached copy", input,
                                    metadata.describeFailure()));
    }
    // All shards come from one commit, even if the branch moves.
    if (!metadata.commit.empty())
      revision = metadata.commit;
    files.push_back({directory / name, getResource(), std::move(metadata)});
  }
  updateCache(input, client, std::move(files));
}

} // namespace

fs::path fetchInput(const std::string &input) {
  if (!input.starts_with("hf://"))
    return input;
  // No component starts with a dot, so the path stays inside the cache.
  const std::string component = "[[:alnum:]_][[:alnum:]_.+-]*";
  llvm::SmallVector<llvm::StringRef> parts;
  if (!llvm::Regex(
           fmt::format("^hf://({0}/{0})(@({0}))?/(({0}/)*{0})$", component))
           .match(input, &parts))
    fail("{}: write hf://OWNER/REPOSITORY/FILE.gguf, or with @REVISION after "
         "the repository",
         input);
  const std::string repository = parts[1].str(), name = parts[4].str();
  const std::string revision = parts[3].empty() ? "main" : parts[3].str();
  llvm::SmallString<128> cache;
  if (!llvm::sys::path::cache_directory(cache))
    fail({.file = input, .hint = "set XDG_CACHE_HOME"},
         "there is no cache directory");
  const fs::path directory =
      fs::path(cache.c_str()) / "rlxc" / repository / revision;
  fetchShards(input, repository, revision, getShardNames(name), directory);
  return directory / name;
}

} // namespace rlx::tool
