#include "lib/Import/Layers/Rope.h"

#include "runtime/Format/Step.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace rlx::graph {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

const FormatName kScaling{"rope.scaling.", "rope_scaling."};
const FormatName kScalingType = kScaling + FormatName{"type", "rope_type"};

/// A directory's default depends on its architecture, which has set it already.
double readBase(Checkpoint &checkpoint, const FormatName &key) {
  return checkpoint.getPositive(key, checkpoint.isGguf() ? std::optional(10000.)
                                                         : std::nullopt);
}

std::vector<double> computeFrequencies(double base, int64_t rotarySize,
                                       int64_t headSize) {
  if (rotarySize % 2 != 0 || rotarySize > headSize)
    fail({.hint = "convert the model again"},
         "rope covers {} dimensions, but that must be even and at most the "
         "head size, {}",
         rotarySize, headSize);
  std::vector<double> frequencies;
  for (int64_t index = 0; index < rotarySize; index += 2)
    frequencies.push_back(std::pow(base, -double(index) / double(rotarySize)));
  return frequencies;
}

/// Every scaling divides some frequencies by a factor, and interpolates between
/// the scaled and the unscaled value for others.
class RopeReader {
public:
  RopeReader(Decoder &decoder, int64_t headSize)
      : checkpoint(decoder.checkpoint), context(decoder.getTrainedContext()),
        base(readBase(checkpoint, {"rope.freq_base", "rope_theta"})),
        type(checkpoint.find<std::string>(kScalingType)
                 .value_or(checkpoint.isGguf() ? "linear" : "default")) {
    const int64_t rotarySize =
        headSize *
        std::min(checkpoint.getPositive({"", "partial_rotary_factor"}, 1), 2.0);
    // Proportional rope pairs the whole head, and rotates only the first pairs.
    const bool isProportional =
        type == "proportional" && rotarySize <= headSize;
    frequencies = computeFrequencies(
        base,
        checkpoint.getCount({"rope.dimension_count", ""},
                            isProportional ? headSize : rotarySize),
        headSize);
    if (isProportional)
      std::fill(frequencies.begin() + rotarySize / 2, frequencies.end(), 0);
  }

  RopeParameters read() {
    applyScaling();
    frequencies =
        divideFrequencies({"rope_freqs.weight", ""}).value_or(frequencies);
    RopeParameters rope = readLongRope();
    rope.frequencies.assign(frequencies.begin(), frequencies.end());
    rope.magnitude =
        magnitude *
        checkpoint.getPositive(kScaling + FormatName{"attn_factor", ""}, 1);
    return rope;
  }

private:
  void applyScaling() {
    const double factor = readFactor(
        /*isRequired=*/type == "yarn" || type == "llama3" ||
        (type == "linear" && !checkpoint.isGguf()));
    if (type == "linear" || type == "proportional")
      scaleFrequencies(factor, [](size_t) { return 1.0; });
    else if (type == "yarn")
      applyYarn(factor);
    else if (type == "llama3" && !checkpoint.isGguf())
      applyLlama3(factor);
    else if (type != "none" && type != "default" && !isLongRope())
      fail({.hint = "the supported types are linear, llama3, longrope, "
                    "proportional and yarn"},
           "'{}' is '{}', which is not supported",
           checkpoint.getKey(kScalingType), type);
  }

  double readFactor(bool isRequired) {
    for (const FormatName &key :
         {kScaling + "factor", FormatName{"rope.scale_linear", ""}})
      // In a GGUF, 0 means no scaling.
      if (checkpoint.find<double>(key).value_or(0) != 0)
        return checkpoint.getPositive(key);
    return isRequired ? checkpoint.getPositive(kScaling + "factor") : 1;
  }

  /// As in transformers, a top-level key takes precedence.
  int64_t readOriginalContext(std::optional<int64_t> fallback = {}) {
    const char *key = "original_max_position_embeddings";
    return checkpoint.getCount(
        checkpoint.selectKey(
            {{"", key}, kScaling + FormatName{"original_context_length", key}}),
        fallback);
  }

