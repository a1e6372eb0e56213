// Windows and scores a text as llama.cpp's tool does, so the figures compare:
// whole windows only, each starting with BOS if the vocabulary asks for one,
// and scored on its second half.
#include "runtime/Support/Error.h"
#include "runtime/Support/Host.h"
#include "runtime/Support/Json.h"
#include "runtime/Support/MappedFile.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"

#include <cmath>
#include <fmt/format.h>

namespace rlx::tool {
namespace {

using Logits = std::span<const float>;

class RunningMean {
public:
  void add(double value) {
    ++count;
    sum += value;
    sumOfSquares += value * value;
  }
  double getMean() const { return sum / count; }
  double getStandardError() const {
    double variance =
        std::max(0.0, sumOfSquares / count - getMean() * getMean());
    return count > 1 ? std::sqrt(variance / (count - 1)) : 0;
  }

private:
  double count = 0;
  double sum = 0;
  double sumOfSquares = 0;
};

double computeLogSumExp(Logits logits) {
  const float maxLogit = std::ranges::max(logits);
  double sum = 0;
  for (float logit : logits)
    sum += std::exp(logit - maxLogit);
  return maxLogit + std::log(sum);
}

/// The metrics of one position.
struct Score {
  double loss = 0;
  double referenceLoss = 0;
  double divergence = 0;
  bool hasSameTop = false;
};

/// `reference` may be empty.
Score scorePosition(Logits logits, Logits reference, int32_t nextToken) {
  const double logNormalizer = computeLogSumExp(logits);
  Score result{.loss = logNormalizer - logits[nextToken]};
  if (reference.empty())
    return result;
  const double referenceLogNormalizer = computeLogSumExp(reference);
  result.referenceLoss = referenceLogNormalizer - reference[nextToken];
  for (size_t token = 0; token < logits.size(); ++token) {
    double logP = reference[token] - referenceLogNormalizer;
    result.divergence += std::exp(static_cast<float>(logP)) *
                         (logP - (logits[token] - logNormalizer));
  }
  result.hasSameTop = std::ranges::max_element(logits) - logits.begin() ==
                      std::ranges::max_element(reference) - reference.begin();
  return result;
}

/// A session, and the logits of the tokens last fed to it.
struct Scorer {
  Session session;
  /// Whether to feed one token per step.
  bool usesDecode = false;
  std::vector<float> logits;

  void startWindow(std::span<const int32_t> unscored) const {
    check(rlx_sequence_truncate(session.context(), 0, 0, nullptr));
    session.feed(unscored, RLX_WANT_NONE);
  }
  void feed(std::span<const int32_t> tokens) {
    const size_t vocabulary = session.getInfo().vocabulary;
    const size_t step = usesDecode ? 1 : tokens.size();
    logits.resize(tokens.size() * vocabulary);
    for (size_t first = 0; first < tokens.size(); first += step)
      session.feed(tokens.subspan(first, step), RLX_WANT_ALL,
                   &logits[first * vocabulary]);
  }
  Logits getLogitsRow(size_t index) const {
    const size_t vocabulary = session.getInfo().vocabulary;
    return Logits(logits).subspan(index * vocabulary, vocabulary);
  }
};

class Evaluation {
public:
  explicit Evaluation(const PerplexityOptions &options)
      : options(options),
        model{Session(options.session, {options.text, options.reference}),
              options.decode} {
    MappedFile file(options.text);
    std::string_view text(reinterpret_cast<const char *>(file.bytes().data()),
                          file.bytes().size());
    if (text.ends_with('\n'))
      text.remove_suffix(1);
    tokens = model.session.tokenize(text, 0);
    bos = model.session.tokenize("", 0);
    windowCount = tokens.size() / options.context;
    if (windowCount == 0)
      fail({.file = options.text, .hint = "give more text or a smaller --ctx"},
           "its {} tokens do not fill a window of {}", tokens.size(),
           options.context);
    if (options.windowCount > 0)
      windowCount = std::min<size_t>(windowCount, options.windowCount);
    if (!options.reference.empty())
      openReference(text);
  }

