// The parts of an ONNX file that describe inference. Tensors in raw form stay
// in the mapped files.
#pragma once

#include "lib/Weights/WeightStore.h"

#include <filesystem>
#include <optional>
#include <variant>

namespace rlx::onnx {

/// Null for one of TensorProto's data types that is not supported.
const Encoding *findType(int64_t number);
std::string getTypeName(int64_t number);

struct Tensor {
  std::string name;
  int64_t type = 0;
  /// Without an encoding if the type is not supported.
  WeightData data{};
};

struct Attribute {
  /// A scalar is a list of one element.
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::string text;
  std::optional<Tensor> tensor;
};

struct Node {
  std::string name;
  /// Prefixed with its domain, unless that is the default one.
  std::string op;
  /// An empty name is an omitted operand or result.
  std::vector<std::string> inputs, outputs;
  std::map<std::string, Attribute> attributes;
};

struct Input {
  std::string name;
  /// 0 if the input is not a tensor.
  int64_t type = 0;
  /// A size or a symbol, which may be empty.
  std::optional<std::vector<std::variant<std::string, int64_t>>> shape;
};

struct Model {
  std::string name;
  /// Of the default domain.
  int64_t opset = 0;
  std::vector<Node> nodes;
  std::vector<Tensor> initialisers;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  /// The file itself, then those of its external data.
  std::vector<std::filesystem::path> files;
};

/// Throws `Error`.
Model readModel(const std::filesystem::path &path);

} // namespace rlx::onnx
