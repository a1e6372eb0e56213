// One transformation per file. Passes.td describes them, and
// lib/Pipeline/Phases.cpp orders them.
#pragma once

#include "lib/Target/Backend.h"
#include "lib/Transforms/WeightPassContext.h"

namespace rlx::transforms {

using codegen::Backend;

mlir::LogicalResult foldConstants(mlir::Block &main,
                                  WeightPassContext &context);
mlir::LogicalResult skipZeroMatMuls(mlir::Block &main,
                                    WeightPassContext &context);
mlir::LogicalResult packMatMuls(mlir::Block &main, WeightPassContext &context);
mlir::LogicalResult packTernaryWeights(mlir::Block &main,
                                       WeightPassContext &context);
mlir::LogicalResult packQ8Weights(mlir::Block &main,
                                  WeightPassContext &context);
mlir::LogicalResult detectOutliers(mlir::Block &main,
                                   WeightPassContext &context);
mlir::LogicalResult unfoldWeights(mlir::Block &main,
                                  WeightPassContext &context);
mlir::LogicalResult hoistInvariants(mlir::Block &main,
                                    WeightPassContext &context);

mlir::LogicalResult specialisePrograms(mlir::ModuleOp module,
                                       const Backend &backend);
mlir::LogicalResult dropUnusedRows(mlir::ModuleOp module);
mlir::LogicalResult routeMatMuls(mlir::ModuleOp module, const Backend &backend);
mlir::LogicalResult fuseOps(mlir::ModuleOp module, const Backend &backend);
mlir::LogicalResult deferNormScale(mlir::ModuleOp module);
mlir::LogicalResult prefetchWeights(mlir::ModuleOp module,
                                    const Backend &backend);
mlir::LogicalResult selectKernelConfigs(mlir::ModuleOp module,
                                        const Backend &backend);
mlir::LogicalResult emitKernels(mlir::ModuleOp module, const Backend &backend);
mlir::LogicalResult reuseBuffers(mlir::ModuleOp module);
mlir::LogicalResult assignConcurrencyGroups(mlir::ModuleOp module,
                                            const Backend &backend);

/// Registers a pass around each of the functions above.
void registerPasses();

void eraseDeadOps(mlir::Block &block);
/// Whether `op` only casts a tensor in memory to a wider type.
bool isWideningCast(mlir::Operation *op);

} // namespace rlx::transforms
