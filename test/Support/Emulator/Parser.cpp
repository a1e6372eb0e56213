#include "test/Support/Emulator/Parser.h"

#include "test/Support/Emulator/Instructions/Table.h"
#include "test/Support/Emulator/Lexer.h"
#include "test/Support/Emulator/Scopes.h"
#include "test/Support/Emulator/Status.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

namespace rlx::emulator {
namespace {

struct Variable {
  std::string_view name;
  std::uint32_t bytes = 0;
  std::uint32_t alignment = 1;

  /// Appends the variable to a space of `size` bytes, and returns its offset.
  std::uint32_t allocateIn(std::uint32_t &size) const {
    size = (size + alignment - 1) / alignment * alignment + bytes;
    return size - bytes;
  }
};

class Parser {
public:
  explicit Parser(std::string_view ptx) : tokens(tokenize(ptx)) {}

  Module parse() {
    Module module;
    expect(".version");
    consumeToken();
    while (cursor < tokens.size()) {
      if (accept(".target")) {
        expectStart("sm_");
        module.architecture =
            std::stoi("0" + std::string(consumeToken().substr(3)));
      } else if (accept(".address_size")) {
        expect("64");
      } else if (accept(".extern")) {
        expect(".shared");
        sharedArrays.push_back(parseVariable().name);
        expect(";");
      } else if (!accept(".visible") && !accept(".weak")) {
        expect(".entry");
        parseKernel(module.kernels.emplace_back());
      }
    }
    return module;
  }

private:
  [[noreturn]] void reject(std::string_view reason) const {
    if (cursor >= tokens.size())
      fail(Status::InvalidPtx, "the PTX ends too early");
    fail(Status::InvalidPtx, "PTX line ", tokens[cursor].line, ": '", peek(),
         "' ", reason);
  }

  std::string_view peek(size_t lookahead = 0) const {
    return cursor + lookahead < tokens.size() ? tokens[cursor + lookahead].text
                                              : "";
  }

  std::string_view consumeToken() {
    if (cursor >= tokens.size())
      reject("");
    return tokens[cursor++].text;
  }

  bool accept(std::string_view text) {
    const bool found = peek() == text;
    cursor += found;
    return found;
  }

  void expectStart(std::string_view text) const {
    if (!peek().starts_with(text))
      reject("is not supported here; expected " + std::string(text));
  }

  void expect(std::string_view text) {
    expectStart(text);
    consumeToken();
  }

  bool isAtNumber() const {
    return !peek().empty() &&
           (peek()[0] == '-' ||
            std::isdigit(static_cast<unsigned char>(peek()[0])));
  }

  /// An integer, or a float's bits. A decimal fraction is an f32.
  std::int64_t parseNumber() {
    const bool negative = accept("-");
    if (!isAtNumber())
      reject("is not a number");
    const std::string text(consumeToken());
    if (text.contains('.'))
      return std::bit_cast<std::uint32_t>(std::strtof(text.c_str(), nullptr) *
                                          (negative ? -1.0F : 1.0F));
    const bool isFloat = text[0] == '0' && text.find_first_of("fFdD") == 1;
    const bool isBinary = text.starts_with("0b");
    const std::uint64_t value =
        isFloat || isBinary
            ? std::strtoull(text.c_str() + 2, nullptr, isFloat ? 16 : 2)
            : std::strtoull(text.c_str(), nullptr, 0);
    return static_cast<std::int64_t>(negative ? -value : value);
  }

  Variable parseVariable() {
    Variable variable;
    bool pointer = false;
    while (peek().starts_with('.')) {
      const std::string_view word = consumeToken().substr(1);
      pointer |= word == "ptr";
      if (word == "align") {
        // After .ptr, an alignment is that of what is pointed to.
        if (const std::int64_t alignment = parseNumber(); !pointer)
          variable.alignment = std::max<std::int64_t>(alignment, 1);
      } else if (const unsigned bytes = parseType(word).bits / 8) {
        variable.bytes = bytes;
        variable.alignment = std::max(variable.alignment, bytes);
      }
    }
    variable.name = consumeToken();
    if (accept("[")) {
      variable.bytes *= isAtNumber() ? parseNumber() : 0;
      expect("]");
    }
    return variable;
  }

  std::uint32_t parseThreadCount() {
    std::uint32_t threadCount = parseNumber();
    while (accept(","))
      threadCount *= parseNumber();
    return threadCount;
  }

