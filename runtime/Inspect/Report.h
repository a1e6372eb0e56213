#pragma once

#include "runtime/Format/Artifact.h"
#include "runtime/Support/Json.h"

namespace rlx {

/// "cuda:sm_90a"
inline std::string getTargetName(const fb::TargetT &target) {
  return target.backend + ":" + target.variant;
}

std::string join(const std::vector<std::string> &names,
                 std::string_view separator);

/// As `rlx_artifact_report` describes them.
struct ReportOptions {
  bool receipts = true;
  bool host = false;
  int32_t context = 0;
};

/// The JSON of `inspect --json`.
Json describeArtifact(const Artifact &artifact,
                      const ReportOptions &options = {});

} // namespace rlx
