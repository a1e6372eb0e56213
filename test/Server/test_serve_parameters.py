"""`rlx serve`: the parameters of OpenAI's API, and those that llama.cpp and vLLM add."""

import json
import re

import numpy as np
import openai
import pytest

from byte_vocabulary import EOS, PIECES, SIMPLE_TEMPLATE, USER
from chat_templates import TOOL_CALL, TOOLS
from generate import random_tokens
from rlxc import get_default_target
from serving import HELLO, bake_reciter, chat, start_server

REASONING, CONTENT = "No end here.", "It is so, the end of it."
FIM_TOKENS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
# It allows one system message, trims messages, and cannot switch reasoning off.
TEMPLATE = """{# <tool_call> </think> #}{{ reasoning_effort }}{% for m in messages %}
{% if m.role == 'system' and (strict or not loop.first) %}{{ raise_exception('No') }}{% endif %}
{{ '<|' + m.role + '|>' + m.content | trim }}
{%- for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}{{ eos_token }}
{%- endfor %}{% if add_generation_prompt %}<think> {% endif %}"""
SCHEMA = {
    "type": "object",
    "properties": {"unit": {"enum": ["C", "F"]}},
    "required": ["unit"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    text, directory = f"{REASONING}</think>{CONTENT}", tmp_path_factory.mktemp("reciter")
    tool_use = {"tokenizer.chat_template.tool_use": "{{ tools[0].function.name }}" + TEMPLATE}
    artifact = bake_reciter(directory, TEMPLATE, text, 4, [*FIM_TOKENS, "</think>"], tool_use)
    with start_server(artifact, "--ctx", 512) as started:
        yield started


def get_content(server, **fields):
    return chat(server, extra_body=fields).choices[0].message.content


def test_parameters_that_change_nothing_are_accepted(server):
    fields = {"length_penalty": 1, "min_tokens": 0, "stop_token_ids": [], "stop": [""], "n": 1.0}
    fields |= {"store": True, "cache_prompt": True, "keep_alive": "5m", "verbosity": "low"}
    fields |= {"max_tokens": 10**12, "n_predict": -1, "top_k": -1, "mirostat": 0, "typical_p": 1.0}
    fields |= {"grammar": "", "tools": [{"type": "web_search"}], "novel": {"a": [1]}}
    assert get_content(server, **fields) == CONTENT


def test_max_tokens_is_limited_to_the_context(server):
    assert server.complete([5] * 500, 16384).usage.completion_tokens == 12
    assert server.complete([5] * 500, -1).usage.completion_tokens == 12
    assert (
        server.complete([5] * 600, 1, extra_body={"truncate_prompt_tokens": 7}).usage.prompt_tokens
        == 7
    )


def test_seed_of_minus_one_is_random(server):
    texts = {server.complete([5], 20, seed=-1, temperature=99).choices[0].text for _ in range(2)}
    assert len(texts) == 2


def test_stop_strings_apply_only_to_content(server):
    message = chat(server, stop=["end"]).choices[0].message
    assert (message.reasoning_content, message.content) == (REASONING, "It is so, the ")
    assert get_content(server, stop="end", include_stop_str_in_output=True) == "It is so, the end"


def test_token_restrictions(server):
    def complete(**fields):
        answer = server.complete([5], 40, extra_body=fields)
        return answer.choices[0].text, answer.usage.completion_tokens

    text, count = complete()
    assert text == REASONING + CONTENT
    assert complete(skip_special_tokens=False)[0] == f"{REASONING}</think>{CONTENT}"
    assert complete(stop_token_ids=[len(PIECES) + 5]) == (REASONING[:4], 2)
    assert complete(min_tokens=count - 1) == (text, count)
    assert complete(min_tokens=count)[1] > count
    assert complete(logit_bias=[[EOS, False]])[1] == 40
    assert complete(allowed_token_ids=[PIECES.index(b"z")]) == ("z" * 40, 40)
    assert complete(logit_bias=[["z", 100]]) == ("z" * 40, 40)


def test_raw_prompt_forms_control_tokens(server):
    def get_tokens(prompt, **fields):
        answer = server.complete(prompt, 0, echo=True, logprobs=0, extra_body=fields)
        return answer.choices[0].logprobs.tokens

    assert get_tokens("<|fim_prefix|>a") == ["<|fim_prefix|>", "a"]
    assert get_tokens("<s>", special=False) == ["<", "s", ">"]
    assert server.complete("ab", 1, suffix="<s>").usage.prompt_tokens == 3 + 5


def test_echo(server):
    (choice,) = server.complete("é<s>a", 1, echo=True, logprobs=1).choices
    assert choice.text == "é<s>a" + REASONING[:4]
    assert choice.logprobs.tokens == [r"bytes:\xc3", r"bytes:\xa9", "<s>", "a", REASONING[:4]]
    assert choice.logprobs.text_offset == [0, 0, 1, 4, 5]
    chunks = server.complete([USER], 1, echo=True, stream=True)
    assert [chunk.choices[0].text for chunk in chunks] == ["<|user|>", REASONING[:4]]


def test_prompt_logprobs_match_logits(get_case_artifact):
    artifact, prompt = get_case_artifact("llama", get_default_target()), random_tokens(300, 101)
    logits = get_default_target().logits(artifact, prompt, 0)[1]
    rows = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    with start_server(artifact) as server:
        server.complete(prompt, 1)
        answer = server.complete([prompt, prompt[:1]], 1, echo=True, logprobs=1)
    first, *others = answer.choices[0].logprobs.token_logprobs
    assert first is None
    np.testing.assert_allclose(others, [*rows[range(299), prompt[1:]], rows[-1].max()], atol=0.02)
    top = [max(entry.values()) for entry in answer.choices[0].logprobs.top_logprobs[1:]]
    np.testing.assert_allclose(top, rows.max(axis=1), atol=0.02)
    assert len(answer.choices[1].logprobs.tokens) == 2


def create_messages(*roles):
    return [{"role": role, "content": str(index)} for index, role in enumerate(roles)]


def test_system_messages_that_the_template_rejects(server):
    def render(*roles, **variables):
        text = server.render_prompt(
            messages=create_messages(*roles), chat_template_kwargs=variables
        )
        return text.removesuffix("</s><think> ")

    assert render("system", "developer", "user") == "<|system|>0\n\n1</s><|user|>2"
    assert render("system", "user", "system") == "<|system|>0</s><|user|>1\n\n2"
    assert render("system", "user", strict=True) == "<|user|>0\n\n1"


@pytest.mark.parametrize("arguments", ['{"city": "Os', "[1]"])
def test_malformed_arguments_in_history(server, arguments):
    call = TOOL_CALL | {"function": {"name": "no such tool", "arguments": arguments}}
    prompt = server.render_prompt(messages=[{"role": "assistant", "tool_calls": [call]}])
    assert json.dumps({"name": "no such tool", "arguments": {"INVALID_JSON": arguments}}) in prompt


def test_lone_surrogate_becomes_a_replacement_character(server):
    messages = [{"role": "tool", "content": "\ud83d a\ude42 \ud83d🙂 \\ud83d"}]
    assert "\ufffd a\ufffd \ufffd🙂 \\ud83d" in server.render_prompt(messages=messages)


def test_tool_use_template_is_selected_by_tools(server):
    assert server.render_prompt(messages=HELLO, tools=TOOLS) == "weather" + server.render_prompt(
        messages=HELLO
    )


def test_reasoning_effort_reaches_the_template(server):
    assert server.render_prompt(messages=HELLO, reasoning_effort="low").startswith("low<|user|>")
    prompt = server.render_prompt(messages=HELLO, reasoning_effort="none")
    assert prompt.endswith("<think> \n</think>\n\n")
    assert not hasattr(
        chat(server, reasoning_effort="none").choices[0].message, "reasoning_content"
    )


def test_final_assistant_message_is_continued(server, tmp_path):
    messages = [*HELLO, {"role": "assistant", "content": "It </s> "}]
    fields = {"messages": messages, "continue_final_message": True}
    assert server.render_prompt(**fields).endswith("<|assistant|>It </s>")
    assert server.post_json("/tokenize", fields)["tokens"].count(EOS) == 1
    assert get_content(server, **fields) == REASONING + CONTENT
    with start_server(bake_reciter(tmp_path, SIMPLE_TEMPLATE, "Hi")) as untrimmed:
        messages[-1]["prefix"] = True
        assert untrimmed.render_prompt(messages=messages).endswith("<|assistant|>It </s> ")


def test_tokenize_and_detokenize(server):
    tokens = [USER, *(PIECES.index(bytes([byte])) for byte in "é".encode())]
    for key in ("content", "prompt"):
        answer = server.post_json("/tokenize", {key: "<|user|>é"})
        assert answer == {"count": 3, "max_model_len": 512, "tokens": tokens}
    fields = {"content": "<s>é", "parse_special": False, "with_pieces": True}
    pieces = [entry["piece"] for entry in server.post_json("/tokenize", fields)["tokens"]]
    assert pieces == ["<", "s", ">", [0xC3], [0xA9]]
    answer = server.post_json("/detokenize", {"tokens": tokens})
    assert answer == {"content": "<|user|>é", "prompt": "<|user|>é"}
    assert server.send_request("/detokenize", {"tokens": [10**6]})[0] == 400


UNIT_PATTERN = r'\{\s*"unit"\s*:\s*"[CF]"\s*\}'
CONSTRAINTS = [
    ({"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}, UNIT_PATTERN),
    ({"response_format": {"type": "json_object", "schema": SCHEMA}}, UNIT_PATTERN),
    ({"json_schema": SCHEMA}, UNIT_PATTERN),
    ({"structured_outputs": {"json": json.dumps(SCHEMA)}}, UNIT_PATTERN),
    ({"guided_choice": ['a"\n', "é"]}, 'a"\n|é'),
    ({"grammar": 'root ::= "x" [0-9]'}, r"x\d"),
    ({"structured_outputs": {"regex": "[ab]{3}"}}, "[ab]{3}"),
]


@pytest.mark.parametrize(("fields", "pattern"), CONSTRAINTS, ids=range(len(CONSTRAINTS)))
def test_constraint_starts_after_reasoning(server, fields, pattern):
    message = chat(server, seed=1, extra_body=fields).choices[0].message
    assert message.reasoning_content == REASONING
    assert re.fullmatch(pattern, message.content.strip(" "))
    for choice in server.complete([5], 200, n=2, temperature=1, extra_body=fields).choices:
        assert re.fullmatch(pattern, choice.text)


def test_schema_that_cannot_be_enforced_is_rejected(server):
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        get_content(server, json_schema=schema)


def test_forced_call_matches_its_schema(server):
    function = {"name": "convert", "parameters": SCHEMA, "strict": True}
    tools = [*TOOLS, {"type": "function", "function": function}]
    choice = {"type": "function", "function": {"name": "convert"}}
    answer = chat(server, tools=tools, tool_choice=choice, seed=1, parallel_tool_calls=False)
    (call,) = answer.choices[0].message.tool_calls
    assert call.function.name == "convert"
    assert re.fullmatch(UNIT_PATTERN, call.function.arguments)
