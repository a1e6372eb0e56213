// Each target reads untrusted bytes. It may throw `Error`; any other exception
// or a crash is a bug.
#pragma once

#include <filesystem>
#include <string_view>

namespace rlx::fuzz {

/// Writes into the working directory.
std::filesystem::path writeFile(const std::string &name,
                                std::string_view bytes);

/// A GGUF, an RLX graph or an ONNX file.
void importFile(std::string_view bytes);
/// A GGUF's header, to which the target appends tensor data.
void importHeader(std::string_view header);
/// config.json, a NUL, and JSON that gives each tensor's "dtype" and "shape".
void importDirectory(std::string_view bytes);
void importTokenizer(std::string_view json);
void readTensors(std::string_view bytes);
void readArtifact(std::string_view bytes);
void readPlan(std::string_view bytes);
void renderTemplate(std::string_view source);
void parseOutput(std::string_view text);
void parseHttp(std::string_view bytes);
void compileSchema(std::string_view schema);
void compileRegex(std::string_view source);
void compileEbnf(std::string_view source);
/// These two use the artifacts in the working directory.
void tokenizeText(std::string_view text);
void serveRequest(std::string_view bytes);

} // namespace rlx::fuzz
