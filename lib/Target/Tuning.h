#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <span>
#include <string>

namespace rlx::codegen {

enum class TuningKey : uint8_t {
#define TUNING_KEY(identifier, key, shape, description) identifier,
#include "lib/Target/TuningKeys.def"
};

/// Overrides of the cost models' results, for the sweeps that calibrate them.
class Tuning {
public:
  /// Each setting is KEY=INTEGER, or KEY@SHAPE=INTEGER for one shape. Throws
  /// `Error`.
  explicit Tuning(std::span<const std::string> settings = {});

  /// Throws `Error` if the override is out of range.
  int get(TuningKey key, int64_t defaultValue,
          const std::string &shape = "") const;
  /// Throws `Error` if one of the settings was never read.
  void checkAllUsed() const;

private:
  struct Setting {
    int64_t value = 0;
    mutable std::atomic<bool> isUsed = false;
  };
  std::map<std::string, Setting> settings;
};

} // namespace rlx::codegen