  void run() {
    const rlx_context_options contextOptions{.length = options.context,
                                             .all_logits = 1};
    model.session.start(contextOptions);
    if (reference)
      reference->session.start(contextOptions);
    ProgressBar bar("scoring");
    for (size_t index = 0; index < windowCount; ++index) {
      auto start = tokens.begin() + index * options.context;
      std::vector<int32_t> window(start, start + options.context);
      std::ranges::copy(bos, window.begin());
      scoreWindow(window);
      bar.update(index + 1, windowCount);
    }
    model.session.finish();
    printReport();
  }

private:
  /// Bounds the logits held at once.
  static constexpr size_t kMaxRowCount = 256;

  void openReference(std::string_view text) {
    reference.emplace(Session({.artifact = options.reference,
                               .device = options.referenceDevice.empty()
                                             ? options.session.device
                                             : options.referenceDevice,
                               .threads = options.session.threads}));
    if (reference->session.getInfo().vocabulary !=
            model.session.getInfo().vocabulary ||
        reference->session.tokenize(text, 0) != tokens)
      fail(
          {.file = options.reference, .hint = "compare two bakes of one model"},
          "its vocabulary differs from that of {}", model.session.path());
  }

  void scoreWindow(std::span<const int32_t> window) {
    const size_t half = window.size() / 2;
    model.startWindow(window.first(half));
    if (reference)
      reference->startWindow(window.first(half));
    for (size_t first = half; first + 1 < window.size();
         first += kMaxRowCount) {
      auto batch = window.subspan(
          first, std::min(kMaxRowCount, window.size() - 1 - first));
      model.feed(batch);
      if (reference)
        reference->feed(batch);
      std::vector<Score> scores(batch.size());
      const int threads = options.session.threads;
      parallelFor(batch.size(), threads ? threads : getAllowedCoreCount(),
                  [&](size_t row, int) {
                    scores[row] = scorePosition(
                        model.getLogitsRow(row),
                        reference ? reference->getLogitsRow(row) : Logits(),
                        window[first + row + 1]);
                  });
      for (const Score &score : scores)
        add(score);
    }
  }

  void add(const Score &score) {
    ++scoredTokenCount;
    loss.add(score.loss);
    referenceLoss.add(score.referenceLoss);
    divergence.add(score.divergence);
    sameTop.add(score.hasSameTop);
    maxDivergence = std::max(maxDivergence, score.divergence);
  }

  void printReport() const {
    const double perplexity = std::exp(loss.getMean());
    Json json = {{"perplexity", perplexity},
                 {"perplexity_error", perplexity * loss.getStandardError()},
                 {"windows", windowCount},
                 {"context", options.context},
                 {"scored_tokens", scoredTokenCount}};
    std::string text = fmt::format(
        "perplexity {:.4f} +/- {:.4f}, over {} tokens in {} windows of {}\n",
        perplexity, perplexity * loss.getStandardError(), scoredTokenCount,
        windowCount, options.context);
    if (reference) {
      json.update({{"reference_perplexity", std::exp(referenceLoss.getMean())},
                   {"kl_divergence", divergence.getMean()},
                   {"kl_divergence_error", divergence.getStandardError()},
                   {"kl_divergence_max", maxDivergence},
                   {"same_top_token", sameTop.getMean()}});
      text += fmt::format("reference perplexity {:.4f}\n"
                          "KL divergence {:.6f} +/- {:.6f}, at most {:.6f}\n"
                          "same top token {:.2f}%\n",
                          std::exp(referenceLoss.getMean()),
                          divergence.getMean(), divergence.getStandardError(),
                          maxDivergence, 100 * sameTop.getMean());
    }
    print(options.json ? toIndentedJson(json) : text);
  }

  const PerplexityOptions &options;
  Scorer model;
  std::optional<Scorer> reference;
  std::vector<int32_t> tokens;
  /// Empty unless the vocabulary asks for one.
  std::vector<int32_t> bos;
  size_t windowCount = 0;

  size_t scoredTokenCount = 0;
  RunningMean loss, referenceLoss, divergence, sameTop;
  double maxDivergence = 0;
};

} // namespace

void perplexity(const PerplexityOptions &options) { Evaluation(options).run(); }

} // namespace rlx::tool
