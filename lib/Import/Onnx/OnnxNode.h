// Checked access to an ONNX node, and the table of supported ops.
#pragma once

#include "lib/Import/GraphModel.h"
#include "lib/Import/Onnx/OnnxFile.h"

namespace rlx::graph {

class OnnxNode {
public:
  OnnxNode(GraphModel &graph, const onnx::Node &node, int64_t opset)
      : graph(graph), node(node), opset(opset) {}

  bool hasOperand(size_t operand) const {
    return operand < operands.size() && operands[operand];
  }
  TypedTensor operator[](size_t operand) const;
  /// The values of an operand that must be known when baking.
  Numbers getConstant(size_t operand) const;
  Shape getConstantIntegers(size_t operand) const;

  /// Null if the node has no such attribute.
  const onnx::Attribute *findAttribute(const std::string &name) const;
  /// Without a `fallback`, the attribute is required.
  int64_t getInteger(const std::string &name,
                     std::optional<int64_t> fallback = {}) const;
  double getFloat(const std::string &name, double fallback) const;
  /// The attribute's index in `values`, of which the first is the default.
  size_t getEnum(const std::string &name,
                 llvm::ArrayRef<llvm::StringRef> values) const;
  Shape getIntegers(const std::string &name, Sizes fallback) const;
  /// A list that is an attribute in early opsets and an operand in later ones.
  std::optional<Shape> findList(const std::string &name, size_t operand) const;

  GraphModel &graph;
  const onnx::Node &node;
  const int64_t opset;
  llvm::SmallVector<TypedTensor> operands;
};

/// A result without a type has that of the first operand.
struct Results : llvm::SmallVector<TypedTensor> {
  Results() = default;
  Results(TypedTensor only) { push_back(only); }
  Results(Tensor only) { push_back({only}); }
};

using OnnxOp = std::function<Results(const OnnxNode &)>;

/// Null for an op that is not supported.
const OnnxOp *findOnnxOp(llvm::StringRef name);

void addOnnxLayoutOps(llvm::StringMap<OnnxOp> &ops);
void addOnnxMathOps(llvm::StringMap<OnnxOp> &ops);

} // namespace rlx::graph
