// The commands that need no compiler. Each throws `Error` on bad input.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rlx::tool {

/// How to load an artifact. Zero and empty mean the API's defaults.
struct SessionOptions {
  std::string artifact;
  std::string device;
  std::string variant;
  int32_t threads = 0;
  bool noGraphs = false;
  bool stats = false;
  bool profile = false;
  std::string trace;
  bool checkRoutes = false;
  std::string speculate;
};

/// Unset fields take the artifact's values.
struct SamplingOptions {
  std::optional<float> temperature;
  std::optional<int32_t> topK;
  std::optional<float> topP;
  std::optional<float> minP;
  std::optional<float> repetitionPenalty;
  std::optional<uint64_t> seed;
};

struct RunOptions {
  SessionOptions session;
  SamplingOptions sampling;
  std::optional<std::string> prompt;
  std::string promptFile;
  std::vector<int32_t> tokens;
  std::optional<std::string> system;
  /// At most one of these constrains the output.
  std::string schemaFile;
  std::string grammarFile;
  std::string regex;
  std::optional<int32_t> count;
  int32_t context = 0;
  bool raw = false;
  bool special = false;
  std::string logits;
  /// For a general graph: safetensors files.
  std::string inputs;
  std::string params;
  std::string outputs;
  int32_t forwardCount = 1;
};
void run(const RunOptions &options);
void runGraph(const RunOptions &options);

struct ChatOptions {
  SessionOptions session;
  SamplingOptions sampling;
  std::optional<std::string> system;
  std::optional<int32_t> count;
  int32_t context = 0;
};
void chat(const ChatOptions &options);

struct ServeOptions {
  SessionOptions session;
  std::string host = "127.0.0.1";
  uint16_t port = 8080;
  std::string keyFile;
  /// In addition to `session.artifact`.
  std::vector<std::string> otherArtifacts;
  /// Empty, or one for each artifact.
  std::vector<std::string> names;
  std::vector<std::string> allowedOrigins;
  bool ui = false;
  std::string requestLog = "summary";
  int32_t context = 0;
  int32_t slots = 0;
  int32_t queue = 256;
  int32_t cacheTokens = 0;
};
void serve(const ServeOptions &options);

struct BenchOptions {
  SessionOptions session;
  SamplingOptions sampling;
  int32_t prompt = 512;
  int32_t count = 128;
  int32_t depth = 0;
  int32_t batch = 1;
  int32_t context = 0;
  int32_t repetitions = 5;
  bool json = false;
};
void bench(const BenchOptions &options);

struct PerplexityOptions {
  SessionOptions session;
  std::string text;
  int32_t context = 512;
  /// 0 scores the whole text.
  int32_t windowCount = 0;
  std::string reference;
  std::string referenceDevice;
  bool decode = false;
  bool json = false;
};
void perplexity(const PerplexityOptions &options);

void selftest(const SessionOptions &options);

struct TokenizeOptions {
  std::string file;
  std::string preTokenizer;
  bool noBos = false;
  bool chat = false;
  bool special = false;
};
void tokenize(const TokenizeOptions &options);

struct InspectOptions {
  std::string artifact;
  bool json = false;
  bool weights = false;
  bool routes = false;
  bool host = false;
  int32_t context = 0;
  std::string source;
  std::string kernel;
  std::string variant;
  std::string dumpWeight;
};
void inspect(const InspectOptions &options);

void verify(const std::string &path);

struct DiffOptions {
  std::string before;
  std::string after;
  bool json = false;
};
/// Returns whether the artifacts differ.
bool diff(const DiffOptions &options);

} // namespace rlx::tool
