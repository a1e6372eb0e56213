#include "runtime/Support/Json.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"

#include <fmt/format.h>

namespace rlx::tool {
namespace {

std::string describeChange(const Json &before, const Json &after) {
  if (!before.is_object() || !after.is_object())
    return toCompactJson(before) + " -> " + toCompactJson(after);
  std::vector<std::string> fields;
  Json merged = before;
  merged.update(after);
  for (const auto &item : merged.items())
    if (Json oldValue = before.value(item.key(), Json()),
        newValue = after.value(item.key(), Json());
        oldValue != newValue)
      fields.push_back(item.key() + " " + describeChange(oldValue, newValue));
  return fmt::format("{}", fmt::join(fields, ", "));
}

} // namespace

bool diff(const DiffOptions &options) {
  const auto before = openArtifact(options.before);
  const auto after = openArtifact(options.after);
  const std::string text =
      collectText(rlx_artifact_diff, before.get(), after.get());
  const Json changes = Json::parse(text)["changes"];
  if (options.json) {
    print(text);
    return !changes.empty();
  }
  std::vector<std::vector<std::string>> rows;
  for (const Json &change : changes)
    rows.push_back({change["change"], change["kind"], change["name"],
                    change["change"] == "changed"
                        ? describeChange(change["before"], change["after"])
                        : ""});
  print(formatTable("<<<<", rows));
  return !changes.empty();
}

} // namespace rlx::tool
