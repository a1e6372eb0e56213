#pragma once

#include "runtime/Format/Artifact.h"
#include "runtime/Text/Tokenizer.h"

namespace rlx {

/// Copies the tables to `storage`, which must outlive the result, so that a
/// later change to the file cannot affect it. Empty if the model has no
/// vocabulary.
inline std::optional<Tokenizer> readTokenizer(const Artifact &artifact,
                                              std::vector<std::byte> &storage) {
  const fb::SectionT *section = artifact.findSection(kTokenizerSection);
  if (!section)
    return std::nullopt;
  storage.assign_range(artifact.getSectionBytes(*section));
  artifact.checkUnmodified();
  try {
    return Tokenizer(storage);
  } catch (const Error &error) {
    artifact.failCorrupt("{}", error.what());
  }
}

} // namespace rlx
