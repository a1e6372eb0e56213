// Imports RLX's graph JSON and its bundles; the ops are in RlxOps.cpp.
#include "lib/Import/GraphImporters.h"
#include "lib/Import/RlxGraph/RlxNode.h"
#include "lib/Weights/Values.h"
#include "runtime/Format/Signature.h"
#include "runtime/ModelFiles/Safetensors.h"

#include <nlohmann/json.hpp>

namespace rlx::graph {

using Json = nlohmann::json;

const Json &JsonField::expect(bool isValid, const char *expected) const {
  require(isValid, "'{}' {}{}", key, *this ? "must be " : "is missing",
          *this ? expected : "");
  return *value;
}

JsonField::operator bool() const { return value && !value->is_null(); }

JsonField JsonField::operator[](const std::string &member) const {
  bool hasMember = value && value->contains(member);
  return {hasMember ? &value->at(member) : nullptr, member};
}

std::vector<JsonField> JsonField::getItems() const {
  std::vector<JsonField> all;
  for (const Json &item : expect(value && value->is_array(), "a list"))
    all.emplace_back(&item, key);
  return all;
}

int64_t JsonField::getInteger() const {
  return expect(value && value->is_number_integer(), "an integer");
}

Shape JsonField::getIntegers() const {
  return llvm::map_to_vector(getItems(),
                             [](auto &item) { return item.getInteger(); });
}

double JsonField::getFloat() const {
  return expect(value && value->is_number(), "a number");
}

bool JsonField::getFlag() const {
  return *this && expect(value->is_boolean(), "true or false").get<bool>();
}

std::string JsonField::getString() const {
  return expect(value && value->is_string(), "a string");
}

std::vector<std::byte> JsonField::getBytes() const {
  std::vector<std::byte> all;
  for (const Json &item : expect(value && value->is_array(), "a list")) {
    expect(item.is_number_unsigned() && item.get<uint64_t>() < 256,
           "bytes from 0 to 255");
    all.push_back(item.get<std::byte>());
  }
  return all;
}

std::pair<std::string, JsonField> JsonField::getVariant() const {
  if (value && value->is_string())
    return {getString(), {}};
  auto entry = expect(value && value->is_object() && value->size() == 1,
                      "a name, or an object with one key")
                   .begin();
  return {entry.key(), {&entry.value(), entry.key()}};
}

namespace {

namespace fs = std::filesystem;

const Encoding *findType(llvm::StringRef name) {
  return getTensorByteSize(name.lower(), {}) ? findEncoding(name.lower())
                                             : nullptr;
}

/// "GgufQ4K" is "gguf_q4_k".
const Encoding *findScheme(llvm::StringRef name) {
  if (!name.consume_front("Gguf"))
    return nullptr;
  if (name == "BF16")
    return findEncoding("bf16");
  return findEncoding("gguf_" + (name.ends_with("K")
                                     ? name.drop_back().lower() + "_k"
                                     : name.lower()));
}

/// Throws if f32 cannot represent one of the integers.
WeightData convertIntegersToF32(const std::string &name,
                                const WeightData &data) {
  const Encoding &type = *data.encoding;
  std::vector<float> values;
  for (int64_t value : readIntegers(data)) {
    if (type.element == Element::Unsigned)
      value &= llvm::maxUIntN(8 * type.blockBytes);
    if (value < -(1 << 24) || value > 1 << 24)
      fail({.hint = "declare the param with an integer type"},
           "the param '{}' is f32, which cannot represent its value {}", name,
           value);
    values.push_back(value);
  }
  return createOwnedWeight(getElementEncoding("f32"), data.shape,
                           std::as_bytes(std::span(values)));
}

class RlxImporter {
public:
  RlxImporter(mlir::MLIRContext &context, const ImportOptions &options)
      : graph(context, options, "rlx graph") {}

  std::shared_ptr<const MappedFile> map(const fs::path &path) {
    graph.model.files.push_back(path);
    return std::make_shared<const MappedFile>(path);
  }

  void loadWeights(const fs::path &path) {
    weightsFile = map(path);
    for (SafeTensor &tensor : readSafetensors(*weightsFile))
      storedTensors[tensor.name] = tensor;
  }

