// A parsed statement, which the instruction table decodes.
#pragma once

#include "test/Support/Emulator/Kernel.h"

#include <span>
#include <string_view>

namespace rlx::emulator {

struct Operand {
  /// For a label, its index in `Kernel::labels`.
  Slot slot = 0;
  /// The register's width, or 0 for a constant.
  unsigned bits = 0;
  /// A constant's value.
  std::int64_t value = 0;
  /// What an address adds to its base.
  std::int32_t offset = 0;
  /// Its index in the comma-separated list. The elements of {a, b} or a|b share
  /// one.
  unsigned position = 0;
  /// Written !p.
  bool negated = false;
};

/// A type suffix: "s32" is {'s', 32}. bf16 is of kind 'h'.
struct Type {
  char kind;
  unsigned bits;
};

/// The type that a suffix names, with 0 bits if it is none.
Type parseType(std::string_view suffix);

/// One PTX instruction, which decodes to any number of `Instruction`s under the
/// same guard.
struct Statement {
  Kernel &kernel;
  std::string_view opcode;
  std::vector<Operand> operands;
  /// The line and the guard.
  Instruction prototype;

  /// Whether the opcode has this modifier, alone or followed by "::".
  bool has(std::string_view modifier) const;
  /// The opcode's type suffixes, in order.
  std::vector<Type> getTypes() const;

  /// The operands at one position; rejects the statement if there are none.
  std::span<const Operand> getOperands(unsigned position) const;
  const Operand &at(unsigned position) const {
    return getOperands(position).front();
  }
  unsigned getPositionCount() const;
  /// Every operand's slot; rejects the statement unless there are `count`.
  std::vector<Slot> getSlots(size_t count) const;

  void emit(Handler handler, const std::vector<std::uint32_t> &words = {});
  /// Completes a register wider than the 32 bits just written to it.
  void extend(const Operand &result, Type writtenType);
  [[noreturn]] void reject(std::string_view reason) const;
};

} // namespace rlx::emulator
