"""Where the tests find the programs and the files that are not in the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
RLXC = Path(os.environ.get("RLX_TEST_RLXC", ROOT / "build/bin/rlxc")).resolve()
BUILD = RLXC.parents[1]
# The program that runs every command but `bake`: `tools/dev sanitize` names an instrumented `rlx`.
RUNNER = Path(os.environ.get("RLX_TEST_RUNNER", RLXC))
DRIVE_SEQUENCES = ROOT / "test/Support/Python/drive_sequences.py"
SHARED = Path(os.environ.get("RLX_TEST_SHARED", ROOT.parent / "shared"))
DEMO_MODEL = ROOT / "tools/demo/austen-1m.gguf"
PEER = os.environ.get("RLX_TEST_PEER")


def shared(name):
    """A public test file. Skips the test without it."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"there is no shared/{name}")
    return path


def get_peer_directory():
    if not PEER:
        pytest.skip("RLX_TEST_PEER names no directory with llama.cpp's libllama.so")
    return Path(PEER)


def get_llama_cpp_path(name):
    """A path in a checkout of llama.cpp. Skips the test without one."""
    if not (checkout := os.environ.get("RLX_TEST_LLAMA_CPP_SOURCE")):
        pytest.skip("RLX_TEST_LLAMA_CPP_SOURCE names no checkout of llama.cpp")
    return Path(checkout, name)
