"""Each parser under libFuzzer: its seeds alone, unless `tools/dev fuzz` gives it time."""

import ctypes
import dataclasses
import json
import os
import re
import subprocess
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import save

from byte_vocabulary import PIECES, SIMPLE_TEMPLATE, build_vocabulary_metadata
from cases import FAMILIES, SMALL, small, write_shards
from chat_templates import (
    INVALID_TEMPLATES,
    LANGUAGE_CASES,
    MESSAGES,
    SYSTEM_MESSAGE,
    TOOL_MESSAGES,
    TOOLS,
)
from gguf_writer import write_gguf
from graph_ops import GROUPS
from graphs import Graph, normal
from hf_directories import build_hf_config, build_hf_tensors
from hf_tokenizers import TOKENIZER_FILES, write_model_directory
from json_schemas import PATTERNS, generate_schemas
from moe_cases import MOE_CASES, convert_expert_tensors, write_moe_directory
from onnx_cases import DOCUMENTED_OPS, list_standard_cases, to_array
from paths import BUILD, SHARED
from random_weights import ENCODINGS, RandomWeights
from rlxc import TIMEOUT_S, get_default_target

FUZZER = os.environ.get("RLX_TEST_FUZZER", BUILD / "bin/rlx-fuzz")
SECONDS = int(os.environ.get("RLX_TEST_FUZZ_SECONDS", "0"))
TINY = {"layers": 1, "width": 4, "ffn": 4, "heads": 1, "kv_heads": 1, "head_size": 16}


def write_chat_model(directory, **shape):
    model = small(vocabulary=len(PIECES), **shape)
    model.metadata |= build_vocabulary_metadata(
        "{# <tool_call> </think> #}{{ tools | tojson }}" + SIMPLE_TEMPLATE
    )
    return write_gguf(directory / "chat.gguf", model)


def build_small_graph():
    graph = Graph()
    x = graph.matmul(graph.input(normal(2, 3)), graph.transpose(graph.constant(normal(4, 3))))
    x = graph.binary("Add", x, graph.expand(graph.param(normal(4)), (2, 4)))
    x = graph.gather(graph.activation("Tanh", x), graph.constant(np.int32([1, 0])))
    x = graph.add("Softmax", [x], x.value, axis=-1)
    mean = x.value.mean(-1, keepdims=True)
    return graph.output(graph.add("Reduce", [x], mean, op="Mean", axes=[-1], keep_dim=True), "y")


def generate_graphs(directory):
    """One for each op that the tests have, with only the nodes that it needs."""
    yield build_small_graph().write(directory)[0].read_text()
    graph = Graph()
    for group in GROUPS:
        group(graph, graph.input)
    placeholder = normal(2)
    graph.output(graph.add("RngNormal", [], placeholder, mean=1, scale=2, key=5))
    logits, fields = graph.input(normal(2, 5)), {"top_k": 2, "top_p": 0.5, "temperature": 1}
    graph.output(graph.add("Sample", [logits], placeholder, seed=3, **fields))
    for name in (name for name, encoding in ENCODINGS.items() if not encoding.is_float):
        blocks = np.concatenate(RandomWeights(0).matrix(name, 1, 256, 1).chunks)
        operands = [graph.input(normal(1, 128)), graph.constant(blocks)]
        scheme = "Gguf" + name.replace("_K", "K")
        graph.output(graph.add("DequantMatMul", operands, placeholder[None], scheme=scheme))

    def find_dependencies(index):
        return {index}.union(*map(find_dependencies, graph.nodes[index]["inputs"]))

    for output in graph.outputs:
        dependencies = sorted(find_dependencies(output))
        nodes = [
            node
            | {
                "id": dependencies.index(index),
                "inputs": list(map(dependencies.index, node["inputs"])),
            }
            for index in dependencies
            for node in [graph.nodes[index]]
        ]
        yield json.dumps({"nodes": nodes, "outputs": [len(dependencies) - 1]}, separators=",:")


def build_narrow_models(cases):
    """Builds the models with no more weights than the fuzzer supplies."""
    with mock.patch("cases.SMALL", dataclasses.replace(SMALL, width=16, ffn=16, vocabulary=4)):
        return [make() for make in cases]


