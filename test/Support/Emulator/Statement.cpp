#include "test/Support/Emulator/Statement.h"

#include "test/Support/Emulator/Instructions/Lanewise.h"

#include <algorithm>
#include <charconv>

namespace rlx::emulator {
namespace {

std::vector<std::string_view> getModifiers(std::string_view opcode) {
  std::vector<std::string_view> modifiers;
  for (size_t dot = 0; (dot = opcode.find('.')) != std::string_view::npos;) {
    opcode.remove_prefix(dot + 1);
    modifiers.push_back(opcode.substr(0, opcode.find_first_of(".:")));
  }
  return modifiers;
}

} // namespace

Type parseType(std::string_view suffix) {
  if (suffix == "pred")
    return {'p', 1};
  if (suffix == "bf16")
    return {'h', 16};
  if (suffix == "f16x2" || suffix == "bf16x2")
    return {'b', 32};
  if (suffix.find_first_of("bsuf") != 0)
    return {};
  Type type{suffix[0], 0};
  std::from_chars(suffix.data() + 1, suffix.data() + suffix.size(), type.bits);
  return type;
}

bool Statement::has(std::string_view modifier) const {
  return std::ranges::contains(getModifiers(opcode), modifier);
}

std::vector<Type> Statement::getTypes() const {
  std::vector<Type> found;
  for (const std::string_view modifier : getModifiers(opcode))
    if (const Type type = parseType(modifier); type.bits)
      found.push_back(type);
  return found;
}

std::span<const Operand> Statement::getOperands(unsigned position) const {
  const auto [first, last] = std::equal_range(
      operands.begin(), operands.end(), Operand{.position = position},
      [](const auto &a, const auto &b) { return a.position < b.position; });
  if (first == last)
    reject("has too few operands");
  return {first, last};
}

unsigned Statement::getPositionCount() const {
  return operands.empty() ? 0 : operands.back().position + 1;
}

std::vector<Slot> Statement::getSlots(size_t count) const {
  if (operands.size() != count)
    reject("has an unexpected number of operands");
  std::vector<Slot> result(count);
  std::ranges::transform(operands, result.begin(), &Operand::slot);
  return result;
}

void Statement::emit(Handler handler, const std::vector<std::uint32_t> &words) {
  Instruction &instruction = kernel.code.emplace_back(prototype);
  instruction.run = handler;
  instruction.firstWord = kernel.words.size();
  instruction.wordCount = words.size();
  kernel.words.append_range(words);
}

void Statement::extend(const Operand &result, Type writtenType) {
  if (result.bits == 64 && writtenType.bits < 64)
    emit(makeLanewiseHandler(
             [](S32 low, S32 keep) { return (low >> 31) & keep; }),
         {result.slot + 1, result.slot,
          kernel.getConstantSlot(writtenType.kind == 's' ? ~U64{0} : 0)});
}

void Statement::reject(std::string_view reason) const {
  fail(Status::InvalidPtx, "kernel ", kernel.name, ", PTX line ",
       prototype.line, ": '", opcode, "' ", reason);
}

} // namespace rlx::emulator
