"""Runs the RUN lines of each .mlir file: lit -v [-Dbuild=DIRECTORY] test"""

import os
import shutil
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent
build = Path(lit_config.params.get("build", tests.parent / "build")).resolve()

config.name = "rlxc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "lit")

directories = [build / "bin", build / "libexec/rlxc", build / "venv/bin", "/usr/lib/llvm-22/bin"]
config.environment["PATH"] = os.pathsep.join([*map(str, directories), os.environ["PATH"]])
for tool in ("ptxas", "nvdisasm"):
    if shutil.which(tool, path=config.environment["PATH"]):
        config.available_features.add(tool)