  void parseKernel(Kernel &kernel) {
    kernel.name = consumeToken();
    Scopes scopes(kernel);
    for (const std::string_view name : sharedArrays)
      scopes.addVariable(name, kSharedBase);
    expect("(");
    while (!accept(")")) {
      expect(".param");
      const Variable variable = parseVariable();
      const std::uint32_t offset = variable.allocateIn(kernel.parameterBytes);
      kernel.parameters.push_back({offset, variable.bytes});
      scopes.addVariable(variable.name, offset);
      accept(",");
    }
    while (!accept("{")) {
      if (accept(".maxntid"))
        kernel.maxThreadCount =
            std::min(kernel.maxThreadCount, parseThreadCount());
      else if (accept(".reqntid"))
        kernel.requiredThreadCount = parseThreadCount();
      else if (accept(".minnctapersm") || accept(".maxnreg"))
        parseNumber();
      else
        reject("is not a supported kernel attribute");
    }
    parseScope(kernel, scopes);
    Statement last{kernel, "ret", {}, {.line = tokens[cursor - 1].line}};
    table.decode(last);

    auto &resultSlots = kernel.wgmmaResultSlots;
    std::ranges::sort(resultSlots);
    resultSlots.erase(std::unique(resultSlots.begin(), resultSlots.end()),
                      resultSlots.end());
  }

  /// Looks ahead, since a branch may name a label further on in its scope.
  void declareLabels(Scopes &scopes) const {
    int depth = 0;
    for (size_t lookahead = 0; depth >= 0 && !peek(lookahead).empty();
         ++lookahead) {
      depth += int{peek(lookahead) == "{"} - int{peek(lookahead) == "}"};
      if (depth == 0 && peek(lookahead + 1) == ":")
        scopes.addLabel(peek(lookahead));
    }
  }

  void parseScope(Kernel &kernel, Scopes &scopes) {
    scopes.enter();
    declareLabels(scopes);
    while (!accept("}")) {
      if (accept("{")) {
        parseScope(kernel, scopes);
      } else if (peek(1) == ":") {
        parseLabel(kernel, scopes);
      } else if (accept(".reg")) {
        parseRegisters(scopes);
      } else if (accept(".local")) {
        const Variable variable = parseVariable();
        scopes.addVariable(variable.name,
                           variable.allocateIn(kernel.localBytes));
      } else if (accept(".pragma")) {
        consumeToken();
      } else if (!accept(";")) {
        parseStatement(kernel, scopes);
      }
    }
    scopes.leave();
  }

  void parseLabel(Kernel &kernel, Scopes &scopes) {
    const Slot label = parseName(scopes).slot;
    expect(":");
    kernel.labels.at(label) = kernel.code.size();
    if (!accept(".branchtargets"))
      return;
    // A list's label holds where its targets are in the kernel's words.
    kernel.labels[label] = kernel.words.size();
    kernel.words.push_back(0);
    do {
      kernel.words.push_back(parseName(scopes).slot);
      ++kernel.words[kernel.labels[label]];
    } while (accept(","));
  }

  void parseRegisters(Scopes &scopes) {
    expectStart(".");
    const unsigned bits = parseType(peek().substr(1)).bits;
    if (bits == 0 || bits > 64)
      reject("is not a supported register type");
    consumeToken();
    do {
      const std::string_view name = consumeToken();
      if (accept("<")) {
        scopes.addRegisters(name, parseNumber(), bits);
        expect(">");
      } else {
        scopes.addRegister(name, bits);
      }
    } while (accept(","));
  }

  Operand parseName(Scopes &scopes) {
    const std::optional<Operand> operand = scopes.find(peek());
    if (!operand)
      reject("is not declared");
    consumeToken();
    return *operand;
  }

  Operand parseTerm(Kernel &kernel, Scopes &scopes) {
    if (isAtNumber()) {
      const std::int64_t value = parseNumber();
      return {.slot = kernel.getConstantSlot(value), .value = value};
    }
    const bool negated = accept("!");
    Operand operand = parseName(scopes);
    operand.negated = negated;
    return operand;
  }

  void parseOperand(Statement &statement, Scopes &scopes) {
    const unsigned position = statement.getPositionCount();
    const bool vector = accept("{");
    const bool address = accept("[");
    do {
      Operand operand = parseTerm(statement.kernel, scopes);
      operand.position = position;
      if (address && (accept("+") || isAtNumber()))
        operand.offset = static_cast<std::int32_t>(parseNumber());
      statement.operands.push_back(operand);
    } while (accept(vector ? "," : "|"));
    if (vector || address)
      expect(vector ? "}" : "]");
  }

  void parseStatement(Kernel &kernel, Scopes &scopes) {
    Statement statement{kernel};
    if (accept("@")) {
      const Operand guard = parseTerm(kernel, scopes);
      statement.prototype = {.guard = guard.slot,
                             .isGuarded = true,
                             .isGuardNegated = guard.negated};
    }
    statement.opcode = consumeToken();
    statement.prototype.line = tokens[cursor - 1].line;
    // First, so that an unknown instruction is named whatever its operands.
    table.find(statement);
    while (!accept(";")) {
      if (!statement.operands.empty())
        expect(",");
      parseOperand(statement, scopes);
    }
    table.decode(statement);
  }

  std::vector<Token> tokens;
  size_t cursor = 0;
  std::vector<std::string_view> sharedArrays;
  Table table;
};

} // namespace

Module parseModule(std::string_view ptx) { return Parser(ptx).parse(); }

} // namespace rlx::emulator