def generate_gguf_headers(directory):
    """For every architecture, encoding and kind of vocabulary."""
    models = build_narrow_models(
        [*FAMILIES.values(), MOE_CASES["among-all"], *[MOE_CASES["mixtral"]] * 3]
    )
    models[-1].tensors |= convert_expert_tensors(
        models[-1], "apart", "blk.0.ffn_{}.{}.weight".format
    )
    models[-2].tensors |= convert_expert_tensors(
        models[-2], "merged", "blk.0.ffn_{}_exps.weight".format
    )
    models += [small(name, **TINY | {"width": 256, "vocabulary": 4}) for name in ENCODINGS]
    for kind, mark in [("llama", "\u2581"), ("gpt2", "\u0120"), ("gemma4", "\u2581")]:
        keys = {"model": kind, "pre": "llama-bpe", "merges": [f"{mark} a"], "eot_token_id": 2}
        keys |= {"tokens": ["<unk>", "<s>", "</s>", "<0x0A>", "[x]", mark, "a", f"{mark}a"]}
        keys |= {"token_type": [2, 3, 3, 6, 4, 1, 1, 1], "scores": [-1.0] * 8, "bos_token_id": 1}
        models.append(small(vocabulary=8, **TINY))
        models[-1].metadata |= {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        models[-1].metadata |= {"general.sampling.top_p": 0.5, "general.alignment": 32}
    for model in models:
        sizes = [sum(map(len, tensor.chunks)) for tensor in model.tensors.values()]
        whole = write_gguf(directory / "m.gguf", model).read_bytes()
        yield whole[: -sum(size + -size % 32 for size in sizes)]
    yield write_shards(directory, small(vocabulary=4, **TINY), 2)[0].read_bytes()


def generate_directories(directory):
    def describe_tensors(tensors):
        return {name: {"dtype": each[0], "shape": each[1]} for name, each in tensors.items()}

    gpt2 = small(architecture="gpt2", context=4, vocabulary=4, **TINY | {"width": 16})
    models = [*build_narrow_models(FAMILIES.values()), gpt2]
    pairs = [
        (build_hf_config(model), describe_tensors(build_hf_tensors(model))) for model in models
    ]
    for config, tensors in list(pairs):
        if config["model_type"] == "bitnet":
            online = {"linear_class": "autobitlinear", "quantization_mode": "online"}
            packed = dict(tensors)
            for name in (name for name in tensors if "_proj" in name):
                rows, columns = tensors[name]["shape"]
                packed[name] = {"dtype": "U8", "shape": [rows // 4, columns]}
                packed[f"{name}_scale"] = {"dtype": "BF16", "shape": [1]}
            for kind, each in [(online, tensors), ({}, packed)]:
                kind["quant_method"] = "bitnet"
                pairs.append((config | {"quantization_config": kind}, each))
        elif config["model_type"] == "gemma4_text":
            text = config | {"per_layer_config": {"1": {"head_dim": config["global_head_dim"]}}}
            renamed = {f"language_model.{name}": each for name, each in tensors.items()}
            pairs.append(({"model_type": "gemma4", "text_config": text}, renamed))
    for case, form in [("mixtral", "apart"), ("among-all", "merged")]:
        (path,) = build_narrow_models([partial(write_moe_directory, directory / case, case, form)])
        weights = (path / "model.safetensors").read_bytes()
        tensors = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")])
        del tensors["__metadata__"]
        pairs.append((json.loads((path / "config.json").read_text()), tensors))
    return ("\0".join(json.dumps(part, separators=",:") for part in pair) for pair in pairs)


def generate_onnx_models(_):
    """The standard's cases, with every operand but the first known."""
    for case in list_standard_cases():
        graph = onnx.GraphProto()
        graph.CopyFrom(case.model.graph)
        for info, value in zip(graph.input[1:], case.data_sets[0][0][1:], strict=True):
            graph.initializer.append(numpy_helper.from_array(to_array(value), info.name))
        del graph.input[1:]
        if graph.node[0].op_type in DOCUMENTED_OPS and graph.ByteSize() < 1000:
            yield helper.make_model(graph, producer_name="p").SerializeToString()


def generate_artifacts(directory):
    yield build_small_graph().bake(get_default_target(), directory, "--strip-sources").read_bytes()
    source = write_chat_model(directory, layers=1, width=32, ffn=32)
    yield get_default_target().bake(source, directory / "bpe.rlx", "--strip-sources").read_bytes()


def generate_plans(directory):
    """Yields every compressed section, the plan among them."""
    zstd, buffer = ctypes.CDLL("libzstd.so.1"), ctypes.create_string_buffer(1 << 16)
    for artifact in generate_artifacts(directory):
        for found in re.finditer(rb"\x28\xb5\x2f\xfd", artifact):
            frame = artifact[found.start() :]
            size = zstd.ZSTD_findFrameCompressedSize(frame, len(frame))
            if size > 0 and (size := zstd.ZSTD_decompress(buffer, len(buffer), frame, size)) > 0:
                yield buffer.raw[:size]


def generate_templates(_):
    yield from (SIMPLE_TEMPLATE, *LANGUAGE_CASES)
    yield from (text[:200] for cause, text in INVALID_TEMPLATES.items() if cause != "timeout")
    yield from (path.read_text() for path in SHARED.glob("data/chat-templates/*.jinja"))


def generate_texts(directory):
    list(generate_artifacts(directory))
    steps = [{"type": "NFC"}, TOKENIZER_FILES["llama-2"]["normalizer"]]
    nfc_tokenizer = TOKENIZER_FILES["llama-2"] | {
        "normalizer": {"type": "Sequence", "normalizers": steps}
    }
    pieces = write_model_directory(directory, {"tokenizer.json": nfc_tokenizer})
    get_default_target().bake(pieces, directory / "pieces.rlx")
    return ["<s> A tale's 123 ab~~ <tool>", " ée\u0301\u0323日本🙂\r\n\n  ", b"\xff\xe6\x97"]


def generate_requests(directory):
    list(generate_artifacts(directory))
    defaults = {"stop": ["a", "bc"], "n": 2, "seed": 1, "top_k": 3, "max_tokens": 9, "stream": True}
    parts = {"role": "user", "content": [{"type": "text", "text": "a"}]}
    chat = {
        "messages": [SYSTEM_MESSAGE, *MESSAGES, *TOOL_MESSAGES, parts],
        "tools": TOOLS,
        "logprobs": True,
    }
    named = {"tool_choice": {"type": "function", "function": {"name": "weather"}}}
    options = {"stream_options": {"include_usage": True}, "chat_template_kwargs": {"a": 1}}
    sampling = {"logit_bias": [["a", False]], "min_tokens": 1, "stop_token_ids": [5]}
    continued = {"messages": MESSAGES[:2], "continue_final_message": True}
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": '"\ud83d"'}
    result = {"type": "function_call_output", "call_id": "a", "output": "b"}
    items = [parts, {"type": "reasoning", "summary": parts["content"]}, call, result]
    tools = [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c"}]}]
    blocks = [{"type": "thinking", "thinking": "a"}, {"type": "tool_use", "id": "a", "name": "f"}]
    blocks += [{"type": "tool_result", "tool_use_id": "a", "content": parts["content"]}]
    turns = {"messages": [{"role": "user", "content": blocks}], "tools": [{"name": "f"}]}
    bodies = [
        ("/v1/completions", defaults | {"prompt": ["é", [5]], "logprobs": 2}),
        ("/v1/completions", sampling | {"prompt": "é", "logprobs": 2, "echo": True}),
        ("/v1/chat/completions", chat | named),
        ("/v1/chat/completions", defaults | chat | options),
        ("/v1/chat/completions", continued),
        ("/v1/responses", {"input": items, "tools": tools, "top_logprobs": 1}),
        ("/v1/responses", {"input": "a", "text": {"format": {"type": "text"}}, "stream": True}),
        ("/v1/messages", turns | {"system": "a", "stop_sequences": ["a"]}),
        ("/v1/messages/count_tokens", turns | {"tool_choice": {"type": "any"}}),
        ("/api/chat", chat | {"think": "low", "stream": False}),
        ("/api/generate", {"prompt": "a", "format": "json", "options": {"num_predict": 2}}),
        ("/api/show", {"model": "m"}),
        ("/tokenize", {"content": "é", "with_pieces": True}),
        ("/detokenize", {"tokens": [1, 200]}),
    ]
    return (f"{path}\n{json.dumps(body)}" for path, body in bodies)


HTTP_REQUESTS = [
    "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "GET / HTTP/1.0\r\n\r\n",
    "\r\nGET http://a/v1/models/a%2Fb?c HTTP/1.0\r\nAuthorization: Bearer key\r\n\r\n",
    "POST / HTTP/1.1\r\nHost: [::1]\r\nOrigin: http://[::1]\r\nContent-Length: 2\r\n\r\n{}",
    "POST / HTTP/1.1\r\nx-api-key: key\r\nTransfer-Encoding: chunked\r\n\r\n"
    "2;a=b\r\n{}\r\n0\r\nTrailer: a\r\n\r\n",
]
OUTPUTS = [
    '<think>\na\n</think>\nb <tool_call>{"name": "f", "arguments": {"a": "\\""}}</tool_call>',
    '<|channel>thought\na<channel|><|tool_call>call:f{a:<|"|>b<|"|>,"c":[1,{d:None}]}<tool_call|>',
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{}\n```",  # noqa: RUF001
    "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter><parameter=b>[1]</parameter></function>",
    '[TOOL_CALLS][{"name": "f", "arguments": "{}"}]',
    '[TOOL_CALLS]f[CALL_ID]1[ARGS]{"a": 1}',
    ' {"name": "f", "parameters": {}}; {"name": "f"}',
]
GRAMMARS = [
    '# A list\nroot ::= item ("," item)*\nitem ::= [a-c]{1,2} | "(" root ")" | "\\u00e9" .',
    'root ::= [^\\n"]+ ("a" | "")? Regex("b{2,}")',
]
# Each fuzz target, and the function that generates its seeds in a directory.
PARSERS = {
    "gguf": ("header", generate_gguf_headers),
    "directory": ("directory", generate_directories),
    "graph": ("import", generate_graphs),
    "onnx": ("import", generate_onnx_models),
    "safetensors": (
        "tensors",
        lambda _: [save({"a": normal(2, 3), "b": np.int8([1])}, {"c": "d"})],
    ),
    "tokenizer": ("tokenizer", lambda _: map(json.dumps, TOKENIZER_FILES.values())),
    "text": ("text", generate_texts),
    "artifact": ("artifact", generate_artifacts),
    "plan": ("plan", generate_plans),
    "template": ("template", generate_templates),
    "request": ("request", generate_requests),
    "http": ("http", lambda _: HTTP_REQUESTS),
    "schema": ("schema", lambda _: map(json.dumps, generate_schemas(20))),
    "regex": ("regex", lambda _: PATTERNS),
    "ebnf": ("ebnf", lambda _: GRAMMARS),
    "reply": ("reply", lambda _: OUTPUTS),
}


@pytest.mark.parametrize("name", PARSERS)
def test_parser(name, tmp_path):
    target, make_seeds = PARSERS[name]
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for index, seed in enumerate(make_seeds(tmp_path)):
        Path(corpus, str(index)).write_bytes(seed.encode() if isinstance(seed, str) else seed)
    seeds = len(list(corpus.iterdir()))
    extent = f"-max_total_time={SECONDS}" if SECONDS else "-runs=0"
    result = subprocess.run(
        [FUZZER, f"--target={target}", extent, "-timeout=30", "-malloc_limit_mb=1000", corpus],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        errors="replace",
        # LLVM's libraries are not instrumented, and would not undo what its headers poison.
        env=os.environ | {"ASAN_OPTIONS": "allow_user_poisoning=0:quarantine_size_mb=32"},
        timeout=SECONDS + TIMEOUT_S,
    )
    print(*re.findall(r"^(?:#\d+\s+DONE|Done ).*", result.stderr, re.M), sep="\n")
    assert result.returncode == 0, f"in {tmp_path}:\n{result.stderr[-6000:]}"
    assert int(re.search(r"accepted (\d+)", result.stderr)[1]) >= seeds / 3 > 0
