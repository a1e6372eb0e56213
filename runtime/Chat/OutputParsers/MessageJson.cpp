#include "runtime/Chat/OutputParsers/MessageJson.h"

#include "runtime/Support/ParseJson.h"

namespace rlx::server {

Json parseJson(std::string_view text, std::string_view what) {
  return parseJsonWithLimits<Json>(kJsonLimits, text, what);
}

} // namespace rlx::server
