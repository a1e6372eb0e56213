#include "tools/rlxc/Passes.h"

#include "lib/Import/Checkpoint/Checkpoint.h"
#include "tools/rlx/Console.h"

#include <fmt/format.h>

namespace rlx::tool {

PassSwitches chooseSwitches(const BakeOptions &options) {
  const bool merges = options.profile == "merge";
  const bool packs = !merges && options.profile != "fold";
  const bool shrinks = options.profile == "size";
  PassSwitches switches{.fold = !merges,
                        .skip = packs,
                        .ternary = packs,
                        .quant = shrinks,
                        .hoist = !merges};
  for (const PassFlag &flag : kPassFlags)
    if (auto given = options.passes.find(flag.name);
        given != options.passes.end())
      switches.*flag.isOn = given->second;
  switches.roundsActivations = shrinks || switches.quant;
  return switches;
}

void logPasses(const WeightPassContext &weightContext,
               const CompiledModel &compiled) {
  const PassSwitches &on = weightContext.switches;
  const fb::StatsT &stats = weightContext.stats;
  auto count = [](bool ran, int64_t number) {
    return ran ? std::to_string(number) : "off";
  };
  logInfo(
      fmt::format("values folded: {}; zero matmuls skipped: {}; weights as "
                  "TQ2_0: {}, as Q8_0: {}, unfolded: {}; values hoisted: {}",
                  count(on.fold, weightContext.folded),
                  count(on.skip, stats.skipped_zero_matmuls),
                  count(on.ternary, stats.ternary_packed),
                  count(on.quant, stats.quant_packed),
                  count(on.unfold, stats.weights_unfolded),
                  count(on.hoist, stats.hoisted)));

  std::map<std::string, std::vector<std::string>> stayed;
  for (const StoredWeight &weight : compiled.weights)
    if (const Encoding &encoding =
            *weightContext.weights.at(weight.name).encoding;
        encoding.isFloat() && !weight.note.empty())
      stayed[fmt::format("{} ({})", encoding.name, weight.note)].push_back(
          weight.name);
  for (const auto &[reason, names] : stayed)
    logInfo(fmt::format("left as {}: {}", reason, formatList(names, 3)));
}

} // namespace rlx::tool
