#pragma once

#include <cstdio>
#include <histedit.h>
#include <memory>
#include <optional>
#include <string>

namespace rlx::tool {

/// Editing and history on the terminal at standard input. It bypasses the
/// kernel's line buffer, which would truncate a line to 4,095 bytes.
class LineEditor {
public:
  LineEditor();
  LineEditor(const LineEditor &) = delete;
  ~LineEditor();

  /// With its final newline. A paste and Alt-Enter add others. Ctrl-C discards
  /// the line, and the result is empty after Ctrl-D.
  std::optional<std::string> readLine();

private:
  static LineEditor &getOwner(EditLine *editLine);
  void setBracketedPaste(bool isEnabled);
  void handleSignal(int signal);
  std::optional<char> readByte();
  std::optional<wchar_t> readCharacter();
  unsigned char insertPaste();

  std::unique_ptr<FILE, int (*)(FILE *)> terminal;
  std::unique_ptr<History, void (*)(History *)> lineHistory{history_init(),
                                                            history_end};
  std::unique_ptr<EditLine, void (*)(EditLine *)> editLine{nullptr, el_end};
  bool isInterrupted = false;
};

} // namespace rlx::tool
