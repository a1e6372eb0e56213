#include "runtime/Support/Host.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Routes.h"
#include "tools/rlx/Session.h"

#include <fmt/format.h>

namespace rlx::tool {
namespace {

using Rows = std::vector<std::vector<std::string>>;

/// For display: strings without quotes, and lists joined.
std::string formatValue(const Json &value, std::string_view separator = ", ") {
  if (value.is_string())
    return value;
  if (!value.is_structured())
    return value.is_null() ? "-" : value.dump();
  std::vector<std::string> parts;
  for (const auto &item : value.items())
    parts.push_back((value.is_object() ? item.key() + "=" : "") +
                    formatValue(item.value()));
  return fmt::format("{}", fmt::join(parts, separator));
}

/// "580 (PTX: 520)" if older drivers reject the cubin and compile the PTX.
std::string formatDriverVersion(const Json &target) {
  const std::string ptx = formatValue(target.value("minimum_driver", Json()));
  if (!target.contains("minimum_cubin_driver"))
    return ptx;
  return fmt::format("{} (PTX: {})",
                     formatValue(target["minimum_cubin_driver"]), ptx);
}

void printSummary(const Json &json) {
  const Json &model = json["model"];
  const Json &provenance = json["provenance"];
  std::vector<std::string> encodings;
  for (const auto &item : json["encodings"].items())
    encodings.push_back(item.key() + " " + describeBytes(item.value()));
  auto getModelField = [&](const char *key) {
    return model.contains(key) ? formatValue(model[key]) : "";
  };
  Rows fields = {
      {"model", formatValue(model["name"])},
      {"architecture", formatValue(model["architecture"])},
      {"trained context", getModelField("trained_context")},
      {"vocabulary", getModelField("vocabulary")},
      {"tokenizer", formatValue(json["tokenizer"], "; ")},
      {"sampling", getModelField("sampling")},
      {"file", fmt::format("{}, format {}", describeBytes(json["bytes"]),
                           formatValue(json["format_version"]))},
      {"weights", fmt::format("{} ({})", json["weights"].size(),
                              fmt::join(encodings, ", "))},
      {"source SHA-256", formatValue(provenance["source_sha256"])},
      {"made by", formatValue(provenance["tools"])},
      {"options", formatValue(provenance["options"], "; ")},
      {"meta", formatValue(provenance["meta"])}};
  for (const char *role : {"input", "param", "output"})
    for (const Json &tensor : model.value(role + std::string("s"), Json()))
      fields.push_back(
          {role, fmt::format("{}: {} [{}]", formatValue(tensor["name"]),
                             formatValue(tensor["type"]),
                             formatValue(tensor["shape"]))});
  std::erase_if(fields, [](const auto &row) { return row[1].empty(); });

  Rows targets = {
      {"target", "code", "kernels", "driver",
       json["context"] == 0
           ? "memory"
           : fmt::format("memory at {}", formatValue(json["context"]))}};
  for (const Json &target : json["targets"]) {
    const Json &contextBytes = target["context_bytes"];
    targets.push_back(
        {formatValue(target["backend"]) + ":" + formatValue(target["variant"]),
         formatValue(target["formats"]), formatValue(target["kernels"]),
         formatDriverVersion(target),
         contextBytes.is_null()
             ? "-"
             : describeBytes(contextBytes.get<int64_t>() +
                             json["weight_bytes"].get<int64_t>())});
    if (target.contains("runs_here"))
      targets.back().push_back(
          target["runs_here"] ? "runs here"
                              : "not here: " + formatValue(target["obstacle"]));
  }
  print(formatTable("<<", fields) + "\n" + formatTable("<<>>><", targets));
}

void printWeights(const Json &weights) {
  Rows rows = {{"name", "shape", "encoding", "bytes", "note"}};
  for (const Json &weight : weights)
    rows.push_back({formatValue(weight["name"]),
                    formatValue(weight["shape"], "x"),
                    formatValue(weight["encoding"]),
                    formatValue(weight["bytes"]), formatValue(weight["note"])});
  print(formatTable("<<<><", rows));
}

} // namespace

void inspect(const InspectOptions &options) {
  const auto artifact = openArtifact(options.artifact);
  if (!options.dumpWeight.empty())
    return streamToCallback(print, rlx_artifact_weight, artifact.get(),
                            toC(options.dumpWeight));
  if (!options.source.empty())
    return streamToCallback(print, rlx_artifact_source, artifact.get(),
                            toC(options.source), toC(options.variant),
                            toC(options.kernel));

  const std::string report =
      collectText(rlx_artifact_report, artifact.get(),
                  (options.json || options.routes ? RLX_RECEIPTS : 0) |
                      (options.host ? RLX_HOST : 0),
                  options.context);
  if (options.json)
    return print(report);
  const Json json = Json::parse(report);
  if (options.routes)
    print(formatRoutes(json["receipts"]));
  else if (options.weights)
    printWeights(json["weights"]);
  else
    printSummary(json);
}

void verify(const std::string &path) {
  ProgressBar bar("verifying");
  check(rlx_artifact_verify(
      openArtifact(path).get(),
      [](void *user, size_t done, size_t total) {
        static_cast<ProgressBar *>(user)->update(done, total);
      },
      &bar));
  print(escapeControlCharacters(path) + ": ok\n");
}

} // namespace rlx::tool
