#include "tools/rlx/CommandLine.h"
#include "tools/rlxc/Bake.h"
#include "tools/rlxc/Passes.h"

#include <CLI/CLI.hpp>

namespace rlx::tool {
namespace {

void addPairs(CLI::App &command, const char *name,
              std::vector<std::string> &pairs, const char *help) {
  auto checkPair = [](const std::string &text) {
    size_t equals = text.find('=');
    return equals == 0 || equals == std::string::npos
               ? "'" + text + "' is not KEY=VALUE"
               : "";
  };
  command.add_option(name, pairs, help)
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false)
      ->check(checkPair);
}

void addBake(CLI::App &app) {
  auto options = std::make_shared<BakeOptions>();
  CLI::App &command =
      *app.add_subcommand("bake", "Compile a model into an artifact");
  command.callback([options] { bake(*options); });
  command
      .add_option(
          "input", options->input,
          "A GGUF or ONNX file, a Hugging Face directory, or an RLX graph "
          "or bundle")
      ->required();
  command.add_option("-o,--output", options->output, "The .rlx file to write")
      ->required();
  command
      .add_option("--target", options->targets,
                  "Back ends or variants (cpu,cuda:sm_90a); by default all")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--ptxas", options->ptxas,
                     "The assembler of cubins, or none for PTX only");
  command
      .add_option(
          "--metal-format", options->metalFormat,
          "Source, which a Mac compiles at start, or a compiled library")
      ->check(CLI::IsMember({"msl", "metallib"}))
      ->capture_default_str();
  command.add_option("--xcrun", options->xcrun,
                     "The xcrun program, for a metallib");
  command.add_flag("--strip-sources", options->stripSources,
                   "Leave out the kernels' MLIR, and the MSL of a metallib");
  command.add_option("--pre-tokenizer", options->preTokenizer,
                     "For a model that names none, or a wrong one");
  command
      .add_option("--ignore-key", options->ignoredKeys,
                  "An unknown metadata key that does not affect the model")
      ->allow_extra_args(false);
  command.add_option("--weights", options->weights,
                     "A safetensors file that binds an RLX graph's params");
  addPairs(command, "--dim", options->dimensions,
           "The size of a graph's symbolic dimension");
  command.add_option("--opt", options->profile, "The weight passes to run")
      ->check(CLI::IsMember({"merge", "fold", "exact", "size"}))
      ->capture_default_str();
  for (const PassFlag &flag : kPassFlags)
    command
        .add_flag_function(
            std::string("--") + flag.name + ",!--no-" + flag.name,
            [options, name = flag.name](int64_t count) {
              options->passes[name] = count > 0;
            },
            flag.help)
        ->take_last();
  addPairs(command, "--meta", options->meta, "Record your own metadata");
  addPairs(command, "--tune", options->tuning, "Override a tuning parameter");
  command.add_option("--policy", options->policy,
                     "A JSON file with the routing policy");
  addPairs(command, "--route", options->routes,
           "Set one field of the routing policy");
  command.add_option(
      "--compile-to", options->lastPhase,
      "Stop after this phase, and write its IR in place of an artifact");
  command.add_option("--dump-phases-to", options->dumpDirectory,
                     "Write the IR after each phase into this directory");
  command.add_option("--reproducer", options->reproducer,
                     "If a pass fails, write a reproducer for rlxc-opt");
  command.add_option("--report", options->report,
                     "Write `inspect --json`, with timings, to this file");
}

} // namespace
} // namespace rlx::tool

int main(int argc, char **argv) {
  return rlx::tool::runProgram(
      "rlxc", "Compiles models ahead of time, and runs the result.", argc, argv,
      rlx::tool::addBake);
}
