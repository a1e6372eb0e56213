"""The flags and outputs of the commands that run a model."""

import json
import re
import subprocess

import numpy as np
import pytest

from paths import BUILD, DEMO_MODEL, RLXC, ROOT, RUNNER
from reference import kl_divergence
from rlxc import expect_rlxc_error, get_default_target, inspect, invoke_rlxc, run_rlxc

STORY = "One day, Tom and his dog went to the park. They saw a big red ball under a tree. " * 4


@pytest.fixture
def artifact(get_case_artifact):
    return get_case_artifact("llama", get_default_target())


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "frobnicate",
        "run",
        "run a -p x --tokens 1",
        "run a --tokens 1,x",
        "run a --tokens 4294967297",
        "run a -n -1",
        "run a --top-p 2",
        "run a --device tpu",
        "bake a",
        "bake a -o b --meta novalue",
        "inspect a --kernel k",
    ],
)
def test_usage_errors(arguments):
    result = invoke_rlxc(*arguments.split())
    assert (result.returncode, result.stdout) == (2, b"")


def test_seed_determines_the_tokens(artifact):
    def generate(*options):
        return get_default_target().generate(artifact, [1, 2], 30, "--temp", 2, *options)

    assert generate("--seed", 5) == generate("--seed", 5, "--threads", 3) != generate("--seed", 6)
    assert generate() != generate()


def test_logits_row_count(artifact):
    for count, rows in {0: 3, 1: 3, 5: 7}.items():
        tokens, logits = get_default_target().logits(artifact, [1, 2, 3], count, "--temp", 0)
        assert logits.shape == (rows, 101)
        assert tokens == logits[2 : 2 + count].argmax(axis=1).tolist()


def test_context_overflow_is_an_error(artifact):
    assert len(get_default_target().generate(artifact, [1, 2, 3], 6, "--ctx", 8)) == 6
    result = invoke_rlxc("run", artifact, "--tokens", "1,2,3", "-n", 7, "--ctx", 8)
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"9 tokens do not fit a context of 8" in result.stderr
    assert "no tokenizer" in expect_rlxc_error("run", artifact, "-p", "text")


def test_generation_stops_at_a_full_context(trained_artifact):
    result = invoke_rlxc("run", trained_artifact, "-p", "Once upon a time", "--temp", 0, "--ctx", 8)
    assert (result.returncode, result.stdout) == (0, b" the day before\n")
    assert b"the context is full" in result.stderr


def test_bench_traces_decode_without_prefill(artifact, tmp_path):
    options = ["-p", 0, "-n", 3, "-r", 2, "--depth", 70, "--batch", 2, "--json"]
    result = invoke_rlxc("bench", artifact, *options, "--trace", tmp_path / "trace.json")
    report = json.loads(result.stdout)
    assert report["prefill_tokens_per_s"] == 0
    assert report["decode_tokens_per_s"] == pytest.approx(np.median(report["decode_runs"]))
    assert b": 6 steps" in result.stderr
    events = json.loads((tmp_path / "trace.json").read_text())
    assert sum("blk.1.ffn_down" in event["args"]["label"] for event in events) >= 6
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_bench_restores_the_depth_of_recurrent_sequences(get_case_artifact):
    """A step ends within the second sequence, so their checkpoints differ."""
    options = ["-p", 0, "-n", 2, "-r", 2, "--depth", 300, "--batch", 3, "--json"]
    report = run_rlxc("bench", get_case_artifact("qwen35", get_default_target()), *options)
    assert len(json.loads(report)["decode_runs"]) == 2


def test_cuda_graph_recovers_from_a_failed_capture(get_case_artifact, target):
    if not target.is_emulated or target.backend != "cuda":
        pytest.skip("only the CUDA emulator injects failures")
    options = ["run", get_case_artifact("llama", target), "--tokens", "1,2", "-n", 14, "--seed", 1]
    expected, failing = (
        invoke_rlxc(
            *options,
            "--stats",
            environment={
                "LD_LIBRARY_PATH": str(BUILD / "emulator"),
                "RLX_EMULATOR_FAIL_CAPTURES": failures,
            },
        )
        for failures in "01"
    )
    assert expected.stdout == failing.stdout
    assert re.search(rb"graphs: 1 live, 0 failed .* 1 captures, 1 failures", failing.stderr)


