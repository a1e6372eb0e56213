#include "runtime/Inspect/Changes.h"

#include "runtime/Inspect/Report.h"
#include "runtime/Inspect/Source.h"
#include "runtime/Support/Host.h"

#include <iomanip>
#include <set>

namespace rlx {
namespace {

/// For each kind of part, such as "weight", the parts by name.
using Parts = std::map<std::string, std::map<std::string, Json>>;

std::string computeDigest(std::span<const std::byte> bytes) {
  std::ostringstream digits;
  digits.imbue(std::locale::classic());
  digits << std::hex << std::setfill('0') << std::setw(16)
         << computeChecksum(bytes);
  return digits.str();
}
std::string computeDigest(std::string_view text) {
  return computeDigest(std::as_bytes(std::span(text)));
}

void addKernels(const Artifact &artifact, const fb::TargetT &target,
                Parts &parts) {
  const fb::SectionT *source = artifact.findSection(target, "ptx");
  if (!source)
    source = artifact.findSection(target, "mlir");
  const std::string module = source ? artifact.readSection(*source) : "";
  auto definitions = findDefinitions(module);
  for (const fb::PlanT plan = artifact.readPlan(target);
       const auto &kernel : plan.kernels)
    parts["kernel"][getTargetName(target) + " " + kernel->name] = {
        {"threads", kernel->threads},
        {"shared_bytes", kernel->shared_bytes},
        {"source", computeDigest(definitions[kernel->name])}};
}

Parts listParts(const Artifact &artifact) {
  artifact.verify(getAllowedCoreCount());
  const Json json = describeArtifact(artifact);
  Parts parts;
  auto addItems = [&](const char *kind, const Json &object) {
    for (const auto &item : object.items())
      parts[kind][item.key()] = item.value();
  };
  addItems("model", json["model"]);
  addItems("tokenizer", json["tokenizer"]);
  addItems("tool", json["provenance"]["tools"]);
  addItems("option", json["provenance"]["options"]);
  addItems("meta", json["provenance"]["meta"]);
  addItems("stat", json["stats"]);
  addItems("policy", json["policy"]);
  for (const Json &receipt : json["receipts"])
    if (!receipt["products"].empty())
      for (const Json &dispatch : receipt["dispatches"])
        parts["route"][receipt.value("target", "") + " " +
                       join(dispatch.at("weights"), " ")]
             [receipt.value("program", "")] = receipt["route"];
  parts["source"]["sha256"] = json["provenance"]["source_sha256"];

  for (std::string_view kind : {kTokenizerSection, kGraphSection})
    if (const fb::SectionT *section = artifact.findSection(kind))
      parts["section"][section->kind] =
          computeDigest(artifact.readSection(*section));
  for (const auto &target : artifact.getManifest().targets) {
    Json &sections = parts["target"][getTargetName(*target)];
    for (size_t index : target->sections) {
      const fb::SectionT &section = *artifact.getManifest().sections[index];
      sections[section.kind] = computeDigest(artifact.readSection(section));
    }
    addKernels(artifact, *target, parts);
  }
  for (const auto &weight : artifact.getManifest().weights)
    parts["weight"][weight->name] = {
        {"shape", weight->shape},
        {"encoding", weight->encoding},
        {"note", weight->note},
        {"values", computeDigest({artifact.getWeightAddress(*weight),
                                  getStoredBytes(*weight)})}};
  artifact.checkUnmodified();
  return parts;
}

std::set<std::string> getKeyUnion(const auto &first, const auto &second) {
  std::set<std::string> keys;
  for (const auto *map : {&first, &second})
    for (const auto &entry : *map)
      keys.insert(entry.first);
  return keys;
}

/// An absent part is null.
Json findChanges(Parts before, Parts after) {
  Json changes = Json::array();
  for (const std::string &kind : getKeyUnion(before, after))
    for (const std::string &name : getKeyUnion(before[kind], after[kind])) {
      const Json &from = before[kind][name];
      const Json &to = after[kind][name];
      if (from != to)
        changes.push_back({{"kind", kind},
                           {"name", name},
                           {"change", from.is_null() ? "added"
                                      : to.is_null() ? "removed"
                                                     : "changed"},
                           {"before", from},
                           {"after", to}});
    }
  return changes;
}

} // namespace

Json compareArtifacts(const Artifact &before, const Artifact &after) {
  const Json changes = findChanges(listParts(before), listParts(after));
  return {{"identical", changes.empty()}, {"changes", changes}};
}

} // namespace rlx
