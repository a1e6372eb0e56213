#include "tools/rlx/CommandLine.h"

int main(int argc, char **argv) {
  return rlx::tool::runProgram("rlx", "Runs the artifacts that rlxc bakes.",
                               argc, argv);
}
