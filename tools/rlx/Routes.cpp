#include "tools/rlx/Routes.h"

#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"

#include <fmt/format.h>

namespace rlx::tool {
namespace {

std::string toDisplayString(const Json &value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::vector<std::string> formatReceiptRow(const Json &receipt) {
  std::vector<std::string> matmuls, grid;
  for (const Json &matmul : receipt.at("products"))
    matmuls.push_back(fmt::format(
        "{} {}x{}", toDisplayString(matmul.at("encoding")),
        toDisplayString(matmul.at("k")), toDisplayString(matmul.at("n"))));
  for (const Json &size : receipt.at("grid"))
    grid.push_back(toDisplayString(size));
  return {toDisplayString(receipt.at("kernel")),
          std::to_string(receipt.at("dispatches").size()),
          toDisplayString(receipt.at("route")) +
              (receipt.at("tuned") == true ? "" : " (generic)"),
          fmt::format("[{}] x {}", fmt::join(grid, ", "),
                      toDisplayString(receipt.at("threads"))),
          fmt::format("{}", fmt::join(matmuls, ", ")),
          toDisplayString(receipt.at("reason"))};
}

} // namespace

std::string formatRoutes(const Json &receipts) {
  auto getTitle = [](const Json &receipt) {
    return toDisplayString(receipt.at("target")) + " " +
           toDisplayString(receipt.at("program"));
  };
  std::string text;
  for (auto receipt = receipts.begin(); receipt != receipts.end();) {
    const std::string title = getTitle(*receipt);
    std::vector<std::vector<std::string>> rows = {
        {"kernel", "count", "route", "grid x threads", "weights", "why"}};
    for (; receipt != receipts.end() && getTitle(*receipt) == title; ++receipt)
      rows.push_back(formatReceiptRow(*receipt));
    text += (text.empty() ? "" : "\n") + escapeControlCharacters(title) + "\n" +
            formatTable("<><<<<", rows);
  }
  return text;
}

RouteChecker::RouteChecker(Json allReceipts, const std::string &target)
    : receipts(std::move(allReceipts)) {
  for (const Json &receipt : receipts)
    if (receipt.at("target") == target)
      for (const Json &dispatch : receipt.at("dispatches"))
        expected[{receipt.at("program"), dispatch.at("index")}] = &receipt;
}

void RouteChecker::record(const rlx_dispatch &dispatch) {
  ++dispatchCount;
  auto recordMismatch = [&](const std::string &difference) {
    if (firstMismatch.empty())
      firstMismatch = fmt::format("dispatch {} of {} {}", dispatch.index,
                                  fromC(dispatch.program), difference);
  };
  auto found =
      expected.find({std::string(fromC(dispatch.program)), dispatch.index});
  if (found == expected.end())
    return recordMismatch("has no receipt");
  auto compare = [&](const char *name, const Json &actual,
                     const Json &recorded) {
    if (actual != recorded)
      recordMismatch(fmt::format("has {} {}, and its receipt {}", name,
                                 toDisplayString(actual),
                                 toDisplayString(recorded)));
  };
  const Json &receipt = *found->second;
  compare("kernel", fromC(dispatch.kernel), receipt.at("kernel"));
  compare("threads", dispatch.threads, receipt.at("threads"));
  compare("shared bytes", dispatch.shared_bytes, receipt.at("shared_bytes"));
  compare("weight bytes", dispatch.weight_bytes, receipt.at("weight_bytes"));
  // Symbolic grid sizes depend on the step and are not compared.
  for (int axis = 0; axis < 3; ++axis)
    if (const Json &blockCount = receipt.at("grid").at(axis);
        blockCount.is_number())
      compare("blocks", dispatch.grid[axis], blockCount);
}

int64_t RouteChecker::finish(const std::string &path) const {
  if (!firstMismatch.empty())
    fail({.file = path, .hint = "bake it again"}, "{}", firstMismatch);
  return dispatchCount;
}

} // namespace rlx::tool
