#include "runtime/Support/Error.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Generation.h"
#include "tools/rlx/TextInput.h"
#include "tools/rlx/TokenPrinter.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <fmt/format.h>

namespace rlx::tool {
namespace {

std::atomic<bool> isInterrupted;

constexpr std::string_view kChatHelp =
    "/clear         Start a new conversation, with the same system message\n"
    "/system TEXT   Replace the system message, or without TEXT remove it\n"
    "/help          Show this list\n"
    "Alt-Enter      Break the line; a paste of several lines is one message "
    "too\n"
    "Ctrl-C         Stop the reply, or discard the line\n"
    "Ctrl-D         End the chat";

class Chat {
public:
  explicit Chat(const ChatOptions &options)
      : options(options), session(options.session) {
    setSystemMessage(options.system);
    session.startEngine({.length = options.context, .sequences = 1});
  }

  void runLoop() {
    std::signal(SIGINT, [](int) { isInterrupted = true; });
    if (input.isTerminal())
      logInfo("Ctrl-C stops a reply, Ctrl-D ends the chat, and /help lists the "
              "rest");
    while (!isOutputClosed()) {
      const std::optional<std::string> line = input.readLine();
      if (!line)
        break;
      // Lines from a pipe are data, whatever they start with.
      if (!line->empty() && !(input.isTerminal() && runCommand(*line)))
        answerMessage(*line);
    }
    session.finish();
  }

private:
  /// Changes nothing if the template rejects it.
  void setSystemMessage(const std::optional<std::string> &text) {
    std::vector<Message> start;
    if (text)
      start.push_back({"system", *text});
    // Reports a broken template before the user types a message.
    start.push_back({"user", "Hello"});
    session.tokenize(start);
    std::erase_if(messages, [](const Message &message) {
      return message.role == "system";
    });
    messages.insert(messages.begin(), start.begin(), start.end() - 1);
  }

  /// Returns false if `line` is not a command. It may be a path, for example.
  bool runCommand(const std::string &line) {
    const size_t nameEnd = line.find_first_of(" \n");
    const std::string name = line.substr(0, nameEnd);
    std::optional<std::string> argument;
    if (const size_t start = line.find_first_not_of(" \n", nameEnd);
        start != std::string::npos)
      argument = line.substr(start);
    if (name == "/help" && !argument) {
      logInfo(kChatHelp);
    } else if (name == "/clear" && !argument) {
      std::erase_if(messages, [](const Message &message) {
        return message.role != "system";
      });
      logInfo("the conversation is cleared");
    } else if (name == "/system") {
      try {
        setSystemMessage(argument);
        logInfo(argument ? "the system message is set"
                         : "the system message is removed");
      } catch (const Error &error) {
        logWarning(error.what());
      }
    } else {
      return false;
    }
    return true;
  }

  void answerMessage(const std::string &line) {
    isInterrupted = false;
    messages.push_back({"user", line});
    const std::vector<int32_t> prompt = session.tokenize(messages);
    const int64_t capacity = session.getEngineStatistics().length;
    if (std::ssize(prompt) > capacity)
      return dropMessage(
          fmt::format("{} tokens do not fit a context of {}; write "
                      "less or pass a larger --ctx",
                      prompt.size(), capacity));
    if (std::optional<std::string> reply = generateReply(prompt, capacity))
      messages.push_back({"assistant", std::move(*reply)});
    else
      dropMessage("interrupted");
  }

  void dropMessage(const std::string &cause) {
    messages.pop_back();
    logWarning("the message was dropped: " + cause);
  }

  /// Empty if it is interrupted before the reply's first token.
  std::optional<std::string> generateReply(std::span<const int32_t> prompt,
                                           int64_t capacity) {
    Generation generation(session,
                          {.tokens = prompt.data(),
                           .token_count = prompt.size(),
                           .max_tokens = options.count.value_or(0)},
                          options.sampling);
    std::span<const rlx_event> events;
    while ((events = generation.advance()).empty())
      if (isInterrupted)
        return std::nullopt;
    if (const int32_t cachedCount =
            rlx_generation_cached_tokens(generation.get());
        options.session.stats)
      logInfo(fmt::format("prompt: {} tokens cached, {} new", cachedCount,
                          prompt.size() - cachedCount));

    TokenPrinter printer(session, /*special=*/false);
    int64_t length = prompt.size();
    for (; !isInterrupted && !isOutputClosed(); events = generation.advance()) {
      for (const rlx_event &event : events)
        if (event.kind != RLX_EVENT_STOP_TOKEN) {
          printer.push(event.token);
          ++length;
        }
      if (generation.hasEnded())
        break;
    }
    std::string text = printer.finish();
    if (length > capacity)
      logWarning("the context is full; a larger --ctx allows more");
    return text;
  }

  const ChatOptions &options;
  LineReader input;
  Session session;
  std::vector<Message> messages;
};

} // namespace

void chat(const ChatOptions &options) { Chat(options).runLoop(); }

} // namespace rlx::tool
