#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rlx::tool {

struct BakeOptions {
  std::string input;
  std::string output;
  std::vector<std::string> targets;
  /// A path, or "none". By default the one installed with this program.
  std::optional<std::string> ptxas;
  std::string metalFormat = "msl";
  /// By default the one on the PATH.
  std::string xcrun;
  bool stripSources = false;
  /// These two hold KEY=VALUE.
  std::vector<std::string> tuning;
  std::vector<std::string> meta;
  std::string preTokenizer;
  std::vector<std::string> ignoredKeys;
  std::string report;
  std::string policy;
  /// HALF.FIELD=VALUE
  std::vector<std::string> routes;
  std::string lastPhase;
  std::string dumpDirectory;
  std::string reproducer;
  std::string weights;
  /// SYMBOL=SIZE
  std::vector<std::string> dimensions;
  std::string profile = "exact";
  /// The passes that a flag enables or disables, whatever the profile.
  std::map<std::string, bool> passes;
};

/// Throws `Error` on bad input, leaving no output.
void bake(const BakeOptions &options);

} // namespace rlx::tool
