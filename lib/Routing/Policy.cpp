#include "lib/Routing/Policy.h"

#include "dialects/Rlx/Rlx.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/MappedFile.h"
#include "runtime/Support/ParseJson.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringExtras.h"

#include <nlohmann/json.hpp>

using namespace mlir;

namespace rlx {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kAuto = "auto";
constexpr StringLiteral kVariablePrefix = "RLXC_ROUTE_";

struct Field {
  StringLiteral name;
  /// One of these is set.
  bool Policy::*flag = nullptr;
  int64_t Policy::*number = nullptr;
  bool (*isValid)(int64_t) = nullptr;
  StringLiteral values = "true or false";

  Json get(const Policy &policy) const {
    if (flag)
      return policy.*flag;
    return policy.*number ? Json(policy.*number) : Json(kAuto);
  }
  std::string getVariableName() const {
    std::string text = (kVariablePrefix + name.upper()).str();
    std::ranges::replace(text, '.', '_');
    return text;
  }
};

constexpr Field kFields[] = {
    // A route holds for a whole program, and these are the programs' bounds.
    {"dense.few_rows", nullptr, &Policy::fewRows,
     [](int64_t rows) { return rows == 1 || rows == 16 || rows == 64; },
     "1, 16 or 64"},
    {"dense.large_tiles", &Policy::largeTiles},
    {"dense.batch_invariant", &Policy::batchInvariant},
    {"expert.threshold", nullptr, &Policy::expertThreshold,
     [](int64_t tokens) { return tokens > 0; }, "a positive integer, or auto"},
    {"expert.large_tiles", &Policy::expertLargeTiles},
};

class Resolver {
public:
  /// `getKey` returns a field's key in this source.
  void set(
      const std::string &source, StringRef name, const Json &value,
      function_ref<std::string(const Field &)> getKey = [](const Field &field) {
        return field.name.str();
      }) {
    const Field *field = llvm::find_if(kFields, [&](const Field &candidate) {
      return getKey(candidate) == name;
    });
    if (field == std::end(kFields))
      fail({.hint =
                formatText("it has {}",
                           llvm::join(llvm::map_range(kFields, getKey), ", "))},
           "{}: the routing policy has no '{}'", source, name.str());
    const bool isAuto = value == kAuto && field->get({}) == kAuto;
    if (field->flag
            ? !value.is_boolean()
            : !isAuto && (!value.is_number_integer() || !field->isValid(value)))
      fail("{}: {} must be {}", source, name.str(), field->values.str());
    if (field->flag)
      policy.*field->flag = value;
    else
      policy.*field->number = isAuto ? 0 : value.get<int64_t>();
    sources[field] = source;
  }

  void readFile(const std::string &path) {
    const MappedFile file(path);
    const auto *text = reinterpret_cast<const char *>(file.bytes().data());
    const Json sections = parseJsonWithLimits<Json>(
        {}, {text, file.bytes().size()}, path + ": it");
    if (!sections.is_object() ||
        !llvm::all_of(sections, std::mem_fn(&Json::is_object)))
      fail("{}{}", path,
           R"(: a policy looks like {"dense": {"large_tiles": false}})");
    for (const auto &section : sections.items())
      for (const auto &field : section.value().items())
        set(path, section.key() + "." + field.key(), field.value());
  }

  Policy policy;
  std::map<const Field *, std::string> sources;
};

Json parseValue(StringRef text) {
  if (text == StringRef(kAuto))
    return kAuto;
  return Json::parse(text.begin(), text.end(), nullptr,
                     /*allow_exceptions=*/false);
}

} // namespace

ResolvedPolicy resolvePolicy(const PolicySources &sources) {
  Resolver resolver;
  if (!sources.file.empty())
    resolver.readFile(sources.file);
  for (StringRef entry : sources.environment)
    if (auto [name, value] = entry.split('=');
        name.starts_with(kVariablePrefix))
      resolver.set("the environment", name, parseValue(value),
                   [](const Field &field) { return field.getVariableName(); });
  for (StringRef flag : sources.flags) {
    auto [name, value] = flag.split('=');
    resolver.set("--route", name, parseValue(value));
  }
  ResolvedPolicy resolved{resolver.policy};
  for (const auto &[field, source] : resolver.sources)
    if (field->get(resolved.policy) != field->get({}))
      resolved.differences.push_back(field->name.str() + " = " +
                                     field->get(resolved.policy).dump() +
                                     ", from " + source);
  return resolved;
}

std::string toJson(const Policy &policy) {
  Json json;
  for (const Field &field : kFields) {
    auto [section, name] = field.name.split('.');
    json[section.str()][name.str()] = field.get(policy);
  }
  return json.dump();
}

void freezePolicy(Operation *module, const Policy &policy) {
  if (module->hasAttr(graph::kPolicy) && getPolicy(module) != policy)
    fail({.hint = "import it again to use another"},
         "the graph's routing policy is frozen as {}",
         toJson(getPolicy(module)));
  Builder builder(module->getContext());
  NamedAttrList fields;
  for (const Field &field : kFields)
    fields.set(field.name,
               field.flag ? Attribute(builder.getBoolAttr(policy.*field.flag))
                          : builder.getI64IntegerAttr(policy.*field.number));
  module->setAttr(graph::kPolicy, fields.getDictionary(module->getContext()));
}

Policy getPolicy(Operation *op) {
  while (op->getParentOp())
    op = op->getParentOp();
  Policy policy;
  if (auto fields = op->getAttrOfType<DictionaryAttr>(graph::kPolicy))
    for (const Field &field : kFields) {
      if (auto value = fields.getAs<BoolAttr>(field.name); value && field.flag)
        policy.*field.flag = value.getValue();
      if (auto value = fields.getAs<IntegerAttr>(field.name);
          value && field.number)
        policy.*field.number = value.getInt();
    }
  return policy;
}

} // namespace rlx
