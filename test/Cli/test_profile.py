"""The bytes that a profile reports for each kernel, against the expected memory traffic."""

import json

import numpy as np
import pytest

from cases import HYBRID, SHARING, SMALL, hybrid, small
from generate import random_tokens
from gguf_writer import write_gguf
from graphs import Graph, normal
from rlxc import get_default_target, invoke_rlxc

# Of one position's key and value, in f16.
KV_BYTES_PER_POSITION = 2 * SMALL.kv_heads * SMALL.head_size * 2


def read_trace_steps(trace):
    """Each step's dispatches. A step's first kernel, which looks up its tokens, runs once."""
    events = [event for event in json.loads(trace.read_text()) if event["cat"] != "prepare"]
    steps = []
    for event in events:
        if event["name"] == events[0]["name"]:
            steps.append([])
        steps[-1].append(event["args"])
    return steps


def profile_model(target, model, directory, prompt, count):
    artifact = target.bake(write_gguf(directory / "m.gguf", model), directory / "m.rlx")
    target.generate(artifact, random_tokens(prompt, 100), count, "--trace", directory / "trace")
    return read_trace_steps(directory / "trace")


def get_state_bytes(step, label):
    return [
        event["state_bytes"] for event in step if event["label"] == label and event["state_bytes"]
    ]


def test_gather_and_expert_bytes(backend, tmp_path):
    model = small(layers=2, experts=4, experts_used=2, tied=True)
    prompt, token = profile_model(backend, model, tmp_path, 7, 2)
    for step, tokens, experts in ((prompt, 7, 4), (token, 1, 2)):
        assert step[0]["weight_bytes"] == tokens * SMALL.width * 4
        # A cosine and a sine for each pair.
        assert step[0]["state_bytes"] == tokens * SMALL.head_size * 4
        (down,) = (event for event in step if event["label"] == "blk.0.ffn_down_exps.weight")
        assert down["weight_bytes"] == experts * SMALL.ffn * SMALL.width * 4


def test_attention_kv_bytes(backend, tmp_path):
    # Every other layer has a window, and the rest have heads of twice the size.
    steps, window = profile_model(backend, small(**SHARING), tmp_path, 40, 4), SHARING["window"]
    # In the layers that share a cache, only the prompt's last token has a query.
    expected = [[40, 2 * 40, window, 2 * 40], *([window, 2 * n] * 2 for n in (41, 42, 43))]
    actual = [get_state_bytes(step, "attention") for step in steps]
    assert actual == (KV_BYTES_PER_POSITION * np.array(expected)).tolist()
    assert get_state_bytes(steps[0], "kv_store") == [
        40 * KV_BYTES_PER_POSITION,
        2 * 40 * KV_BYTES_PER_POSITION,
    ]


def test_recurrent_state_bytes(backend, tmp_path):
    size, heads, key_heads = (HYBRID[f"delta_{name}"] for name in ("size", "heads", "key_heads"))
    matrices, last_inputs = heads * size * size, 3 * (2 * key_heads + heads) * size
    _, token = profile_model(backend, hybrid(), tmp_path, 1, 2)
    assert get_state_bytes(token, "delta") == [2 * 4 * (matrices + last_inputs)]


def add_two_gathers(graph, table):
    first, second = (graph.input(np.int32(rows)) for rows in ([4, 9], [0, 30]))
    return graph.binary("Add", graph.gather(table, first), graph.gather(table, second))


def add_column_gather(graph, table):
    return graph.gather(table, graph.input(np.arange(3, dtype=np.int32)), axis=1)


def add_row_slice(graph, table):
    rows = graph.add("Narrow", [table], table.value[5:7], axis=0, start=5, len=2)
    return graph.binary("Add", rows, graph.input(normal(2, 32)))


@pytest.mark.parametrize(
    ("read", "values"),
    [(add_two_gathers, 4 * 32), (add_column_gather, 3 * 50), (add_row_slice, 2 * 32)],
)
@pytest.mark.parametrize(("kind", "key"), [("weight", "weight_bytes"), ("param", "state_bytes")])
def test_partial_table_read_bytes(read, values, kind, key, tmp_path):
    graph = Graph()
    graph.output(read(graph, getattr(graph, kind)(normal(50, 32))))
    artifact = graph.bake(get_default_target(), tmp_path, "--no-fold", "--no-hoist")
    graph.run(get_default_target(), artifact, "--trace", tmp_path / "trace")
    events = json.loads((tmp_path / "trace").read_text())
    assert sum(event["args"][key] for event in events) == 4 * values


def test_profile_table_sums_over_sequences(get_case_artifact):
    options = ["-p", 0, "-n", 1, "-r", 1, "--depth", 199, "--batch", 2, "--device", "cpu"]
    log = invoke_rlxc(
        "bench", get_case_artifact("head-128", get_default_target()), *options, "--profile"
    ).stderr
    rows = {words[0]: words for words in map(str.split, log.decode().splitlines()) if words}
    (attention,) = (words for name, words in rows.items() if name.startswith("attention"))
    assert attention[5] == f"{2 * 200 * 2 * SMALL.kv_heads * 128 * 2 / 1e6:.2f}"
    assert ["-", "-", "stage"] in [words[5:] for words in rows.values()]
