#include "lib/Codegen/Attention/AttentionVariant.h"

#include "lib/Codegen/Elemental/Elemental.h"
#include "lib/Codegen/Elemental/ScalarFunctions.h"

#include <numbers>

namespace rlx::codegen {

using std::numbers::log2e;

double AttentionVariant::getQueryScale() const {
  return op.getScale().convertToFloat() * log2e;
}

Val AttentionVariant::getFirstKey(Val position) const {
  const int64_t window = op.getWindow();
  return window ? max(position - (window - 1), 0) : Val();
}

KeyRange AttentionVariant::getVisibleKeys(Val position) const {
  return {getFirstKey(position), position + 1};
}

Val AttentionVariant::transformScore(Val score) const {
  if (!op.getSoftcap())
    return score;
  const double cap = op.getSoftcap()->convertToFloat() * log2e;
  return emitActivation(graph::Activation::Tanh, score * (1 / cap)) * cap;
}

Val AttentionVariant::maskScore(Val score, Val key,
                                const KeyRange &visible) const {
  return select(visible.contains(key), transformScore(score),
                -std::numeric_limits<double>::infinity());
}

Val AttentionVariant::getDenominator(Kernel &kernel,
                                     const OnlineSoftmax &softmax,
                                     Val head) const {
  if (!op.getSinks())
    return softmax.rowSum;
  Val sink = Elemental(kernel).compute(op.getSinks(), {0, head}) * log2e;
  return softmax.rowSum + softmax.computeProbabilities(sink);
}

} // namespace rlx::codegen
