// Imports an ONNX graph; the ops are in OnnxLayoutOps.cpp and OnnxMathOps.cpp.
// All shapes are static, so shape computations are evaluated at import.
#include "lib/Import/GraphImporters.h"
#include "lib/Import/Onnx/OnnxNode.h"

namespace rlx::graph {

TypedTensor OnnxNode::operator[](size_t operand) const {
  require(hasOperand(operand), "it has too few operands");
  return operands[operand];
}

Numbers OnnxNode::getConstant(size_t operand) const {
  std::optional<Numbers> numbers =
      evaluate((*this)[operand], graph.model.weights);
  require(numbers.has_value(),
          "its operand '{}' must be known when baking; export it as a constant",
          node.inputs[operand]);
  return *std::move(numbers);
}

Shape OnnxNode::getConstantIntegers(size_t operand) const {
  require((*this)[operand].isInteger(), "its operand '{}' must be integers",
          node.inputs[operand]);
  return llvm::map_to_vector(getConstant(operand),
                             [](Number number) { return number.integer; });
}

const onnx::Attribute *OnnxNode::findAttribute(const std::string &name) const {
  auto found = node.attributes.find(name);
  return found == node.attributes.end() ? nullptr : &found->second;
}

int64_t OnnxNode::getInteger(const std::string &name,
                             std::optional<int64_t> fallback) const {
  const onnx::Attribute *attribute = findAttribute(name);
  require(attribute || fallback, "it lacks the attribute '{}'", name);
  if (!attribute)
    return *fallback;
  return attribute->integers.empty() ? 0 : attribute->integers.front();
}

double OnnxNode::getFloat(const std::string &name, double fallback) const {
  const onnx::Attribute *attribute = findAttribute(name);
  if (!attribute)
    return fallback;
  return attribute->floats.empty() ? 0 : attribute->floats.front();
}

size_t OnnxNode::getEnum(const std::string &name,
                         llvm::ArrayRef<llvm::StringRef> values) const {
  // Some exporters write an empty string for the default.
  if (!findAttribute(name) || findAttribute(name)->text.empty())
    return 0;
  const auto *value = llvm::find(values, findAttribute(name)->text);
  require(value != values.end(), "its '{}' cannot be '{}'", name,
          findAttribute(name)->text);
  return value - values.begin();
}

Shape OnnxNode::getIntegers(const std::string &name, Sizes fallback) const {
  return Shape(findAttribute(name) ? Sizes(findAttribute(name)->integers)
                                   : fallback);
}

std::optional<Shape> OnnxNode::findList(const std::string &name,
                                        size_t operand) const {
  if (findAttribute(name))
    return getIntegers(name, {});
  return hasOperand(operand) ? std::optional(getConstantIntegers(operand))
                             : std::nullopt;
}

const OnnxOp *findOnnxOp(llvm::StringRef name) {
  static const auto ops = [] {
    llvm::StringMap<OnnxOp> all;
    addOnnxLayoutOps(all);
    addOnnxMathOps(all);
    return all;
  }();
  auto found = ops.find(name);
  return found == ops.end() ? nullptr : &found->second;
}

namespace {

/// Earlier opsets have other broadcasting rules. A later one may change the
/// semantics of any op.
constexpr int64_t kMinOpset = 7, kMaxOpset = 29;

class OnnxImporter {
public:
  OnnxImporter(mlir::MLIRContext &context, const std::filesystem::path &path,
               const ImportOptions &options)
      : file(onnx::readModel(path)), graph(context, options, "onnx") {
    graph.model.name = file.name;
    graph.model.files = file.files;
  }

