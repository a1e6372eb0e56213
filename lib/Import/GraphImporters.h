// The importers of general graphs. Each throws `Error`.
#pragma once

#include "lib/Import/Import.h"

namespace rlx {

constexpr std::string_view kBundleGraph = "model.hir.json";

/// `path` is a graph's JSON or a bundle's directory.
ImportedModel importRlxGraph(mlir::MLIRContext &context,
                             const std::filesystem::path &path,
                             const ImportOptions &options);
ImportedModel importOnnx(mlir::MLIRContext &context,
                         const std::filesystem::path &path,
                         const ImportOptions &options);

} // namespace rlx
