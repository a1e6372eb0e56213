#include "lib/Codegen/Builder/Val.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace rlx::codegen {
namespace {

thread_local ImplicitLocOpBuilder *currentBuilder = nullptr;

template <typename Op, typename... Arguments>
Val fold(Arguments... arguments) {
  return getBuilder().createOrFold<Op>(arguments...);
}

bool isFloat(Val value) { return isa<FloatType>(value.getElementType()); }
bool isConstant(Val value) { return matchPattern(value, m_Constant()); }

/// The element type in which an operator on `a` and `b` works.
Type getCommonElementType(Val a, Val b) {
  if (isFloat(a) != isFloat(b)) {
    assert(isConstant(isFloat(a) ? b : a) && "convert integers explicitly");
    return isFloat(a) ? a.getElementType() : b.getElementType();
  }
  if (a.getElementType().isInteger(64) || b.getElementType().isInteger(64))
    return getIntType(64);
  if (isConstant(a) && isConstant(b))
    return a.getWidth() > 1 ? a.getElementType() : b.getElementType();
  return isConstant(a) ? b.getElementType() : a.getElementType();
}

void unifyTypes(Val &a, Val &b) {
  if (a.getType() == b.getType())
    return;
  Type element = getCommonElementType(a, b);
  int width = std::max(a.getWidth(), b.getWidth());
  a = splat(convert(a, element), width);
  b = splat(convert(b, element), width);
}

template <typename IntOp, typename FloatOp = IntOp>
Val createBinary(Val a, Val b) {
  unifyTypes(a, b);
  return isFloat(a) ? fold<FloatOp>(a, b) : fold<IntOp>(a, b);
}

Val createComparison(arith::CmpIPredicate ints, arith::CmpFPredicate floats,
                     Val a, Val b) {
  unifyTypes(a, b);
  return isFloat(a) ? fold<arith::CmpFOp>(floats, a, b)
                    : fold<arith::CmpIOp>(ints, a, b);
}

SmallVector<Value> getValues(const IterArgs &iterArgs) {
  return llvm::map_to_vector(iterArgs,
                             [](Val *variable) { return Value(*variable); });
}

void setValues(const IterArgs &iterArgs, ValueRange values) {
  for (auto [variable, value] : llvm::zip_equal(iterArgs, values))
    *variable = value;
}

/// Bodies are built after their op exists, so that `isInScope` can walk up to
/// the enclosing regions.
void buildBlock(Block *block, const IterArgs &iterArgs, ValueRange first,
                function_ref<void()> body) {
  OpBuilder::InsertionGuard guard(getBuilder());
  getBuilder().setInsertionPointToEnd(block);
  setValues(iterArgs, first);
  if (body)
    body();
  make<scf::YieldOp>(getValues(iterArgs));
}

} // namespace

BuildScope::BuildScope(ImplicitLocOpBuilder &builder)
    : outerBuilder(std::exchange(currentBuilder, &builder)) {}
BuildScope::~BuildScope() { currentBuilder = outerBuilder; }

ImplicitLocOpBuilder &getBuilder() { return *currentBuilder; }

Type getVectorType(Type element, int width) {
  return width == 1 ? element : VectorType::get({width}, element);
}
Type getIntType(int bits, int width) {
  return getVectorType(getBuilder().getIntegerType(bits), width);
}
Type i32(int width) { return getIntType(32, width); }
Type f32(int width) { return getVectorType(getBuilder().getF32Type(), width); }
Type f16(int width) { return getVectorType(getBuilder().getF16Type(), width); }
Type bf16(int width) {
  return getVectorType(getBuilder().getBF16Type(), width);
}

int getByteSize(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return getElementTypeOrSelf(type).getIntOrFloatBitWidth() / 8 *
         (vector ? vector.getNumElements() : 1);
}

Val::Val(double scalar) : Val(constant(f32(), scalar)) {}

Val Val::createInteger(int64_t scalar) {
  bool fitsI32 = llvm::isInt<32>(scalar) || llvm::isUInt<32>(scalar);
  return make<arith::ConstantIntOp>(
             fitsI32 ? static_cast<int32_t>(scalar) : scalar, fitsI32 ? 32 : 64)
      .getResult();
}

int Val::getWidth() const {
  auto vector = mlir::dyn_cast<VectorType>(getType());
  return vector ? vector.getNumElements() : 1;
}

Type Val::getElementType() const { return getElementTypeOrSelf(getType()); }

