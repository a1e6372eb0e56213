#include "tools/rlx/CommandLine.h"

#include "tools/rlx/Commands.h"
#include "tools/rlx/Console.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <map>
#include <unistd.h>

namespace rlx::tool {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsageError = 2;
constexpr int kExitDifferent = 3;

CLI::Validator makeMinimumValidator(int32_t minimum) {
  return CLI::Range(minimum, INT32_MAX).description("");
}

/// Adds a command that calls `action` with the options returned.
template <typename Options, typename Action>
std::pair<CLI::App &, Options &> addCommand(CLI::App &app, const char *name,
                                            const char *summary,
                                            Action action) {
  auto options = std::make_shared<Options>();
  CLI::App *command = app.add_subcommand(name, summary);
  command->callback([options, action] { action(*options); });
  return {*command, *options};
}

void addArtifact(CLI::App &command, std::string &path) {
  command.add_option("artifact", path, "An .rlx file")->required();
}

void addJson(CLI::App &command, bool &json) {
  command.add_flag("--json", json, "Print JSON");
}

CLI::Validator makeDeviceValidator() {
  return CLI::IsMember({"auto", "cpu", "cuda", "metal"});
}

void addSession(CLI::App &command, SessionOptions &options) {
  addArtifact(command, options.artifact);
  CLI::App &group = *command.add_option_group("Device");
  group.add_option("--device", options.device, "By default the fastest")
      ->check(makeDeviceValidator());
  group.add_option("--variant", options.variant,
                   "By default the best that the device runs");
  group
      .add_option("--threads", options.threads,
                  "By default the cores that the process may use")
      ->check(makeMinimumValidator(1));
  group
      .add_option("--speculate", options.speculate,
                  "Verify tokens that repeat earlier text; by default auto, "
                  "where that is faster")
      ->check(CLI::IsMember({"auto", "off", "ngram"}));
  group.add_flag("--no-graphs", options.noGraphs,
                 "Launch kernels without CUDA graphs, and on Metal serially");
  group.add_flag("--check-routes", options.checkRoutes,
                 "Fail if a dispatch differs from its receipt");
  group.add_flag("--stats", options.stats,
                 "Log timings and the state of the CUDA graphs");
  group.add_flag("--profile", options.profile,
                 "Run kernels one at a time and log a table of their times");
  group.add_option("--trace", options.trace,
                   "Profile, and write a Chrome trace to this file");
}

void addSampling(CLI::App &command, SamplingOptions &options) {
  CLI::App &group = *command.add_option_group(
      "Sampling", "By default as the model recommends, else as in brackets");
  const CLI::Validator fraction = CLI::Range(0.0, 1.0).description("");
  group.add_option("--temp", options.temperature, "0 is greedy (0.8)")
      ->check(CLI::Range(0.0, 1e6).description(""));
  group.add_option("--top-k", options.topK, "0 keeps every token (40)")
      ->check(makeMinimumValidator(0));
  group.add_option("--top-p", options.topP, "1 keeps every token (0.95)")
      ->check(fraction);
  group.add_option("--min-p", options.minP, "0 keeps every token (0.05)")
      ->check(fraction);
  group
      .add_option("--repetition-penalty", options.repetitionPenalty,
                  "Penalises tokens already in the sequence; 1 disables it (1)")
      ->check(CLI::Range(1e-6, 1e6).description(""));
  group.add_option("--seed", options.seed, "Repeats a run (random)");
}

void addTensors(CLI::App &command, RunOptions &options) {
  CLI::App &group = *command.add_option_group(
      "Tensors", "For a general graph, in safetensors files");
  CLI::Option *outputs =
      group.add_option("--outputs", options.outputs, "The file to write");
  for (const char *name :
       {"--prompt", "--file", "--tokens", "--count", "--logits", "--raw",
        "--special", "--ctx", "--temp", "--top-k", "--top-p", "--min-p",
        "--repetition-penalty", "--seed", "--system", "--json-schema",
        "--grammar", "--regex"})
    outputs->excludes(command.get_option(name));
  group.add_option("--inputs", options.inputs, "Bound by name")->needs(outputs);
  group
      .add_option("--params", options.params,
                  "Params that were not bound when baking")
      ->needs(outputs);
  group
      .add_option("--forwards", options.forwardCount,
                  "Repeat, to time with --stats")
      ->check(makeMinimumValidator(1))
      ->needs(outputs);
}

void addContext(CLI::App &command, int32_t &context) {
  command
      .add_option("--ctx", context,
                  "By default the trained context, as far as memory allows")
      ->check(makeMinimumValidator(1));
}

void addRun(CLI::App &app) {
  auto [command, options] = addCommand<RunOptions>(
      app, "run", "Continue a prompt, or run a graph",
      [](const RunOptions &parsed) {
        (parsed.outputs.empty() ? run : runGraph)(parsed);
      });
  CLI::App &input = *command.add_option_group(
      "Prompt", "By default standard input, unless that is a terminal");
  input.add_option("-p,--prompt", options.prompt, "Text");
  input.add_option("-f,--file", options.promptFile, "A text file");
  input.add_option("--tokens", options.tokens, "Exactly these ids: 1,2,3")
      ->delimiter(',')
      ->allow_extra_args(false);
  input.require_option(0, 1);
  command
      .add_option("-n,--count", options.count,
                  "Tokens to generate; by default until an end token")
      ->check(makeMinimumValidator(0));
  command.add_flag("--raw", options.raw, "Apply no chat template");
  command.add_option("--system", options.system, "The system message")
      ->excludes("--raw")
      ->excludes(input.get_option("--tokens"));
  CLI::App &constraint = *command.add_option_group(
      "Constraint", "What the output must match, after any reasoning");
  constraint.add_option("--json-schema", options.schemaFile,
                        "A file with a JSON Schema");
  constraint.add_option("--grammar", options.grammarFile,
                        "A file with EBNF, in llama.cpp's GBNF notation");
  constraint.add_option("--regex", options.regex, "A regular expression");
  constraint.require_option(0, 1);
  // With --tokens, end tokens are ignored.
  for (const char *name : {"--json-schema", "--grammar", "--regex"})
    constraint.get_option(name)->excludes(input.get_option("--tokens"));
  command.add_flag("--special", options.special,
                   "Read control tokens in a raw prompt, and print them");
  addContext(command, options.context);
  command.add_option("--logits", options.logits,
                     "Write every position's logits to this .npy file");
  addSampling(command, options.sampling);
  addTensors(command, options);
  addSession(command, options.session);
}

void addChat(CLI::App &app) {
  auto [command, options] = addCommand<ChatOptions>(
      app, "chat", "Answer each line of standard input", chat);
  command.add_option("--system", options.system, "The system message");
  command
      .add_option("-n,--count", options.count, "The maximum length of a reply")
      ->check(makeMinimumValidator(1));
  addContext(command, options.context);
  addSampling(command, options.sampling);
  addSession(command, options.session);
}

void addServe(CLI::App &app) {
  auto [command, options] = addCommand<ServeOptions>(
      app, "serve", "Answer OpenAI's, Anthropic's and Ollama's APIs", serve);
  command.option_defaults()->always_capture_default();
  command.add_option("--host", options.host,
                     "Any but loopback needs an API key");
  command.add_option("--port", options.port, "0 takes a free one");
  command.add_option("--queue", options.queue, "Requests that may wait")
      ->check(makeMinimumValidator(0));
  command
      .add_option("--request-log", options.requestLog,
                  "Only full has the text of prompts")
      ->check(CLI::IsMember({"off", "summary", "full"}));
  command.option_defaults()->always_capture_default(false);
  command
      .add_option("--slots", options.slots,
                  "Requests that run at once; by default as far as memory "
                  "allows, up to 512")
      ->check(makeMinimumValidator(1));
  command.add_option(
      "--api-key-file", options.keyFile,
      "Holds the keys, one on each line; by default $RLX_API_KEY");
  command
      .add_option("--name", options.names,
                  "The model that requests must name, once for each artifact")
      ->allow_extra_args(false);
  command
      .add_option("--allow-origin", options.allowedOrigins,
                  "Accept requests from the web pages of this origin")
      ->allow_extra_args(false);
  command.add_flag("--ui", options.ui, "Serve a chat page at /");
  addContext(command, options.context);
  command
      .add_option("--cache-tokens", options.cacheTokens,
                  "For all slots; by default as far as memory allows")
      ->check(makeMinimumValidator(1));
  addSession(command, options.session);
  command.add_option("artifacts", options.otherArtifacts,
                     "More .rlx files; requests choose one by name");
}

void addBench(CLI::App &app) {
  auto [command, options] = addCommand<BenchOptions>(
      app, "bench", "Measure prefill and decode in tokens per second", bench);
  auto add = [&target = command](const char *name, int32_t &value,
                                 int32_t minimum, const char *help) {
    target.add_option(name, value, help)
        ->check(makeMinimumValidator(minimum))
        ->capture_default_str();
  };
  add("-p,--prompt", options.prompt, 0, "Tokens to prefill; 0 skips that");
  add("-n,--count", options.count, 0, "Tokens to decode; 0 skips that");
  add("--depth", options.depth, 0, "Tokens already in each sequence");
  add("--batch", options.batch, 1, "Sequences");
  add("--ctx", options.context, 0, "The context; 0 is just what is needed");
  add("-r,--repetitions", options.repetitions, 1, "Runs after the warm-up");
  addJson(command, options.json);
  addSampling(command, options.sampling);
  addSession(command, options.session);
}

void addPerplexity(CLI::App &app) {
  auto [command, options] = addCommand<PerplexityOptions>(
      app, "perplexity", "Score a text, alone or against another artifact",
      perplexity);
  command.add_option("-f,--file", options.text, "The text")->required();
  command.add_option("--ctx", options.context, "Tokens in a window")
      ->check(makeMinimumValidator(4))
      ->capture_default_str();
  command
      .add_option("--chunks", options.windowCount,
                  "The maximum number of windows")
      ->check(makeMinimumValidator(1));
  CLI::Option *reference =
      command.add_option("--reference", options.reference,
                         "Also measure KL divergence from this artifact");
  command
      .add_option("--reference-device", options.referenceDevice,
                  "By default the same as --device")
      ->check(makeDeviceValidator())
      ->needs(reference);
  command.add_flag("--decode", options.decode,
                   "Feed the scored tokens one at a time, as generation does");
  addJson(command, options.json);
  addSession(command, options.session);
}

void addSelftest(CLI::App &app) {
  auto [command, options] = addCommand<SessionOptions>(
      app, "selftest", "Compare a device's answers with the CPU's", selftest);
  addSession(command, options);
}

void addTokenize(CLI::App &app) {
  auto [command, options] = addCommand<TokenizeOptions>(
      app, "tokenize", "Print the token ids of standard input", tokenize);
  command.add_option("file", options.file, "An .rlx or .gguf file")->required();
  command.add_option("--pre-tokenizer", options.preTokenizer,
                     "For a GGUF that names none, or a wrong one");
  command.add_flag("--no-bos", options.noBos, "Add no BOS");
  command.add_flag("--special", options.special, "Match control tokens");
  command
      .add_flag("--chat", options.chat,
                "Apply the chat template to a conversation in JSON")
      ->excludes("--no-bos", "--special");
}

void addInspect(CLI::App &app) {
  auto [command, options] = addCommand<InspectOptions>(
      app, "inspect", "Describe an artifact without running it", inspect);
  addArtifact(command, options.artifact);
  addJson(command, options.json);
  command.add_flag("--weights", options.weights, "List the weights");
  command
      .add_flag("--routes", options.routes,
                "List each program's kernels, and why")
      ->excludes("--weights");
  command.add_flag("--host", options.host,
                   "Say which targets this machine can run");
  command
      .add_option("--ctx", options.context,
                  "Give the memory needed at this context")
      ->check(makeMinimumValidator(1));
  CLI::Option *source =
      command.add_option("--source", options.source, "Print a module")
          ->check(CLI::IsMember({"ptx", "msl", "mlir", "graph"}))
          ->excludes("--json", "--weights");
  command.add_option("--kernel", options.kernel, "Keep only this kernel")
      ->needs(source);
  command.add_option("--variant", options.variant, "By default the first")
      ->needs(source);
  command
      .add_option("--dump-weight", options.dumpWeight,
                  "Write a weight's bytes in GGUF order")
      ->excludes("--json", "--weights", "--source");
}

void addVerify(CLI::App &app) {
  auto [command, path] = addCommand<std::string>(
      app, "verify", "Check every byte of an artifact", verify);
  addArtifact(command, path);
}

void addDiff(CLI::App &app, int &status) {
  auto [command, options] = addCommand<DiffOptions>(
      app, "diff", "List the differences between two artifacts",
      [&status](const DiffOptions &parsed) {
        status = diff(parsed) ? kExitDifferent : 0;
      });
  command.add_option("before", options.before, "An .rlx file")->required();
  command.add_option("after", options.after, "Another")->required();
  addJson(command, options.json);
}

void addCompletion(CLI::App &app) {
  auto [command, shell] = addCommand<std::string>(
      app, "completion", "Print a completion script for a shell",
      [&app](const std::string &parsed) {
        print(generateCompletionScript(app, parsed));
      });
  command.add_option("shell", shell)
      ->required()
      ->check(CLI::IsMember({"bash", "zsh"}));
}

/// Ends each command's help with examples.
void addExamples(CLI::App &app) {
  const std::multimap<std::string, std::string> examples = {
      {"bake", "model.gguf -o model.rlx"},
      {"bake", "hf://OWNER/REPOSITORY/FILE.gguf -o model.rlx --target cuda"},
      {"run", R"(model.rlx -p "Once upon a time" -n 100)"},
      {"run", R"(model.rlx -f notes.txt --system "Summarise this.")"},
      {"run", R"(model.rlx -p "Name a city." --json-schema city.json)"},
      {"chat", R"(model.rlx --system "Answer briefly.")"},
      {"serve", "model.rlx --port 8080"},
      {"bench", "model.rlx -p 512 -n 128"},
      {"perplexity", "small.rlx -f text.txt --reference large.rlx"},
      {"selftest", "model.rlx --device cuda"},
      {"tokenize", "model.gguf < text.txt"},
      {"inspect", "model.rlx --host"},
      {"verify", "model.rlx"},
      {"diff", "before.rlx after.rlx"},
      {"completion", "bash >> ~/.bashrc"}};
  std::string overview = "Examples:";
  for (CLI::App *command : app.get_subcommands({})) {
    const std::string &name = command->get_name();
    std::string footer = "Examples:";
    for (const auto &[owner, arguments] : examples)
      if (owner == name)
        footer += "\n  " + app.get_name() + " " + name + " " + arguments;
    command->footer(footer);
    if (name == "bake" || name == "run" || name == "chat" || name == "serve")
      overview += "\n  " + app.get_name() + " " + name + " " +
                  examples.lower_bound(name)->second;
  }
  app.footer(overview);
}

/// CLI11 reads `--flag=4` as a count, an empty value as the default, 010 as
/// octal and an unsigned -1 as the maximum. Each would silently change what the
/// user asked for.
void addValueChecks(CLI::App &app) {
  for (CLI::Option *option : app.get_options()) {
    if (option->get_expected_max() == 0) {
      option->check([](const std::string &value) {
        return value == "true" || value == "false" ? ""
                                                   : "this flag takes no value";
      });
      continue;
    }
    const std::string type = option->get_type_name();
    if (type.starts_with("INT") || type.starts_with("UINT"))
      option->transform([](std::string value) {
        while (value.size() > 1 && value[0] == '0' && value[1] >= '0' &&
               value[1] <= '9')
          value.erase(0, 1);
        return value;
      });
    if (type.starts_with("UINT"))
      option->check([](const std::string &value) {
        return value.starts_with('-') ? "the value is negative" : "";
      });
    const bool isText = type == "TEXT" && (option->check_lname("prompt") ||
                                           option->check_lname("system"));
    if (!isText)
      option->check([](const std::string &value) {
        return value.empty() ? "the value is empty" : "";
      });
  }
  for (CLI::App *child : app.get_subcommands({}))
    addValueChecks(*child);
}

/// An artifact's mapping has its own handler. This one covers the other inputs.
void exitOnBusError(int) {
  constexpr std::string_view kMessage =
      "error: an input file was truncated or became unreadable while in use; "
      "run the command again\n";
  std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(kExitFailure);
}

} // namespace

