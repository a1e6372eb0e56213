"""The AArch64 variant's shipped code under qemu-user, on a part of the numerical suite."""

import shutil

import pytest

from cases import ENCODINGS
from generate import random_tokens
from paths import BUILD
from reference import Reference, assert_close
from rlxc import Target

PROGRAM = BUILD / "emulator/arm/rlx"


class EmulatedArm(Target):
    def emulator(self, *_, **__):
        return {"program": PROGRAM}


ARM = EmulatedArm("cpu", "aarch64-dot", "")


@pytest.mark.parametrize(
    "case", [*ENCODINGS, "qwen35", "odd-floats", "odd-q8_0", "head-80", "rarer-0", "rarer-1"]
)
def test_matches_reference(get_case_source, get_case_artifact, case):
    if not (shutil.which("qemu-aarch64") and PROGRAM.exists()):
        pytest.skip("there is no qemu-aarch64, or no rlx that uses it")
    reference = Reference(get_case_source(case))
    prompt = random_tokens(67, reference.setting("vocab_size"))
    tokens, logits = ARM.logits(get_case_artifact(case, ARM), prompt, 3)
    assert_close(logits, reference.logits(prompt + tokens[:-1]), reference.tolerance())
