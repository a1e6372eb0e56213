"""`tools/dev demo`, without its installation and build steps."""

import contextlib
import os
import subprocess
import sys

import pytest

from fake_hub import FakeHub
from paths import BUILD, ROOT
from rlxc import TIMEOUT_S

SCRIPT = """
source "$1/tools/dev"
build=$2 python=$3
install_hub_client() { :; }
build() { echo built >&2; }
run_demo "${@:4}"
"""


@pytest.fixture
def run_demo(tmp_path):
    def run(environment, *arguments):
        (tmp_path / "bin").symlink_to(BUILD / "bin")
        return subprocess.run(
            ["bash", "-c", SCRIPT, "demo", ROOT, tmp_path, sys.executable, *arguments],
            env=os.environ
            | {"HF_HUB_CACHE": str(tmp_path), "HF_HOME": str(tmp_path)}
            | environment,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
        )

    return run


@pytest.mark.slow
def test_offline_demo_uses_the_bundled_model(run_demo):
    result = run_demo({"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 0, result.stderr
    notice, build_step, *_ = result.stderr.splitlines()
    assert "HF_HUB_OFFLINE is set" in notice
    assert "using tools/demo/austen-1m.gguf" in notice
    assert build_step == "built"
    words = result.stdout.lower().split()
    assert len(words) > 40
    assert {"the", "to", "of", "and", "was", "her", "i"} & set(words)


def test_named_model_is_never_replaced(run_demo):
    result = run_demo({"HF_HUB_OFFLINE": "1"}, "owner/model")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("owner/model: cannot download it: ")
    assert result.stderr.count("\n") == 1


def test_hub_refusal_is_reported_in_one_line(run_demo, tmp_path):
    with contextlib.closing(FakeHub(tmp_path)) as hub:
        hub.errors = [(403, "Forbidden")] * 9
        result = run_demo({"HF_ENDPOINT": hub.endpoint, "HF_HUB_OFFLINE": "0"}, "me/model")
    expected = "me/model: cannot download it: the hub answered with HTTP status 403\n"
    assert (result.returncode, result.stderr) == (1, expected)
