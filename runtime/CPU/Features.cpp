#include "runtime/CPU/Features.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace rlx::cpu {

bool canRun(std::string_view variant) {
#if defined(__x86_64__)
  if (variant == "x86-64-v3")
    return __builtin_cpu_supports("x86-64-v3");
  if (variant == "x86-64-v4-vnni")
    return __builtin_cpu_supports("x86-64-v4") &&
           __builtin_cpu_supports("avx512vnni");
  return false;
#elif defined(__aarch64__) && defined(__linux__)
  return variant == "aarch64-dot" && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
#elif defined(__aarch64__) && defined(__APPLE__)
  return variant == "aarch64-dot";
#else
  return false;
#endif
}

} // namespace rlx::cpu
