#include "runtime/Support/Error.h"
#include "runtime/Support/Json.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"

#include <fmt/format.h>
#include <random>

namespace rlx::tool {
namespace {

double computeMedian(std::vector<double> values) {
  if (values.empty())
    return 0;
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

class Benchmark {
public:
  Benchmark(const BenchOptions &options, const Session &session)
      : options(options), session(session), feeds(options.batch),
        sampledTokens(options.batch) {
    for (int32_t sequence = 0; sequence < options.batch; ++sequence) {
      SamplingOptions sampling = options.sampling;
      sampling.seed = sampling.seed.value_or(0) + sequence;
      session.setSampling(sequence, sampling);
    }
  }

  /// Tokens per second in each repetition of `stepCount` steps. Steps after the
  /// first feed back the sampled tokens.
  std::vector<double> measure(const char *label, int32_t tokensPerSequence,
                              int32_t stepCount) {
    std::vector<double> rates;
    if (tokensPerSequence == 0 || stepCount == 0)
      return rates;
    ProgressBar bar(label);
    for (int64_t repetition = 0; repetition <= options.repetitions;
         ++repetition) {
      const bool isWarmUp = repetition == 0;
      pauseProfile(true);
      restoreDepth();
      pauseProfile(isWarmUp);
      prepareRandomFeeds(tokensPerSequence);
      const int32_t count =
          isWarmUp ? std::min(stepCount, kWarmUpStepCount) : stepCount;
      Stopwatch watch;
      for (int32_t remainingCount = count; remainingCount-- > 0;)
        runStep(remainingCount);
      if (!isWarmUp)
        rates.push_back(double(tokensPerSequence) * count * options.batch /
                        watch.seconds());
      bar.update(repetition + 1, options.repetitions + size_t{1});
    }
    return rates;
  }

private:
  static constexpr int32_t kWarmUpStepCount = 8;

  void pauseProfile(bool isPaused) const {
    if (Profile *profile = session.getProfile())
      profile->isPaused = isPaused;
  }

  /// Truncates the sequences to `--depth` tokens, and feeds any that are
  /// missing.
  void restoreDepth() {
    int32_t retainedLength = 0;
    check(rlx_sequence_length(session.context(), 0, &retainedLength));
    const int32_t requestedLength = std::min(retainedLength, options.depth);
    std::vector<int32_t> lengths(options.batch);
    auto truncateAll = [&](int32_t length) {
      for (int32_t sequence = 0; sequence < options.batch; ++sequence)
        check(rlx_sequence_truncate(session.context(), sequence, length,
                                    &lengths[sequence]));
    };
    truncateAll(requestedLength);
    // Recurrent sequences have checkpoints wherever a step split their feeds.
    if (std::ranges::min(lengths) != std::ranges::max(lengths))
      truncateAll(0);
    retainedLength = lengths.front();
    if (retainedLength < options.depth) {
      prepareRandomFeeds(options.depth - retainedLength);
      runStep(0);
    }
  }

  void prepareRandomFeeds(size_t tokensPerSequence) {
    tokens.resize(tokensPerSequence * feeds.size());
    for (int32_t &token : tokens)
      token = random() % session.getInfo().vocabulary;
    for (int32_t sequence = 0; sequence < options.batch; ++sequence)
      feeds[sequence] = {sequence, &tokens[sequence * tokensPerSequence],
                         tokensPerSequence};
  }

  void runStep(int32_t upcomingStepCount) {
    check(rlx_step(session.context(), feeds.data(), feeds.size(),
                   upcomingStepCount, sampledTokens.data()));
    std::ranges::copy(sampledTokens, tokens.begin());
  }

  const BenchOptions &options;
  const Session &session;
  std::mt19937 random{1}; // NOLINT(bugprone-random-generator-seed)
  std::vector<int32_t> tokens;
  std::vector<rlx_feed> feeds;
  std::vector<int32_t> sampledTokens;
};

} // namespace

void bench(const BenchOptions &options) {
  Session session(options.session);
  const int64_t requiredLength =
      int64_t{options.depth} + std::max({options.prompt, options.count, 1});
  if (requiredLength > (options.context ? options.context : INT32_MAX))
    fail({.file = session.path(),
          .hint = "ask for fewer tokens or pass a larger --ctx"},
         "the benchmark needs a context of {}", requiredLength);
  session.start({.length = std::max<int32_t>(options.context, requiredLength),
                 .sequences = options.batch});
  Benchmark benchmark(options, session);
  std::vector<double> prefill = benchmark.measure("prefill", options.prompt, 1);
  std::vector<double> decode = benchmark.measure("decode", 1, options.count);
  session.finish();

  const rlx_model_info &device = session.getModelInfo();
  if (options.json)
    return print(
        toIndentedJson({{"device", fromC(device.target.backend)},
                        {"device_name", fromC(device.device_name)},
                        {"variant", fromC(device.target.variant)},
                        {"prompt", options.prompt},
                        {"count", options.count},
                        {"depth", options.depth},
                        {"batch", options.batch},
                        {"prefill_tokens_per_s", computeMedian(prefill)},
                        {"decode_tokens_per_s", computeMedian(decode)},
                        {"prefill_runs", prefill},
                        {"decode_runs", decode}}));
  auto printRates = [](const char *phase, int32_t tokens,
                       const std::vector<double> &rates) {
    if (!rates.empty())
      print(fmt::format("{} {}: {:.1f} tokens a second ({:.1f} to {:.1f})\n",
                        phase, tokens, computeMedian(rates),
                        std::ranges::min(rates), std::ranges::max(rates)));
  };
  printRates("prefill", options.prompt, prefill);
  printRates("decode", options.count, decode);
}

} // namespace rlx::tool
