#include "tools/rlx/LineEditor.h"

#include "runtime/Support/Error.h"

#include <array>
#include <clocale>
#include <csignal>
#include <cwchar>
#include <fcntl.h>
#include <langinfo.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

namespace rlx::tool {
namespace {

constexpr int kHistoryLineCount = 1000;

/// libedit drops input that the locale cannot decode, and messages are UTF-8
/// even in a container that sets no locale.
void selectUtf8Locale() {
  for (const char *name : {"", "C.UTF-8", "en_US.UTF-8"})
    if (std::setlocale(LC_CTYPE, name) &&
        std::string_view(nl_langinfo(CODESET)) == "UTF-8")
      return;
}

/// For the prompt and the echo, even if standard error is redirected.
std::unique_ptr<FILE, int (*)(FILE *)> openTerminalForWriting() {
  std::unique_ptr<FILE, int (*)(FILE *)> terminal(
      fdopen(dup(STDIN_FILENO), "w"), std::fclose);
  if (const char *name = ttyname(STDIN_FILENO); !terminal && name)
    terminal.reset(std::fopen(name, "w"));
  if (!terminal)
    fail({.code = ErrorCode::SystemFailure}, "cannot write to the terminal: {}",
         describeErrno());
  return terminal;
}

/// While it exists, the signals that concern the editor are queued in a pipe.
/// Unlike an interrupted read, a poll on it cannot miss one that comes early or
/// goes to another thread.
class SignalPipe {
public:
  SignalPipe() {
    if (ends[0] < 0 && pipe(ends.data()) != 0)
      fail({.code = ErrorCode::SystemFailure}, "cannot create a pipe: {}",
           describeErrno());
    for (const int end : ends)
      fcntl(end, F_SETFL, O_NONBLOCK);
    while (takeSignal())
      ;
    for (size_t index = 0; index < kSignals.size(); ++index)
      previousHandlers[index] = std::signal(kSignals[index], queueSignal);
  }
  SignalPipe(const SignalPipe &) = delete;
  ~SignalPipe() {
    for (size_t index = 0; index < kSignals.size(); ++index)
      std::signal(kSignals[index], previousHandlers[index]);
  }

  static int getDescriptor() { return ends[0]; }
  /// 0 if there is none.
  static int takeSignal() {
    char signal = 0;
    return read(ends[0], &signal, 1) == 1 ? signal : 0;
  }

private:
  static void queueSignal(int signal) {
    const int savedErrno = errno;
    const char byte = char(signal);
    std::ignore = write(ends[1], &byte, 1);
    errno = savedErrno;
  }

  static constexpr std::array kSignals = {SIGINT, SIGWINCH, SIGCONT};
  static inline std::array<int, 2> ends = {-1, -1};
  std::array<void (*)(int), kSignals.size()> previousHandlers{};
};

} // namespace

LineEditor::LineEditor() : terminal(openTerminalForWriting()) {
  selectUtf8Locale();
  editLine.reset(el_init("rlx", stdin, terminal.get(), stderr));
  if (!editLine || !lineHistory)
    throw std::bad_alloc();
  EditLine *editor = editLine.get();
  HistEvent event;
  history(lineHistory.get(), &event, H_SETSIZE, kHistoryLineCount);
  el_set(editor, EL_CLIENTDATA, this);
  el_set(editor, EL_HIST, history, lineHistory.get());
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_PROMPT, +[](EditLine *) { return "> "; });
  el_wset(
      editor, EL_GETCFN, +[](EditLine *owner, wchar_t *result) {
        const std::optional<wchar_t> character =
            getOwner(owner).readCharacter();
        *result = character.value_or(0);
        return character ? 1 : -1;
      });
  el_set(
      editor, EL_ADDFN, "paste", "",
      +[](EditLine *owner, wint_t) { return getOwner(owner).insertPaste(); });
  el_set(
      editor, EL_ADDFN, "break-line", "",
      +[](EditLine *owner, wint_t) -> unsigned char {
        el_winsertstr(owner, L"\n");
        return CC_REFRESH;
      });
  el_set(editor, EL_BIND, "^I", "ed-insert", nullptr);
  el_set(editor, EL_BIND, "\\e[200~", "paste", nullptr);
  for (const char *altEnter : {"\\e\\r", "\\e\\n"})
    el_set(editor, EL_BIND, altEnter, "break-line", nullptr);
  // Text that is pasted during a reply must bypass the line buffer too.
  el_set(editor, EL_SETTY, "-x", "-icanon", "-echo", nullptr);
}

