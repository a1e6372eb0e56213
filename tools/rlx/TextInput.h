// Reads prompts and messages from files, pipes and terminals.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace rlx::tool {

/// All bytes of standard input. Empty if it is closed.
std::string readStandardInput();

/// All of a file or a pipe, or of standard input for an empty `path`, without a
/// byte-order mark and a final newline, and with CRLF converted to LF.
std::string readPromptText(const std::string &path);

class LineEditor;

/// Reads lines of any length from standard input, with a `LineEditor` if that
/// is a terminal.
class LineReader {
public:
  LineReader();
  ~LineReader();

  bool isTerminal() const { return editor != nullptr; }
  /// The next line without its line ending. Empty at the end of the input.
  std::optional<std::string> readLine();

private:
  std::unique_ptr<LineEditor> editor;
};

} // namespace rlx::tool
