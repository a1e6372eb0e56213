// An AArch64 program that runs the jobs of Device.cpp.
#include "test/Support/Arm/Protocol.h"

using namespace rlx::arm;

namespace {

enum SystemCall : unsigned char { Read = 63, Write = 64, Exit = 93, Map = 222 };

Word invokeSystemCall(SystemCall number, Word a, Word b = 0, Word c = 0,
                      Word d = 0, Word e = 0) {
  Word result = 0;
  asm volatile("mov x8, %1; mov x0, %2; mov x1, %3; mov x2, %4; mov x3, %5\n"
               "mov x4, %6; mov x5, 0; svc 0; mov %0, x0"
               : "=r"(result)
               : "r"(Word{number}), "r"(a), "r"(b), "r"(c), "r"(d), "r"(e)
               : "x0", "x1", "x2", "x3", "x4", "x5", "x8", "memory");
  return result;
}

} // namespace

extern "C" void serveJobs() {
  constexpr Word kReadWriteExecute = 7, kSharedAndFixed = 0x11;
  if (invokeSystemCall(Map, kArena, kArenaBytes, kReadWriteExecute,
                       kSharedAndFixed, kArenaFile) != kArena)
    invokeSystemCall(Exit, 1);
  const Job &job = *reinterpret_cast<const Job *>(kArena);
  char byte = 0;
  while (invokeSystemCall(Read, kSocket, reinterpret_cast<Word>(&byte), 1) ==
         1) {
    auto *kernel =
        reinterpret_cast<void (*)(const Word *, int, int, int, Word)>(
            job.kernel);
    for (int z = 0; z < job.grid[2]; ++z)
      for (int y = 0; y < job.grid[1]; ++y)
        for (int x = 0; x < job.grid[0]; ++x)
          kernel(job.arguments, x, y, z, job.scratch);
    invokeSystemCall(Write, kSocket, reinterpret_cast<Word>(&byte), 1);
  }
  invokeSystemCall(Exit, 0);
}