  /// RLX's exporter lists in meta.json the params that are all zeros, and does
  /// not store them.
  void loadBundleMetadata(const fs::path &path) {
    withErrorFile(path, [&] {
      const Metadata metadata = parseJsonObject(map(path)->bytes());
      const JsonField list = JsonField(&metadata.json())["zero_params"];
      for (const JsonField &entry :
           list ? list.getItems() : std::vector<JsonField>())
        if (const auto nameAndSize = entry.getItems(); !nameAndSize.empty())
          zeroParams.insert(nameAndSize.front().getString());
    });
  }

  ImportedModel importGraph(const JsonField &root) {
    graph.model.name = root["name"] ? root["name"].getString() : "";
    for (const JsonField &node : root["nodes"].getItems())
      graph.withLocation("node " + std::to_string(nodes.size()),
                         [&] { readNode(node); });
    const Shape outputs = root["outputs"].getIntegers();
    markLiveNodes(outputs);
    for (size_t id = 0; id < nodes.size(); ++id)
      if (nodes[id].isLive)
        graph.withLocation("node " + std::to_string(id),
                           [&] { checkSupport(id); });
    graph.rejectUnsupported();
    if (weightsFile && !hasBoundParam)
      fail({.hint = "name the weights that were exported with the graph"},
           "no tensor of {} has the name of a param", weightsFile->path());
    for (size_t id = 0; id < nodes.size(); ++id)
      if (nodes[id].isLive)
        graph.withLocation("node " + std::to_string(id) + " (" +
                               nodes[id].node.op + ")",
                           [&] { build(nodes[id]); });
    addOutputs(outputs, root["output_names"]);
    return graph.finish();
  }

private:
  struct Entry {
    RlxNode node;
    std::string label;
    Shape inputs;
    /// A `DequantMatMul` reads its bytes.
    bool isPacked = false;
    /// It is an input, or an output depends on it.
    bool isLive = false;
    JsonField shape;
    std::optional<WeightData> data;
    TypedTensor value;
  };

  int64_t readDimension(const JsonField &dimension) {
    auto [kind, size] = dimension.getVariant();
    if (kind == "Static")
      return size.getInteger();
    require(kind == "Dynamic", "a dimension cannot be '{}'", kind);
    constexpr std::array kConventionalNames = {"batch", "sequence", "rows",
                                               "past"};
    std::vector<std::string> names{std::to_string(size.getInteger())};
    if (static_cast<size_t>(size.getInteger()) < kConventionalNames.size())
      names.emplace_back(kConventionalNames[size.getInteger()]);
    return graph.resolveDimension(names);
  }

  void readNode(const JsonField &json) {
    const int64_t id = std::ssize(nodes);
    require(json["id"].getInteger() == id,
            "its id is {}, not its index in the list", json["id"].getInteger());
    auto [op, fields] = json["op"].getVariant();
    if (op == "Mir")
      std::tie(op, fields) = fields.getVariant();
    Entry entry{{graph, op, fields},
                json["name"] ? json["name"].getString() : "",
                json["inputs"].getIntegers()};
    for (int64_t input : entry.inputs)
      require(input >= 0 && input < id,
              "its operand {} does not come before it", input);
    entry.shape = json["shape"];
    if (op == "Param") {
      graph.builder.reserveName(fields["name"].getString());
      hasBoundParam |= storedTensors.contains(fields["name"].getString());
    }
    nodes.push_back(std::move(entry));
  }

  /// A dead node need not be supported, and a dead param needs no value.
  void markLiveNodes(Sizes outputs) {
    for (const int64_t id : outputs) {
      require(id >= 0 && id < std::ssize(nodes),
              "output {} is not a node's id; export the model again", id);
      nodes[id].isLive = true;
    }
    for (Entry &entry : llvm::reverse(nodes)) {
      entry.isLive |= entry.node.op == "Input";
      for (const int64_t input : entry.inputs)
        nodes[input].isLive |= entry.isLive;
    }
  }

