"""Fault injection, input limits, and the escaping of names."""

import json
import os
import re
import resource
import signal
import struct
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save, save_file

from cases import small, write_shards
from gguf_writer import write_gguf
from graphs import Graph, normal
from hf_directories import build_hf_config, build_hf_tensors, write_hf_directory
from hf_tokenizers import TOKENIZER_FILES
from paths import RLXC, RUNNER
from rlxc import TIMEOUT_S, get_default_target, inspect, invoke_rlxc, run_rlxc
from serving import bake_reciter, wait_until

BOM = b"\xef\xbb\xbf"


def run_with_limit(resource_id, limit, *arguments):
    return subprocess.run(
        [RLXC, *map(str, arguments)],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource_id, (limit, limit)),
        timeout=TIMEOUT_S,
    )


@pytest.fixture
def old_output(tmp_path):
    """An earlier output, which must stay intact and be the only file in its directory."""
    path = tmp_path / "out/m.rlx"
    path.parent.mkdir()
    path.write_text("old")
    yield path
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "old")


def test_file_size_limit_keeps_the_old_output(get_case_source, old_output):
    arguments = [
        "bake",
        get_case_source("llama"),
        "-o",
        old_output,
        "--target",
        get_default_target(),
    ]
    result = run_with_limit(resource.RLIMIT_FSIZE, 100_000, *arguments)
    assert (result.returncode, f"{old_output}: cannot write it" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
def test_killed_bake_keeps_the_old_output(get_case_source, old_output, tmp_path, signal_number):
    ptxas = tmp_path / "ptxas"
    ptxas.write_text('#!/bin/sh\necho ", V13"\n[ "$1" = --version ] || exec sleep 600 >"$0.ran"\n')
    ptxas.chmod(0o755)
    command = [RLXC, "bake", get_case_source("llama"), "-o", old_output, "--target", "cuda:sm_80"]
    with subprocess.Popen(
        [*command, "--ptxas", ptxas],
        env={"TMPDIR": old_output.parent, "PATH": os.defpath},
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as bake:
        wait_until(lambda: ptxas.with_suffix(".ran").exists() or bake.poll() is not None)
        os.killpg(bake.pid, signal_number)
    assert bake.returncode == -signal_number


def test_closed_stdout_is_silent_and_full_stdout_is_an_error(get_case_artifact, tmp_path):
    artifact, logits = get_case_artifact("llama", get_default_target()), tmp_path / "logits.npy"
    run = ["run", artifact, "--tokens", "1", "--threads", "1"]
    reader, writer = os.pipe()
    os.close(reader)
    for status, arguments in [
        (0, ["inspect", artifact]),
        (0, [*run, "-n", "1000000", "--ctx", "1000000"]),
        (0, [*run, "-n", "5", "--logits", logits]),
        (3, ["diff", artifact, get_case_artifact("qwen2", get_default_target())]),
    ]:
        result = subprocess.run(
            [RUNNER, *arguments], stdout=writer, stderr=subprocess.PIPE, timeout=TIMEOUT_S
        )
        assert (result.returncode, re.sub(b"running .*\n", b"", result.stderr)) == (status, b"")
    assert len(np.load(logits)) == 5
    os.close(writer)
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = subprocess.run([RUNNER, "inspect", artifact], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, b"No space left" in result.stderr) == (1, True)


def test_oversized_context_reports_required_and_free_memory(get_case_artifact, backend):
    artifact = get_case_artifact("llama", backend)
    sizes = ["--batch", 4096, "--ctx", 2**24, "--device", backend.backend]
    result = invoke_rlxc("bench", artifact, *sizes, **backend.emulator(artifact))
    assert result.returncode == 1
    assert re.search(r"needs [\d.]+ .iB and .* has [\d.]+ .iB free", result.stderr.decode())


def add_length_prefix(header):
    return struct.pack("<Q", len(header)) + header


def encode_onnx_field(tag, data):
    return tag + bytes((len(data) >> shift) & 127 | 128 for shift in (0, 7, 14, 21)) + b"\0" + data


def encode_onnx_model(graph):
    return b"\x08\x08\x12\x01p" + encode_onnx_field(b"\x3a", graph)


def encode_gguf_with_many_strings():
    """The last is one too many."""
    first = struct.pack("<IQ", 8, 2**23 - 2) + (struct.pack("<Q", 1) + b"a") * (2**23 - 2)
    return encode_gguf_with_value(struct.pack("<IIQ", 9, 9, 2) + first + struct.pack("<IQ", 8, 1))


def encode_gguf_with_value(value):
    return b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + value


OVERSIZED_INPUTS = {
    "nests more than 64": lambda: ("model", b'{"nodes": ' + b"[" * 10**7),
    "than 33554432 values": lambda: ("model", b'{"nodes": [' + b"0," * 2**25),
    "than 1048576 nodes": lambda: ("model", encode_onnx_model(b"\x0a\x00" * 10**7)),
    "than 1048576 integers": lambda: (
        "model",
        encode_onnx_model(encode_onnx_field(b"\x2a", encode_onnx_field(b"\x0a", bytes(2**26)))),
    ),
    "8388609 array elements": lambda: ("model", encode_gguf_with_many_strings()),
    "array elements": lambda: ("model", encode_gguf_with_value(struct.pack("<IIQ", 9, 0, 2**40))),
    "levels of arrays": lambda: (
        "model",
        encode_gguf_with_value(b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 10**6),
    ),
    "than 4194304 values": lambda: (
        "--weights",
        add_length_prefix(b'{"a": [' + b"{}," * 2 * 10**7),
    ),
    "it nests more": lambda: (
        "--policy",
        b'{"dense": {"a": ' + b"[" * 10**6 + b"]" * 10**6 + b"}}",
    ),
    "after its last tensor": lambda: ("--weights", save({"a": normal(2)}) + b"more"),
}


@pytest.mark.parametrize("cause", OVERSIZED_INPUTS)
def test_oversized_input_is_rejected_in_bounded_memory(cause, old_output, tmp_path):
    role, data = OVERSIZED_INPUTS[cause]()
    (given := tmp_path / "given").write_bytes(data)
    graph = Graph()
    (source,) = graph.output(graph.param(normal(2), "a")).write(tmp_path)
    inputs = [given] if role == "model" else [source, role, given]
    result = run_with_limit(resource.RLIMIT_DATA, 3 * 10**8, "bake", *inputs, "-o", old_output)
    assert (result.returncode, cause in result.stderr) == (1, True), result.stderr


def test_bake_reports_out_of_memory(old_output, tmp_path):
    (given := tmp_path / "given").write_bytes(b'{"nodes": [' + b"[0]," * 10**7)
    result = run_with_limit(resource.RLIMIT_DATA, 10**8, "bake", given, "-o", old_output)
    assert (result.returncode, "out of memory" in result.stderr) == (1, True), result.stderr


def test_shard_count_may_exceed_the_soft_descriptor_limit(tmp_path):
    first, *_ = write_shards(tmp_path, small(layers=1), 100)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    subprocess.run(
        [RLXC, "bake", first, "-o", tmp_path / "m.rlx", "--target", str(get_default_target())],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, limit)),
        check=True,
    )


