"""Formatting, static checks, and the direction of includes."""

import json
import re
import subprocess
import sys

import pytest

from clang_tidy import LINT_BUILD, read_compile_commands, run_clang_tidy
from paths import ROOT

SOURCES = sorted(
    str(path.relative_to(ROOT))
    for directory in ("dialects", "lib", "runtime", "test", "tools")
    for path in (ROOT / directory).rglob("*")
    if path.suffix in (".c", ".cpp", ".h")
)

COMPILER = ("llvm/", "mlir/", "lld/")
SUPPORT = "runtime/Support/"
FORMAT = (SUPPORT, "runtime/Format/")
# The server and the commands reach a model only through the C API.
CLIENT = (SUPPORT, "runtime/Client/")
OUTPUT_PARSERS = "runtime/Chat/OutputParsers/"
# What the files below each directory may include, of the project and of LLVM.
ALLOWED_INCLUDES = {
    SUPPORT: (SUPPORT,),
    "runtime/Format/": FORMAT,
    "runtime/Client/": CLIENT,
    "runtime/KvCache/": ("runtime/KvCache/", *FORMAT),
    OUTPUT_PARSERS: (OUTPUT_PARSERS, SUPPORT),
    "runtime/Server/": ("runtime/Server/", OUTPUT_PARSERS, *CLIENT),
    "runtime/": ("runtime/",),
    "dialects/": ("dialects/", *FORMAT, *COMPILER),
    "lib/Import/": (
        "lib/",
        "dialects/",
        "runtime/ModelFiles/",
        "runtime/Text/",
        *FORMAT,
        *COMPILER,
    ),
    "lib/": ("lib/", "dialects/", *FORMAT, *COMPILER),
    "tools/rlx/": (
        "tools/rlx/",
        "runtime/ModelFiles/Safetensors.h",
        "runtime/Server/Server.h",
        OUTPUT_PARSERS,
        *CLIENT,
    ),
    "tools/": ("tools/", "lib/", "dialects/", "runtime/", *COMPILER),
    "test/": ("",),
}
PROJECT_DIRECTORIES = ("dialects/", "lib/", "runtime/", "test/", "tools/", "../")


def get_backend(path):
    found = re.match(r"(?:lib/Target|runtime)/(cpu|cuda|metal)/", path, re.IGNORECASE)
    return found and found[1].lower()


def may_include(source, header):
    if len({get_backend(source), get_backend(header)} - {None}) > 1:
        return False
    allowed = next(
        rule for directory, rule in ALLOWED_INCLUDES.items() if source.startswith(directory)
    )
    return header.startswith(allowed) or not header.startswith(PROJECT_DIRECTORIES + COMPILER)


def run_linter(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        pytest.fail(result.stdout + result.stderr, pytrace=False)


def test_includes_follow_the_layering():
    assert not [
        f"{source} includes {header}"
        for source in SOURCES
        for header in re.findall(r'^#include ["<](.*)[">]', (ROOT / source).read_text(), re.M)
        if not may_include(source, header)
    ]


def test_include_rules_reject_violations():
    assert not may_include("runtime/Core/Context.cpp", "llvm/ADT/ArrayRef.h")
    assert not may_include("dialects/Rlx/Rlx.h", "lib/Weights/WeightStore.h")
    assert not may_include("runtime/CPU/CpuDevice.cpp", "runtime/CUDA/Driver.h")
    for program in (
        "tools/rlx/Inspect.cpp",
        "runtime/Server/Server.cpp",
        "runtime/Client/Handles.h",
    ):
        assert not may_include(program, "runtime/Format/Artifact.h")


def test_test_modules_do_not_import_each_other():
    assert not [
        str(path.relative_to(ROOT))
        for path in (ROOT / "test").rglob("*.py")
        if re.search(r"^\s*(from|import) test_", path.read_text(), re.M)
    ]


def test_clang_format():
    run_linter("clang-format-22", "--dry-run", "--Werror", *SOURCES)


COMPILE_COMMANDS = read_compile_commands(LINT_BUILD)


@pytest.mark.parametrize("source", [path for path in SOURCES if ROOT / path in COMPILE_COMMANDS])
def test_clang_tidy(source):
    findings, _ = run_clang_tidy(ROOT / source, COMPILE_COMMANDS[ROOT / source])
    if findings:
        pytest.fail(findings, pytrace=False)


def test_clang_tidy_cache_is_invalidated_by_a_header_or_a_flag(tmp_path):
    """It also shows that the plugin hides no finding in a header or a template."""
    header, source = tmp_path / "lib/a.h", tmp_path / "lib/a.cpp"
    header.parent.mkdir()
    header.write_text("template <class T> T *get() { return nullptr; }")
    source.write_text('#include "a.h"\nint *use() { return get<int>(); }')

    def run(flags=""):
        command = f"clang++-22 {flags} -c {source}"
        entry = {"directory": str(tmp_path), "file": str(source), "command": command}
        (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
        return run_clang_tidy(source, [command], tmp_path)

    assert [run(), run(), run("-DA")] == [("", False), ("", True), ("", False)]
    header.write_text("template <class T> int *get() { return 0; }")
    for _ in range(2):
        assert "modernize-use-nullptr" in run()[0]


def test_clang_tidy_on_the_example():
    """It is C99, as the header must be for older programs."""
    flags = ["-std=c99", "-Iruntime/include"]
    run_linter("clang-tidy-22", "--quiet", "runtime/examples/generate/generate.c", "--", *flags)


@pytest.mark.parametrize("command", ["ruff check", "ruff format --check", "mypy"])
def test_python(command):
    run_linter(sys.executable, "-m", *command.split())


def test_shell():
    run_linter("shellcheck", "tools/dev", ".ci/run")
