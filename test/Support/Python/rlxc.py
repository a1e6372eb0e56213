"""Runs rlxc as a subprocess, for each target of a default artifact."""

import functools
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from bake_cache import bake_with_cache, get_cache_directory
from cases import small
from gguf_writer import write_gguf
from paths import BUILD, RLXC, RUNNER

# A hang must fail its test, not the whole run.
TIMEOUT_S = 600


def invoke_rlxc(*arguments, environment=None, text="", program=None):
    """`text` is standard input. Guard bytes are on."""
    default_program = RLXC if {"bake", "--version", "completion"} & set(arguments[:1]) else RUNNER
    return subprocess.run(
        [program or default_program, *map(str, arguments)],
        input=text.encode(),
        capture_output=True,
        env=os.environ | {"RLX_GUARDS": "1"} | (environment or {}),
        timeout=TIMEOUT_S,
    )


def run_rlxc(*arguments, **options):
    """Returns standard output."""
    result = invoke_rlxc(*arguments, **options)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout.decode()


def expect_rlxc_error(*arguments, **options):
    """Returns the one-line message of a command that must fail."""
    result = invoke_rlxc(*arguments, **options)
    message = result.stderr.decode(errors="replace")
    assert (result.returncode, result.stdout) == (1, b""), message
    assert message.count("\n") == 1, message
    return message


def bake(source, artifact, *options):
    run_rlxc("bake", source, "-o", artifact, *options)
    return artifact


def inspect(artifact, *options):
    return json.loads(run_rlxc("inspect", artifact, "--json", *options))


@dataclass(frozen=True)
class Target:
    backend: str
    variant: str
    # Why this machine cannot run it. Empty if it can.
    obstacle: str

    def __str__(self):
        return f"{self.backend}:{self.variant}"

    @property
    def is_emulated(self):
        return bool(self.obstacle) and self.backend != "cpu"

    def skip_unless_runnable(self):
        if self.obstacle and not self.is_emulated:
            pytest.skip(self.obstacle)

    def bake(self, source, artifact, *options):
        """Uses the bake cache. Tests of baking itself call the function `bake`."""
        # The CUDA emulator reads only PTX.
        ptxas = ["--ptxas", "none"] if self.is_emulated else []
        return bake_with_cache(bake, source, artifact, "--target", self, *ptxas, *options)

    def emulator(self, artifact, **switches):
        """The keyword arguments that make `invoke_rlxc` run on an emulated GPU."""
        if not self.is_emulated:
            return {}
        switches |= {
            "SM": self.variant.removeprefix("sm_").removesuffix("a"),
            "CACHE": get_cache_directory(),
        }
        environment = {f"RLX_EMULATOR_{name}": str(value) for name, value in switches.items()}
        return {
            "environment": environment | {"LD_LIBRARY_PATH": str(BUILD / "emulator")},
            "program": BUILD / "emulator/rlx" if self.backend == "metal" else RUNNER,
        }

    def run(self, artifact, *options, reverse=False):
        """Returns standard output. `reverse` changes the order of an emulated GPU's warps."""
        arguments = ["run", artifact, "--device", self.backend, "--variant", self.variant]
        return run_rlxc(*arguments, *options, **self.emulator(artifact, REVERSE=int(reverse)))

    def forward(self, artifact, inputs, *options):
        """The outputs of a general graph."""
        input_path, output_path = artifact.with_suffix(".in"), artifact.with_suffix(".out")
        save_file({name: np.array(value, order="C") for name, value in inputs.items()}, input_path)
        self.run(artifact, "--inputs", input_path, "--outputs", output_path, *options)
        return load_file(output_path)

    def generate(self, artifact, prompt, count, *options, **keywords):
        """The tokens that follow `prompt`, for a model without a vocabulary."""
        tokens = ",".join(map(str, prompt))
        return json.loads(self.run(artifact, "--tokens", tokens, "-n", count, *options, **keywords))

    def logits(self, artifact, prompt, count, *options, **keywords):
        """The same, and the logits of each token that was fed."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "logits.npy")
            tokens = self.generate(artifact, prompt, count, "--logits", path, *options, **keywords)
            return tokens, np.load(path)


@functools.cache
def list_targets():
    """The targets of a default artifact, so that a new one is tested without a change here."""
    with tempfile.TemporaryDirectory() as directory:
        source = write_gguf(Path(directory, "probe.gguf"), small(layers=1))
        artifact = bake_with_cache(bake, source, Path(directory, "probe.rlx"), "--ptxas", "none")
        rows = inspect(artifact, "--host")["targets"]
    return [Target(row["backend"], row["variant"], row["obstacle"]) for row in rows]


def list_backend_targets():
    """One target per back end, for behaviour that all its variants share."""
    runnable_first = sorted(list_targets(), key=lambda target: bool(target.obstacle))
    return [
        next(t for t in runnable_first if t.backend == name)
        for name in sorted({t.backend for t in runnable_first})
    ]


def get_default_target():
    """One target, for behaviour that no back end affects."""
    return min(list_targets(), key=lambda target: (bool(target.obstacle), target.backend))
