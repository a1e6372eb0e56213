// Bakes a language model that is written in the rlx dialect, so that a test can
// run one op without an importer around it.
//
//   rlxc-bake-ir DIRECTORY TARGET
//
// DIRECTORY holds model.mlir and, for each weight, NAME.bin in GGUF order. The
// result is model.rlx there.
#include "dialects/Rlx/Rlx.h"
#include "lib/Artifact/ArtifactWriter.h"
#include "lib/Transforms/WeightPassContext.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/MappedFile.h"

#include "mlir/Parser/Parser.h"

using namespace rlx;

static void bakeIr(const std::filesystem::path &directory,
                   const std::string &target) {
  const std::unique_ptr<mlir::MLIRContext> context = createContext();
  auto module = mlir::parseSourceFile<mlir::ModuleOp>(
      (directory / "model.mlir").native(), context.get());
  if (!module)
    fail({.file = directory / "model.mlir"}, "it is not valid IR");

  WeightStore weights;
  module->walk([&](graph::WeightOp op) {
    auto file =
        std::make_shared<MappedFile>(directory / (op.getName().str() + ".bin"));
    weights[op.getName().str()] = {&op.getEncoding(), graph::getShape(op).vec(),
                                   file->bytes(), file};
  });
  fb::ModelT model;
  model.trained_context = 4096;
  model.sampling = std::make_unique<fb::RecommendationT>();
  module->walk([&](graph::SampleOp op) {
    model.vocabulary = graph::getShape(op.getLogits()).back();
  });

  WeightPassContext weightContext{weights};
  const CompiledModel compiled =
      compile(*module, weightContext, {.targets = {target}});
  OutputFile output(directory / "model.rlx");
  ArtifactWriter(compiled.weights, weights, output)
      .finish({.compiled = compiled, .model = model});
  output.commit();
}

int main(int argc, char **argv) try {
  if (argc != 3)
    fail("usage: rlxc-bake-ir DIRECTORY TARGET");
  bakeIr(argv[1], argv[2]);
  return 0;
} catch (const Error &error) {
  llvm::errs() << error.what() << "\n";
  return 1;
}
