#include "runtime/Server/Server.h"
#include "runtime/Support/Strings.h"
#include "tools/rlx/AsyncLog.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"

#include <algorithm>
#include <deque>
#include <fstream>
#include <ranges>

namespace rlx::tool {
namespace {

constexpr const char *kKeyVariable = "RLX_API_KEY";
constexpr size_t kMaxKeyBytes = 1024;
constexpr size_t kMaxKeyFileBytes = 1 << 20;

std::string readKeyFile(const std::string &path) {
  std::ifstream file(path);
  std::string text(kMaxKeyFileBytes + 1, '\0');
  if (!file.read(text.data(), text.size()) && !file.eof())
    fail({.file = path}, "cannot read it: {}", describeErrno());
  if (!file.eof())
    fail({.file = path}, "a key file has at most {} MiB",
         kMaxKeyFileBytes >> 20);
  text.resize(file.gcount());
  return text;
}

/// One key on each line that is not blank. Empty if none is given.
std::vector<std::string> readKeys(const std::string &path) {
  const char *variable = std::getenv(kKeyVariable);
  if (path.empty() && !variable)
    return {};
  std::string text = path.empty() ? variable : readKeyFile(path);
  if (text.starts_with("\ufeff"))
    text.erase(0, 3);
  std::vector<std::string> keys;
  for (const auto line : std::views::split(text, '\n'))
    if (const auto key = server::trimLeadingWhitespace(
            server::trimTrailingWhitespace(std::string_view(line)));
        !key.empty())
      keys.emplace_back(key);
  const auto isValid = [](const std::string &key) {
    return key.size() <= kMaxKeyBytes &&
           std::ranges::all_of(
               key, [](char byte) { return byte > ' ' && byte <= '~'; });
  };
  if (keys.empty() || !std::ranges::all_of(keys, isValid))
    fail({.file = path.empty() ? kKeyVariable : path,
          .hint = "`openssl rand -hex 32` makes one"},
         "an API key is 1 to {} visible ASCII characters on a line of its own",
         kMaxKeyBytes);
  return keys;
}

/// As a browser writes it in the header Origin.
std::string normalizeOrigin(const std::string &text) {
  std::string origin = server::toLowerCase(text);
  if (origin.ends_with('/'))
    origin.pop_back();
  const size_t schemeEnd = origin.find("://");
  if (origin != "*" &&
      (schemeEnd == std::string::npos ||
       origin.find_first_of("/*, ", schemeEnd + 3) != std::string::npos))
    fail({.hint = "give a scheme and a host, such as https://example.org:8443"},
         "--allow-origin: '{}' is not an origin", text);
  if (origin.ends_with(origin.starts_with("https:") ? ":443" : ":80"))
    origin.erase(origin.rfind(':'));
  return origin;
}

std::vector<std::string> resolveNames(const std::vector<std::string> &paths,
                                      std::vector<std::string> names) {
  if (names.empty())
    for (const std::string &path : paths)
      names.push_back(std::filesystem::path(path).stem());
  if (names.size() != paths.size())
    fail({.hint = "give --name once for each artifact, in their order"},
         "there are {} names for {} artifacts", names.size(), paths.size());
  for (const std::string &name : names)
    if (std::ranges::count(names, name) > 1)
      fail({.hint = "give each artifact its own --name"},
           "two artifacts have the name '{}'", name);
  return names;
}

/// Gives each model that sizes its own cache an equal share of the memory that
/// all their weights leave. The share is measured in a model's own tokens, by
/// creating an engine that has all of that memory.
rlx_engine_options chooseEngineOptions(const ServeOptions &options,
                                       Session &session, int32_t modelCount) {
  rlx_engine_options chosen{.length = options.context,
                            .sequences = options.slots,
                            .cache_tokens = options.cacheTokens};
  if (modelCount == 1 || options.cacheTokens > 0)
    return chosen;
  const rlx_engine_statistics alone =
      session.probeEngine({.length = options.context});
  chosen.max_cache_tokens =
      std::max<int64_t>(alone.cache_tokens / modelCount, 1);
  if (chosen.length == 0)
    chosen.length = std::min<int64_t>(alone.length, chosen.max_cache_tokens);
  chosen.max_sequences = std::max(alone.sequences / modelCount, 1);
  return chosen;
}

} // namespace

void serve(const ServeOptions &options) {
  using enum server::RequestLogLevel;
  server::Settings settings{
      .address = {options.host, options.port},
      .access = {.keys = readKeys(options.keyFile), .hasChatPage = options.ui},
      .requiresModelName =
          !options.names.empty() || !options.otherArtifacts.empty(),
      .queueLength = options.queue,
      .requestLogLevel = options.requestLog == "off"    ? Off
                         : options.requestLog == "full" ? Full
                                                        : Summary};
  if (settings.access.keys.empty() && !settings.address.isLoopback())
    fail({.hint = formatText("set {} or pass --api-key-file", kKeyVariable)},
         "anyone who can reach {} could use the model", options.host);
  for (const std::string &origin : options.allowedOrigins)
    settings.access.allowedOrigins.push_back(normalizeOrigin(origin));
  std::vector<std::string> paths{options.session.artifact};
  paths.append_range(options.otherArtifacts);
  const std::vector<std::string> names = resolveNames(paths, options.names);
  if (paths.size() > 1 && !options.session.trace.empty())
    fail({.hint = "serve one artifact"}, "--trace records only one model");

  std::deque<Session> sessions;
  SessionOptions sessionOptions = options.session;
  for (const std::string &path : paths) {
    sessionOptions.artifact = path;
    sessions.emplace_back(sessionOptions,
                          std::vector<std::filesystem::path>{options.keyFile});
  }
  if (sessions.size() > 1)
    for (Session &session : sessions)
      session.loadModel();
  std::vector<rlx_engine_options> engineOptions;
  for (Session &session : sessions)
    engineOptions.push_back(
        chooseEngineOptions(options, session, sessions.size()));
  for (size_t index = 0; index < sessions.size(); ++index) {
    Session &session = sessions[index];
    session.startEngine(engineOptions[index]);
    const rlx_engine_statistics sizes = session.getEngineStatistics();
    logInfo(formatText("{} slots share a cache of {} tokens", sizes.sequences,
                       sizes.cache_tokens));
    std::error_code error;
    const auto fileBytes = std::filesystem::file_size(paths[index], error);
    settings.models.push_back({session.artifact(), session.engine(),
                               names[index], error ? 0 : int64_t(fileBytes)});
  }
  {
    AsyncLog log;
    settings.logInfo = [&](std::string_view text) { log.writeLine(text); };
    settings.logWarning = [&](std::string_view text) {
      log.writeLine(formatText("warning: {}", text));
    };
    server::serve(settings);
  }
  for (const Session &session : sessions)
    session.finish();
}

} // namespace rlx::tool
