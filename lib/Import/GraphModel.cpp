#include "lib/Import/GraphModel.h"

#include "lib/Weights/Values.h"
#include "runtime/Format/Signature.h"

using namespace mlir;

namespace rlx::graph {
namespace {

Type getStorageType(Builder &builder, const Encoding &type) {
  if (type.isInteger())
    return builder.getIntegerType(8 * type.blockBytes);
  return type.element == Element::F16    ? builder.getF16Type()
         : type.element == Element::BF16 ? builder.getBF16Type()
                                         : builder.getF32Type();
}

Type getComputeType(Builder &builder, const Encoding &type) {
  if (!type.isInteger())
    return builder.getF32Type();
  bool fitsI32 = type.blockBytes < (type.element == Element::Signed ? 8 : 4);
  return builder.getIntegerType(fitsI32 ? 32 : 64);
}

TypedTensor convertFromStorage(Tensor x, const Encoding &type) {
  x = convert(x, getComputeType(x.getBuilder(), type));
  if (type.element == Element::Unsigned && type.name != "bool")
    x = x & ((int64_t{1} << 8 * type.blockBytes) - 1);
  return {x, &type};
}

void checkByteCount(const WeightData &data) {
  int64_t size = data.encoding->getRowBytes(countElements(data.shape));
  if (size != std::ssize(data.bytes))
    fail("{} takes {} bytes, but it has {}",
         describeTensor(data.encoding->name, data.shape), size,
         data.bytes.size());
}

/// MurmurHash3's finaliser.
Tensor mixBits(Tensor x) {
  auto xorShift = [](Tensor bits, int shift) {
    return bits ^ (bits >> shift & ((1 << (32 - shift)) - 1));
  };
  x = xorShift(x, 16) * static_cast<int32_t>(0x85ebca6b);
  return xorShift(xorShift(x, 13) * static_cast<int32_t>(0xc2b2ae35), 16);
}

} // namespace

const Encoding &getElementEncoding(std::string_view name) {
  return *findEncoding(name);
}

TypedTensor castTo(Tensor x, const Encoding &type) {
  Builder &builder = x.getBuilder();
  if (type.name == "bool")
    return {convert(logicalNot(logicalNot(x)), builder.getI32Type()), &type};
  x = convert(x, getComputeType(builder, type));
  return convertFromStorage(convert(x, getStorageType(builder, type)), type);
}

TypedTensor convertResult(Tensor x, const Encoding &type) {
  if (type.isInteger() && type.name != "bool")
    return castTo(x, type);
  return {convert(x, getComputeType(x.getBuilder(), type)), &type};
}

GraphModel::GraphModel(MLIRContext &context, const ImportOptions &options,
                       std::string architecture)
    : builder(context, model), options(options) {
  if (!options.preTokenizer.empty() || !options.ignoredKeys.empty())
    fail({.hint = "leave out --pre-tokenizer and --ignore-key"},
         "a general graph has no tokenizer and no metadata");
  model.architecture = std::move(architecture);
  builder.beginEntryPoint(kMain);
}

void GraphModel::withLocation(const std::string &label,
                              function_ref<void()> work) {
  builder.setLocation(label);
  try {
    work();
  } catch (const Error &error) {
    fail({error.code, error.file,
          error.hint.empty() ? "export the model again" : error.hint},
         "{}: {}", label, error.message);
  }
}

void GraphModel::addUnsupported(const std::string &feature,
                                const std::string &node) {
  unsupported[feature].push_back(node);
}

int64_t GraphModel::resolveDimension(ArrayRef<std::string> names) {
  usedSymbols.insert(names.begin(), names.end());
  for (const std::string &name : names)
    if (auto assigned = options.dimensions.find(name);
        assigned != options.dimensions.end())
      return assigned->second;
  unresolvedSymbols.insert(names.front());
  return 1;
}

void GraphModel::rejectUnsupported() const {
  std::vector<std::string> items;
  items.reserve(unsupported.size());
  for (const auto &[feature, nodes] : unsupported)
    items.push_back(feature + (nodes.size() > 1 ? " (nodes " : " (node ") +
                    formatList(nodes, 8) + ")");
  if (!items.empty())
    fail({.hint = "export the model without them"},
         "these are not supported: {}", formatList(items, SIZE_MAX));
  for (const auto &[name, size] : options.dimensions)
    if (!usedSymbols.contains(name))
      fail({.hint = usedSymbols.empty()
                        ? "leave out --dim"
                        : "--dim takes " + formatList({usedSymbols.begin(),
                                                       usedSymbols.end()})},
           "it has no symbolic dimension '{}'", name);
  std::string flags;
  for (const std::string &name : unresolvedSymbols)
    flags += " --dim " + name + "=SIZE";
  require(flags.empty(), "it has symbolic dimensions; fix them with{}", flags);
}

template <typename Op>
TypedTensor GraphModel::declareTensor(std::vector<fb::TensorT> &list,
                                      const std::string &name,
                                      const Encoding &type, Sizes shape) {
  const bool isInput = std::is_same_v<Op, InputOp>;
  if (auto found = declared.find(name); found != declared.end()) {
    auto [wasInput, value] = found->second;
    require(wasInput == isInput && value.type == &type &&
                value.getShape() == shape,
            "two different tensors have the name '{}'", name);
    return value;
  }
  require(name != kForwardCount, "the name '{}' is reserved", name);
  fb::TensorT &tensor = list.emplace_back();
  tensor.name = name;
  tensor.type = type.name;
  tensor.shape = shape;
  Type stored = getStorageType(builder, type);
  TypedTensor value = convertFromStorage(
      countElements(shape)
          ? builder.make<Op>(builder.getTensorType(shape, stored), name)
          : builder.createSplat(shape, stored, 0),
      type);
  declared[name] = {isInput, value};
  return value;
}

TypedTensor GraphModel::addInput(const std::string &name, const Encoding &type,
                                 Sizes shape) {
  return declareTensor<InputOp>(model.inputs, name, type, shape);
}

TypedTensor GraphModel::addParam(const std::string &name, const Encoding &type,
                                 Sizes shape) {
  return declareTensor<ParamOp>(model.params, name, type, shape);
}

TypedTensor GraphModel::addWeight(const std::string &name, WeightData data) {
  checkByteCount(data);
  const Encoding &type = *data.encoding;
  return convertFromStorage(builder.createWeight(name, std::move(data)), type);
}

TypedTensor GraphModel::addConstant(const std::string &prefix,
                                    WeightData data) {
  checkByteCount(data);
  const Encoding &type = *data.encoding;
  if (countElements(data.shape) != 1)
    return convertFromStorage(
        builder.createAnonymousWeight(prefix, std::move(data)), type);
  if (!type.isInteger())
    return {builder.createSplat(data.shape, builder.getF32Type(),
                                readFloats(data).front()),
            &type};
  return convertFromStorage(
      builder.createLiteral(prefix, data.shape, getStorageType(builder, type),
                            {{.integer = readIntegers(data).front()}}),
      type);
}

void GraphModel::addOutput(const std::string &name, TypedTensor value) {
  fb::TensorT &tensor = model.outputs.emplace_back();
  tensor.name = name;
  tensor.type = value.type->name;
  tensor.shape = value.getShape();
  builder.addOutput(name, convert(value, getStorageType(builder, *value.type)));
}

Tensor GraphModel::sampleUniform(Sizes shape, uint64_t key, int stream) {
  Tensor forwardCount = builder.getInput(
      kForwardCount, builder.getTensorType({1}, builder.getI32Type()));
  Tensor seed = mixBits(mixBits(forwardCount + static_cast<int32_t>(key)) ^
                        static_cast<int32_t>(key >> 32));
  seed = mixBits(seed + (1 + stream));
  Tensor bits =
      mixBits(mixBits(builder.createIota(countElements(shape)) + seed) ^ seed);
  Tensor fraction = convert(bits & 0x7fffff, builder.getF32Type()) + 0.5;
  return reshape(fraction * 0x1p-23, shape);
}

ImportedModel GraphModel::finish() {
  builder.endEntryPoint();
  return std::move(model);
}

} // namespace rlx::graph
