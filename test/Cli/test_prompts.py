"""Prompts, messages and option values are used in full or rejected."""

import contextlib
import json
import os
import pty
import re
import select
import subprocess
import termios

import numpy as np
import pytest

from byte_vocabulary import PIECES, build_vocabulary_metadata
from cases import small
from gguf_writer import write_gguf
from paths import RUNNER
from rlxc import TIMEOUT_S, expect_rlxc_error, get_default_target, invoke_rlxc, run_rlxc

# The prompt is the last message, one token for each byte.
TEMPLATE = "{{ messages[-1].content }}"


def bake_with_template(directory, template):
    model = small(vocabulary=len(PIECES), layers=1, context=16384)
    model.metadata |= build_vocabulary_metadata(template)
    return get_default_target().bake(write_gguf(directory / "m.gguf", model), directory / "m.rlx")


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    return bake_with_template(tmp_path_factory.mktemp("prompts"), TEMPLATE)


@pytest.fixture(scope="module")
def conversation_artifact(tmp_path_factory):
    """The prompt is every message but the assistant's."""
    template = "{% for m in messages if m.role != 'assistant' %}{{ m.content }}{% endfor %}"
    return bake_with_template(tmp_path_factory.mktemp("conversation"), template)


@pytest.mark.parametrize("text", ["é\nb", "é\nb\n", "\ufeffé\r\nb\r\n"])
def test_stdin_and_file_give_the_same_prompt_as_the_flag(artifact, tmp_path, text):
    def get_logits(*options, **keywords):
        run_rlxc("run", artifact, "-n", 0, "--logits", tmp_path / "l.npy", *options, **keywords)
        return np.load(tmp_path / "l.npy")

    (tmp_path / "prompt").write_bytes(text.encode())
    expected = get_logits("-p", "é\nb", text="unused")
    assert len(expected) == 4
    np.testing.assert_array_equal(get_logits(text=text), expected)
    np.testing.assert_array_equal(get_logits("-f", tmp_path / "prompt"), expected)


def test_unreadable_prompt_file_is_rejected(artifact, tmp_path):
    (tmp_path / "utf16").write_text("Hello", encoding="utf-16")
    for name, cause in [("utf16", "UTF-16"), ("absent", "No such file"), (".", "Is a directory")]:
        assert cause in expect_rlxc_error("run", artifact, "-f", tmp_path / name)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("bake a -o b --quant=4", "--quant: this flag takes no value"),
        ("bake a -o b --quant=Q4_K_M", "--quant: this flag takes no value"),
        ("bake a -o b --no-fold=2", "this flag takes no value"),
        ("run a --raw=2", "--raw: this flag takes no value"),
        ("bake a -o b --policy ''", "--policy: the value is empty"),
        ("run a --logits ''", "--logits: the value is empty"),
        ("run a --tokens ''", "--tokens"),
        ("run a --seed -1", "--seed"),
        ("run a --outputs b --seed 1", "excludes"),
        ("run a --raw --system x", "excludes"),
        ("run a --regex x --grammar b", "at most 1"),
        ("run a --regex x --tokens 1", "excludes"),
        ("run a -p x -f b", "at most 1"),
    ],
)
def test_value_that_would_be_ignored_is_a_usage_error(arguments, expected):
    result = invoke_rlxc(*(word.strip("'") for word in arguments.split()))
    assert result.returncode == 2
    assert expected in result.stderr.decode()


def test_leading_zeros_are_decimal(get_case_artifact):
    artifact, target = get_case_artifact("llama", get_default_target()), get_default_target()
    tokens = target.generate(artifact, ["010", "09"], "010", "--temp", 0)
    assert tokens == target.generate(artifact, [10, 9], 10, "--temp", 0)


def test_repetition_penalty_follows_transformers(get_case_artifact, backend):
    artifact, prompt, penalty = get_case_artifact("llama", backend), [1, 2, 2, 3], 3
    options = ["--temp", 0, "--repetition-penalty", penalty]
    tokens, logits = backend.logits(artifact, prompt, 12, *options)
    assert tokens != logits[len(prompt) - 1 :].argmax(axis=1).tolist()
    for index, row in enumerate(logits[len(prompt) - 1 :]):
        seen = prompt + tokens[:index]
        row[seen] = np.where(row[seen] < 0, row[seen] * penalty, row[seen] / penalty)
        assert tokens[index] == row.argmax()
    assert backend.generate(artifact, prompt, 12, *options) == tokens


