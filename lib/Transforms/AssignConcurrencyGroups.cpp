// A group grows until a dispatch writes a buffer that the group uses, or uses
// one that it writes.
#include "lib/Transforms/Passes.h"

using namespace mlir;

namespace rlx::transforms {

/// Any use of the address that is not known to be a read counts as a write.
static bool mayBeWritten(Value address) {
  return llvm::any_of(address.getUsers(), [](Operation *user) {
    if (isa<kernel::LoadOp, kernel::MatrixLoadOp, kernel::PrefetchOp>(user))
      return false;
    const bool derivesAddress = isPure(user) && user->getNumResults() == 1;
    return !derivesAddress || mayBeWritten(user->getResult(0));
  });
}

LogicalResult assignConcurrencyGroups(ModuleOp module, const Backend &backend) {
  if (!backend.needsConcurrencyGroups())
    return success();
  llvm::StringMap<SmallVector<bool>> writesArgument;
  for (auto kernel : module.getOps<func::FuncOp>())
    writesArgument[kernel.getName()] =
        llvm::map_to_vector(kernel.getArguments(), [](Value argument) {
          return isa<kernel::BufferType>(argument.getType()) &&
                 mayBeWritten(argument);
        });

  for (auto program : module.getOps<plan::ProgramOp>()) {
    int group = 1;
    // The buffers that the group uses.
    llvm::DenseMap<Value, bool> isWritten;
    for (auto dispatch : program.getOps<plan::DispatchOp>()) {
      auto accesses = llvm::zip_equal(dispatch.getArguments(),
                                      writesArgument[dispatch.getKernel()]);
      if (llvm::any_of(accesses, [&](auto access) {
            auto [buffer, writes] = access;
            auto found = isWritten.find(buffer);
            return found != isWritten.end() && (writes || found->second);
          })) {
        ++group;
        isWritten.clear();
      }
      dispatch.setConcurrencyGroup(group);
      for (auto [buffer, writes] : accesses)
        isWritten[buffer] |= writes;
    }
  }
  return success();
}

} // namespace rlx::transforms
