// Scratch buffers of equal size share memory if their live ranges do not
// overlap. That suffices because the layers of a model repeat a few sizes.
#include "lib/Transforms/Passes.h"

using namespace mlir;

namespace rlx::transforms {

LogicalResult reuseBuffers(ModuleOp module) {
  for (auto program : module.getOps<plan::ProgramOp>()) {
    auto isBefore = [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    };
    struct Allocation {
      plan::BufferOp buffer;
      Operation *lastUse;
    };
    SmallVector<Allocation> allocations;
    for (auto buffer : llvm::to_vector(program.getOps<plan::BufferOp>())) {
      if (buffer.getKind() != plan::BufferKind::Scratch || buffer->use_empty())
        continue;
      Operation *first = *llvm::min_element(buffer->getUsers(), isBefore);
      Operation *last = *llvm::max_element(buffer->getUsers(), isBefore);
      Allocation *reusable =
          llvm::find_if(allocations, [&](Allocation &allocation) {
            return allocation.buffer.getBytes() == buffer.getBytes() &&
                   isBefore(allocation.lastUse, first);
          });
      if (reusable == allocations.end()) {
        allocations.push_back({buffer, last});
        continue;
      }
      reusable->lastUse = last;
      buffer.replaceAllUsesWith(reusable->buffer.getResult());
      buffer.erase();
    }
  }
  return success();
}

} // namespace rlx::transforms
