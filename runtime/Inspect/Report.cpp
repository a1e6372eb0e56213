#include "runtime/Inspect/Report.h"

#include "runtime/API/ArtifactTokenizer.h"
#include "runtime/API/Backends.h"
#include "runtime/Core/Context.h"
#include "runtime/Support/ParseJson.h"

#include <charconv>

namespace rlx {
namespace {

Json describePairs(const std::vector<std::unique_ptr<fb::PairT>> &pairs) {
  Json json = Json::object();
  for (const auto &pair : pairs)
    json[pair->key] = pair->value;
  return json;
}

/// Independent of the host program's locale.
double parseDouble(const std::string &text) {
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  double value = 0;
  stream >> value;
  return value;
}

/// The shortest decimal that rounds to `value`: 0.8, not 0.800000012.
double toShortestDecimal(float value) {
  std::array<char, 32> digits{};
  char *end = std::to_chars(digits.data(), &digits.back(), value).ptr;
  return parseDouble({digits.data(), end});
}

Json describeTensors(const std::vector<std::unique_ptr<fb::TensorT>> &tensors) {
  Json json = Json::array();
  for (const auto &tensor : tensors)
    json.push_back({{"name", tensor->name},
                    {"type", tensor->type},
                    {"shape", tensor->shape}});
  return json;
}

Json describeModel(const fb::ModelT &model) {
  if (model.vocabulary == 0)
    return {{"name", model.name},
            {"architecture", model.architecture},
            {"inputs", describeTensors(model.inputs)},
            {"params", describeTensors(model.params)},
            {"outputs", describeTensors(model.outputs)}};
  step::Sampling sampling = getDefaultSampling(model);
  return {{"name", model.name},
          {"architecture", model.architecture},
          {"vocabulary", model.vocabulary},
          {"trained_context", model.trained_context},
          {"sampling",
           {{"temperature", toShortestDecimal(sampling.temperature)},
            {"top_k", sampling.topK},
            {"top_p", toShortestDecimal(sampling.topP)},
            {"min_p", toShortestDecimal(sampling.minP)},
            {"repetition_penalty",
             toShortestDecimal(getDefaultRepetitionPenalty(model))}}}};
}

Json describeTokenizer(const Artifact &artifact) {
  std::vector<std::byte> tables;
  std::optional<Tokenizer> tokenizer = readTokenizer(artifact, tables);
  if (!tokenizer)
    return nullptr;
  auto stops = tokenizer->getStopTokens();
  return {{"kind", tokenizer->getDescription()},
          {"tokens", tokenizer->size()},
          {"adds_bos", tokenizer->shouldAddBos()},
          {"stop_tokens", std::vector(stops.begin(), stops.end())},
          {"has_chat_template", !tokenizer->getChatTemplate().empty()}};
}

/// The first branch of NVIDIA's driver that accepts a module's version of PTX
/// and has every function that the runtime calls. Null for a version newer than
/// this table.
Json getMinimumPtxDriver(const std::string &ptx) {
  constexpr std::array<std::pair<double, int>, 11> kDrivers = {{{7.8, 520},
                                                                {8.0, 525},
                                                                {8.1, 530},
                                                                {8.2, 535},
                                                                {8.3, 545},
                                                                {8.4, 550},
                                                                {8.5, 555},
                                                                {8.6, 565},
                                                                {8.7, 570},
                                                                {8.8, 575},
                                                                {9.0, 580}}};
  constexpr std::string_view kDirective = ".version ";
  size_t offset = ptx.find(kDirective);
  if (offset == std::string::npos)
    return nullptr;
  const double version = parseDouble(ptx.substr(offset + kDirective.size(), 8));
  for (auto [maxPtxVersion, driver] : kDrivers)
    if (version <= maxPtxVersion)
      return driver;
  return nullptr;
}

/// The first driver branch that loads the artifact's cubins: that of the major
/// CUDA version of their `ptxas`. Null for a version outside this table.
Json getMinimumCubinDriver(const fb::ProvenanceT &provenance) {
  constexpr std::array<std::pair<std::string_view, int>, 2> kDrivers = {
      {{"12.", 525}, {"13.", 580}}};
  for (const auto &tool : provenance.tools)
    for (const auto &[prefix, driver] : kDrivers)
      if (tool->key == "ptxas" && tool->value.starts_with(prefix))
        return driver;
  return nullptr;
}

Json getContextBytes(const Artifact &artifact, const fb::TargetT &target,
                     int32_t context) {
  const Backend *backend = findBackend(target.backend);
  if (!backend)
    return nullptr;
  fb::PlanT plan = artifact.readPlan(target);
  std::optional<Sizes> limits =
      artifact.getModel().vocabulary == 0
          ? Sizes()
          : computeLimits(plan, backend->limits.maxStepTokenCount, {}, context);
  return limits ? Json(Executor::computeRequiredBytes(plan, *limits, {}))
                : Json();
}

Json describeTarget(const Artifact &artifact, const fb::TargetT &target,
                    int32_t context) {
  std::vector<std::string> formats;
  for (size_t index : target.sections)
    if (const std::string &kind = artifact.getManifest().sections[index]->kind;
        kind != kPlanSection && kind != kReceiptsSection && kind != "mlir")
      formats.push_back(kind);
  const fb::SectionT *ptx = artifact.findSection(target, "ptx");
  Json json = {{"backend", target.backend},
               {"variant", target.variant},
               {"format", ptx || formats.empty() ? "ptx" : formats.front()},
               {"formats", formats},
               {"kernels", target.kernels},
               {"context_bytes", getContextBytes(artifact, target, context)}};
  if (ptx)
    json["minimum_driver"] = getMinimumPtxDriver(artifact.readSection(*ptx));
  if (artifact.findSection(target, "cubin"))
    json["minimum_cubin_driver"] =
        getMinimumCubinDriver(*artifact.getManifest().provenance);
  return json;
}

Json readJson(const Artifact &artifact, const fb::SectionT &section) {
  Json json = withErrorFile(artifact.path(), [&] {
    return parseJsonWithLimits<Json>({}, artifact.readSection(section),
                                     "its " + section.kind);
  });
  if (!json.is_structured())
    artifact.failCorrupt("its {} section is no list or object", section.kind);
  return json;
}

Json readReceipts(const Artifact &artifact) {
  Json receipts = Json::array();
  for (const auto &target : artifact.getManifest().targets)
    if (const fb::SectionT *section =
            artifact.findSection(*target, kReceiptsSection))
      for (Json &receipt : readJson(artifact, *section)) {
        if (!receipt.is_object())
          artifact.failCorrupt("a receipt is not an object");
        receipt["target"] = getTargetName(*target);
        receipts.push_back(std::move(receipt));
      }
  return receipts;
}

} // namespace

std::string join(const std::vector<std::string> &names,
                 std::string_view separator) {
  std::string text;
  for (const std::string &name : names)
    text.append(&name == names.data() ? "" : separator).append(name);
  return text;
}

Json describeArtifact(const Artifact &artifact, const ReportOptions &options) {
  const fb::SectionT *policy = artifact.findSection(kPolicySection);
  const fb::ManifestT &manifest = artifact.getManifest();
  const int32_t context =
      options.context ? options.context : artifact.getModel().trained_context;
  Json targets = Json::array();
  for (const auto &target : manifest.targets) {
    targets.push_back(describeTarget(artifact, *target, context));
    if (options.host) {
      const std::string incompatibility =
          findIncompatibility(artifact, *target);
      targets.back().update({{"runs_here", incompatibility.empty()},
                             {"obstacle", incompatibility}});
    }
  }

  Json weights = Json::array();
  std::map<std::string, size_t> encodings;
  size_t weightBytes = 0;
  for (const auto &weight : manifest.weights) {
    size_t bytes = weight->rows * getPanelLayout(*weight).encoding->getRowBytes(
                                      weight->columns);
    if (!weight->unlisted)
      weights.push_back({{"name", weight->name},
                         {"shape", weight->shape},
                         {"encoding", weight->encoding},
                         {"bytes", bytes},
                         {"note", weight->note}});
    encodings[weight->encoding] += bytes;
    weightBytes += getStoredBytes(*weight);
  }

  const fb::ProvenanceT &provenance = *manifest.provenance;
  const fb::StatsT &stats = *manifest.stats;
  Json json = {
      {"format_version", kFormatVersion},
      {"bytes", artifact.size()},
      {"model", describeModel(artifact.getModel())},
      {"tokenizer", describeTokenizer(artifact)},
      {"provenance",
       {{"source_sha256", provenance.sources},
        {"tools", describePairs(provenance.tools)},
        {"options", describePairs(provenance.options)},
        {"meta", describePairs(provenance.meta)}}},
      {"context", context},
      {"targets", targets},
      {"stats",
       {{"skipped_zero_matmuls", stats.skipped_zero_matmuls},
        {"ternary_packed", stats.ternary_packed},
        {"quant_packed", stats.quant_packed},
        {"weights_unfolded", stats.weights_unfolded},
        {"hoisted", stats.hoisted}}},
      {"weight_bytes", weightBytes},
      {"encodings", encodings},
      {"weights", weights},
      {"policy", policy ? readJson(artifact, *policy) : Json::object()}};
  if (options.receipts)
    json["receipts"] = readReceipts(artifact);
  return json;
}

} // namespace rlx
