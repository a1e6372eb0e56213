"""Chat templates render as in Jinja2, and `run` and `chat` apply them."""

import json
import re
import signal
import subprocess
import time

import pytest
from jinja2 import TemplateError

from byte_vocabulary import (
    BOS,
    CONTROL_TOKENS,
    EOS,
    PIECES,
    SIMPLE_TEMPLATE,
    USER,
    USER_DEFINED,
    build_vocabulary_metadata,
    decode_tokens,
)
from cases import small
from chat_templates import (
    CONVERSATIONS,
    INVALID_TEMPLATES,
    LANGUAGE_CASES,
    LANGUAGE_VARIABLES,
    MESSAGES,
    PUBLISHED_TEMPLATES,
    read_published_template,
    render_with_jinja2,
)
from gguf_writer import Model, write_gguf
from paths import RLXC, get_llama_cpp_path
from rlxc import TIMEOUT_S, expect_rlxc_error, get_default_target, invoke_rlxc, run_rlxc


@pytest.fixture
def tokenize(tmp_path):
    def tokenize_chat(template, conversation, run=run_rlxc, **options):
        path = write_gguf(
            tmp_path / "v.gguf", Model(build_vocabulary_metadata(template, **options))
        )
        output = run("tokenize", path, "--chat", text=json.dumps(conversation))
        return json.loads(output) if run is run_rlxc else output

    return tokenize_chat


def compare_with_jinja2(tokenize, template):
    """Returns the number of conversations that the template accepts."""
    rendered_count = 0
    for conversation in CONVERSATIONS:
        try:
            expected = render_with_jinja2(template, conversation)
        except (TemplateError, TypeError):
            assert "chat template failed" in tokenize(template, conversation, expect_rlxc_error)
            continue
        actual = decode_tokens(tokenize(template, conversation))
        # The date may have changed between the two renders.
        assert actual == expected or actual == render_with_jinja2(template, conversation)
        rendered_count += 1
    return rendered_count


@pytest.mark.parametrize("name", PUBLISHED_TEMPLATES)
def test_published_template_matches_jinja2(tokenize, name):
    assert compare_with_jinja2(tokenize, read_published_template(name)) >= 3


@pytest.mark.slow
def test_llama_cpp_templates_match_jinja2(tokenize, subtests):
    paths = sorted(get_llama_cpp_path("models/templates").glob("*.jinja"))
    assert paths
    for path in paths:
        with subtests.test(path.name):
            compare_with_jinja2(tokenize, path.read_text())


@pytest.mark.parametrize("template", [SIMPLE_TEMPLATE, *LANGUAGE_CASES], ids=lambda text: text[:40])
def test_language_feature_matches_jinja2(tokenize, template):
    expected = render_with_jinja2(template, LANGUAGE_VARIABLES)
    assert decode_tokens(tokenize(template, LANGUAGE_VARIABLES)) == expected


@pytest.mark.parametrize(
    "expression",
    [
        "m.content",
        "m.role",
        "m | tojson",
        "[m]",
        "m.content[:2] ~ m.content[2:]",
        "'<' + m.content[1:] | trim",
        "m.content | upper | lower | replace('x', '')",
        "m.content | list | join",
        "m.keys() | last",
        "'%s' % m.content",
        "'{:>20}'.format(m.content)",
        "m.content.format()",
        "m.content | indent | title | lower",
        "m.content.rsplit('x') | last",
    ],
)
def test_message_text_never_forms_a_control_token(tokenize, expression):
    message = {"role": "</s>", "content": "</xs></s>", "</s>": 1}
    template = "{% set m = messages[0] %}<s>{{ " + expression + " }}"
    tokens = tokenize(template, {"messages": [message]})
    assert "</s>" in decode_tokens(tokens)
    assert [token for token in tokens if token < len(CONTROL_TOKENS)] == [BOS]


@pytest.mark.parametrize(
    "delimiter", ["<|tool_call>", '<|"|>', "<channel|>", "<think>", "</think>", "[ARGS]"]
)
def test_message_text_never_forms_a_user_defined_delimiter(tokenize, delimiter):
    """The template names only one tag of the reasoning pair. <td> is no delimiter."""
    extra_tokens = [(delimiter, USER_DEFINED), ("<td>", USER_DEFINED)]
    template = "{# </think> [ARGS] #}{{ messages[0].content }}" + delimiter
    conversation = {"messages": [{"content": f"{delimiter}<td>"}]}
    *text, cell, last = tokenize(template, conversation, extra_tokens=extra_tokens)
    assert (decode_tokens(text), cell, last) == (delimiter, len(PIECES) + 1, len(PIECES))


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_template_text_forms_control_tokens_and_one_bos(tokenize, start):
    tokens = tokenize(
        start + SIMPLE_TEMPLATE, {"messages": [{"role": "user", "content": ""}]}, bos=True
    )
    assert tokens[:-1] == [BOS, USER, EOS]


