#include "lib/Import/Import.h"

#include "lib/Import/GraphImporters.h"
#include "lib/Import/Layers/Decoder.h"
#include "lib/Import/Models/Architectures.h"
#include "runtime/Support/MappedFile.h"
#include "runtime/Text/Tokenizer.h"

namespace rlx {
namespace {

Checkpoint readCheckpoint(const std::filesystem::path &path,
                          std::string_view preTokenizer) {
  auto check = [](Checkpoint::Format format, std::string_view architecture) {
    graph::getArchitecture(format, architecture);
  };
  if (std::error_code error; !std::filesystem::is_directory(path, error))
    return readGgufCheckpoint(path, check, preTokenizer);
  if (!preTokenizer.empty())
    fail({.hint = "leave out --pre-tokenizer"},
         "a directory's tokenizer.json holds its own pre-tokenizer");
  return readHuggingFaceCheckpoint(path, check);
}

/// Null if the input may be a language model.
auto *findGraphImporter(const std::filesystem::path &path) {
  decltype(&importOnnx) none = nullptr;
  if (std::error_code error; std::filesystem::is_directory(path, error))
    return std::filesystem::exists(path / kBundleGraph, error) ? importRlxGraph
                                                               : none;
  const MappedFile file(path);
  llvm::StringRef text(reinterpret_cast<const char *>(file.bytes().data()),
                       file.bytes().size());
  if (text.starts_with("RLXBAKE1"))
    fail({.hint = "bake the graph's JSON or its bundle instead"},
         "it was baked by RLX's rlx-bake, in a form that only that version of "
         "RLX reads");
  // An ONNX file starts with its small ir_version, followed by a string, a
  // message or its model_version.
  if (text.size() > 2 && text[0] == '\x08' && text[1] > 0 && text[1] < 64 &&
      ((text[2] & 7) == 2 || text[2] == '\x28'))
    return importOnnx;
  // JSON after a comment is still treated as a graph, to get a JSON error.
  text.consume_front("\xef\xbb\xbf");
  if (!text.ltrim().starts_with("{"))
    text = text.take_front(text.starts_with("GGUF") ? 0 : 4096);
  return text.contains("\"nodes\"") ? importRlxGraph : none;
}

ImportedModel importLanguageModel(mlir::MLIRContext &context,
                                  const std::filesystem::path &path,
                                  const ImportOptions &options) {
  Checkpoint checkpoint = readCheckpoint(path, options.preTokenizer);
  if (!options.weights.empty() || !options.dimensions.empty())
    fail({.hint = "leave out --weights and --dim"},
         "a language model has its own weights and sizes");
  ImportedModel model{.tokenizer = std::move(checkpoint.tokenizer),
                      .name = checkpoint.name,
                      .architecture = checkpoint.architecture,
                      .sampling = readRecommendedSampling(checkpoint),
                      .files = checkpoint.files};
  const graph::Architecture &architecture =
      graph::getArchitecture(checkpoint.format, checkpoint.architecture);
  if (!checkpoint.isGguf())
    architecture.normalize(checkpoint);

  graph::ModelBuilder builder(context, model);
  builder.setLocation(checkpoint.architecture);
  builder.beginEntryPoint(graph::kMain);
  graph::Decoder decoder(builder, checkpoint);
  architecture.build(decoder);
  builder.endEntryPoint();

  checkpoint.rejectUnusedKeys(options.ignoredKeys);
  checkpoint.rejectUnusedTensors();
  const int64_t tokenCount =
      model.tokenizer.empty() ? 0 : Tokenizer(model.tokenizer).size();
  if (tokenCount > model.vocabularySize)
    fail({.hint = "convert the model again"},
         "its tokenizer has {} tokens, but its embeddings only {} rows",
         tokenCount, model.vocabularySize);
  return model;
}

} // namespace

ImportedModel importModel(mlir::MLIRContext &context,
                          const std::filesystem::path &path,
                          const ImportOptions &options) {
  return withErrorFile(path, [&] {
    auto *importGraph = findGraphImporter(path);
    return (importGraph ? importGraph : importLanguageModel)(context, path,
                                                             options);
  });
}

} // namespace rlx
