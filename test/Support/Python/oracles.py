"""Independent implementations to compare with: transformers, llama.cpp and its converter.

They live in their own environment, because transformers pins other versions of the tests'
packages. One worker process serves all tests, so that PyTorch is imported once.
"""

import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from paths import BUILD, PEER, ROOT, get_llama_cpp_path

ENVIRONMENT = Path(os.environ.get("RLX_TEST_ORACLES", BUILD / "oracles"))
LLAMA_CPP_LIBRARIES = Path(PEER or ENVIRONMENT / "lib")


@functools.cache
def start_worker():
    python = ENVIRONMENT / "bin/python"
    if not python.exists():
        pytest.skip(f"there is no {python}; `tools/dev test` installs it with micromamba")
    variables = {
        "PYTHONPATH": str(ROOT / "tools/bench"),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "OMP_NUM_THREADS": "1",
        # BitNet's layers would otherwise invoke a C++ compiler.
        "TORCHDYNAMO_DISABLE": "1",
    }
    # The worker exits when this process does, at the end of its input.
    return subprocess.Popen(
        [python, Path(__file__).with_name("oracle_worker.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
    )


def call_worker(*arguments):
    worker = start_worker()
    print(json.dumps(arguments, default=str), file=worker.stdin, flush=True)
    reply = worker.stdout.readline()
    if not reply:
        start_worker.cache_clear()
        pytest.fail(f"the oracle exited with status {worker.wait()}")
    if error := json.loads(reply):
        pytest.fail(error, pytrace=False)


def fetch_logits(*arguments):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "logits.npy")
        call_worker(*arguments, path)
        return np.load(path)


def compute_transformers_logits(directory, tokens):
    return fetch_logits("compute_transformers_logits", directory, tokens)


def compute_llama_cpp_logits(model_path, prompt, continuation=()):
    """`prompt` is one batch, and `continuation` is decoded token by token."""
    return fetch_logits(
        "compute_llama_cpp_logits", LLAMA_CPP_LIBRARIES, model_path, prompt, continuation
    )


def create_transformers_model(directory, config):
    call_worker("create_model", directory, config)
    return directory


def resave_with_transformers(directory, output_directory):
    """Loads the directory as a causal language model, and saves it again."""
    call_worker("resave_model", directory, output_directory)
    return output_directory


def convert_with_llama_cpp(directory, path, *options):
    arguments = [directory, "--outfile", path, "--outtype", "f32", *options]
    call_worker("convert_to_gguf", get_llama_cpp_path(""), *arguments)
    return path
