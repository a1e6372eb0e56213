#include "tools/rlx/Console.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/Utf8.h"

#include <cstdio>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

namespace rlx::tool {
namespace {

std::atomic<bool> isBarShown = false;
bool isStdoutClosed = false;

void eraseProgressBar() {
  if (isBarShown.exchange(false))
    std::fputs("\r\033[K", stderr);
}

void writeLog(spdlog::level::level_enum level, std::string_view prefix,
              std::string_view message) {
  static spdlog::logger logger = [] {
    spdlog::logger created("rlx",
                           std::make_shared<spdlog::sinks::stderr_sink_mt>());
    created.set_pattern("%v");
    return created;
  }();
  eraseProgressBar();
  // A name in a warning or an error must not be able to forge a log line.
  logger.log(level, std::string(prefix) +
                        escapeControlCharacters(message,
                                                level == spdlog::level::info));
}

} // namespace

void print(std::string_view text) {
  eraseProgressBar();
  if (isStdoutClosed ||
      (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() &&
       std::fflush(stdout) == 0))
    return;
  if (errno != EPIPE)
    fail({.code = ErrorCode::SystemFailure},
         "cannot write to standard output: {}", describeErrno());
  isStdoutClosed = true;
}

bool isOutputClosed() { return isStdoutClosed; }

void logInfo(std::string_view message) {
  writeLog(spdlog::level::info, "", message);
}
void logWarning(std::string_view message) {
  writeLog(spdlog::level::warn, "warning: ", message);
}
void logError(std::string_view message) {
  writeLog(spdlog::level::err, "error: ", message);
}

std::string escapeControlCharacters(std::string_view text, bool keepNewlines) {
  std::string result;
  for (size_t size = 0; !text.empty(); text.remove_prefix(size)) {
    const auto character = utf8::first(text);
    size = character.size;
    const unsigned char byte = text[0];
    // U+0080 to U+009F are controls too.
    const bool isControl =
        byte < ' ' || byte == 0x7f || character.status != utf8::Status::Valid ||
        (byte == 0xc2 && static_cast<unsigned char>(text[1]) < 0xa0);
    if (!isControl || (keepNewlines && byte == '\n'))
      result += text.substr(0, size);
    else
      for (const unsigned char escapedByte : text.substr(0, size))
        result += fmt::format("\\x{:02x}", escapedByte);
  }
  return result;
}

std::string formatTable(std::string_view alignment,
                        std::vector<std::vector<std::string>> rows) {
  for (auto &row : rows)
    for (std::string &cell : row)
      cell = escapeControlCharacters(cell);
  std::vector<size_t> widths(alignment.size());
  for (const auto &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  std::string text;
  for (const auto &row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      std::string padding(widths[column] - row[column].size(), ' ');
      text += alignment[column] == '<' ? row[column] + padding
                                       : padding + row[column];
      text += "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

ProgressBar::~ProgressBar() { eraseProgressBar(); }

void ProgressBar::update(size_t doneCount, size_t totalCount) {
  constexpr size_t kWidth = 30;
  const double now = stopwatch.seconds();
  if (now < nextDrawTime || doneCount == 0 || doneCount > totalCount ||
      !isatty(STDERR_FILENO))
    return;
  nextDrawTime = now + 0.1;
  isBarShown = true;
  std::string line =
      fmt::format("\r{} [{:<{}}] {:3}%, {:.0f} s left\033[K", label,
                  std::string(kWidth * doneCount / totalCount, '#'), kWidth,
                  100 * doneCount / totalCount,
                  now * static_cast<double>(totalCount - doneCount) /
                      static_cast<double>(doneCount));
  std::fputs(line.c_str(), stderr);
}

} // namespace rlx::tool
