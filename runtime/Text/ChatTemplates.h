#pragma once

#include <optional>
#include <string>

namespace rlx {

/// One template that renders a conversation with tools through the template
/// named "tool_use" and any other through the default, as transformers selects
/// them.
inline std::string
combineChatTemplates(const std::optional<std::string> &defaultTemplate,
                     const std::optional<std::string> &toolUseTemplate) {
  if (!defaultTemplate || !toolUseTemplate)
    return defaultTemplate.value_or(toolUseTemplate.value_or(""));
  // Jinja drops a template's last newline, and the first after a block tag. The
  // empty expression keeps the next tag from stripping trailing spaces.
  const auto formatBranch = [](std::string source) {
    for (const char lineEnd : {'\n', '\r'})
      if (source.ends_with(lineEnd))
        source.pop_back();
    return "\n" + source + "{{ '' }}";
  };
  return "{% if tools %}" + formatBranch(*toolUseTemplate) + "{% else %}" +
         formatBranch(*defaultTemplate) + "{% endif %}";
}

} // namespace rlx