Val Val::operator[](int index) const {
  if (!mlir::isa<VectorType>(getType()))
    return *this;
  return fold<vector::ExtractOp>(*this, int64_t{index});
}

Val operator+(Val a, Val b) {
  if (!isa<kernel::BufferType>(a.getType()))
    return createBinary<arith::AddIOp, arith::AddFOp>(a, b);
  return matchPattern(b, m_Zero()) ? a : fold<kernel::OffsetOp>(a, b);
}
Val operator-(Val a, Val b) {
  return createBinary<arith::SubIOp, arith::SubFOp>(a, b);
}
Val operator-(Val a) { return isFloat(a) ? fold<arith::NegFOp>(a) : 0 - a; }
Val operator*(Val a, Val b) {
  return createBinary<arith::MulIOp, arith::MulFOp>(a, b);
}
Val operator/(Val a, Val b) {
  return createBinary<arith::DivUIOp, arith::DivFOp>(a, b);
}
Val operator%(Val a, Val b) { return createBinary<arith::RemUIOp>(a, b); }
Val operator&(Val a, Val b) { return createBinary<arith::AndIOp>(a, b); }
Val operator|(Val a, Val b) { return createBinary<arith::OrIOp>(a, b); }
Val operator^(Val a, Val b) { return createBinary<arith::XOrIOp>(a, b); }
Val operator<<(Val a, Val b) { return createBinary<arith::ShLIOp>(a, b); }
Val operator>>(Val a, Val b) { return createBinary<arith::ShRUIOp>(a, b); }
Val shiftSigned(Val a, Val bits) {
  return createBinary<arith::ShRSIOp>(a, bits);
}
Val min(Val a, Val b) {
  return createBinary<arith::MinSIOp, arith::MinNumFOp>(a, b);
}
Val max(Val a, Val b) {
  return createBinary<arith::MaxSIOp, arith::MaxNumFOp>(a, b);
}

Val operator<(Val a, Val b) {
  return createComparison(arith::CmpIPredicate::slt, arith::CmpFPredicate::OLT,
                          a, b);
}
Val operator<=(Val a, Val b) {
  return createComparison(arith::CmpIPredicate::sle, arith::CmpFPredicate::OLE,
                          a, b);
}
Val equal(Val a, Val b) {
  return createComparison(arith::CmpIPredicate::eq, arith::CmpFPredicate::OEQ,
                          a, b);
}

Val fma(Val a, Val b, Val c) {
  unifyTypes(a, b);
  unifyTypes(a, c);
  unifyTypes(a, b);
  return fold<math::FmaOp>(a, b, c);
}

Val select(Val condition, Val a, Val b) {
  unifyTypes(a, b);
  int width = std::max(condition.getWidth(), a.getWidth());
  return fold<arith::SelectOp>(condition, splat(a, width), splat(b, width));
}

Val constant(Type type, double scalar) {
  Type element = getElementTypeOrSelf(type);
  TypedAttr value =
      isa<FloatType>(element)
          ? TypedAttr(FloatAttr::get(element, scalar))
          : IntegerAttr::get(element, static_cast<int64_t>(scalar));
  if (auto vector = dyn_cast<VectorType>(type))
    value = DenseElementsAttr::get(vector, Attribute(value));
  return make<arith::ConstantOp>(value).getResult();
}

Val splat(Val scalar, int width) {
  if (scalar.getWidth() == width)
    return scalar;
  return fold<vector::BroadcastOp>(
      getVectorType(scalar.getElementType(), width), scalar);
}

Val concat(ArrayRef<Val> parts) {
  if (parts.size() == 1)
    return parts.front();
  SmallVector<Value> elements;
  for (Val part : parts)
    for (int index = 0; index < part.getWidth(); ++index)
      elements.push_back(part[index]);
  return fold<vector::FromElementsOp>(
      getVectorType(parts.front().getElementType(), elements.size()),
      ValueRange(elements));
}

Val slice(Val vector, int first, int width) {
  if (width == vector.getWidth())
    return vector;
  if (width == 1)
    return vector[first];
  auto mask = llvm::to_vector(llvm::seq<int64_t>(first, first + width));
  return fold<vector::ShuffleOp>(vector, vector, ArrayRef<int64_t>(mask));
}

Val bitcast(Val value, Type type) {
  if (value.getType() == type)
    return value;
  auto to = dyn_cast<VectorType>(type);
  if (!to && value.getWidth() == 1)
    return fold<arith::BitcastOp>(type, value[0]);
  if (!isa<VectorType>(value.getType()))
    value =
        fold<vector::BroadcastOp>(VectorType::get({1}, value.getType()), value);
  Val cast =
      fold<vector::BitCastOp>(to ? to : VectorType::get({1}, type), value);
  return to ? cast : cast[0];
}