@pytest.mark.parametrize("path", [[], ["--decode"]], ids=["prefill", "decode"])
def test_perplexity_scores_the_second_half_of_each_window(trained_artifact, tmp_path, path):
    (tmp_path / "text").write_text(STORY + "\n")
    tokens = json.loads(run_rlxc("tokenize", trained_artifact, text=STORY))
    losses = []
    for window in np.reshape(tokens[: len(tokens) // 32 * 32], (-1, 32)):
        window[0] = tokens[0]
        logits = compute_logits(trained_artifact, window, tmp_path)[16:31]
        losses += list(np.logaddexp.reduce(logits, axis=1) - logits[range(15), window[17:]])
    options = ["-f", tmp_path / "text", "--ctx", 32, "--json", *path]
    report = json.loads(run_rlxc("perplexity", trained_artifact, *options))
    assert report["scored_tokens"] == len(losses)
    assert report["perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=2e-3)
    # What `llama-perplexity -c 32` prints for this text.
    figures = report["perplexity"], report["perplexity_error"]
    assert figures == pytest.approx((133.0949, 54.46953), rel=5e-3)
    assert "do not fill a window" in expect_rlxc_error(
        "perplexity", trained_artifact, "-f", tmp_path / "text"
    )


def compute_logits(artifact, tokens, directory):
    ids = ",".join(map(str, tokens))
    run_rlxc("run", artifact, "--tokens", ids, "-n", 0, "--logits", directory / "logits.npy")
    return np.load(directory / "logits.npy").astype(np.float64)


def test_divergence_from_a_reference(trained_artifact, tmp_path):
    source = bytearray(DEMO_MODEL.read_bytes())
    norm = invoke_rlxc("inspect", trained_artifact, "--dump-weight", "output_norm.weight").stdout
    offset = source.index(norm)
    source[offset : offset + len(norm)] = (np.frombuffer(norm, np.float32) / 2).tobytes()
    (tmp_path / "flat.gguf").write_bytes(source)
    flat = get_default_target().bake(tmp_path / "flat.gguf", tmp_path / "flat.rlx")

    (tmp_path / "text").write_text(STORY)
    options = ["-f", tmp_path / "text", "--ctx", 64, "--chunks", 1, "--json"]
    report = json.loads(run_rlxc("perplexity", flat, *options, "--reference", trained_artifact))
    window = json.loads(run_rlxc("tokenize", trained_artifact, text=STORY))[:63]
    expected = kl_divergence(
        *(compute_logits(model, window, tmp_path)[32:] for model in (trained_artifact, flat))
    )
    assert report["kl_divergence"] == pytest.approx(expected, rel=2e-3)
    # Halving every logit keeps their order.
    assert report["same_top_token"] == 1


@pytest.mark.parametrize(
    ("line", "expected"),
    [("rlxc ba", "bake"), ("rlxc run --top", "--top-k --top-p"), ("rlxc run --device cu", "cuda")],
)
def test_completion(line, expected):
    words = line.split()
    script = f'COMP_WORDS=({line}) COMP_CWORD={len(words) - 1}; _rlxc; echo "${{COMPREPLY[*]}}"'
    shell = ["bash", "-c", run_rlxc("completion", "bash") + script]
    assert subprocess.check_output(shell, text=True).strip() == expected


def test_every_flag_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    flags = set(re.findall(r"--[a-z-]+", run_rlxc("completion", "bash")))
    assert not flags - set(re.findall(r"--[a-z-]+", manual))


def test_rlx_is_rlxc_without_bake(artifact):
    rlx = RLXC.with_name("rlx")
    assert json.loads(subprocess.check_output([rlx, "inspect", artifact, "--json"])) == inspect(
        artifact
    )
    result = subprocess.run([rlx, "bake", "a", "-o", "b"], capture_output=True)
    assert (result.returncode, b"`rlxc bake`" in result.stderr) == (2, True)


def test_each_command_has_valid_examples():
    for command in re.findall(r"^  ([a-z]+)  ", run_rlxc("--help"), re.M):
        text, examples = run_rlxc(command, "--help", program=RUNNER).split("Examples:\n")
        assert re.match(f"  rlxc? {command} ", examples)
        assert all(flag in text for flag in re.findall(r" (--?[a-z-]+)", examples))
