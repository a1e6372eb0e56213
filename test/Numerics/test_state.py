"""Recurrent state and sliding-window KV caches."""

import json
import sys

import numpy as np
import pytest

from cases import CASES, hybrid
from generate import random_tokens
from gguf_writer import Tensor, write_gguf
from hf_directories import build_hf_config, build_hf_tensors, write_hf_directory
from paths import BUILD, DRIVE_SEQUENCES
from random_weights import f32_tensor
from reference import Reference, assert_close
from rlxc import expect_rlxc_error, get_default_target, inspect, run_rlxc

TOKENS = random_tokens(40, 100)


def create_feeds(*lengths):
    return {"feeds": {key: random_tokens(count, 100) for key, count in enumerate(lengths) if count}}


@pytest.fixture
def run_calls(target, get_case_source, get_case_artifact, tmp_path):
    """Checks the logits of each feed, and returns each truncation's retained length."""
    if target.backend == "metal" and target.is_emulated:
        pytest.skip("the library has no emulated Metal")

    def run(case, calls):
        artifact, output = get_case_artifact(case, target), tmp_path / "logits.npy"
        environment = target.emulator(artifact).get("environment", {})
        results = run_rlxc(
            *(DRIVE_SEQUENCES, artifact, target, output),
            program=sys.executable,
            text=json.dumps(calls),
            environment=environment | {"PYTHONPATH": str(BUILD / "python")},
        )
        reference, histories, expected, retained_lengths = (
            Reference(get_case_source(case)),
            [[], [], []],
            [],
            [],
        )
        for call, result in zip(calls, json.loads(results), strict=True):
            if "keep" in call:
                del histories[call["keep"][0]][result:]
                retained_lengths.append(result)
            elif "draw" in call:
                histories[call["draw"][0]] += result
            for sequence, tokens in call.get("feeds", {}).items():
                histories[sequence] += tokens
                count = 1 if "last" in call else len(tokens)
                expected.append(reference.logits(histories[sequence])[-count:])
        assert_close(np.load(output), np.concatenate(expected), reference.tolerance())
        return retained_lengths

    return run


def test_ragged_batches_isolate_states(run_calls):
    steps = [(2, 1, 0), (1, 1, 1), (35, 2, 17), (0, 0, 1), (3, 5, 0), (16, 66, 1), (1, 1, 1)]
    run_calls("qwen35", [create_feeds(*lengths) for lengths in steps])


@pytest.mark.parametrize("case", ["Q4_K_M", "wide-window"])
def test_long_and_short_contexts_share_a_step(run_calls, case):
    steps = [(1, 1, 1), (5, 4, 7), (0, 1, 1), (1, 14, 0)]
    run_calls(
        case,
        [
            create_feeds(600, 3, 300) | {"last": True},
            *(create_feeds(*lengths) for lengths in steps),
        ],
    )


@pytest.mark.parametrize("case", ["qwen35", "gemma4-sharing"])
def test_prompts_with_only_last_logits(run_calls, case):
    steps = [(9, 0, 0), (0, 20, 0), (0, 0, 65), (40, 1, 30)]
    run_calls(case, [create_feeds(*lengths) | {"last": True} for lengths in steps])


def test_truncation_restores_a_checkpoint(run_calls):
    calls = [
        create_feeds(9, 4),
        create_feeds(5),
        {"draw": [0, 1, 4]},
        {"keep": [0, 12]},
        create_feeds(20, 1),
    ]
    calls += [
        {"draw": [0, 1, 2]},
        create_feeds(1),
        {"keep": [0, 27]},
        create_feeds(1),
        {"keep": [0, 21]},
    ]
    calls += [
        create_feeds(2),
        {"keep": [0, 20]},
        create_feeds(3),
        {"keep": [1, 0]},
        create_feeds(1, 2),
    ]
    assert run_calls("qwen35", calls) == [9, 21, 21, 0, 0]


