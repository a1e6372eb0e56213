// For a language model, the CPU generates a sequence, and the device processes
// it in feeds of each size that has its own kernels. A general graph gets
// seeded inputs.
#include "runtime/Support/Error.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"

#include <bit>
#include <cmath>
#include <fmt/format.h>
#include <numeric>
#include <random>

namespace rlx::tool {
namespace {

using Logits = std::span<const float>;

struct TestFeed {
  size_t tokens;
  rlx_want want;
};
constexpr TestFeed kTestFeeds[] = {{70, RLX_WANT_ALL}, {20, RLX_WANT_LAST},
                                   {13, RLX_WANT_ALL}, {7, RLX_WANT_ALL},
                                   {3, RLX_WANT_LAST}, {1, RLX_WANT_LAST},
                                   {1, RLX_WANT_LAST}};
constexpr rlx_sampling kSampling{1, 40, 0.95F, 0, 1};

/// Rounding activations to int8 gives a few percent; unrelated logits, 140%.
constexpr double kTolerance = 0.15;

/// The L2 norm of the difference, relative to that of `expected`. Both are
/// mean-centred first, because a shift changes no probability.
double computeRelativeError(Logits actual, Logits expected) {
  auto mean = [](Logits row) {
    return std::accumulate(row.begin(), row.end(), 0.0) / row.size();
  };
  const double expectedMean = mean(expected),
               shift = mean(actual) - expectedMean;
  double error = 0, norm = 0;
  for (size_t offset = 0; offset < actual.size(); ++offset) {
    error += std::pow(actual[offset] - expected[offset] - shift, 2);
    norm += std::pow(expected[offset] - expectedMean, 2);
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

class ResultTable {
public:
  void add(std::string label, double error, bool isSampleCorrect = true) {
    const bool isPassing = error <= kTolerance && isSampleCorrect;
    hasPassed &= isPassing;
    table.push_back({std::move(label), fmt::format("{:.2f}%", 100 * error),
                     isPassing         ? "ok"
                     : isSampleCorrect ? "FAILED"
                                       : "FAILED to sample"});
  }

  std::vector<std::vector<std::string>> table = {{"check", "error", ""}};
  bool hasPassed = true;
};

void startSession(Session &session, int32_t length) {
  session.start({.length = length, .all_logits = 1});
  check(rlx_sequence_set_sampling(session.context(), 0, &kSampling));
  // A penalty would move sampling from the device to the host.
  check(rlx_sequence_set_repetition_penalty(session.context(), 0, 1));
}

void compareLogits(Session &tested, Session &cpu, ResultTable &results) {
  int32_t length = 0;
  for (TestFeed feed : kTestFeeds)
    length += feed.tokens;
  startSession(tested, length);
  startSession(cpu, length);
  const size_t vocabulary = cpu.getInfo().vocabulary;
  auto getRow = [&](Logits all, size_t index) {
    return all.subspan(index * vocabulary, vocabulary);
  };

  std::vector<int32_t> text{vocabulary > 1};
  std::vector<float> expected(length * vocabulary);
  for (int32_t offset = 0; offset < length; ++offset)
    text.push_back(cpu.feed(std::span(text).last(1), RLX_WANT_LAST,
                            &expected[offset * vocabulary]));

  for (size_t end = 0; auto [tokens, want] : kTestFeeds) {
    const size_t outputs = want == RLX_WANT_ALL ? tokens : 1;
    std::vector<float> actual(outputs * vocabulary);
    const int32_t sampledToken =
        tested.feed(std::span(text).subspan(end, tokens), want, actual.data());
    end += tokens;
    double error = 0;
    for (size_t offset = 0; offset < outputs; ++offset)
      error += computeRelativeError(getRow(actual, offset),
                                    getRow(expected, end - outputs + offset)) /
               outputs;
    int32_t expectedToken = 0;
    check(rlx_sample(getRow(actual, outputs - 1).data(), vocabulary, &kSampling,
                     end - 1, &expectedToken));
    results.add(fmt::format("{} in, {} out", tokens, outputs), error,
                sampledToken == expectedToken);
  }
}

/// As f32 words, whatever their type.
std::vector<std::vector<float>> runSeededForward(Session &session) {
  rlx_runner *runner = session.startRunner();
  session.logDevice();
  const rlx_artifact_info &info = session.getInfo();
  std::minstd_rand random;
  for (auto tensors : {std::span(info.params, info.param_count),
                       std::span(info.inputs, info.input_count)})
    for (const rlx_tensor &tensor : tensors) {
      // Positive floats suit logarithms, and zeros suit indices.
      std::vector<float> words(tensor.bytes / sizeof(float) + 1);
      if (fromC(tensor.type) == "f32")
        for (float &word : words)
          word = std::uniform_real_distribution(0.1F, 1.0F)(random);
      check(rlx_runner_set(runner, &tensor, words.data()));
    }
  check(rlx_runner_run(runner));
  std::vector<std::vector<float>> outputs;
  for (const rlx_tensor &tensor : std::span(info.outputs, info.output_count))
    check(rlx_runner_read(
        runner, tensor.name,
        outputs.emplace_back((tensor.bytes + 3) / sizeof(float)).data(),
        tensor.bytes));
  return outputs;
}

void compareOutputs(Session &tested, Session &cpu, ResultTable &results) {
  const auto actual = runSeededForward(tested),
             expected = runSeededForward(cpu);
  for (size_t index = 0; index < actual.size(); ++index) {
    const rlx_tensor &tensor = cpu.getInfo().outputs[index];
    const bool isFloat = fromC(tensor.type) == "f32";
    double error = 0, norm = 0;
    for (size_t offset = 0; offset < actual[index].size(); ++offset) {
      const float a = actual[index][offset], b = expected[index][offset];
      if (!isFloat) {
        error += std::bit_cast<uint32_t>(a) != std::bit_cast<uint32_t>(b);
        ++norm;
      } else if (std::isfinite(a) || std::isfinite(b)) {
        error += std::pow(a - b, 2);
        norm += std::pow(b, 2);
      }
    }
    error = error == 0 ? 0 : error / norm;
    results.add(escapeControlCharacters(fromC(tensor.name)),
                isFloat ? std::sqrt(error) : error);
  }
}

} // namespace

void selftest(const SessionOptions &options) {
  Session tested(options), cpu({.artifact = options.artifact,
                                .device = "cpu",
                                .threads = options.threads});
  ResultTable results;
  (cpu.getInfo().vocabulary ? compareLogits : compareOutputs)(tested, cpu,
                                                              results);
  tested.finish();
  print(formatTable("<><", results.table));
  if (!results.hasPassed)
    fail({.file = options.artifact,
          .hint = "use --device cpu, and report this table"},
         "{} disagrees with the CPU", fromC(tested.getModelInfo().device_name));
}

} // namespace rlx::tool
