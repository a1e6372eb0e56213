#include "lib/Codegen/Builder/Indices.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;

namespace rlx::codegen {
namespace {

constexpr int64_t kMaxIndex = std::numeric_limits<int32_t>::max();
/// Bounds the recursion through shared subexpressions.
constexpr int kMaxRecursionDepth = 12;
/// On an `arith.subi` from `getBoundedOffset`: its exclusive upper bound.
constexpr llvm::StringLiteral kUpperBound = "index.upper_bound";

/// The upper bound of `value`, if it is known to be non-negative.
std::optional<int64_t> getUpperBound(Value value,
                                     int depth = kMaxRecursionDepth) {
  if (auto constantTerm = getConstantIntValue(value))
    return *constantTerm >= 0 ? constantTerm : std::nullopt;
  if (depth == 0)
    return std::nullopt;
  if (scf::ForOp op = scf::getForInductionVarOwner(value)) {
    auto end = getConstantIntValue(op.getUpperBound());
    if (!getUpperBound(op.getLowerBound(), depth - 1))
      return std::nullopt;
    return end ? *end - 1 : kMaxIndex;
  }
  Operation *op = value.getDefiningOp();
  if (op && op->hasAttr(kUpperBound))
    return op->getAttrOfType<IntegerAttr>(kUpperBound).getInt() - 1;
  if (!isa_and_nonnull<arith::AddIOp, arith::MulIOp, arith::MinSIOp,
                       arith::DivUIOp, arith::RemUIOp>(op))
    return std::nullopt;
  auto a = getUpperBound(op->getOperand(0), depth - 1),
       b = getUpperBound(op->getOperand(1), depth - 1);
  if (isa<arith::RemUIOp>(op) && b)
    return std::min(a.value_or(kMaxIndex), *b - 1);
  if (isa<arith::DivUIOp>(op)) {
    int64_t divisor = getConstantIntValue(op->getOperand(1)).value_or(0);
    if (divisor < 2)
      return std::nullopt;
    return a.value_or(2 * kMaxIndex + 1) / divisor;
  }
  if (!a || !b)
    return std::nullopt;
  int64_t bound = isa<arith::AddIOp>(op)   ? *a + *b
                  : isa<arith::MulIOp>(op) ? *a * *b
                                           : std::min(*a, *b);
  return bound <= kMaxIndex ? std::optional(bound) : std::nullopt;
}

struct Term {
  Val value;
  int64_t factor;
};

/// An index as a constant plus multiples of other values. The constant is
/// non-negative unless `expandsOffsets` folds `getBoundedOffset`'s subtrahend
/// into it.
struct AffineSum {
  explicit AffineSum(Value index, bool expandsOffsets = false)
      : expandsOffsets(expandsOffsets) {
    collectTerms(index, 1);
  }

  /// Whether the terms that are not multiples of `unit` sum to less than
  /// `unit`.
  bool isRemainderBelow(int64_t unit) const {
    int64_t slack = unit - 1 - constantTerm % unit;
    for (const auto &[value, factor] : terms)
      if (factor % unit != 0) {
        slack -= getUpperBound(value).value_or(unit) * factor;
        if (slack < 0)
          return false;
      }
    return true;
  }

  int64_t constantTerm = 0;
  SmallVector<Term> terms;

private:
  void collectTerms(Value value, int64_t factor) {
    if (auto offset = value.getDefiningOp<arith::SubIOp>();
        expandsOffsets && offset && offset->hasAttr(kUpperBound))
      if (int64_t reduced =
              constantTerm - factor * *getConstantIntValue(offset.getRhs());
          reduced >= -kMaxIndex) {
        constantTerm = reduced;
        return collectTerms(offset.getLhs(), factor);
      }
    if (auto sum = value.getDefiningOp<arith::AddIOp>()) {
      collectTerms(sum.getLhs(), factor);
      return collectTerms(sum.getRhs(), factor);
    }
    auto multiply = value.getDefiningOp<arith::MulIOp>();
    if (int64_t multiplier =
            multiply ? getConstantIntValue(multiply.getRhs()).value_or(0) : 0;
        multiplier > 0 && factor * multiplier <= kMaxIndex)
      return collectTerms(multiply.getLhs(), factor * multiplier);
    if (int64_t addend = getConstantIntValue(value).value_or(0);
        addend > 0 && constantTerm + factor * addend <= kMaxIndex)
      constantTerm += factor * addend;
    else
      terms.push_back({value, factor});
  }

  bool expandsOffsets;
};

} // namespace

std::pair<Val, Val> divideIndex(Val index, int64_t size) {
  const AffineSum sum(index);
  int64_t unit = sum.isRemainderBelow(size) ? size : 1;
  for (const Term &term : sum.terms)
    if (int64_t common = std::gcd(term.factor, size);
        common > unit && sum.isRemainderBelow(common))
      unit = common;
  if (unit == 1)
    return {index / size, index % size};
  Val unitCount = 0, remainderTerms = 0;
  for (const auto &[value, factor] : sum.terms)
    if (factor % unit == 0)
      unitCount += value * (factor / unit);
    else
      remainderTerms += value * factor;
  unitCount += sum.constantTerm / unit;
  remainderTerms += sum.constantTerm % unit;
  if (unit == size)
    return {unitCount, remainderTerms};
  auto [quotient, remainder] = divideIndex(unitCount, size / unit);
  return {quotient, remainder * unit + remainderTerms};
}

Val getBoundedOffset(Val index, int64_t first, int64_t size) {
  auto offset = make<arith::SubIOp>(index, Val(first));
  offset->setAttr(kUpperBound, getBuilder().getI64IntegerAttr(size));
  return offset.getResult();
}

Val getElementAddress(Val buffer, Val index, int bytes) {
  const AffineSum sum(index, /*expandsOffsets=*/true);
  if (sum.constantTerm == 0)
    return buffer + extendToI64(index) * bytes;
  Val remainderTerms = 0;
  for (const auto &[value, factor] : sum.terms)
    remainderTerms += value * factor;
  // Without its constant, an index may be negative or need all 32 bits.
  remainderTerms = sum.constantTerm > 0
                       ? convert(remainderTerms, getIntType(64))
                       : extendToI64(remainderTerms);
  return buffer + remainderTerms * bytes +
         constant(getIntType(64), sum.constantTerm * bytes);
}

} // namespace rlx::codegen
