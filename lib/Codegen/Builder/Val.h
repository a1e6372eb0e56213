// Kernel IR written as C++ expressions: `store(x * 2 + 1, out + 4 * i)` builds
// the ops that it reads as. C++ loops unroll; `emitFor` and `emitIf` build the
// kernel's own control flow.
#pragma once

#include "dialects/Kernel/Kernel.h"

#include "mlir/IR/Builders.h"

#include <concepts>

namespace rlx::codegen {

/// For its lifetime, directs this thread's expressions to `builder`.
class BuildScope {
public:
  explicit BuildScope(mlir::ImplicitLocOpBuilder &builder);
  ~BuildScope();
  BuildScope(const BuildScope &) = delete;
  BuildScope &operator=(const BuildScope &) = delete;

private:
  mlir::ImplicitLocOpBuilder *outerBuilder;
};

mlir::ImplicitLocOpBuilder &getBuilder();

/// Each of these is a vector type if `width` exceeds 1.
mlir::Type getIntType(int bits, int width = 1);
mlir::Type i32(int width = 1);
mlir::Type f32(int width = 1);
mlir::Type f16(int width = 1);
mlir::Type bf16(int width = 1);
mlir::Type getVectorType(mlir::Type element, int width);
int getByteSize(mlir::Type type);

/// A scalar, a vector or a buffer. In an operator, a constant takes the other
/// operand's type, a scalar is broadcast to a vector, and i32 extends to i64.
/// Integers compare as signed, and divide and shift as unsigned.
class Val : public mlir::Value {
public:
  Val() = default;
  Val(mlir::Value value) : Value(value) {}
  template <std::integral T>
  Val(T scalar) : Val(createInteger(static_cast<int64_t>(scalar))) {}
  Val(double scalar);

  int getWidth() const;
  mlir::Type getElementType() const;
  /// An element of a vector; a scalar is its own element 0.
  Val operator[](int index) const;

private:
  static Val createInteger(int64_t scalar);
};
using Vals = std::vector<Val>;

template <typename Op, typename... Arguments>
Op make(Arguments &&...arguments) {
  return Op::create(getBuilder(), std::forward<Arguments>(arguments)...);
}

/// With a buffer on the left, adds a byte offset to the address.
Val operator+(Val a, Val b);
Val operator-(Val a, Val b);
Val operator-(Val a);
Val operator*(Val a, Val b);
Val operator/(Val a, Val b);
Val operator%(Val a, Val b);
Val operator&(Val a, Val b);
Val operator|(Val a, Val b);
Val operator^(Val a, Val b);
Val operator<<(Val a, Val b);
Val operator>>(Val a, Val b);
Val operator<(Val a, Val b);
Val operator<=(Val a, Val b);
inline Val operator>(Val a, Val b) { return b < a; }
inline Val operator>=(Val a, Val b) { return b <= a; }
Val equal(Val a, Val b);
inline Val &operator+=(Val &a, Val b) { return a = a + b; }
inline Val &operator*=(Val &a, Val b) { return a = a * b; }

/// For floats these ignore a NaN operand.
Val min(Val a, Val b);
Val max(Val a, Val b);
Val fma(Val a, Val b, Val c);
Val select(Val condition, Val a, Val b);
Val shiftSigned(Val a, Val bits);

Val constant(mlir::Type type, double scalar);
Val splat(Val scalar, int width);
/// Concatenates scalars or vectors.
Val concat(llvm::ArrayRef<Val> parts);
Val slice(Val vector, int first, int width);
/// The same bits, in a type of the same size.
Val bitcast(Val value, mlir::Type type);
/// Converts to another element type. Integers are signed.
Val convert(Val value, mlir::Type element);
Val zeroExtend(Val value, int bits);
inline Val toFloat(Val value) { return convert(value, f32()); }
/// Zero-extends an index, for byte offsets that may exceed 2 GiB.
inline Val extendToI64(Val index) { return zeroExtend(index, 64); }
/// Reduces a vector's elements pairwise.
Val reduce(Val vector, llvm::function_ref<Val(Val, Val)> combine);
inline Val add(Val a, Val b) { return a + b; }

/// `alignment` defaults to the type's size.
Val load(mlir::Type type, Val address, int alignment = 0,
         kernel::Access access = kernel::Access::Cached);
void store(Val value, Val address, int alignment = 0);

/// The C++ variables that the body of a loop or a branch assigns.
struct IterArgs : std::vector<Val *> {
  template <typename... Parts>
  IterArgs(Parts &...parts) {
    (add(parts), ...);
  }
  void add(Val &value) { push_back(&value); }
  template <typename Part>
  void add(std::vector<Part> &parts) {
    for (Part &part : parts)
      add(part);
  }
};

void emitFor(Val begin, Val end, Val step, const IterArgs &iterArgs,
             llvm::function_ref<void(Val)> body);
/// Runs `body` until it returns false, at least once.
void emitDoWhile(const IterArgs &iterArgs, llvm::function_ref<Val()> body);
void emitIf(Val condition, const IterArgs &iterArgs,
            llvm::function_ref<void()> body,
            llvm::function_ref<void()> elseBody = nullptr);
inline void emitIf(Val condition, llvm::function_ref<void()> body) {
  emitIf(condition, {}, body);
}

/// Partitions block indices into consecutive ranges of the given `lengths`, and
/// builds `body(range, index within the range)` for each in its own branch.
void emitRangeSwitch(Val block, llvm::ArrayRef<int64_t> lengths,
                     llvm::function_ref<void(size_t, Val)> body);

/// Whether `value` is in scope at the insertion point.
bool isInScope(mlir::Value value);

constexpr int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t roundUp(int64_t a, int64_t b) { return ceilDiv(a, b) * b; }

} // namespace rlx::codegen