  /// Also resolves the node's shape and type.
  void checkSupport(size_t id) {
    Entry &entry = nodes[id];
    const std::string &op = entry.node.op;
    const JsonField &fields = entry.node.fields;
    for (const JsonField &dimension : entry.shape["dims"].getItems())
      entry.node.shape.push_back(readDimension(dimension));

    auto addUnsupported = [&](const std::string &feature) {
      graph.addUnsupported(feature, std::to_string(id));
    };
    const std::string type = entry.shape["dtype"].getString();
    if (entry.node.type = findType(type); !entry.node.type)
      addUnsupported("the type " + type);
    if (op == "Param" || op == "Input" || op == "Constant")
      return;
    if (op == "DequantMatMul") {
      if (!findScheme(fields["scheme"].getVariantName()))
        addUnsupported(op + " of " + fields["scheme"].getVariantName());
      if (entry.inputs.size() > 1)
        nodes[entry.inputs[1]].isPacked = true;
    } else if (!findRlxOp(op)) {
      addUnsupported(op);
    } else if (std::string kind = findUnsupportedKind(op, fields);
               !kind.empty()) {
      addUnsupported(op + " " + kind);
    }
  }

  /// `outputNames` is a bundle's optional list of [output index, name].
  void addOutputs(Sizes outputs, const JsonField &outputNames) {
    std::map<int64_t, std::string> names;
    llvm::StringSet<> usedNames;
    for (const JsonField &entry :
         outputNames ? outputNames.getItems() : std::vector<JsonField>()) {
      const std::vector<JsonField> pair = entry.getItems();
      require(pair.size() == 2, "'output_names' must hold pairs");
      usedNames.insert(names[pair[0].getInteger()] = pair[1].getString());
    }
    for (auto [index, id] : llvm::enumerate(outputs)) {
      std::string &name = names[index];
      if (const std::string &label = nodes[id].label; name.empty())
        name = !label.empty() && usedNames.insert(label).second
                   ? label
                   : "out" + std::to_string(index);
      graph.addOutput(name, nodes[id].value);
    }
  }

  static std::string getWeightName(const Entry &entry) {
    if (entry.node.op == "Param")
      return entry.node.fields["name"].getString();
    return entry.label.empty() ? "constant" : entry.label;
  }

  WeightData bindParam(const RlxNode &param, const SafeTensor &tensor) const {
    const Encoding *storedType = findType(tensor.type);
    // Exports often store floats in fewer bits than the graph computes in, and
    // declare integer buffers as f32.
    const bool isCompatible =
        storedType == param.type || (storedType && param.type->name == "f32");
    if (!isCompatible || Sizes(tensor.shape) != Sizes(param.shape))
      fail({.hint = "convert it"}, "the param '{}' is {}, but {} has it as {}",
           tensor.name, describeTensor(param.type->name, param.shape),
           weightsFile->path().string(),
           describeTensor(tensor.type, tensor.shape));
    const WeightData data{storedType, tensor.shape, tensor.bytes, weightsFile};
    return storedType != param.type && storedType->isInteger()
               ? convertIntegersToF32(tensor.name, data)
               : data;
  }

  TypedTensor buildSource(Entry &entry) {
    const RlxNode &node = entry.node;
    const std::string name = getWeightName(entry);
    if (node.op == "Constant") {
      entry.data = createOwnedWeight(*node.type, Sizes(node.shape),
                                     node.fields["data"].getBytes());
    } else if (auto found = storedTensors.find(name);
               found != storedTensors.end()) {
      entry.data = bindParam(node, found->second);
    } else if (zeroParams.contains(name)) {
      return castTo(
          graph.builder.createSplat(node.shape, graph.builder.getF32Type(), 0),
          *node.type);
    } else {
      return graph.addParam(name, *node.type, node.shape);
    }
    // The plain name is reserved for the matrix that the bytes encode.
    if (entry.isPacked)
      return graph.addConstant(name + ".bytes", *entry.data);
    if (node.op == "Constant")
      return graph.addConstant(name, *entry.data);
    TypedTensor &value = params[name];
    if (!value)
      value = {graph.addWeight(name, *entry.data), node.type};
    return value;
  }

  Tensor loadQuantisedMatrix(const Entry &source, const Encoding &encoding,
                             int64_t rows, int64_t columns) {
    const int64_t size = encoding.isFloat() ? 1 : encoding.blockSize;
    const int64_t padded = llvm::alignTo(columns, size);
    const int64_t flat = llvm::alignTo(countElements({rows, columns}), size);
    WeightData data = *source.data;
    const int64_t bytes = data.bytes.size();
    data.encoding = &encoding;
    data.shape = {rows, padded};
    if (bytes != rows * data.getRowBytes()) {
      require(bytes == encoding.getRowBytes(flat),
              "a matrix of {} takes {} bytes as {}, but it has {}",
              formatShape({rows, columns}), rows * data.getRowBytes(),
              encoding.name, bytes);
      // Its blocks straddle rows, which only floats can hold without loss.
      data.shape = {flat};
      std::vector<float> values = readFloats(data);
      data = createOwnedWeight(
          getElementEncoding("f32"), {rows, columns},
          std::as_bytes(std::span(values).first(rows * columns)));
    }
    const std::string name = getWeightName(source);
    Tensor matrix =
        source.node.op == "Param" && !graph.model.weights.contains(name)
            ? graph.builder.createWeight(name, data)
            : graph.builder.createAnonymousWeight(name, data);
    if (matrix.getSize(1) != columns)
      matrix.getDefiningOp<WeightOp>().setUnpaddedColumns(columns);
    return matrix;
  }

