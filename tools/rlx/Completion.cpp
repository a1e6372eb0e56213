#include "tools/rlx/CommandLine.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

namespace rlx::tool {
namespace {

constexpr std::string_view kScript = R"(_{name}() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  if ((COMP_CWORD == 1)); then
    words='{commands}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{flags}    esac
  else
    case "${{COMP_WORDS[1]}} ${{COMP_WORDS[COMP_CWORD - 1]}}" in
{choices}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _{name} {name}
)";

/// Includes the options in its groups.
std::vector<const CLI::Option *> getAllOptions(const CLI::App &command) {
  std::vector<const CLI::Option *> options = command.get_options();
  for (const CLI::App *group : command.get_subcommands({}))
    std::ranges::copy(group->get_options(), std::back_inserter(options));
  return options;
}

/// CLI11 shows them in the type's name: "TEXT:{cpu,cuda}".
std::string getAllowedValues(const CLI::Option &option) {
  std::string type = option.get_type_name();
  size_t start = type.find('{');
  if (start == std::string::npos)
    return {};
  std::ranges::replace(type, ',', ' ');
  return type.substr(start + 1, type.find('}') - start - 1);
}

} // namespace

std::string generateCompletionScript(const CLI::App &app,
                                     const std::string &shell) {
  std::string commands = "--help --version";
  std::string flags;
  std::string choices;
  for (const CLI::App *command : app.get_subcommands({})) {
    const std::string &name = command->get_name();
    commands += " " + name;
    std::set<std::string> names;
    for (const CLI::Option *option : getAllOptions(*command)) {
      std::string flag = option->get_positional() ? name : option->get_name();
      if (!option->get_positional())
        names.insert(flag);
      if (std::string words = getAllowedValues(*option); !words.empty())
        choices +=
            fmt::format("      '{} {}') words='{}' ;;\n", name, flag, words);
    }
    flags +=
        fmt::format("      {}) words='{}' ;;\n", name, fmt::join(names, " "));
  }
  return (shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n"
                         : "") +
         fmt::format(kScript, fmt::arg("name", app.get_name()),
                     fmt::arg("commands", commands), fmt::arg("flags", flags),
                     fmt::arg("choices", choices));
}

} // namespace rlx::tool
