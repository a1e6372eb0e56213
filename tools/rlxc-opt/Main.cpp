// Runs any of the compiler's passes on IR in text form.
#include "lib/Pipeline/Phases.h"
#include "tools/rlxc-opt/TestPasses.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  rlx::registerPasses();
  rlx::registerTestPasses();
  mlir::DialectRegistry registry;
  rlx::registerDialects(registry);
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "rlxc's pass driver\n", registry));
}
