#include "runtime/Inspect/Source.h"

#include "runtime/Inspect/Report.h"

#include <algorithm>

namespace rlx {
namespace {

/// Empty unless `line` opens a definition.
std::string_view getDefinedName(std::string_view line) {
  size_t start = line.find(".entry ");
  if (start != std::string_view::npos)
    start = line.find(' ', start);
  else if (line.starts_with("kernel void "))
    start = line.rfind(' ');
  else if (start = line.find(".func "); line.ends_with("{\n"))
    start = line.find('@', start);
  else
    return {};
  if (start == std::string_view::npos)
    return {};
  return line.substr(start + 1, line.find('(', start) - start - 1);
}

/// Removes the module's other kernels.
std::string extractKernel(const Artifact &artifact, const fb::TargetT &target,
                          const std::string &module, std::string_view name) {
  auto definitions = findDefinitions(module);
  std::vector<std::string> names;
  std::map<size_t, size_t, std::greater<>> removedRanges;
  for (const fb::PlanT plan = artifact.readPlan(target);
       const auto &kernel : plan.kernels) {
    auto found = definitions.find(kernel->name);
    if (found == definitions.end())
      continue;
    names.push_back(kernel->name);
    if (kernel->name != name)
      removedRanges[found->second.data() - module.data()] =
          found->second.size();
  }
  if (!std::ranges::contains(names, name))
    fail({.file = artifact.path(),
          .hint = formatText("choose from {}", join(names, ", "))},
         "{} has no kernel '{}'", getTargetName(target), name);
  std::string result = module;
  for (auto [start, size] : removedRanges)
    result.erase(start, size + (result[start + size] == '\n'));
  return result;
}

} // namespace

std::map<std::string, std::string_view>
findDefinitions(std::string_view module) {
  std::map<std::string, std::string_view> definitions;
  std::string_view name;
  size_t start = 0;
  int64_t depth = 0;
  for (size_t offset = 0; offset < module.size();) {
    size_t end = std::min(module.find('\n', offset), module.size() - 1) + 1;
    std::string_view line = module.substr(offset, end - offset);
    if (name.empty()) {
      name = getDefinedName(line);
      start = offset;
    }
    if (!name.empty()) {
      const bool wasOpen = depth > 0;
      depth += std::ranges::count(line, '{') - std::ranges::count(line, '}');
      if (wasOpen && depth <= 0) {
        definitions.emplace(name, module.substr(start, end - start));
        name = {};
        depth = 0;
      }
    }
    offset = end;
  }
  return definitions;
}

std::string readSource(const Artifact &artifact, std::string_view form,
                       std::string_view variant, std::string_view kernel) {
  if (form != "ptx" && form != "msl" && form != "mlir" && form != kGraphSection)
    fail("a source is ptx, msl, mlir or graph, not '{}'", form);
  if (const fb::SectionT *graph = artifact.findSection(kGraphSection);
      graph && form == kGraphSection) {
    if (!kernel.empty() || !variant.empty())
      fail({.hint = "leave out those flags"},
           "the graph has no kernels or variants");
    return artifact.readSection(*graph);
  }
  std::vector<std::string> targetNames;
  for (const auto &target : artifact.getManifest().targets) {
    const fb::SectionT *section = artifact.findSection(*target, form);
    targetNames.push_back(getTargetName(*target));
    if (!section || !(variant.empty() || variant == target->variant))
      continue;
    std::string module = artifact.readSection(*section);
    return kernel.empty() ? module
                          : extractKernel(artifact, *target, module, kernel);
  }
  fail({.file = artifact.path(),
        .hint = "bake it for such a target, without --strip-sources"},
       "it has no {}{}{} (it holds {})", form, variant.empty() ? "" : " for ",
       variant, join(targetNames, ", "));
}

} // namespace rlx
