// Prints an artifact's receipts, and checks them against a running model.
#pragma once

#include "rlx/rlx.h"
#include "runtime/Support/Json.h"

#include <map>

namespace rlx::tool {

/// A table for each target and program.
std::string formatRoutes(const Json &receipts);

/// Compares what the runtime dispatches with one target's receipts.
class RouteChecker {
public:
  RouteChecker(Json receipts, const std::string &target);

  void record(const rlx_dispatch &dispatch);
  /// Returns the dispatch count. Throws `Error` if one differed from its
  /// receipt.
  int64_t finish(const std::string &path) const;

private:
  Json receipts;
  /// By program and index.
  std::map<std::pair<std::string, int32_t>, const Json *> expected;
  int64_t dispatchCount = 0;
  std::string firstMismatch;
};

} // namespace rlx::tool