  ImportedModel importGraph() {
    require(file.opset >= kMinOpset && file.opset <= kMaxOpset,
            "its opset is {}; convert it to one from {} to {}", file.opset,
            kMinOpset, kMaxOpset);
    for (const onnx::Tensor &tensor : file.initialisers) {
      graph.builder.reserveName(tensor.name);
      values[tensor.name] = {};
    }
    // Before IR version 4, initialisers are listed as inputs too.
    llvm::erase_if(file.inputs, [&](const onnx::Input &input) {
      return values.contains(input.name);
    });
    eraseDeadCode();
    findUnsupported();
    graph.rejectUnsupported();

    for (const onnx::Tensor &tensor : file.initialisers)
      graph.withLocation("initialiser '" + tensor.name + "'", [&] {
        values[tensor.name] = tensor.data.shape.empty()
                                  ? graph.addConstant(tensor.name, tensor.data)
                                  : graph.addWeight(tensor.name, tensor.data);
      });
    for (const onnx::Input &input : file.inputs)
      graph.withLocation("input '" + input.name + "'", [&] {
        values[input.name] = graph.addInput(
            input.name, *onnx::findType(input.type), resolveShape(input));
      });
    for (const onnx::Node &node : llvm::make_pointee_range(liveNodes))
      graph.withLocation("node " + getLabel(node) + " (" + node.op + ")",
                         [&] { buildNode(node); });
    for (const std::string &name : file.outputs)
      graph.withLocation("output '" + name + "'",
                         [&] { graph.addOutput(name, getValue(name)); });
    return graph.finish();
  }

private:
  std::string getLabel(const onnx::Node &node) const {
    return node.name.empty() ? std::to_string(&node - file.nodes.data())
                             : "'" + node.name + "'";
  }

  Shape resolveShape(const onnx::Input &input) {
    require(input.shape.has_value(),
            "the input '{}' has no shape; export the model with one",
            input.name);
    Shape shape;
    for (const auto &dimension : *input.shape) {
      const auto *symbol = std::get_if<std::string>(&dimension);
      if (!symbol)
        shape.push_back(std::get<int64_t>(dimension));
      else
        shape.push_back(graph.resolveDimension(
            symbol->empty() ? input.name + "." + std::to_string(shape.size())
                            : *symbol));
    }
    return shape;
  }

  /// Nodes and initialisers that no output depends on need not be supported.
  void eraseDeadCode() {
    llvm::StringSet<> usedNames(llvm::from_range, file.outputs);
    auto isUsed = [&](const std::string &name) {
      return !name.empty() && usedNames.contains(name);
    };
    for (const onnx::Node &node : llvm::reverse(file.nodes))
      if (llvm::any_of(node.outputs, isUsed)) {
        liveNodes.push_back(&node);
        usedNames.insert_range(node.inputs);
      }
    std::ranges::reverse(liveNodes);
    std::erase_if(file.initialisers, [&](const onnx::Tensor &tensor) {
      return !isUsed(tensor.name);
    });
  }

  void findUnsupported() {
    auto checkType = [&](int64_t type, const std::string &label) {
      if (!onnx::findType(type))
        graph.addUnsupported("the type " + onnx::getTypeName(type), label);
      return onnx::findType(type);
    };
    for (const onnx::Tensor &tensor : file.initialisers)
      checkType(tensor.type, "'" + tensor.name + "'");
    for (const onnx::Input &input : file.inputs)
      if (checkType(input.type, "'" + input.name + "'"))
        resolveShape(input);
    for (const onnx::Node &node : llvm::make_pointee_range(liveNodes)) {
      if (!findOnnxOp(node.op))
        graph.addUnsupported(node.op, getLabel(node));
      else if (node.op == "Cast")
        checkType(OnnxNode(graph, node, file.opset).getInteger("to", 0),
                  getLabel(node));
      for (const auto &[name, attribute] : node.attributes)
        if (attribute.tensor)
          checkType(attribute.tensor->type, getLabel(node));
    }
  }

  TypedTensor getValue(const std::string &name) const {
    auto found = values.find(name);
    require(found != values.end(),
            "'{}' is not a supported result of an earlier node", name);
    return found->second;
  }

  void buildNode(const onnx::Node &node) {
    OnnxNode onnxNode(graph, node, file.opset);
    for (const std::string &name : node.inputs)
      onnxNode.operands.push_back(name.empty() ? TypedTensor()
                                               : getValue(name));
    // An optional result that the op does not build is an error only if used.
    Results results = (*findOnnxOp(node.op))(onnxNode);
    for (auto [name, result] : llvm::zip(node.outputs, results))
      values[name] =
          result.type ? result : TypedTensor{result, onnxNode[0].type};
  }

  onnx::Model file;
  std::vector<const onnx::Node *> liveNodes;
  GraphModel graph;
  llvm::StringMap<TypedTensor> values;
};

} // namespace
} // namespace rlx::graph

rlx::ImportedModel rlx::importOnnx(mlir::MLIRContext &context,
                                   const std::filesystem::path &path,
                                   const ImportOptions &options) {
  if (!options.weights.empty())
    fail({.hint = "leave out --weights"}, "an ONNX model has its own weights");
  return graph::OnnxImporter(context, path, options).importGraph();
}
