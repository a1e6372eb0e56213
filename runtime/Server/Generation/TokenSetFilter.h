#pragma once

#include "runtime/Server/Generation/Request.h"
#include "runtime/Server/Generation/ServedModel.h"

namespace rlx::server {

/// The filter that enforces `allowedTokens` and `minTokenCount`. It is all zero
/// if the request has neither. Throws `Error` if they exclude every token.
rlx_token_filter createTokenSetFilter(const ServedModel &model,
                                      const Request &request);

} // namespace rlx::server
