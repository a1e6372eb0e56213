#pragma once

#include "lib/Codegen/Builder/Val.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"

namespace rlx::cuda {

using codegen::Val;
using codegen::Vals;

// NVPTX's address spaces.
constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

inline Val toSharedAddress(mlir::Value pointer) {
  return codegen::make<mlir::LLVM::PtrToIntOp>(codegen::i32(), pointer)
      .getResult();
}

/// Strips the constant offsets from `pointer`, and returns their sum.
inline int64_t stripConstantOffset(mlir::Value &pointer) {
  int64_t offset = 0;
  mlir::APInt bytes;
  for (mlir::LLVM::GEPOp step;
       (step = pointer.getDefiningOp<mlir::LLVM::GEPOp>()) &&
       mlir::matchPattern(step.getDynamicIndices().front(),
                          mlir::m_ConstantInt(&bytes)) &&
       llvm::isInt<23>(offset + bytes.getSExtValue());
       pointer = step.getBase())
    offset += bytes.getSExtValue();
  return offset;
}

/// Builds one statement of inline PTX. Each method adds an operand and returns
/// its text; results come first.
class InlinePtx {
public:
  std::string addOutput(mlir::Type type) {
    result = type;
    auto vector = llvm::dyn_cast<mlir::VectorType>(type);
    return addOperands(
        vector ? vector.getNumElements() : 1, bool(vector), [&](int) {
          return "=" + getConstraint(mlir::getElementTypeOrSelf(type));
        });
  }
  /// A read-write operand, whose initial value is `value`.
  std::string addInOut(Val value) {
    tied = value;
    return addOutput(value.getType());
  }
  std::string addInput(Val value) {
    return addOperands(value.getWidth(),
                       llvm::isa<mlir::VectorType>(value.getType()),
                       [&](int index) {
                         inputs.push_back(value[index]);
                         return getConstraint(value.getElementType());
                       });
  }
  std::string addAddress(mlir::Value pointer) {
    bool isShared = llvm::cast<mlir::LLVM::LLVMPointerType>(pointer.getType())
                        .getAddressSpace() == kSharedSpace;
    // LLVM cannot fold a constant into an operand of inline assembly.
    int64_t offset = stripConstantOffset(pointer);
    std::string base =
        addInput(isShared ? toSharedAddress(pointer) : Val(pointer));
    return "[" + base + (offset ? "+" + std::to_string(offset) : "") + "]";
  }
  /// The predicate of a conditional statement.
  std::string addPredicate(Val condition) {
    return "@" + addInput(condition) + " ";
  }

  /// Concatenates `parts`, whose operands a braced list has evaluated in order.
  Val emit(std::initializer_list<std::string> parts) {
    for (int index = 0; tied && index < tied.getWidth(); ++index) {
      inputs.push_back(tied[index]);
      constraints.push_back(std::to_string(index));
    }
    auto vector = llvm::dyn_cast_or_null<mlir::VectorType>(result);
    mlir::Type type =
        vector ? mlir::LLVM::LLVMStructType::getLiteral(
                     result.getContext(),
                     mlir::SmallVector<mlir::Type>(vector.getNumElements(),
                                                   vector.getElementType()))
               : result;
    if (!isPure)
      constraints.emplace_back("~{memory}");
    auto call = codegen::make<mlir::LLVM::InlineAsmOp>(
        type, inputs, llvm::join(parts, ""), llvm::join(constraints, ","),
        /*has_side_effects=*/!isPure, /*is_align_stack=*/false,
        mlir::LLVM::TailCallKind::None, nullptr, nullptr);
    if (!vector)
      return type ? call.getRes() : mlir::Value();
    Vals elements;
    for (int64_t index = 0; index < vector.getNumElements(); ++index)
      elements.emplace_back(
          codegen::make<mlir::LLVM::ExtractValueOp>(call.getRes(), index)
              .getResult());
    return codegen::concat(elements);
  }

  /// Whether LLVM may move the statement, or drop it when it is unused.
  bool isPure = false;

private:
  static std::string getConstraint(mlir::Type type) {
    return type.isF32()         ? "f"
           : type.isInteger(32) ? "r"
           : type.isInteger(1)  ? "b"
                                : "l";
  }

  std::string addOperands(int count, bool braced,
                          llvm::function_ref<std::string(int)> add) {
    mlir::SmallVector<std::string> names;
    for (int index = 0; index < count; ++index) {
      names.push_back("$" + std::to_string(constraints.size()));
      constraints.push_back(add(index));
    }
    return braced ? "{" + llvm::join(names, ", ") + "}" : names.front();
  }

  mlir::Type result;
  Val tied;
  mlir::SmallVector<mlir::Value> inputs;
  mlir::SmallVector<std::string> constraints;
};

} // namespace rlx::cuda