LineEditor::~LineEditor() { setBracketedPaste(false); }

LineEditor &LineEditor::getOwner(EditLine *editLine) {
  void *owner = nullptr;
  el_get(editLine, EL_CLIENTDATA, &owner);
  return *static_cast<LineEditor *>(owner);
}

/// The terminal then marks the start and the end of a paste.
void LineEditor::setBracketedPaste(bool isEnabled) {
  if (const char *type = std::getenv("TERM");
      type && type != std::string_view("dumb"))
    std::fputs(isEnabled ? "\x1b[?2004h" : "\x1b[?2004l", terminal.get());
  std::fflush(terminal.get());
}

void LineEditor::handleSignal(int signal) {
  if (signal == SIGINT) {
    isInterrupted = true;
  } else if (signal == SIGWINCH) {
    el_resize(editLine.get());
  } else {
    setBracketedPaste(true);
    el_set(editLine.get(), EL_REFRESH);
  }
}

/// Empty after Ctrl-C, and at the end of the input.
std::optional<char> LineEditor::readByte() {
  termios settings{};
  tcgetattr(STDIN_FILENO, &settings);
  while (true) {
    while (const int signal = SignalPipe::takeSignal()) {
      // The shell has used the terminal while the process was stopped.
      if (signal == SIGCONT)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &settings);
      handleSignal(signal);
    }
    if (isInterrupted)
      return std::nullopt;
    // Ctrl-C empties the terminal's queue, so a read could block after a poll.
    char byte = 0;
    const int flags = fcntl(STDIN_FILENO, F_GETFL);
    fcntl(STDIN_FILENO, F_SETFL, flags | O_NONBLOCK);
    const ssize_t count = read(STDIN_FILENO, &byte, 1);
    const bool shouldWait = count < 0 && (errno == EAGAIN || errno == EINTR);
    fcntl(STDIN_FILENO, F_SETFL, flags);
    if (!shouldWait)
      return count == 1 ? std::optional(byte) : std::nullopt;
    std::array<pollfd, 2> sources = {
        {{STDIN_FILENO, POLLIN}, {SignalPipe::getDescriptor(), POLLIN}}};
    poll(sources.data(), sources.size(), /*timeout=*/-1);
  }
}

/// Skips invalid UTF-8.
std::optional<wchar_t> LineEditor::readCharacter() {
  std::mbstate_t state{};
  while (const std::optional<char> byte = readByte()) {
    wchar_t character = 0;
    const size_t size = std::mbrtowc(&character, &*byte, 1, &state);
    if (size <= 1)
      return character;
    if (size == size_t(-1))
      state = {};
  }
  return std::nullopt;
}

/// Inserts the text up to the end of the paste. None of it acts as a key.
unsigned char LineEditor::insertPaste() {
  constexpr std::wstring_view kPasteEnd = L"\x1b[201~";
  std::wstring text;
  while (!text.ends_with(kPasteEnd)) {
    const std::optional<wchar_t> character = readCharacter();
    if (!character)
      return CC_EOF;
    text += *character == L'\r' ? L'\n' : *character;
  }
  text.resize(text.size() - kPasteEnd.size());
  el_winsertstr(editLine.get(), text.c_str());
  return CC_REFRESH;
}

std::optional<std::string> LineEditor::readLine() {
  const SignalPipe signals;
  el_resize(editLine.get());
  setBracketedPaste(true);
  do {
    isInterrupted = false;
    int count = 0;
    if (const char *line = el_gets(editLine.get(), &count)) {
      HistEvent event;
      history(lineHistory.get(), &event, H_ENTER, line);
      return line;
    }
    std::fputc('\n', terminal.get());
  } while (isInterrupted);
  return std::nullopt;
}

} // namespace rlx::tool
