// The functions that XGrammar's compiled sources need from their host.
#include "runtime/Support/Error.h"

#include <json_schema_converter.h>
#include <lark_converter.h>
#include <structural_tag.h>

#include <cstdlib>

namespace xgrammar {

void LogFatalImpl(const std::string &, int, const std::string &message) {
  rlx::fail("the grammar is invalid: {}", message);
}

/// The library never prints.
void LogMessageImpl(const std::string &, int, int, const std::string &) {}

// Only EBNF is passed to it, so its other front ends are not compiled.

Grammar JSONSchemaToGrammar(const std::string &, bool, std::optional<int>,
                            std::optional<std::pair<std::string, std::string>>,
                            bool, std::optional<int>, bool, JSONFormat,
                            std::vector<std::string>) {
  std::abort();
}

Grammar LarkToGrammar(const std::string &, const std::optional<TokenizerInfo> &,
                      const std::vector<NamedGrammar> &) {
  std::abort();
}

Result<Grammar, StructuralTagError>
StructuralTagToGrammar(const std::string &,
                       const std::optional<TokenizerInfo> &) {
  std::abort();
}

} // namespace xgrammar