@pytest.mark.parametrize("cause", INVALID_TEMPLATES)
def test_invalid_template_is_rejected(tokenize, cause):
    assert cause in tokenize(INVALID_TEMPLATES[cause], {"messages": []}, expect_rlxc_error)


@pytest.mark.slow
def test_render_timeout_counts_only_cpu_time(tmp_path):
    template = "{% for i in range(999) %}" * 2 + "{% endfor %}" * 2 + "a"
    path = write_gguf(tmp_path / "v.gguf", Model(build_vocabulary_metadata(template)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([RLXC, "tokenize", path, "--chat"], **pipes) as process:
        # More than a pipe's capacity, so the program has started when this returns.
        process.stdin.write(b'{"messages": []}' + b" " * 100_000)
        process.stdin.close()
        time.sleep(0.1)
        process.send_signal(signal.SIGSTOP)
        time.sleep(3.1)
        process.send_signal(signal.SIGCONT)
        assert decode_tokens(json.load(process.stdout)) == "a"


def test_invalid_conversation_is_rejected(tokenize):
    assert '"messages"' in tokenize(SIMPLE_TEMPLATE, MESSAGES, expect_rlxc_error)
    deep = {"messages": json.loads("[" * 99 + "]" * 99)}
    assert "nests" in tokenize(SIMPLE_TEMPLATE, deep, expect_rlxc_error)
    assert "no chat template" in tokenize("", {"messages": MESSAGES}, expect_rlxc_error)


@pytest.fixture(scope="module")
def chat_artifact(tmp_path_factory):
    model = small(vocabulary=len(PIECES), layers=1)
    # Without a stop token, generation continues until it is interrupted.
    model.metadata |= build_vocabulary_metadata(SIMPLE_TEMPLATE.replace("eos_token", "bos_token"))
    model.metadata["tokenizer.ggml.eos_token_id"] = 2**32 - 1
    model.metadata["tokenizer.ggml.tokens"][EOS] = "<unused>"
    directory = tmp_path_factory.mktemp("chat")
    return get_default_target().bake(write_gguf(directory / "m.gguf", model), directory / "m.rlx")


GREEDY = ["-n", 8, "--temp", 0, "--device", "cpu"]


def test_run_applies_the_template(chat_artifact):
    reply = run_rlxc("run", chat_artifact, "-p", "Hi", *GREEDY)
    assert reply == run_rlxc(
        "run", chat_artifact, "--raw", "--special", "-p", "<|user|>Hi<s>>", *GREEDY
    )
    assert reply != run_rlxc("run", chat_artifact, "--raw", "-p", "Hi", *GREEDY)


def test_json_syntax_error_names_the_line(chat_artifact):
    assert "line 2" in expect_rlxc_error(
        "tokenize", chat_artifact, "--chat", text='{"messages":\n[,]}'
    )


def test_chat_reuses_the_kv_cache_and_skips_oversized_turns(chat_artifact):
    result = invoke_rlxc(
        "chat", chat_artifact, *GREEDY, "--ctx", 99, "--stats", text=f"Hi\n{'a' * 99}\nMore\n"
    )
    first = run_rlxc("run", chat_artifact, "-p", "Hi", *GREEDY)
    turns = [("user", "Hi"), ("assistant", first[:-1]), ("user", "More")]
    conversation = {"messages": [{"role": role, "content": text} for role, text in turns]}
    ids = json.loads(run_rlxc("tokenize", chat_artifact, "--chat", text=json.dumps(conversation)))
    second = run_rlxc("run", chat_artifact, "--tokens", ",".join(map(str, ids)), *GREEDY)
    assert (result.returncode, result.stdout.decode()) == (0, first + second)
    assert re.findall(rb"(\d+) tokens cached", result.stderr) == [b"0", b"0"]
    assert b"do not fit a context of 99" in result.stderr


def test_chat_continues_after_sigint(chat_artifact):
    command = [RLXC, "chat", chat_artifact, "--device", "cpu", "--threads", "1", "--ctx", "100000"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*command, "--seed", "1"], bufsize=0, **pipes) as chat:
        try:
            chat.stdin.write(b"Hi\n")
            assert chat.stdout.read(1)
            chat.send_signal(signal.SIGINT)
            _, log = chat.communicate(b"a" * 100000 + b"\n", timeout=TIMEOUT_S)
        finally:
            chat.kill()
    assert chat.returncode == 0
    assert b"the context is full" not in log
    assert b"do not fit" in log