def test_gguf_with_nested_arrays(tmp_path):
    model = small(layers=1)
    model.metadata["general.table"] = [[1, 2], [3]]
    assert inspect(get_default_target().bake(write_gguf(tmp_path / "m", model), tmp_path / "m.rlx"))


NAME = 'a"b\\\n}*/ #error\r\x1b[2J\x9b日本%s{0}'


def assert_escaped(text):
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]|^}\*/", text, re.M)


def test_tensor_names_are_escaped(backend, tmp_path):
    x, weight = normal(2, 32), normal(32, 16)
    given, weight_name, output_name = (role + NAME for role in "xwy")
    graph = helper.make_graph(
        [helper.make_node("MatMul", [given, weight_name], [output_name], NAME)],
        NAME,
        [helper.make_tensor_value_info(given, TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info(output_name, TensorProto.FLOAT, (2, 16))],
        [numpy_helper.from_array(weight, weight_name)],
    )
    (directory := tmp_path / "my 'models' é").mkdir()
    onnx.save(helper.make_model(graph, producer_name="p"), directory / "a b.onnx")
    artifact = backend.bake(directory / "a b.onnx", directory / "a b.rlx")
    np.testing.assert_allclose(
        backend.forward(artifact, {given: x})[output_name], x @ weight, atol=1e-4
    )

    report = inspect(artifact)
    assert (report["model"]["name"], report["weights"][0]["name"]) == (NAME, weight_name)
    form = {"cpu": "mlir", "cuda": "ptx", "metal": "msl"}[backend.backend]
    for view in ([], ["--weights"], ["--routes"], ["--source", form], ["--source", "graph"]):
        assert_escaped(run_rlxc("inspect", artifact, *view).replace("\t", ""))
    other = Graph()
    other = other.output(other.activation("Neg", other.input(x))).bake(backend, tmp_path)
    assert_escaped(invoke_rlxc("diff", artifact, other).stdout.decode())
    save_file({NAME: x}, tmp_path / "in")
    files = ["--inputs", tmp_path / "in", "--outputs", tmp_path / "out"]
    message = invoke_rlxc("run", artifact, *files, **backend.emulator(artifact)).stderr.decode()
    assert "no input" in message
    assert_escaped(message)


def encode_with_bom_and_crlf(text):
    return BOM + text.replace("\n", "\r\n").encode()


def test_inputs_with_bom_and_crlf(tmp_path):
    model = small(vocabulary=300, layers=1)
    directory = write_hf_directory(
        tmp_path / "模型 1", build_hf_config(model), build_hf_tensors(model)
    )
    files = {
        "config.json": build_hf_config(model),
        "tokenizer.json": TOKENIZER_FILES["gpt-2"],
        "policy.json": {},
    }
    for name, content in files.items():
        (directory / name).write_bytes(
            encode_with_bom_and_crlf(json.dumps(content, indent=1, ensure_ascii=False))
        )
    (directory / "chat_template.jinja").write_bytes(
        encode_with_bom_and_crlf("{{ messages[0].content }}\n!\n")
    )
    artifact = get_default_target().bake(
        directory, tmp_path / "m.rlx", "--policy", directory / "policy.json"
    )
    conversation = encode_with_bom_and_crlf('{"messages":\n[{"content": "é"}]}\n').decode()
    ids = run_rlxc("tokenize", artifact, "--chat", text=conversation)
    assert ids == run_rlxc("tokenize", artifact, text="é\n!")

    graph = Graph()
    (source,) = graph.output(graph.activation("Neg", graph.input(normal(2), "вход"))).write(
        tmp_path
    )
    source.write_bytes(encode_with_bom_and_crlf("\n" + source.read_text()))
    assert (
        inspect(get_default_target().bake(source, artifact))["model"]["inputs"][0]["name"] == "вход"
    )

    strict = "{{ raise_exception('No') if messages[0].content not in ['Hello', 'Hi'] }}!"
    chat_artifact, lines = (
        bake_reciter(tmp_path, strict, "OK"),
        encode_with_bom_and_crlf("\nHi\n").decode(),
    )
    assert run_rlxc("chat", chat_artifact, "--device", "cpu", text=lines) == "OK\n"
