#pragma once

#include "rlx/engine.h"

#include <array>
#include <map>
#include <span>
#include <string>

namespace rlx::server {

struct Histogram {
  /// In seconds.
  static constexpr std::array kBounds = {
      0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
      0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0, 300.0};

  void observe(double seconds);

  /// The count of values whose least upper bound is each of `kBounds`.
  std::array<int64_t, kBounds.size()> buckets{};
  int64_t count = 0;
  double sum = 0;
};

struct Metrics {
  /// In Prometheus's text format. The figures of `engines` are summed.
  std::string formatPrometheus(std::span<const rlx_engine_statistics> engines,
                               size_t connectionCount) const;

  /// By status.
  std::map<int, int64_t> requestCounts{{200, 0}};
  int64_t promptTokenCount = 0;
  int64_t cachedTokenCount = 0;
  int64_t cacheHitCount = 0;
  int64_t generatedTokenCount = 0;
  Histogram timeToFirstToken;
  Histogram duration;
  Histogram interTokenLatency;
  Histogram queueTime;
};

} // namespace rlx::server
