#include "tools/rlx/TextInput.h"

#include "runtime/Support/Error.h"
#include "tools/rlx/LineEditor.h"

#include <array>
#include <cstdio>
#include <iostream>
#include <unistd.h>

namespace rlx::tool {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE *)>;

constexpr const char *kStandardInputName = "standard input";

std::string readToEnd(FILE *stream, const std::string &name) {
  std::string text;
  std::array<char, 1 << 16> buffer{};
  while (const size_t count =
             std::fread(buffer.data(), 1, buffer.size(), stream))
    text.append(buffer.data(), count);
  if (std::ferror(stream) && errno != EBADF)
    fail({.file = name}, "cannot read it: {}", describeErrno());
  return text;
}

std::string normalizeText(std::string_view text, const std::string &name) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    fail({.file = name, .hint = "save it as UTF-8"}, "it is UTF-16 text");
  if (constexpr std::string_view kBom = "\ufeff"; text.starts_with(kBom))
    text.remove_prefix(kBom.size());
  std::string result;
  for (; !text.empty(); text.remove_prefix(1))
    if (!text.starts_with("\r\n"))
      result += text.front();
  if (result.ends_with('\n'))
    result.pop_back();
  return result;
}

} // namespace

std::string readStandardInput() { return readToEnd(stdin, kStandardInputName); }

std::string readPromptText(const std::string &path) {
  if (path.empty())
    return normalizeText(readStandardInput(), kStandardInputName);
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file)
    fail({.file = path, .hint = "check the path"}, "cannot open it: {}",
         describeErrno());
  return normalizeText(readToEnd(file.get(), path), path);
}

LineReader::LineReader()
    : editor(isatty(STDIN_FILENO) ? std::make_unique<LineEditor>() : nullptr) {}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::readLine() {
  if (editor)
    return editor->readLine().transform([](const std::string &line) {
      return normalizeText(line, kStandardInputName);
    });
  std::string line;
  if (!std::getline(std::cin, line))
    return std::nullopt;
  return normalizeText(line + '\n', kStandardInputName);
}

} // namespace rlx::tool
