#include "lib/Transforms/PassResources.h"

namespace rlx::transforms {

PassResources &PassResources::get(mlir::MLIRContext *context) {
  return *context->getLoadedDialect<graph::RlxDialect>()
              ->getRegisteredInterface<PassResources>();
}

const codegen::Tuning &
PassResources::getTuning(llvm::ArrayRef<std::string> settings) {
  const std::scoped_lock lock(mutex);
  return tunings
      .try_emplace(settings.vec(), std::span(settings.data(), settings.size()))
      .first->second;
}

std::unique_ptr<codegen::Backend>
PassResources::createBackend(const std::string &target,
                             llvm::ArrayRef<std::string> settings) {
  return findVariant(target).create(getTuning(settings));
}

} // namespace rlx::transforms
