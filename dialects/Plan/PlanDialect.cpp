#include "dialects/Plan/Plan.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dialects/Plan/Dialect.cpp.inc"
#include "dialects/Plan/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/Plan/Attrs.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/Plan/Ops.cpp.inc"

using namespace mlir;

namespace rlx::plan {

void PlanDialect::initialize() {
  addAttributes<ExtentAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Plan/Ops.cpp.inc"
      >();
}

Extent operator*(Extent a, const Extent &b) {
  a.scale *= b.scale;
  llvm::append_range(a.factors, b.factors);
  return a;
}

llvm::hash_code hash_value(const Extent &extent) {
  return llvm::hash_combine(extent.scale,
                            llvm::hash_combine_range(extent.factors));
}

Attribute ExtentAttr::parse(AsmParser &parser, Type) {
  Extent extent;
  if (parser.parseLess() || parser.parseInteger(extent.scale))
    return {};
  while (succeeded(parser.parseOptionalStar())) {
    StringRef name;
    int divisor = 1;
    if (parser.parseKeyword(&name) ||
        (succeeded(parser.parseOptionalKeyword("ceildiv")) &&
         parser.parseInteger(divisor)))
      return {};
    const auto &symbols = fb::EnumValuesSymbol();
    const Symbol *symbol = llvm::find_if(
        symbols, [&](Symbol each) { return name == fb::EnumNameSymbol(each); });
    if (symbol == std::end(symbols) || divisor < 1) {
      parser.emitError(parser.getCurrentLocation(),
                       "expected a size of the step, with a positive divisor");
      return {};
    }
    extent.factors.emplace_back(*symbol, divisor);
  }
  return parser.parseGreater() ? Attribute() : get(parser.getContext(), extent);
}

std::string toString(const Extent &extent) {
  std::string text = std::to_string(extent.scale);
  for (auto [symbol, divisor] : extent.factors) {
    text += std::string(" * ") + fb::EnumNameSymbol(symbol);
    if (divisor != 1)
      text += " ceildiv " + std::to_string(divisor);
  }
  return text;
}

void ExtentAttr::print(AsmPrinter &printer) const {
  printer << "<" << toString(getValue()) << ">";
}

LogicalResult DispatchOp::verify() {
  ArrayAttr usedBytes = getUsedBytesAttr();
  if (usedBytes &&
      (usedBytes.size() != getArguments().size() ||
       !llvm::all_of(usedBytes, llvm::IsaPred<ExtentAttr, UnitAttr>)))
    return emitOpError(
        "used_bytes needs an extent or a unit for each argument");
  return success();
}

LogicalResult DispatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(
      *this, getKernelAttr());
  if (!kernel || !llvm::equal(kernel.getArgumentTypes(), getOperandTypes()))
    return emitOpError("must name a kernel that takes its arguments");
  return success();
}

} // namespace rlx::plan