int runProgram(const std::string &name, const std::string &description,
               int argc, char **argv, void (*addCommands)(CLI::App &)) {
  // A closed pipe or a file size limit becomes a failed write.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGBUS, exitOnBusError);
  // The driver's other seven queues take 0.1 s to set up, and we use one.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", /*overwrite=*/0);
  int status = 0;
  CLI::App app(description, name);
  app.set_version_flag("--version", name + " " RLX_VERSION);
  app.require_subcommand(0, 1);
  if (addCommands)
    addCommands(app);
  addRun(app);
  addChat(app);
  addServe(app);
  addBench(app);
  addPerplexity(app);
  addSelftest(app);
  addTokenize(app);
  addInspect(app);
  addVerify(app);
  addDiff(app, status);
  addCompletion(app);
  addValueChecks(app);
  addExamples(app);
  if (!addCommands && argc > 1 && std::string_view(argv[1]) == "bake") {
    logError("rlx only runs artifacts; use `rlxc bake`, from the rlxc package");
    return kExitUsageError;
  }
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      std::cerr << app.help();
      return kExitUsageError;
    }
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : kExitUsageError;
  } catch (const std::bad_alloc &) {
    logError("out of memory; use a smaller model or context");
    return kExitFailure;
  } catch (const std::exception &error) {
    logError(error.what());
    return kExitFailure;
  }
  return status;
}

} // namespace rlx::tool
