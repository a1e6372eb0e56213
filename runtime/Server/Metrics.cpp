#include "runtime/Server/Metrics.h"

#include <algorithm>
#include <functional>
#include <sstream>

namespace rlx::server {

void Histogram::observe(double seconds) {
  if (seconds <= kBounds.back())
    ++buckets[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  ++count;
  sum += seconds;
}

std::string
Metrics::formatPrometheus(std::span<const rlx_engine_statistics> engines,
                          size_t connectionCount) const {
  std::ostringstream output;
  output.precision(15);
  std::string name;
  const auto writeFamily = [&](const char *suffix, const char *type,
                               const char *help) {
    name = std::string("rlx_") + suffix;
    output << "# HELP " << name << ' ' << help << "\n# TYPE " << name << ' '
           << type << '\n';
  };
  const auto writeScalar = [&](const char *suffix, int64_t value,
                               const char *help) {
    writeFamily(suffix,
                std::string_view(suffix).ends_with("_total") ? "counter"
                                                             : "gauge",
                help);
    output << name << ' ' << value << '\n';
  };
  const auto writeLabelled = [&](const char *label, const auto &text,
                                 int64_t value) {
    output << name << label << "=\"" << text << "\"} " << value << '\n';
  };
  const auto writeHistogram =
      [&](const char *suffix, const Histogram &histogram, const char *help) {
        writeFamily(suffix, "histogram", help);
        int64_t cumulativeCount = 0;
        for (size_t index = 0; index < histogram.buckets.size(); ++index)
          writeLabelled("_bucket{le", Histogram::kBounds[index],
                        cumulativeCount += histogram.buckets[index]);
        writeLabelled("_bucket{le", "+Inf", histogram.count);
        output << name << "_sum " << histogram.sum << '\n'
               << name << "_count " << histogram.count << '\n';
      };

  writeFamily(
      "requests_total", "counter",
      "Requests for completions, by status; 499 if the client disconnected.");
  for (const auto &[status, count] : requestCounts)
    writeLabelled("{code", status, count);
  writeScalar("prompt_tokens_total", promptTokenCount,
              "Prompt tokens of answered requests.");
  writeScalar("cached_tokens_total", cachedTokenCount,
              "Prompt tokens served from the prefix cache.");
  writeScalar("cache_hits_total", cacheHitCount,
              "Answered requests that reused a cached prefix.");
  writeScalar("generated_tokens_total", generatedTokenCount,
              "Generated tokens.");
  writeHistogram("first_token_seconds", timeToFirstToken,
                 "Time from a request to its first token.");
  writeHistogram("request_seconds", duration,
                 "Time from a request to its last token.");
  writeHistogram("inter_token_seconds", interTokenLatency,
                 "Time between a choice's tokens.");
  writeHistogram("queue_seconds", queueTime,
                 "Time from a choice's submission to its first step.");
  writeScalar("connections", connectionCount, "Open connections.");

  using Engine = rlx_engine_statistics;
  const auto sumField = [&](auto field) {
    int64_t sum = 0;
    for (const Engine &engine : engines)
      sum += std::invoke(field, engine);
    return sum;
  };
  writeScalar("slots", sumField(&Engine::sequences),
              "Choices that can run at once.");
  writeScalar("running", sumField(&Engine::running),
              "Choices that are running.");
  writeScalar("waiting", sumField(&Engine::waiting),
              "Choices that wait for a slot.");
  writeScalar("steps_total", sumField(&Engine::steps), "Steps of the model.");
  writeScalar("preemptions_total", sumField(&Engine::preemptions),
              "Preemptions caused by a full KV cache.");
  writeScalar("draft_tokens_total", sumField(&Engine::draft_tokens),
              "Speculative tokens that steps verified.");
  writeScalar("accepted_draft_tokens_total",
              sumField(&Engine::accepted_draft_tokens),
              "Speculative tokens that were kept.");
  const int64_t usedCount = sumField(&Engine::used_cache_tokens);
  const int64_t evictableCount = sumField(&Engine::evictable_cache_tokens);
  writeFamily("cache_tokens", "gauge", "The KV cache's tokens, by their use.");
  writeLabelled("{state", "used", usedCount);
  writeLabelled("{state", "evictable", evictableCount);
  writeLabelled("{state", "free",
                sumField(&Engine::cache_tokens) - usedCount - evictableCount);

  using Gauge = rlx_graph_gauge;
  const auto sumGraphs = [&](auto field) {
    return sumField([&](const Engine &engine) { return engine.graphs.*field; });
  };
  writeFamily("graphs", "gauge",
              "Repeated step shapes, by the state of their CUDA graph.");
  writeLabelled("{state", "live", sumGraphs(&Gauge::live));
  writeLabelled("{state", "retrying",
                sumGraphs(&Gauge::failed) - sumGraphs(&Gauge::gave_up));
  writeLabelled("{state", "gave_up", sumGraphs(&Gauge::gave_up));
  writeLabelled("{state", "ineligible", sumGraphs(&Gauge::ineligible));
  writeScalar("graph_captures_total", sumGraphs(&Gauge::captures),
              "CUDA graphs captured.");
  writeScalar("graph_failures_total", sumGraphs(&Gauge::failures),
              "Failures of CUDA graphs.");
  return output.str();
}

} // namespace rlx::server
