#include "lib/Pipeline/Variants.h"

#include "lib/Target/CPU/CpuBackend.h"
#include "lib/Target/CUDA/CudaBackend.h"
#include "lib/Target/Metal/MetalBackend.h"
#include "runtime/Support/Error.h"

#include "llvm/ADT/StringExtras.h"

namespace rlx {
namespace {

using codegen::Variant;

std::vector<Variant> getAllVariants() {
  std::vector<Variant> variants = cpu::getCpuVariants();
  llvm::append_range(variants, cuda::getCudaVariants());
  llvm::append_range(variants, metal::getMetalVariants());
  return variants;
}

bool matchesTarget(const Variant &variant, const std::string &target) {
  return (variant.isDefault && target == variant.backend) ||
         target == getFullName(variant);
}

} // namespace

std::string getFullName(const Variant &variant) {
  return std::string(variant.backend) + ":" + std::string(variant.name);
}

std::vector<Variant> selectVariants(std::span<const std::string> targets) {
  std::vector<Variant> variants = getAllVariants();
  for (const std::string &target : targets)
    if (llvm::none_of(variants, [&](auto &variant) {
          return matchesTarget(variant, target);
        }))
      fail({.hint = formatText(
                "name one of {}, or the part before its colon",
                llvm::join(llvm::map_range(variants, getFullName), ", "))},
           "there is no target '{}'", target);
  llvm::erase_if(variants, [&](const Variant &variant) {
    return targets.empty() ? !variant.isDefault
                           : llvm::none_of(targets, [&](auto &target) {
                               return matchesTarget(variant, target);
                             });
  });
  return variants;
}

} // namespace rlx
