#include "lib/Import/Import.h"

#include "dialects/Rlx/Rlx.h"
#include "lib/Import/Checkpoint/HuggingFace.h"
#include "runtime/Format/Container.h"
#include "runtime/Format/Signature.h"
#include "runtime/ModelFiles/Safetensors.h"
#include "runtime/Text/Tokenizer.h"
#include "test/Fuzz/Targets.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"

namespace rlx::fuzz {
namespace {

void exerciseTokenizer(std::span<const std::byte> blob) {
  if (!blob.empty())
    Tokenizer(blob).encode("<s> A tale's 123 ab\n日本\xff", {.special = true});
}

/// Enough for any seed's tensors, and a small positive number in every float.
const std::string kWeights(size_t{1} << 18, '\x3c');

void importPath(const std::filesystem::path &path) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<graph::RlxDialect, mlir::func::FuncDialect>();
  const ImportedModel model = importModel(context, path);
  assert(succeeded(mlir::verify(model.graph.get())));
  exerciseTokenizer(model.tokenizer);
  std::vector<std::byte> buffer;
  for (const auto &[name, weight] : model.weights)
    computeChecksum({weight.read(weight.getRowCount() - 1, 1, buffer),
                     static_cast<size_t>(weight.getRowBytes())});
}

} // namespace

void importFile(std::string_view bytes) {
  importPath(writeFile("model", bytes));
}

void importHeader(std::string_view header) {
  importFile(std::string(header) + kWeights);
}

void importDirectory(std::string_view bytes) {
  const auto [config, rest] = llvm::StringRef(bytes).split('\0');
  const Metadata descriptions = parseJsonObject(std::as_bytes(std::span(rest)));
  std::vector<SafeTensor> tensors;
  auto remaining = std::as_bytes(std::span(kWeights));
  for (const std::string &name : descriptions.keys()) {
    const auto fields = descriptions.get<Metadata>(name);
    SafeTensor tensor{name,
                      llvm::StringRef(fields.get<std::string>("dtype")).lower(),
                      fields.get<std::vector<int64_t>>("shape")};
    const size_t size =
        getTensorByteSize(tensor.type, tensor.shape).value_or(0);
    tensor.bytes = remaining.first(std::min(size, remaining.size()));
    remaining = remaining.subspan(tensor.bytes.size());
    tensors.push_back(std::move(tensor));
  }
  std::filesystem::create_directory("directory");
  writeFile("directory/config.json", config);
  OutputFile file("directory/model.safetensors");
  writeSafetensors(tensors, file);
  file.commit();
  importPath("directory");
}

void importTokenizer(std::string_view json) {
  writeFile("tokenizer.json", json);
  Directory directory{"."};
  exerciseTokenizer(buildHuggingFaceTokenizer(directory, {}, std::nullopt));
}

} // namespace rlx::fuzz
