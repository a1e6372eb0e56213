"""The CPU back end's guarantees beyond the reference's tolerance."""

import sys

import gguf
import numpy as np
import pytest

from cases import CASES, ENCODINGS, blocks, floats, small
from generate import random_tokens, uniform
from gguf_writer import Tensor, write_gguf
from paths import BUILD
from reference import Reference, assert_close
from rlxc import invoke_rlxc, run_rlxc

QUANTISED = [name for name in ENCODINGS if "Q" in name]


@pytest.fixture
def cpu(target):
    if target.backend != "cpu":
        pytest.skip("not a CPU")
    return target


@pytest.mark.parametrize("case", ["Q4_K_M", "long-q8_0", "head-80"])
def test_logits_do_not_depend_on_thread_count(cpu, get_case_artifact, case):
    arguments = (get_case_artifact(case, cpu), random_tokens(270, 100), 4, "--temp", 0, "--threads")
    expected = cpu.logits(*arguments, 1)
    for threads in (2, 7):
        np.testing.assert_equal(cpu.logits(*arguments, threads), expected)


@pytest.mark.parametrize("case", CASES)
def test_decode_and_prefill_are_bit_identical(cpu, get_case_artifact, case):
    """The prompt ends within a span, and the sequence has several pages."""
    artifact, prompt = get_case_artifact(case, cpu), random_tokens(21, 100)
    tokens, decoded = cpu.logits(artifact, prompt, 170, "--temp", 4, "--seed", 1)
    np.testing.assert_array_equal(cpu.logits(artifact, [*prompt, *tokens[:-1]], 0)[1], decoded)


@pytest.mark.parametrize("encoding", QUANTISED)
def test_extreme_quantised_values_do_not_overflow(cpu, encoding, tmp_path):
    """The output head's input is a row of equal values, so that no product cancels another."""
    model = blocks(uniform("F32", output=encoding), ffn=32)
    for name in ("blk.0.attn_output.weight", "blk.0.ffn_down.weight"):
        floats(model, name)[:] = 0
    floats(model, "output_norm.weight")[:] = 1
    floats(model, "token_embd.weight")[:2] = [[1], [-1]]
    head, kind = model.tensors["output.weight"], gguf.GGMLQuantizationType[encoding]
    data = np.concatenate(list(head.chunks)).reshape(
        head.shape[0], -1, gguf.GGML_QUANT_SIZES[kind][1]
    )
    # The block scales are at a block's ends.
    for row, byte in enumerate((0xFF, 0x80, 0x7F, 0x00)):
        data[row::4, :, 4:-2] = byte
    model.tensors["output.weight"] = Tensor(kind, head.shape, [data.reshape(-1)])

    source = write_gguf(tmp_path / "extreme.gguf", model)
    artifact = cpu.bake(source, tmp_path / "extreme.rlx")
    for prompt in ([0], [1], [0, 1] * 7):
        assert_close(cpu.logits(artifact, prompt, 1)[1], Reference(source).logits(prompt), 1e-4)


@pytest.mark.parametrize("encoding", ["Q8_0", "Q4_K"])
def test_int8_quantisation_propagates_nan(cpu, encoding, tmp_path):
    model = blocks(uniform("F32", ffn_down=encoding), ffn=256)
    floats(model, "blk.0.ffn_up.weight")[5, 0] = np.nan
    artifact = cpu.bake(write_gguf(tmp_path / "nan.gguf", model), tmp_path / "nan.rlx")
    options = ["--device", "cpu", "--variant", cpu.variant, "--tokens", "1,2", "-n", 1]
    result = invoke_rlxc("run", artifact, *options)
    assert result.returncode == 1
    assert b"not finite" in result.stderr


def test_unused_kv_cache_is_not_resident(cpu, tmp_path):
    """A full cache would take 2 GiB."""
    model = small(heads=16, kv_heads=16, head_size=128, context=1 << 17)
    artifact = cpu.bake(write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx")
    tokens = ",".join(map(str, random_tokens(600, 100)))
    command = [BUILD / "bin/rlx", "run", artifact, "--tokens", tokens, "-n", "4"]
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    kib = int(run_rlxc("-c", measure, *command, program=sys.executable).split()[-1])
    assert kib * 1024 < artifact.stat().st_size + 200e6
