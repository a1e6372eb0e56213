"""Starts `rlx serve`, and makes models for it."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import time

import openai
from prometheus_client.parser import text_string_to_metric_families

from byte_vocabulary import (
    CONTROL,
    EOS,
    NORMAL,
    PIECES,
    build_vocabulary_metadata,
    encode_token_text,
)
from cases import floats, small
from gguf_writer import write_gguf
from paths import RUNNER
from rlxc import TIMEOUT_S, get_default_target

HELLO = [{"role": "user", "content": "Hello"}]
JSON_HEADERS = {"Content-Type": "application/json"}


# It runs longer than any test.
ENDLESS_REQUEST = {"prompt": [1], "max_tokens": 900_000, "ignore_eos": True}


def create_client(port, key="none", **options):
    return openai.OpenAI(
        base_url=f"http://127.0.0.1:{port}/v1", api_key=key, max_retries=0, **options
    )


def chat(server, messages=HELLO, **options):
    """Returns the non-streamed response, after checking that the streamed one equals it."""
    options |= {"model": "m", "messages": messages}
    client = create_client(server.port, _strict_response_validation=True)
    whole = client.chat.completions.create(**options)
    chunks = list(
        client.chat.completions.create(
            **options, stream=True, stream_options={"include_usage": True}
        )
    )
    parts = [chunk.choices[0] for chunk in chunks[:-1]]
    (choice,) = whole.choices
    for field in ("content", "reasoning_content"):
        streamed = "".join(getattr(part.delta, field, None) or "" for part in parts)
        assert streamed == (getattr(choice.message, field, None) or "")
    calls = [call.function.to_dict() for part in parts for call in part.delta.tool_calls or []]
    assert calls == [call.function.to_dict() for call in choice.message.tool_calls or []]
    assert parts[0].delta.role == "assistant"
    assert [part.finish_reason for part in parts if part.finish_reason] == [choice.finish_reason]
    assert chunks[-1].usage.total_tokens == whole.usage.total_tokens
    return whole


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Server:
    def __init__(self, process):
        self.process = process
        log = ""
        while not (address := re.search(r"^serving .*:(\d+)$", log, re.M)):
            line = process.stderr.readline()
            assert line, log
            log += line
        self.port = int(address[1])
        self.client = create_client(self.port)

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S)

    def start_completion(self, body):
        """Sends a completion request, and returns its connection without reading from it."""
        connection = self.connect()
        connection.request("POST", "/v1/completions", json.dumps(body), JSON_HEADERS)
        return connection

    def open_socket(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT_S)

    def post_json(self, path, body):
        status, text = self.send_request(path, body)
        assert status == 200, text
        return json.loads(text)

    def render_prompt(self, **body):
        """The text of the prompt for a body of /v1/chat/completions."""
        tokens = self.post_json("/tokenize", body)["tokens"]
        return self.post_json("/detokenize", {"tokens": tokens})["content"]

    def stop(self):
        """Returns the log since the start-up lines."""
        self.process.terminate()
        return self.process.stderr.read()

    def send_request(self, path, body=None, headers=JSON_HEADERS):
        """Returns the status and the body."""
        if isinstance(body, dict):
            body = json.dumps(body)
        with contextlib.closing(self.connect()) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def complete(self, prompt, count, **options):
        options = {"temperature": 0, "extra_body": {"ignore_eos": True}} | options
        return self.client.completions.create(model="m", prompt=prompt, max_tokens=count, **options)

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.send_request("/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if (s.name, s.labels) == (f"rlx_{name}", labels))


@contextlib.contextmanager
def start_server(artifact, *options, environment=None, program=RUNNER, limits=()):
    device = [] if "--device" in options else ["--device", "cpu"]
    command = [program, "serve", artifact, "--port", 0, "--threads", 1, *device, *options]
    with subprocess.Popen(
        list(map(str, ["prlimit", *limits, *command] if limits else command)),
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (environment or {}),
    ) as process:
        try:
            yield Server(process)
            process.terminate()
            assert process.wait(TIMEOUT_S) in (0, 1), process.stderr.read()
        finally:
            process.kill()


def split_into_tokens(text, size, control_tokens):
    """Pieces of about `size` bytes that all differ, except for the control tokens."""
    pieces = []
    for part in re.split(f"({'|'.join(map(re.escape, control_tokens)) or '$^'})", text):
        if part in control_tokens:
            pieces.append(part)
            continue
        rest = part.encode()
        while rest:
            length = size
            # A prompt could end in a single remaining byte.
            while length + 1 == len(rest) or (
                rest[:length] in pieces + PIECES and length < len(rest)
            ):
                length += 1
            pieces.append(rest[:length])
            rest = rest[length:]
    return pieces


def bake_reciter(directory, template, text, size=7, control_tokens=(), other_metadata=None):
    """A model that generates `text` after any prompt."""
    pieces = split_into_tokens(text, size, control_tokens)
    # Text encodes to the first token that matches, so a prompt has none of the scripted ones.
    extra_tokens = [
        (piece, CONTROL) if piece in control_tokens else (encode_token_text(piece), NORMAL)
        for piece in [*control_tokens, *pieces]
    ]
    metadata = build_vocabulary_metadata(template, extra_tokens=extra_tokens)

    # The layer's output is zero, so each token alone determines the next.
    first, count = len(PIECES) + len(control_tokens), len(pieces)
    model = small(vocabulary=first + count, layers=1, width=128, tied=False)
    model.metadata |= metadata | (other_metadata or {})
    for name in ("token_embd", "output", "blk.0.attn_output", "blk.0.ffn_down"):
        floats(model, f"{name}.weight")[:] = 0
    floats(model, "output_norm.weight")[:] = 1
    floats(model, "token_embd.weight")[:first, 0] = 1
    for state, token in enumerate([*range(first, first + count), EOS]):
        floats(model, "output.weight")[token, state] = 4
        if token != EOS:
            floats(model, "token_embd.weight")[token, state + 1] = 1
    return get_default_target().bake(write_gguf(directory / "m.gguf", model), directory / "m.rlx")
