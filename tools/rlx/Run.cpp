#include "rlx/grammar.h"
#include "runtime/Support/Error.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Generation.h"
#include "tools/rlx/NpyWriter.h"
#include "tools/rlx/TextInput.h"
#include "tools/rlx/TokenPrinter.h"

#include <unistd.h>

namespace rlx::tool {
namespace {

bool usesChatTemplate(const Session &session, const RunOptions &options) {
  return !options.raw && session.getInfo().chat_template.size > 0;
}

std::vector<int32_t> readPrompt(const Session &session,
                                const RunOptions &options) {
  if (!options.tokens.empty())
    return options.tokens;
  std::string text = options.prompt.value_or("");
  if (!options.promptFile.empty() || (!options.prompt && !isatty(STDIN_FILENO)))
    text = readPromptText(options.promptFile);
  if (options.system)
    return session.tokenize({{"system", *options.system}, {"user", text}});
  if (usesChatTemplate(session, options))
    return session.tokenize({{"user", text}});
  std::vector<int32_t> tokens =
      session.tokenize(text, options.special ? RLX_SPECIAL : 0);
  if (tokens.empty())
    fail({.file = session.path(),
          .hint = "give one with -p, -f or standard input"},
         "the prompt is empty and the model has no BOS to start from");
  return tokens;
}

/// Null without a constraint.
Handle<rlx_grammar> compileConstraint(const Session &session,
                                      const RunOptions &options,
                                      std::span<const int32_t> prompt) {
  const std::string &path =
      options.schemaFile.empty() ? options.grammarFile : options.schemaFile;
  if (path.empty() && options.regex.empty())
    return {nullptr, rlx_grammar_free};
  const std::string source =
      path.empty() ? options.regex : readPromptText(path);
  const bool isChat = usesChatTemplate(session, options);
  const rlx_grammar_options grammarOptions{
      .size = sizeof grammarOptions,
      .kind = path.empty()                 ? RLX_GRAMMAR_REGEX
              : options.schemaFile.empty() ? RLX_GRAMMAR_EBNF
                                           : RLX_GRAMMAR_JSON_SCHEMA,
      .source = toC(source),
      .chat_prompt = isChat ? prompt.data() : nullptr,
      .chat_prompt_count = isChat ? prompt.size() : 0};
  const auto compiler =
      createHandle(rlx_grammar_compiler_create, rlx_grammar_compiler_free,
                   session.artifact());
  return withErrorFile(path, [&] {
    return createHandle(rlx_grammar_compile, rlx_grammar_free, compiler.get(),
                        &grammarOptions);
  });
}

class RunCommand {
public:
  explicit RunCommand(const RunOptions &options)
      : options(options),
        session(options.session,
                {options.promptFile, options.schemaFile, options.grammarFile},
                {options.logits}),
        vocabularySize(session.getInfo().vocabulary),
        prompt(readPrompt(session, options)),
        grammar(compileConstraint(session, options, prompt)) {
    if (!options.logits.empty())
      logits.emplace(options.logits, vocabularySize);
  }

  void generate() {
    const int64_t maxTokenCount = start();
    TokenPrinter printer(session, options.special);
    if (grammar && usesChatTemplate(session, options))
      printer.logReasoning(session, prompt);
    rlx_token_filter filter{};
    if (grammar)
      check(rlx_grammar_create_filter(grammar.get(), &filter));
    const double startTime = stopwatch.seconds();
    // With -n 0 the prompt still runs, for its logits.
    Generation generation(session,
                          {.tokens = prompt.data(),
                           .token_count = prompt.size(),
                           .max_tokens = std::max<int32_t>(maxTokenCount, 1),
                           .ignore_stop_tokens = !options.tokens.empty(),
                           .filter = filter,
                           .logits = logits.has_value()},
                          options.sampling);
    std::optional<ProgressBar> bar(std::in_place, "prompt");
    double prefillEndTime = 0;
    int64_t tokenCount = 0;
    bool isStopped = false;
    while (!generation.hasEnded() && !isStopped) {
      for (const rlx_event &event : generation.advance()) {
        if (logits)
          logits->append({event.logits, vocabularySize});
        if (event.kind == RLX_EVENT_PROMPT_TOKEN)
          continue;
        if (bar)
          prefillEndTime = stopwatch.seconds();
        bar.reset();
        isStopped =
            event.kind == RLX_EVENT_STOP_TOKEN || (isOutputClosed() && !logits);
        if (!isStopped && tokenCount < maxTokenCount) {
          printer.push(event.token);
          ++tokenCount;
        }
      }
      if (bar)
        bar->update(rlx_generation_progress(generation.get()), prompt.size());
    }
    const double decodeSeconds = stopwatch.seconds() - prefillEndTime;
    printer.finish();
    if (logits)
      logits->commit();

    if (!isStopped && maxTokenCount != options.count)
      logWarning("the context is full; a larger --ctx allows more");
    else if (!isStopped && grammar)
      logWarning("the output stopped at -n tokens, and may be incomplete");
    if (options.session.stats)
      logInfo(fmt::format(
          "first token: {:.3f} s\n"
          "prefill: {} tokens, {:.1f} a second\n"
          "decode: {} tokens, {:.1f} a second\nseed: {}",
          prefillEndTime, prompt.size(),
          prompt.size() / (prefillEndTime - startTime), tokenCount,
          tokenCount ? tokenCount / decodeSeconds : 0, generation.getSeed()));
    session.finish();
  }

private:
  /// Starts the session, and returns how many tokens to generate. The last is
  /// never fed.
  int64_t start() {
    const int64_t promptLength = std::ssize(prompt);
    const int64_t totalLength =
        promptLength + std::max(options.count.value_or(0) - 1, 0);
    int32_t length = options.context;
    // Memory that the run cannot use would only slow its start.
    if (length == 0 && options.count &&
        totalLength <= session.getInfo().trained_context)
      length = totalLength;
    session.startEngine({.length = length,
                         .sequences = 1,
                         .no_prefix_cache = 1,
                         .all_logits = logits.has_value()});

    const int64_t capacity = session.getEngineStatistics().length;
    if (int64_t requiredLength =
            options.tokens.empty() ? promptLength : totalLength;
        requiredLength > capacity)
      fail({.file = session.path(),
            .hint = "ask for fewer or pass a larger --ctx"},
           "{} tokens do not fit a context of {}", requiredLength, capacity);
    return std::min<int64_t>(options.count.value_or(INT32_MAX),
                             capacity - promptLength + 1);
  }

  const Stopwatch stopwatch;
  const RunOptions &options;
  Session session;
  const size_t vocabularySize;
  const std::vector<int32_t> prompt;
  const Handle<rlx_grammar> grammar;
  std::optional<NpyWriter> logits;
};

} // namespace

void run(const RunOptions &options) { RunCommand(options).generate(); }

} // namespace rlx::tool
