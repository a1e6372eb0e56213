// Builds `rlx` graphs from C++ expressions. Invalid operands throw `Error`, so
// importers can pass shapes and axes straight from a file.
//
// The IR is emitted in the form that fusion expects. Consecutive reshapes and
// transposes merge, and sink below element-wise ops, which therefore stay
// adjacent to the matmul that produces their input. An empty tensor is a
// constant that no kernel reads.
//
// A tensor's first dimension may be symbolic, such as the token count of a
// step. Element-wise ops, `reshape`, `matmul`, `gatherRows` and `slice` of a
// matrix's columns propagate it; the other ops require static shapes.
#pragma once

#include "lib/Graph/Evaluate.h"
#include "runtime/Support/Error.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringSet.h"

namespace rlx::graph {

using Shape = llvm::SmallVector<int64_t>;
using Sizes = llvm::ArrayRef<int64_t>;

/// In a shape, the symbolic dimension. The tensor's type names the symbol.
constexpr int64_t kSymbolic = mlir::ShapedType::kDynamic;

template <typename... Args>
void require(bool condition, FormatString<Args...> format,
             const Args &...arguments) {
  if (!condition)
    fail(format, arguments...);
}

/// "[2, 3]", or "[?, 3]" with a symbolic dimension.
std::string formatShape(Sizes shape);
/// Throws unless `shape` is static and within the rank and size limits.
int64_t countElements(Sizes shape);
Shape broadcastShape(Sizes a, Sizes b);

class Builder;

class Tensor : public mlir::Value {
public:
  Tensor() = default;
  Tensor(Builder &builder, mlir::Value value)
      : Value(value), builder(&builder) {}

  Builder &getBuilder() const { return *builder; }
  Sizes getShape() const { return graph::getShape(*this); }
  int64_t getRank() const { return std::ssize(getShape()); }
  bool isSymbolic() const { return getRank() > 0 && getSize(0) == kSymbolic; }
  /// The product of the static dimensions.
  int64_t getElementCount() const { return getStaticElementCount(getType()); }
  /// Resolves a negative `axis`, which counts from the end.
  int64_t normalizeAxis(int64_t axis) const;
  int64_t getSize(int64_t axis) const {
    return getShape()[normalizeAxis(axis)];
  }
  mlir::Type getElementType() const;
  bool isInteger() const { return getElementType().isInteger(); }
  /// A tensor type with this tensor's symbolic dimension, if it has one.
  mlir::RankedTensorType deriveType(Sizes shape, mlir::Type element) const;
  /// A scalar with this tensor's element type.
  Tensor createScalar(double value) const;

private:
  Builder *builder = nullptr;
};

class Builder : public mlir::ImplicitLocOpBuilder {
public:
  Builder(mlir::MLIRContext *context, WeightStore &weights);

  template <typename Op, typename... Arguments>
  Tensor make(Arguments &&...arguments) {
    return {*this, Op::create(*this, std::forward<Arguments>(arguments)...)};
  }

  /// Throws unless `countElements` accepts `shape`.
  mlir::RankedTensorType getTensorType(Sizes shape, mlir::Type element);
  Tensor createSplat(Sizes shape, mlir::Type element, double value);
  /// 0, 1, 2, ... as i32, followed by `trailingRank` dimensions of size 1.
  Tensor createIota(int64_t size, int64_t trailingRank = 0);

  /// Adds a weight to the store. Throws if `name` is in use.
  Tensor createWeight(const std::string &name, WeightData data);
  /// Adds a weight under a unique name that starts with `prefix`.
  Tensor createAnonymousWeight(const std::string &prefix, WeightData data);
  /// A splat if all `numbers` are equal, else an anonymous weight.
  Tensor createLiteral(const std::string &prefix, Sizes shape,
                       mlir::Type element, const Numbers &numbers);
  Tensor createIntegers(Sizes shape, Sizes values);
  /// Excludes `name` from the generated names.
  void reserveName(llvm::StringRef name) { reservedNames.insert(name); }

  WeightStore &weights;

protected:
  /// An `rlx.weight` for an entry of the store.
  Tensor createWeightOp(const std::string &name, const WeightData &data);

private:
  llvm::StringSet<> reservedNames;
  llvm::StringMap<int64_t> prefixCounts;
};

/// The tensor that `value` is a view of, through any number of views.
mlir::Value getViewSource(mlir::Value value);
/// The same, through reshapes only.
mlir::Value getReshapeSource(mlir::Value value);

/// A symbolic dimension of `x` must be the first of `shape` too.
Tensor reshape(Tensor x, Sizes shape);
Tensor transpose(Tensor x, Sizes perm);
/// As NumPy's `moveaxis`.
Tensor moveAxis(Tensor x, int64_t from, int64_t to);
Tensor view(Tensor x, Sizes shape, const Strided &strided);
Tensor expand(Tensor x, Sizes shape);
Tensor slice(Tensor x, int64_t axis, int64_t start, int64_t size,
             int64_t step = 1);
Tensor concat(llvm::ArrayRef<Tensor> parts, int64_t axis);
/// A negative index counts from the end; an out-of-range one is clamped.
Tensor gather(Tensor table, Tensor indices, int64_t axis = 0);
/// Maps such indices to i32 in [0, `size`).
Tensor normalizeIndices(Tensor indices, int64_t size);
/// `indices` is a vector of i32 that are known to be in range.
Tensor gatherRows(Tensor table, Tensor indices);

Tensor convert(Tensor x, mlir::Type element);
Tensor apply(Activation kind, Tensor x);
Tensor apply(Binary kind, Tensor a, Tensor b);
inline Tensor apply(Binary kind, Tensor a, double b) {
  return apply(kind, a, a.createScalar(b));
}
inline Tensor apply(Binary kind, double a, Tensor b) {
  return apply(kind, b.createScalar(a), b);
}
Tensor select(Tensor condition, Tensor then, Tensor otherwise);
/// Keeps the reduced axes, with size 1.
Tensor reduce(Binary kind, Tensor x, Sizes axes);
/// As NumPy's `matmul`. If `a` is symbolic, both must be matrices.
Tensor matmul(Tensor a, Tensor b);

template <typename A, typename B>
concept Operands = std::derived_from<A, Tensor> || std::derived_from<B, Tensor>;

#define RLX_BINARY(name, kind)                                                 \
  template <typename A, typename B>                                            \
    requires Operands<A, B>                                                    \
  Tensor name(A a, B b) {                                                      \
    return apply(Binary::kind, a, b);                                          \
  }
RLX_BINARY(operator+, Add)
RLX_BINARY(operator-, Sub)
RLX_BINARY(operator*, Mul)
RLX_BINARY(operator/, Div)
RLX_BINARY(operator%, Rem)
RLX_BINARY(operator&, And)
RLX_BINARY(operator|, Or)
RLX_BINARY(operator^, Xor)
RLX_BINARY(operator<<, Shl)
RLX_BINARY(operator>>, Shr)
RLX_BINARY(maximum, Max)
RLX_BINARY(minimum, Min)
RLX_BINARY(less, Less)
RLX_BINARY(lessEqual, LessEqual)
RLX_BINARY(equal, Equal)
#undef RLX_BINARY

} // namespace rlx::graph