def test_recommended_repetition_penalty_is_the_default(tmp_path):
    model, target = small(layers=1), get_default_target()
    model.metadata["general.sampling.penalty_repeat"] = 3.0
    artifact = target.bake(write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx")
    sampling = json.loads(run_rlxc("inspect", artifact, "--json"))["model"]["sampling"]
    assert sampling["repetition_penalty"] == 3
    default, explicit, disabled = (
        target.generate(artifact, [1, 2], 30, "--temp", 0, *options)
        for options in ([], ["--repetition-penalty", 3], ["--repetition-penalty", 1])
    )
    assert default == explicit != disabled


class Terminal:
    """The user's side of a pseudo-terminal."""

    def __init__(self, descriptor):
        self.descriptor, self.output = descriptor, b""
        os.set_blocking(descriptor, False)

    def type_and_wait(self, data, pattern):
        """Sends `data`, and reads until the output since then matches `pattern`."""
        self.output = b""
        while data or not re.search(pattern, self.output, re.S):
            writers = [self.descriptor] if data else []
            readable, writable, _ = select.select([self.descriptor], writers, [], TIMEOUT_S)
            assert readable or writable
            if readable:
                self.output += os.read(self.descriptor, 1 << 16)
            if writable:
                with contextlib.suppress(BlockingIOError):
                    data = data[os.write(self.descriptor, data) :]
        return [int(a) + int(b) for a, b in re.findall(rb"(\d+) tokens cached, (\d+)", self.output)]


@contextlib.contextmanager
def start_terminal_chat(artifact, *options):
    """Also checks that Ctrl-D ends the chat and restores the terminal."""
    parent, child = pty.openpty()
    original_settings = termios.tcgetattr(child)
    options = ["-n", "1", "--stats", "--device", "cpu", "--threads", "1", *options]
    with subprocess.Popen(
        ["setsid", "--ctty", RUNNER, "chat", artifact, *options],
        stdin=child,
        stdout=subprocess.DEVNULL,
        stderr=child,
        env=os.environ | {"LC_ALL": "C", "TERM": "dumb"},
    ) as chat:
        try:
            terminal = Terminal(parent)
            terminal.type_and_wait(b"", b"> $")
            yield terminal
            os.write(parent, b"\x04")
            assert chat.wait(TIMEOUT_S) == 0
        finally:
            chat.kill()
    assert termios.tcgetattr(child) == original_settings
    os.close(parent)
    os.close(child)


AFTER_REPLY = rb"cached, \d+ new.*> $"


def test_chat_on_a_terminal_reads_long_lines_and_edits(artifact):
    with start_terminal_chat(artifact) as terminal:
        # The second line arrives while the first is being answered.
        lines = ("a" * 5000 + "\té\n" + "b" * 6000 + "\n").encode()
        assert terminal.type_and_wait(lines, b"cached.*" + AFTER_REPLY) == [5003, 6000]
        assert terminal.type_and_wait(b"abcd\x7f\n", AFTER_REPLY) == [3]
        # Ctrl-P recalls the previous line.
        assert terminal.type_and_wait(b"\x10\n", AFTER_REPLY) == [3]
        # A bracketed paste is one message, in which Ctrl-A is text. Alt-Enter breaks the line.
        paste = "\x1b[200~é\r\r\x01b\x1b[201~c\x1b\rd\r".encode()
        assert terminal.type_and_wait(paste, AFTER_REPLY) == [9]
        # Ctrl-C may arrive before the editor waits for the next key.
        for _ in range(50):
            terminal.type_and_wait(b"discarded", b"discarded")
            terminal.type_and_wait(b"\x03", b"> $")
        assert terminal.type_and_wait(b"z\n", AFTER_REPLY) == [1]


def test_chat_commands(conversation_artifact):
    with start_terminal_chat(conversation_artifact, "--system", "123") as terminal:
        for command, confirmation, message, expected_length in [
            (b"/help", b"/clear", b"ab", 5),
            (b"/system  1 3 5", b"is set", b"c", 8),
            (b"/clear", b"cleared", b"/usr", 9),
            (b"/system", b"removed", b"/clear it", 13),
        ]:
            assert terminal.type_and_wait(command + b"\n", confirmation + b".*> $") == []
            assert terminal.type_and_wait(message + b"\n", AFTER_REPLY) == [expected_length]
    piped = invoke_rlxc("chat", conversation_artifact, "-n", 1, "--stats", text="/clear\n")
    assert b"0 tokens cached, 6 new" in piped.stderr


def test_run_system_message(conversation_artifact, trained_artifact):
    options = ["-n", 1, "--stats", "-p", "ab", "--system", "123"]
    assert b"prefill: 5 tokens" in invoke_rlxc("run", conversation_artifact, *options).stderr
    assert "no chat template" in expect_rlxc_error("run", trained_artifact, *options)