def test_sliding_window_reuses_pages(run_calls):
    calls = [
        create_feeds(2200, 3) | {"last": True},
        {"keep": [0, 2170]},
        create_feeds(9, 1),
        create_feeds(1),
    ]
    calls += [{"draw": [0, 1, 3]}, create_feeds(1, 1), {"keep": [0, 30]}, create_feeds(5)]
    assert run_calls("wide-window", calls) == [2170, 0]


def test_a_window_bounds_the_memory_of_a_context(target, get_case_artifact):
    def get_context_bytes(context):
        (row,) = inspect(get_case_artifact("wide-window", target), "--ctx", context)["targets"]
        return row["context_bytes"]

    # A token's key and value take 1 KiB, and so does its row of rope's tables.
    assert get_context_bytes(8192) - get_context_bytes(4096) < 4096 * 1100


@pytest.fixture
def check_source(get_case_source, tmp_path):
    """Compares a source with the plain qwen35 case."""

    def compare(source):
        target, reference = get_default_target(), Reference(get_case_source("qwen35"))
        _, logits = target.logits(target.bake(source, tmp_path / "m.rlx"), TOKENS, 0)
        assert_close(logits, reference.logits(TOKENS), reference.tolerance())

    return compare


@pytest.mark.parametrize(
    ("key", "value"),
    [("attention.head_count_kv", [0, 2]), ("attention.recurrent_layers", [True, False])],
)
def test_recurrent_layer_metadata(check_source, tmp_path, key, value):
    model = hybrid()
    del model.metadata["qwen35.full_attention_interval"]
    model.metadata[f"qwen35.{key}"] = value
    check_source(write_gguf(tmp_path / "m.gguf", model))


def test_mtp_layers_are_ignored(check_source, tmp_path):
    model = hybrid()
    model.metadata |= {"qwen35.block_count": 3, "qwen35.nextn_predict_layers": 1}
    last = {name: data for name, data in model.tensors.items() if name.startswith("blk.1.")}
    model.tensors |= {name.replace("blk.1.", "blk.2."): data for name, data in last.items()}
    model.tensors["blk.2.nextn.enorm.weight"] = f32_tensor(np.ones(64))
    check_source(write_gguf(tmp_path / "m.gguf", model))


def test_fused_input_projections(check_source, tmp_path):
    model = hybrid()
    for joined, roles in {
        "attn_qkv_gate": ("attn_qkv", "attn_gate"),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    }.items():
        a, b = (model.tensors.pop(f"blk.0.{role}.weight") for role in roles)
        shape = (a.shape[0] + b.shape[0], a.shape[1])
        model.tensors[f"blk.0.{joined}.weight"] = Tensor(a.type, shape, a.chunks + b.chunks)
    check_source(write_gguf(tmp_path / "m.gguf", model))


def test_multimodal_directory(check_source, tmp_path):
    model = CASES["qwen35"]()
    text = build_hf_config(model) | {"layer_types": ["linear_attention", "full_attention"]}
    del text["full_attention_interval"]
    tensors = {
        name.replace("model.", "model.language_model."): data
        for name, data in build_hf_tensors(model).items()
    }
    other = tensors["lm_head.weight"]
    tensors |= {"model.visual.pos_embed.weight": other, "mtp.fc.weight": other}
    check_source(
        write_hf_directory(tmp_path / "m", {"model_type": "qwen3_5", "text_config": text}, tensors)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"delta_size": 48}, "the head size 48 must be 32, 64, 96 or 128"),
        ({"delta_heads": 3}, "a multiple of the key head count 2"),
        ({"settings": {"ssm.conv_kernel": 3}}, "'blk.0.ssm_conv1d.weight' is [256, 4]"),
        ({"settings": {"nextn_predict_layers": 2}}, "is 2 of 2 blocks"),
        ({"settings": {"attention.recurrent_layers": [True] * 3}}, "3 elements for 2 layers"),
    ],
)
def test_invalid_metadata(tmp_path, changes, message):
    source = write_gguf(tmp_path / "m.gguf", hybrid(**changes))
    assert message in expect_rlxc_error("bake", source, "-o", tmp_path / "m.rlx")
