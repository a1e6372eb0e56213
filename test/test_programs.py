"""Runs each case of the C++ unit tests, and each lit test, as a test of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from paths import BUILD, ROOT, RUNNER

TESTS = ROOT / "test"
TIMEOUT_S = 600


def run_program(*command):
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_S
    )


def list_unit_cases():
    for source in sorted(TESTS.glob("Unit/*.cpp")):
        program = RUNNER.parent / "unit" / source.stem
        names = run_program(program, "--list-test-names-only").stdout if program.exists() else ""
        # A program that lists nothing still gets a test, which fails.
        for name in names.splitlines() or ["(no cases)"]:
            yield pytest.param(program, name, id=f"{source.stem}: {name}")


@pytest.mark.parametrize(("program", "name"), list(list_unit_cases()))
def test_unit(program, name):
    result = run_program(program, "--warn", "NoTests", re.sub(r'([\\,\[\]"*~])', r"\\\1", name))
    assert result.returncode == 0, result.stdout + result.stderr
    # Catch2 version 2 cannot skip, so a case warns and returns.
    if reasons := re.findall(r"skipped: (.*)", result.stdout):
        pytest.skip("; ".join(reasons))


@pytest.mark.parametrize(
    "path", [str(path.relative_to(ROOT)) for path in sorted(TESTS.rglob("*.mlir"))]
)
def test_lit(path):
    result = run_program(Path(sys.executable).with_name("lit"), "-v", f"-Dbuild={BUILD}", path)
    assert result.returncode == 0, result.stdout + result.stderr
    if "UNSUPPORTED:" in result.stdout:
        pytest.skip("it needs something that is not installed")