  /// `getWeight(pair)`, clamped to [0, 1], is the weight of the scaled value.
  void scaleFrequencies(double factor, auto getWeight) {
    for (size_t pair = 0; pair < frequencies.size(); ++pair)
      frequencies[pair] *=
          std::lerp(1.0, 1 / factor, std::clamp(getWeight(pair), 0.0, 1.0));
  }

  /// Interpolates by a pair's rotation count within the original context.
  void applyLlama3(double factor) {
    const double originalContext = readOriginalContext(context);
    const double low = checkpoint.getPositive(kScaling + "low_freq_factor");
    const double high = checkpoint.getPositive(kScaling + "high_freq_factor");
    scaleFrequencies(factor, [&](size_t pair) {
      return (high - frequencies[pair] * originalContext / kTwoPi) /
             std::max(high - low, 1e-9);
    });
  }

  /// Interpolates by index, between the pairs that rotate beta_fast and
  /// beta_slow times within the original context.
  void applyYarn(double factor) {
    const double originalContext = readOriginalContext(context);
    const double pairCount = frequencies.size();
    auto getKey = [](const std::string &name) {
      return kScaling + FormatName{"yarn_" + name, name};
    };
    auto findPair = [&](const std::string &beta, double fallback) {
      const double rotations = checkpoint.getPositive(getKey(beta), fallback);
      return pairCount * std::log(originalContext / (rotations * kTwoPi)) /
             std::log(base);
    };
    double first = findPair("beta_fast", 32), last = findPair("beta_slow", 1);
    if (checkpoint.find<bool>(getKey("truncate")) != false) {
      first = std::floor(first);
      last = std::ceil(last);
    }
    first = std::max(first, 0.0);
    last = std::min(last, 2 * pairCount - 1);

    const double extrapolation = readExtrapolationFactor();
    scaleFrequencies(factor, [&](size_t pair) {
      const double ramp = (pair - first) / std::max(last - first, 0.001);
      return std::lerp(1.0, std::clamp(ramp, 0.0, 1.0), extrapolation);
    });

    const double standardMagnitude = 1 + 0.1 * std::log(std::max(factor, 1.0));
    magnitude = checkpoint.getPositive(
        kScaling + FormatName{"yarn_attn_factor", "attention_factor"},
        extrapolation == 0 ? 1 : standardMagnitude);
    // llama.cpp applies `yarn_attn_factor` only without extrapolation. Its
    // converter fills that key from an `attn_factor` that transformers ignores.
    if (checkpoint.isGguf() && extrapolation != 0)
      magnitude = standardMagnitude;
  }

  double readExtrapolationFactor() {
    const FormatName key = kScaling + FormatName{"yarn_ext_factor", ""};
    const double value = checkpoint.find<double>(key).value_or(1);
    if (!(value <= 1))
      checkpoint.rejectFeature(key, "an extrapolation factor above 1");
    // A negative value means the default.
    return value < 0 ? 1 : value;
  }

  bool isLongRope() const { return type == "longrope" || type == "su"; }

  RopeParameters readLongRope() {
    auto getName = [&](const std::string &length) {
      return FormatName{"rope_factors_" + length + ".weight",
                        isLongRope() ? "rope_scaling." + length + "_factor"
                                     : ""};
    };
    const auto shortFrequencies = divideFrequencies(getName("short"));
    const auto longFrequencies = divideFrequencies(getName("long"));
    if (!shortFrequencies && !longFrequencies && !isLongRope())
      return {};
    if (!shortFrequencies || !longFrequencies)
      fail({.hint = "convert the model again"},
           "it has no '{}', which LongRoPE needs",
           checkpoint.getName(getName(shortFrequencies ? "long" : "short")));
    frequencies = *shortFrequencies;
    const int64_t originalContext = readOriginalContext();
    // A GGUF's `attn_factor` includes this already.
    if (!checkpoint.isGguf()) {
      const double factor = checkpoint.getPositive(
          kScaling + "factor", double(context) / originalContext);
      magnitude =
          checkpoint.getPositive(kScaling + "attention_factor",
                                 std::sqrt(1 + std::log(std::max(factor, 1.0)) /
                                                   std::log(originalContext)));
    }
    // With equal factors, the runtime need not recompute a sequence.
    if (*longFrequencies == *shortFrequencies)
      return {};
    return {
        .longFrequencies = {longFrequencies->begin(), longFrequencies->end()},
        .longRopeThreshold = originalContext};
  }

