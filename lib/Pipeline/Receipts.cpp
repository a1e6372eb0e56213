#include "lib/Pipeline/Receipts.h"

#include "dialects/Plan/Plan.h"
#include "runtime/Support/Json.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rlx {
namespace {

/// A number, or an expression such as "4096 * Tokens ceildiv 16".
Json toJson(plan::ExtentAttr attribute) {
  plan::Extent extent = attribute.getValue();
  return extent.factors.empty() ? Json(extent.scale) : Json(toString(extent));
}

Json toJson(Attribute attribute) {
  Json json;
  if (auto fields = dyn_cast<DictionaryAttr>(attribute)) {
    json = Json::object();
    for (NamedAttribute field : fields)
      json[field.getName().str()] = toJson(field.getValue());
  } else if (auto list = dyn_cast<ArrayAttr>(attribute)) {
    json = Json::array();
    for (Attribute element : list)
      json.push_back(toJson(element));
  } else if (auto text = dyn_cast<StringAttr>(attribute)) {
    json = text.str();
  } else if (auto flag = dyn_cast<BoolAttr>(attribute)) {
    json = flag.getValue();
  } else {
    json = cast<IntegerAttr>(attribute).getInt();
  }
  return json;
}

Json describeKernel(func::FuncOp kernel) {
  return {
      {"kernel", kernel.getName()},
      {"code_hash",
       llvm::utohexstr(kernel::getIntAttribute(kernel, kernel::kHash),
                       /*LowerCase=*/true, 16)},
      {"threads", kernel::getIntAttribute(kernel, kernel::kThreads)},
      {"shared_bytes", kernel::getIntAttribute(kernel, kernel::kSharedBytes)}};
}

/// Adds the sizes of the dispatch's buffers, and returns the names of its
/// weights.
Json describeBuffers(plan::DispatchOp dispatch, Json &receipt) {
  Json names = Json::array(), scratch = Json::array();
  int64_t weightBytes = 0;
  auto usedBytes = dispatch.getUsedBytesAttr();
  auto zeroBytes = plan::ExtentAttr::get(dispatch.getContext(), 0);
  for (auto [index, argument] : llvm::enumerate(dispatch.getArguments())) {
    auto buffer = argument.getDefiningOp<plan::BufferOp>();
    if (buffer && buffer.getKind() == plan::BufferKind::Scratch)
      scratch.push_back(toJson(buffer.getBytes()));
    if (buffer && buffer.getKind() == plan::BufferKind::Weight) {
      // A weight that is only prefetched has another dispatch's route.
      if (!usedBytes || usedBytes[index] != zeroBytes)
        names.push_back(buffer.getName());
      weightBytes += buffer.getBytes().getValue().scale;
    }
  }
  receipt["weight_bytes"] = weightBytes;
  receipt["scratch_bytes"] = scratch;
  return names;
}

} // namespace

std::string writeReceipts(ModuleOp module) {
  llvm::StringMap<Json> kernels;
  for (auto kernel : module.getOps<func::FuncOp>())
    kernels[kernel.getName()] = describeKernel(kernel);

  Json receipts = Json::array();
  for (auto program : module.getOps<plan::ProgramOp>()) {
    llvm::StringMap<size_t> receiptIndices;
    std::optional<uint32_t> previousGroup;
    for (auto [index, op] :
         llvm::enumerate(program.getOps<plan::DispatchOp>())) {
      plan::DispatchOp dispatch = op;
      Json receipt = {{"program", program.getName()},
                      {"bounds", toJson(program.getBounds())}};
      receipt.update(toJson(dispatch.getReceiptAttr()));
      receipt.update(kernels[dispatch.getKernel()]);
      receipt["grid"] = {toJson(dispatch.getX()), toJson(dispatch.getY()),
                         toJson(dispatch.getZ())};
      Json weights = describeBuffers(dispatch, receipt);
      auto [entry, isNew] =
          receiptIndices.try_emplace(receipt.dump(), receipts.size());
      if (isNew)
        receipts.push_back(receipt);
      Json &sharedReceipt = receipts[entry->second];
      sharedReceipt["dispatches"].push_back(
          {{"index", index}, {"weights", weights}});
      const std::optional<uint32_t> group = dispatch.getConcurrencyGroup();
      const bool followsBarrier =
          index > 0 && (!group || group != previousGroup);
      sharedReceipt["barriers"] =
          sharedReceipt.value("barriers", 0) + (followsBarrier ? 1 : 0);
      previousGroup = group;
    }
  }
  return toCompactJson(receipts);
}

} // namespace rlx
