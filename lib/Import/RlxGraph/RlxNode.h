// Checked access to a node of RLX's graph JSON, and the table of supported ops.
#pragma once

#include "lib/Import/GraphModel.h"

#include <nlohmann/json_fwd.hpp>

namespace rlx::graph {

/// A JSON value. Reading it as another type throws an `Error` with its key.
class JsonField {
public:
  JsonField(const nlohmann::json *value = nullptr, std::string key = "")
      : value(value), key(std::move(key)) {}

  /// Whether it is present and not null.
  explicit operator bool() const;
  JsonField operator[](const std::string &member) const;
  std::vector<JsonField> getItems() const;

  int64_t getInteger() const;
  Shape getIntegers() const;
  double getFloat() const;
  double getFloatOr(double fallback) const {
    return *this ? getFloat() : fallback;
  }
  /// False if it is absent.
  bool getFlag() const;
  std::string getString() const;
  std::vector<std::byte> getBytes() const;
  /// The name and the payload of an enum's variant.
  std::pair<std::string, JsonField> getVariant() const;
  std::string getVariantName() const { return getVariant().first; }

private:
  const nlohmann::json &expect(bool isValid, const char *expected) const;

  const nlohmann::json *value;
  std::string key;
};

struct RlxNode {
  GraphModel &graph;
  std::string op;
  /// The op's payload.
  JsonField fields;
  llvm::SmallVector<Tensor> operands;
  Shape shape;
  const Encoding *type = nullptr;

  Tensor operator[](size_t index) const {
    require(index < operands.size(), "it has too few operands");
    return operands[index];
  }
};

struct RlxOp {
  size_t maxOperandCount;
  Tensor (*build)(const RlxNode &);
};

/// Null for an unsupported op, and for Input, Param, Constant and
/// DequantMatMul.
const RlxOp *findRlxOp(llvm::StringRef name);
/// The variant among an op's fields that is not supported, if any.
std::string findUnsupportedKind(const std::string &op, const JsonField &fields);

} // namespace rlx::graph
