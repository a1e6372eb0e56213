#pragma once

#include <string>

namespace CLI {
class App;
}

namespace rlx::tool {

/// Runs the command in `argv` and returns the exit status. `addCommands` adds
/// to the commands that need no compiler.
int runProgram(const std::string &name, const std::string &description,
               int argc, char **argv,
               void (*addCommands)(CLI::App &) = nullptr);

/// A script for `shell` that completes the commands and flags of `app`.
std::string generateCompletionScript(const CLI::App &app,
                                     const std::string &shell);

} // namespace rlx::tool