  /// The frequencies divided by a GGUF's tensor or a directory's list, if the
  /// checkpoint has it.
  std::optional<std::vector<double>> divideFrequencies(const FormatName &name) {
    auto divisors =
        checkpoint.find<std::vector<double>>({"", name.huggingFace});
    if (const NamedTensor *tensor = checkpoint.findTensor({name.gguf, ""})) {
      requireShape(*tensor, {std::ssize(frequencies)}, "the head size");
      const std::vector<float> values = readFloats(*tensor);
      divisors.emplace(values.begin(), values.end());
    }
    if (divisors && divisors->size() != frequencies.size())
      fail({.hint = "correct it"}, "'{}' has {} elements for {} pairs",
           checkpoint.getName(name), divisors->size(), frequencies.size());
    for (size_t pair = 0; divisors && pair < frequencies.size(); ++pair) {
      double &value = (*divisors)[pair];
      if (!(value > 0))
        fail({.hint = "convert the model again"},
             "'{}' holds {}, which is not above 0", checkpoint.getName(name),
             value);
      value = frequencies[pair] / value;
    }
    return divisors;
  }

  Checkpoint &checkpoint;
  int64_t context;
  double base;
  std::string type;
  std::vector<double> frequencies;
  double magnitude = 1;
};

} // namespace

RopeParameters readRope(Decoder &decoder, int64_t headSize) {
  return RopeReader(decoder, headSize).read();
}

RopeParameters readSlidingRope(Checkpoint &checkpoint, int64_t headSize) {
  const std::vector<double> frequencies = computeFrequencies(
      readBase(checkpoint, {"rope.freq_base_swa", "rope_local_base_freq"}),
      checkpoint.getCount({"rope.dimension_count_swa", ""}, headSize),
      headSize);
  return {{frequencies.begin(), frequencies.end()}};
}

RopeTables buildRopeTables(Decoder &decoder, RopeStyle style,
                           const RopeParameters &rope,
                           const std::string &name) {
  ModelBuilder &builder = decoder.builder;
  Tensor positions = decoder.getTokenInput(step::kPositions);
  // The tables cover the context. Unless they are hoisted, fusion computes only
  // the rows that a step looks up.
  Tensor allPositions = builder.make<IotaOp>(
      getDynamicTensorType(Dim::Positions, {}, builder.getI32Type()));
  Tensor column =
      reshape(convert(allPositions, builder.getF32Type()), {kSymbolic, 1});
  auto lookUp = [&](const char *suffix, const std::vector<float> &frequencies) {
    Tensor angles = column * decoder.createVector(name + suffix, frequencies);
    auto lookUpFunction = [&](Activation function) {
      return gatherRows(scale(apply(function, angles), rope.magnitude),
                        positions);
    };
    return RopeTables{style, lookUpFunction(Activation::Cos),
                      lookUpFunction(Activation::Sin)};
  };
  const RopeTables tables = lookUp(".frequencies", rope.frequencies);
  if (rope.longFrequencies.empty())
    return tables;

  builder.model.longRopeThreshold = rope.longRopeThreshold;
  const RopeTables longTables =
      lookUp(".long_frequencies", rope.longFrequencies);
  Tensor isLong =
      reshape(decoder.getTokenInput(step::kLongRope), {kSymbolic, 1});
  return {style, select(isLong, longTables.cos, tables.cos),
          select(isLong, longTables.sin, tables.sin)};
}

} // namespace rlx::graph
