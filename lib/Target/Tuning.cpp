#include "lib/Target/Tuning.h"

#include "runtime/Support/Error.h"

#include "llvm/ADT/StringExtras.h"

namespace rlx::codegen {

static constexpr llvm::StringLiteral kKeyNames[] = {
#define TUNING_KEY(identifier, key, shape, description) key,
#include "lib/Target/TuningKeys.def"
};

Tuning::Tuning(std::span<const std::string> texts) {
  for (const std::string &text : texts) {
    auto [key, value] = llvm::StringRef(text).split('=');
    if (value.getAsInteger(10, settings[key.str()].value))
      fail({.hint = "write KEY=INTEGER"},
           "--tune {}: the value is not an integer", text);
    if (!llvm::is_contained(kKeyNames, key.split('@').first))
      fail({.hint =
                "valid keys: " + llvm::join(llvm::ArrayRef(kKeyNames), ", ")},
           "--tune: key '{}' is unknown", key);
  }
}

int Tuning::get(TuningKey key, int64_t defaultValue,
                const std::string &shape) const {
  constexpr int64_t kMaxValue = 1 << 20;
  const int64_t minValue = defaultValue > 0 ? 1 : 0;
  const std::string keyName = kKeyNames[static_cast<size_t>(key)].str();
  int64_t value = defaultValue;
  for (const std::string &name : {keyName, keyName + "@" + shape})
    if (auto found = settings.find(name); found != settings.end()) {
      found->second.isUsed = true;
      value = found->second.value;
      if (value < minValue || value > kMaxValue)
        fail("--tune {}: {} is out of range [{}, {}]", name, value, minValue,
             kMaxValue);
    }
  return value;
}

void Tuning::checkAllUsed() const {
  for (const auto &[key, setting] : settings)
    if (!setting.isUsed)
      fail("--tune: key '{}' is unused by this model on these targets", key);
}

} // namespace rlx::codegen
