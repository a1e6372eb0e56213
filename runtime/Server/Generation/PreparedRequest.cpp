#include "runtime/Server/Generation/PreparedRequest.h"

#include "runtime/Server/Generation/RandomId.h"
#include "runtime/Server/Generation/TokenSetFilter.h"
#include "runtime/Server/Http/HttpError.h"

namespace rlx::server {
namespace {

bool hasStrictTool(const Json &tools) {
  return std::ranges::any_of(tools, [](const Json &tool) {
    return tool["function"].value("strict", Json()) == true;
  });
}

rlx_sampling resolveSampling(const ServedModel &model,
                             const SamplingParameters &parameters) {
  rlx_sampling defaults{};
  rlx_artifact_recommended_sampling(model.artifact, &defaults);
  return {parameters.temperature.value_or(defaults.temperature),
          parameters.topK.value_or(defaults.top_k),
          parameters.topP.value_or(defaults.top_p),
          parameters.minP.value_or(defaults.min_p),
          parameters.seed.value_or(generateSeed())};
}

} // namespace

PreparedRequest::PreparedRequest(const ServedModel &model, Request parsed)
    : model(model), request(std::move(parsed)) {
  const bool isChat = request.conversation.has_value();
  bool requiresCall = false;
  if (isChat) {
    requiresCall = request.conversation->toolChoice == ToolChoice::Required;
    // The grammar would start after the text that the message already has.
    if (request.conversation->continuesFinalMessage &&
        (requiresCall || request.constraint.kind != RLX_GRAMMAR_TEXT))
      fail({.hint = "remove the final assistant message"},
           "a continued message cannot have a format or a required tool call");
    ChatPrompt prompt =
        renderConversation(model, *std::exchange(request.conversation, {}));
    request.prompts = {{std::move(prompt.tokens)}};
    parserConfig = std::move(prompt.parserConfig);
  }
  if (request.getChoiceCount() > Request::kMaxChoiceCount)
    throw HttpError(
        400,
        formatText("'n' may give {} choices at most", Request::kMaxChoiceCount),
        "n");
  for (Prompt &prompt : request.prompts)
    checkPrompt(prompt);
  if (request.constraint.kind != RLX_GRAMMAR_TEXT || requiresCall ||
      hasStrictTool(parserConfig.tools))
    compileGrammar(isChat, requiresCall);
}

void PreparedRequest::checkPrompt(Prompt &prompt) const {
  std::vector<int32_t> &tokens = prompt.tokens;
  if (const int64_t excessCount =
          std::ssize(tokens) - request.maxPromptTokenCount.value_or(INT32_MAX);
      excessCount > 0) {
    tokens.erase(tokens.begin(), tokens.begin() + excessCount);
    prompt.text.reset();
  }
  if (tokens.empty())
    throw HttpError(
        400,
        formatText("'{}' must give at least one token", request.inputField),
        request.inputField);
  if (std::ssize(tokens) >= model.contextLength)
    throw HttpError(400,
                    formatText("this model's maximum context length is {} "
                               "tokens, and the prompt has {}; shorten it",
                               model.contextLength, tokens.size()),
                    request.inputField, "context_length_exceeded");
  // The tokenizer reserved a token for each byte.
  tokens.shrink_to_fit();
}

void PreparedRequest::compileGrammar(bool isChat, bool requiresCall) {
  const Constraint &constraint = request.constraint;
  const std::string field =
      constraint.kind == RLX_GRAMMAR_TEXT ? "tools" : constraint.field;
  if (!model.grammarCompiler)
    throw HttpError(
        400, formatText("'{}' needs a model that has a tokenizer", field),
        field);
  if (request.stop.minTokenCount > 0 || request.stop.ignoresEos ||
      !request.sampling.allowedTokens.empty())
    throw HttpError(400,
                    formatText("'{}' constrains the reply, so min_tokens, "
                               "ignore_eos and allowed_token_ids cannot",
                               field),
                    field);
  const std::string tools =
      parserConfig.tools.empty() ? "" : toCompactJson(parserConfig.tools);
  const std::vector<int32_t> &prompt = request.prompts[0].tokens;
  const rlx_grammar_options options{
      .size = sizeof options,
      .kind = constraint.kind,
      .source = api::toC(constraint.source),
      .tools = api::toC(tools),
      .tool_choice =
          requiresCall ? RLX_TOOL_CHOICE_REQUIRED : RLX_TOOL_CHOICE_AUTO,
      .no_parallel_calls = !parserConfig.allowsParallelCalls,
      .chat_prompt = isChat ? prompt.data() : nullptr,
      .chat_prompt_count = isChat ? prompt.size() : 0};
  try {
    grammar = api::createHandle(rlx_grammar_compile, rlx_grammar_free,
                                model.grammarCompiler.get(), &options);
  } catch (const Error &) {
    HttpError error = convertCurrentException();
    error.param = field;
    throw HttpError(error);
  }
  parserConfig.hasConstrainedContent = constraint.kind != RLX_GRAMMAR_TEXT;
}

rlx_token_filter PreparedRequest::createFilter() const {
  if (!grammar)
    return createTokenSetFilter(model, request);
  rlx_token_filter filter{};
  api::check(rlx_grammar_create_filter(grammar.get(), &filter));
  return filter;
}

std::vector<api::Handle<rlx_generation>>
PreparedRequest::submit(rlx_engine *engine, size_t keyNumber) const {
  const size_t choiceCount = request.getChoiceCount();
  const SamplingParameters &parameters = request.sampling;
  // The number has no colon, so distinct pairs give distinct strings.
  const std::string cacheNamespace =
      formatText("{}:{}", keyNumber, request.cacheSalt);
  std::vector samplings(choiceCount, resolveSampling(model, parameters));
  std::vector<rlx_request> requests;
  std::vector<rlx_generation *> pointers(choiceCount);
  std::vector<api::Handle<rlx_generation>> generations;
  generations.reserve(choiceCount);
  for (size_t index = 0; index < choiceCount; ++index) {
    const std::vector<int32_t> &tokens = getPrompt(index).tokens;
    samplings[index].seed += index % request.choicesPerPrompt;
    requests.push_back(
        {.size = sizeof(rlx_request),
         .tokens = tokens.data(),
         .token_count = tokens.size(),
         // For 0, one token is generated and dropped.
         .max_tokens =
             std::clamp<int32_t>(request.stop.maxTokenCount.value_or(INT32_MAX),
                                 1, model.contextLength - std::ssize(tokens)),
         .ignore_stop_tokens = request.stop.ignoresEos,
         .sampling = &samplings[index],
         .biases = parameters.biases.data(),
         .bias_count = parameters.biases.size(),
         .repetition_penalty = parameters.repetitionPenalty.value_or(0),
         .frequency_penalty = parameters.frequencyPenalty,
         .presence_penalty = parameters.presencePenalty,
         .logprobs = request.topLogprobCount.has_value(),
         .top_logprobs = request.topLogprobCount.value_or(0),
         .prompt_logprobs = request.topLogprobCount && request.echoesPrompt,
         .cache_namespace = api::toC(cacheNamespace)});
  }
  try {
    for (rlx_request &each : requests)
      each.filter = createFilter();
  } catch (...) {
    for (const rlx_request &each : requests)
      if (each.filter.free)
        each.filter.free(each.filter.user);
    throw;
  }
  api::check(
      rlx_engine_submit(engine, requests.data(), choiceCount, pointers.data()));
  for (rlx_generation *pointer : pointers)
    generations.emplace_back(pointer, rlx_generation_free);
  return generations;
}

} // namespace rlx::server
