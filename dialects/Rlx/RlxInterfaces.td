#ifndef RLX_INTERFACES
#define RLX_INTERFACES

include "mlir/IR/OpBase.td"

class Rlx_OpInterface<string name> : OpInterface<name> {
  let cppNamespace = "::rlx::graph";
}

def Rlx_FusionRootInterface : Rlx_OpInterface<"FusionRoot"> {
  let description = [{
    An op with a schedule of its own. Every fusion but a loop forms around one.
  }];
  let methods = [
    InterfaceMethod<"The kind of the fusion that it starts.",
                    "::rlx::graph::FusionKind", "getFusionKind">];
}

// Implements FusionRoot with a constant FusionKind.
class Rlx_HasFusionKind<string kind>
    : ParamNativeOpTrait<"HasFusionKind", "::rlx::graph::FusionKind::" # kind> {
  let cppNamespace = "::rlx::graph";
}
class Rlx_FusionRoot<string kind>
    : TraitList<[Rlx_FusionRootInterface, Rlx_HasFusionKind<kind>]>;

def Rlx_NormInterface : Rlx_OpInterface<"Norm"> {
  let description = [{ A normalisation along the last dimension. }];
  let methods = [
    InterfaceMethod<"", "::mlir::Value", "getInput">,
    InterfaceMethod<"", "::mlir::Value", "getGamma">,
    InterfaceMethod<"", "::llvm::APFloat", "getEps">];
  let extraClassDeclaration = [{
    operator ::mlir::Value() { return getOperation()->getResult(0); }
  }];
}

def Rlx_WeightMatMulInterface : Rlx_OpInterface<"WeightMatMul"> {
  let description = [{
    A matmul whose right side is a weight in panels: dense, or grouped by expert.
  }];
  let methods = [
    InterfaceMethod<"", "::mlir::Value", "getInput">,
    InterfaceMethod<"", "::mlir::OpOperand &", "getInputMutable">,
    InterfaceMethod<"", "::mlir::Value", "getWeight">,
    InterfaceMethod<"Each row's experts, or null for a dense matmul.",
                    "::mlir::Value", "getAssignments">,
    InterfaceMethod<"Whether it adds up each row's results over its experts.",
                    "bool", "reducesExperts">,
    InterfaceMethod<"", "std::optional<::rlx::graph::Route>", "getRoute">,
    InterfaceMethod<"", "void", "setRoute",
                    (ins "std::optional<::rlx::graph::Route>":$route)>,
    InterfaceMethod<"", "std::optional<::llvm::StringRef>", "getRouteReason">,
    InterfaceMethod<"", "void", "setRouteReason",
                    (ins "std::optional<::llvm::StringRef>":$reason)>,
    InterfaceMethod<"", "std::optional<::rlx::graph::Precision>", "getPrecision">,
    InterfaceMethod<"", "void", "setPrecision",
                    (ins "std::optional<::rlx::graph::Precision>":$precision)>,
    InterfaceMethod<"", "bool", "getOutliers">];
  let extraClassDeclaration = [{
    operator ::mlir::Value() { return getOperation()->getResult(0); }
  }];
}

def Rlx_StateTypeInterface : TypeInterface<"StateType"> {
  let cppNamespace = "::rlx::graph";
  let description = [{
    The type of memory that a context keeps for each sequence between steps.
  }];
  let methods = [
    InterfaceMethod<"The sliding window that its pages hold, or 0 if it has none.",
                    "int64_t", "getWindow">];
}

#endif
