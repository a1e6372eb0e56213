#include "test/Support/Emulator/Scopes.h"

#include <charconv>

namespace rlx::emulator {

Scopes::Scopes(Kernel &kernel) : kernel(kernel), scopes(1) {
  // In the order of FixedSlot.
  Slot slot = 0;
  for (const char *name :
       {"%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y", "%ntid.z",
        "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y",
        "%nctaid.z", "%laneid", "%warpid", "%dynamic_smem_size", "_"})
    scopes[0].names[name] = {.slot = slot++, .bits = 32};
  addVariable("WARP_SZ", kLaneCount);
}

Operand Scopes::allocateRegister(unsigned bits) {
  return {.slot = kernel.addRows(bits == 64 ? 2 : 1), .bits = bits};
}

void Scopes::addRegister(std::string_view name, unsigned bits) {
  scopes.back().names[name] = allocateRegister(bits);
}

void Scopes::addRegisters(std::string_view prefix, unsigned count,
                          unsigned bits) {
  scopes.back().ranges[prefix] = {count, bits};
}

void Scopes::addVariable(std::string_view name, std::uint32_t address) {
  scopes.back().names[name] = {.slot = kernel.getConstantSlot(address),
                               .value = address};
}

void Scopes::addLabel(std::string_view name) {
  scopes.back().names[name] = {.slot = static_cast<Slot>(kernel.labels.size())};
  kernel.labels.push_back(0);
}

std::optional<Operand> Scopes::find(std::string_view name) {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  unsigned index = ~0U;
  std::from_chars(name.data() + digits, name.data() + name.size(), index);
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (auto known = scope->names.find(name); known != scope->names.end())
      return known->second;
    // Rows are allocated at first use, for locality in the host's cache.
    const auto range = scope->ranges.find(name.substr(0, digits));
    if (range != scope->ranges.end() && index < range->second.count)
      return scope->names[name] = allocateRegister(range->second.bits);
  }
  return std::nullopt;
}

} // namespace rlx::emulator
