#pragma once

#include "test/Support/Emulator/Statement.h"

#include <optional>
#include <unordered_map>

namespace rlx::emulator {

/// The names that a kernel's statements can see.
class Scopes {
public:
  /// The outermost scope holds the special registers.
  explicit Scopes(Kernel &kernel);

  void enter() { scopes.emplace_back(); }
  void leave() { scopes.pop_back(); }

  void addRegister(std::string_view name, unsigned bits);
  /// Declares %r0 and so on, given "%r".
  void addRegisters(std::string_view prefix, unsigned count, unsigned bits);
  void addVariable(std::string_view name, std::uint32_t address);
  void addLabel(std::string_view name);

  std::optional<Operand> find(std::string_view name);

private:
  struct RegisterRange {
    unsigned count;
    unsigned bits;
  };
  struct Scope {
    std::unordered_map<std::string_view, Operand> names;
    std::unordered_map<std::string_view, RegisterRange> ranges;
  };

  Operand allocateRegister(unsigned bits);

  Kernel &kernel;
  std::vector<Scope> scopes;
};

} // namespace rlx::emulator
