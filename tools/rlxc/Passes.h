// The weight passes as `bake` offers and reports them.
#pragma once

#include "lib/Pipeline/Compile.h"
#include "lib/Transforms/WeightPassContext.h"
#include "tools/rlxc/Bake.h"

namespace rlx::tool {

struct PassFlag {
  const char *name;
  bool PassSwitches::*isOn;
  const char *help;
};

constexpr PassFlag kPassFlags[] = {
    {"fold", &PassSwitches::fold, "Fold constants, simplify and deduplicate"},
    {"skip", &PassSwitches::skip, "Skip matmuls with an all-zero operand"},
    {"ternary", &PassSwitches::ternary, "Pack ternary weights as TQ2_0"},
    {"quant", &PassSwitches::quant, "Pack the other float matrices as Q8_0"},
    {"unfold", &PassSwitches::unfold, "List the weights in a table"},
    {"hoist", &PassSwitches::hoist, "Compute once what no step changes"},
};

PassSwitches chooseSwitches(const BakeOptions &options);

/// Says what each pass did, and why matrices stayed as they were.
void logPasses(const WeightPassContext &weightContext,
               const CompiledModel &compiled);

} // namespace rlx::tool