Val convert(Val value, Type element) {
  if (value.getElementType() == element)
    return value;
  Type type = getVectorType(element, value.getWidth());
  bool isExtension = element.getIntOrFloatBitWidth() >
                     value.getElementType().getIntOrFloatBitWidth();
  if (isFloat(value) && isa<FloatType>(element))
    return isExtension ? fold<arith::ExtFOp>(type, value)
                       : fold<arith::TruncFOp>(type, value);
  if (isFloat(value))
    return fold<arith::FPToSIOp>(type, value);
  if (isa<FloatType>(element))
    return fold<arith::SIToFPOp>(type, value);
  return isExtension ? fold<arith::ExtSIOp>(type, value)
                     : fold<arith::TruncIOp>(type, value);
}

Val zeroExtend(Val value, int bits) {
  Type type = getIntType(bits, value.getWidth());
  return value.getType() == type ? value : fold<arith::ExtUIOp>(type, value);
}

Val reduce(Val vector, function_ref<Val(Val, Val)> combine) {
  int half = vector.getWidth() / 2;
  if (half == 0)
    return vector[0];
  Val result = reduce(
      combine(slice(vector, 0, half), slice(vector, half, half)), combine);
  return vector.getWidth() % 2 ? combine(result, vector[2 * half]) : result;
}

Val load(Type type, Val address, int alignment, kernel::Access access) {
  return make<kernel::LoadOp>(type, address,
                              alignment ? alignment : getByteSize(type), access)
      .getResult();
}

void store(Val value, Val address, int alignment) {
  make<kernel::StoreOp>(value, address,
                        alignment ? alignment : getByteSize(value.getType()));
}

void emitFor(Val begin, Val end, Val step, const IterArgs &iterArgs,
             function_ref<void(Val)> body) {
  auto op = make<scf::ForOp>(begin, end, step, getValues(iterArgs),
                             [](OpBuilder &, Location, Value, ValueRange) {});
  buildBlock(op.getBody(), iterArgs, op.getRegionIterArgs(),
             [&] { body(op.getInductionVar()); });
  setValues(iterArgs, op.getResults());
}

void emitDoWhile(const IterArgs &iterArgs, function_ref<Val()> body) {
  SmallVector<Value> first = getValues(iterArgs);
  auto emptyBody = [](OpBuilder &, Location, ValueRange) {};
  auto op = make<scf::WhileOp>(ValueRange(first).getTypes(), first, emptyBody,
                               emptyBody);
  {
    OpBuilder::InsertionGuard guard(getBuilder());
    getBuilder().setInsertionPointToEnd(op.getBeforeBody());
    setValues(iterArgs, op.getBeforeArguments());
    Val shouldContinue = body();
    make<scf::ConditionOp>(shouldContinue, getValues(iterArgs));
  }
  buildBlock(op.getAfterBody(), iterArgs, op.getAfterArguments(), nullptr);
  setValues(iterArgs, op.getResults());
}

void emitIf(Val condition, const IterArgs &iterArgs, function_ref<void()> body,
            function_ref<void()> elseBody) {
  if (matchPattern(condition, m_One()))
    return body();
  SmallVector<Value> before = getValues(iterArgs);
  auto op = make<scf::IfOp>(TypeRange(ValueRange(before)), condition,
                            /*addThenBlock=*/true, /*addElseBlock=*/true);
  buildBlock(op.thenBlock(), iterArgs, before, body);
  buildBlock(op.elseBlock(), iterArgs, before, elseBody);
  setValues(iterArgs, op.getResults());
}

void emitRangeSwitch(Val block, ArrayRef<int64_t> lengths,
                     function_ref<void(size_t, Val)> body) {
  std::function<void(size_t, int64_t)> emitFrom = [&](size_t range,
                                                      int64_t first) {
    auto build = [&] { body(range, block - first); };
    if (range + 1 == lengths.size())
      return build();
    int64_t end = first + lengths[range];
    emitIf(block < end, {}, build, [&] { emitFrom(range + 1, end); });
  };
  emitFrom(0, 0);
}

bool isInScope(Value value) {
  return value.getParentRegion()->isAncestor(
      getBuilder().getInsertionBlock()->getParent());
}

} // namespace rlx::codegen