  Tensor buildDequantMatMul(const Entry &entry) {
    const RlxNode &node = entry.node;
    require(entry.inputs.size() == 2 && !node.shape.empty(),
            "it takes an input and a weight");
    const Entry &source = nodes[entry.inputs[1]];
    require(source.data.has_value(),
            "its weight must be known when baking; bind it with --weights");
    const Encoding &encoding =
        *findScheme(node.fields["scheme"].getVariantName());
    Tensor x = node[0];
    Tensor &matrix =
        matrices[{&source, &encoding, node.shape.back(), x.getSize(-1)}];
    if (!matrix)
      matrix = loadQuantisedMatrix(source, encoding, node.shape.back(),
                                   x.getSize(-1));
    x = pad(x, -1, 0, matrix.getSize(1) - x.getSize(-1), PadMode::Constant,
            x.createScalar(0));
    return matmul(x, transpose(matrix, {1, 0}));
  }

  void build(Entry &entry) {
    RlxNode &node = entry.node;
    countElements(node.shape);
    for (int64_t input : entry.inputs)
      node.operands.push_back(nodes[input].value);
    Tensor result;
    if (const RlxOp *op = findRlxOp(node.op)) {
      require(node.operands.size() <= op->maxOperandCount,
              "it has too many operands");
      result = convertResult(op->build(node), *node.type);
    } else if (node.op == "DequantMatMul") {
      result = convertResult(buildDequantMatMul(entry), *node.type);
    } else if (node.op == "Input") {
      result = graph.addInput(node.fields["name"].getString(), *node.type,
                              node.shape);
    } else {
      result = buildSource(entry);
    }
    auto squeeze = [](Sizes shape) {
      return llvm::filter_to_vector(shape,
                                    [](int64_t size) { return size != 1; });
    };
    if (squeeze(result.getShape()) != squeeze(node.shape))
      fail("it computes {} but declares {}", formatShape(result.getShape()),
           formatShape(node.shape));
    entry.value = {reshape(result, node.shape), node.type};
  }

  GraphModel graph;
  std::vector<Entry> nodes;
  std::shared_ptr<const MappedFile> weightsFile;
  std::map<std::string, SafeTensor> storedTensors;
  bool hasBoundParam = false;
  std::set<std::string> zeroParams;
  std::map<std::string, TypedTensor> params;
  std::map<std::tuple<const Entry *, const Encoding *, int64_t, int64_t>,
           Tensor>
      matrices;
};

} // namespace
} // namespace rlx::graph

rlx::ImportedModel rlx::importRlxGraph(mlir::MLIRContext &context,
                                       const std::filesystem::path &path,
                                       const ImportOptions &options) {
  graph::RlxImporter importer(context, options);
  const bool isBundle = std::filesystem::is_directory(path);
  auto file = importer.map(isBundle ? path / kBundleGraph : path);
  // True for a dangling link too, so that it is reported and not skipped.
  auto hasFile = [&](const char *name) {
    std::error_code error;
    return isBundle && exists(symlink_status(path / name, error));
  };
  // RLX's exporter writes an empty weights file for a model without params.
  const char *weightsName = "weights.safetensors";
  if (!options.weights.empty())
    importer.loadWeights(options.weights);
  else if (std::error_code error;
           hasFile(weightsName) &&
           (file_size(path / weightsName, error) != 0 || !hasFile("meta.json")))
    importer.loadWeights(path / weightsName);
  if (hasFile("meta.json"))
    importer.loadBundleMetadata(path / "meta.json");

  // Each byte of a constant is one JSON value.
  const Metadata root = parseJsonObject(file->bytes(), size_t{1} << 25);
  return importer.importGraph(&root.json());
}
