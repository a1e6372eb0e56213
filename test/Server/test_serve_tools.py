"""Tool calls and reasoning, as the published templates write them."""

import json
import re

import openai
import pytest

from byte_vocabulary import SIMPLE_TEMPLATE
from chat_templates import (
    PUBLISHED_TEMPLATES,
    TOOL_CALL,
    TOOLS,
    read_published_template,
    render_with_jinja2,
)
from serving import HELLO, bake_reciter, chat, start_server

# As pydantic writes schemas, with values that look like another type or like markup.
PARAMETERS = {
    "type": "object",
    "$defs": {"Grade": {"enum": ["1", "2"]}},
    "properties": {
        "city": {"type": "string"},
        "zip": {"type": "string"},
        "code": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "unit": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "size": {"type": ["string", "integer"]},
        "grade": {"$ref": "#/$defs/Grade"},
        "days": {"type": "array", "items": {"type": "integer"}},
    },
}
ARGUMENTS = {
    "city": ' Zürich "a\\n": {,]\n</parameter> </tool_call>```\n',
    "zip": "8001",
    "code": "12",
    "unit": None,
    "size": 3,
    "grade": "2",
    "days": [1, -2],
    "Area": {"r": 2.5e-07, "in it": [{"a": ""}, {}]},
    "hot": False,
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}
CLOCK = {"type": "function", "function": {"name": "the-time.now"}}
CALLS = [("weather", ARGUMENTS), ("the-time.now", {})]
SYSTEM = {"role": "system", "content": "You may call weather."}
REASONING = "Hm, a\n\nthought."

# The text before and after the assistant's message.
CHATML = ("<|im_start|>assistant\n", "<|im_end|>")
TOOL_TEMPLATES = {
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": CHATML,
    "Qwen-Qwen2.5-7B-Instruct": CHATML,
    "Qwen-Qwen3-0.6B": CHATML,
    "Qwen3-Coder": CHATML,
    "Qwen3.5-4B": ("<|im_start|>assistant\n<think>\n", "<|im_end|>"),
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": ("<｜Assistant｜>", "<｜end▁of"),  # noqa: RUF001
    "google-gemma-4-31B-it": ("<|turn>model\n", "<|tool_response>"),
    "meta-llama-Llama-3.1-8B-Instruct": ("assistant<|end_header_id|>\n\n", "<|eot_id|>"),
    "mistralai-Mistral-Nemo-Instruct-2407": ("[/INST]", "</s>"),
}
CONTROL = r"<\|[a-z_]+>|<[a-z_]+\|>|<\|\"\|>|<\uff5c.*?\uff5c>|\[TOOL_CALLS\]"


def render_tool_calls(name, calls, **message):
    """The text that the template renders for some calls, and the control tokens in it."""
    calls = [TOOL_CALL | {"function": {"name": n, "arguments": a}} for n, a in calls]
    assistant_message = {"role": "assistant", "content": "", "tool_calls": calls} | message
    turn = {"messages": [*HELLO, assistant_message], "tools": TOOLS, "add_generation_prompt": False}
    start, end = TOOL_TEMPLATES[name]
    text = render_with_jinja2(read_published_template(name), turn).split(start, 1)[1].split(end)[0]
    return text, sorted(set(re.findall(CONTROL, text)))


def get_tool_calls(choice):
    calls = choice.message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


@pytest.mark.parametrize("name", TOOL_TEMPLATES)
def test_tool_calls_and_reasoning_round_trip(name, tmp_path):
    calls = CALLS[: 1 if "Llama-3.1-8B-Instruct" in name else 2]
    text, control_tokens = render_tool_calls(name, calls, reasoning_content=REASONING)
    options = {"tools": [WEATHER, CLOCK]}
    if "Hermes" in name:
        # Its template cannot print these schemas, in Jinja2 either.
        options["tools"] = [*TOOLS, CLOCK]
    with start_server(
        bake_reciter(tmp_path, read_published_template(name), text, 8, control_tokens)
    ) as server:
        (choice,) = chat(server, [SYSTEM, *HELLO], **options).choices
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        assert get_tool_calls(choice) == calls
        reasoning = REASONING if name.startswith(("Qwen-Qwen3", "Qwen3.5", "google")) else None
        assert getattr(choice.message, "reasoning_content", None) == reasoning
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": "3"}
            for call in choice.message.tool_calls
        ]
        assert chat(server, [SYSTEM, *HELLO, choice.message, *results], **options).choices


@pytest.mark.parametrize("name", TOOL_TEMPLATES)
def test_required_tool_call_allows_the_template_syntax(name, tmp_path):
    text, control_tokens = render_tool_calls(name, [("weather", {"city": "Oslo"})])
    # Mistral's template adds an id to what the model wrote.
    text = text.strip().replace(f', "id": "{TOOL_CALL["id"]}"', "")
    named = {"type": "function", "function": {"name": "weather"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    with start_server(
        bake_reciter(tmp_path, read_published_template(name), text, 8, control_tokens)
    ) as server:
        for choice, tools in [
            ("required", TOOLS),
            (named, [*TOOLS, CLOCK]),
            (allowed, [CLOCK, *TOOLS]),
        ]:
            answer = chat(server, [SYSTEM, *HELLO], tools=tools, tool_choice=choice)
            assert get_tool_calls(answer.choices[0]) == [("weather", {"city": "Oslo"})]


@pytest.mark.parametrize(
    "name", [name for name in PUBLISHED_TEMPLATES if name not in TOOL_TEMPLATES or "R1" in name]
)
def test_tools_unsupported_by_template_are_rejected(name, tmp_path):
    with (
        start_server(bake_reciter(tmp_path, read_published_template(name), "Hi")) as server,
        pytest.raises(openai.BadRequestError, match=r"no known way to call|are not shown"),
    ):
        chat(server, tools=TOOLS)


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("HuggingFaceTB-SmolLM3-3B", "<think>\n", "\n</think>\n"),
        ("Qwen3.5-4B", "", "\n</think>\n\n"),
        ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "", "\n</think>\n\n"),
        ("google-gemma-4-31B-it", "<|channel>thought\n", "\n<channel|>"),
    ],
)
def test_reasoning(name, start, end, tmp_path):
    template, control_tokens = (
        read_published_template(name),
        ["<think>", "</think>", "<|channel>", "<channel|>"],
    )
    text = start + REASONING + end
    with start_server(
        bake_reciter(tmp_path, template, text + "It is so.", 3, control_tokens)
    ) as server:
        answer = chat(server, reasoning_effort="high", logprobs=True)
        (choice,) = answer.choices
        assert (choice.message.reasoning_content, choice.message.content) == (
            REASONING,
            "It is so.",
        )
        token_texts = [entry.token for entry in choice.logprobs.content]
        assert "".join(token_texts).strip() == "It is so."
        usage = answer.usage
        assert (
            usage.completion_tokens_details.reasoning_tokens
            == usage.completion_tokens - len(token_texts) - 1
        )
        for effort, enables_reasoning in [("low", True), ("none", False)]:
            variables = {"chat_template_kwargs": {"enable_thinking": enables_reasoning}}
            sizes = [
                chat(server, **options).usage.prompt_tokens
                for options in ({"reasoning_effort": effort}, {"extra_body": variables})
            ]
            assert sizes[0] == sizes[1]
            assert (sizes[0] == usage.prompt_tokens) == enables_reasoning
        assert chat(server, [*HELLO, {"role": "assistant", "reasoning": REASONING}, *HELLO]).choices


TOOL_TEMPLATE = "{# <tool_call> </think> tools #}" + SIMPLE_TEMPLATE
TOOL_CALL_TEXT = '<tool_call>{"name": "weather", "arguments": {"city": "</tool_call>"}}</tool_call>'


def test_reasoning_and_content_before_tool_call(tmp_path):
    text = f"<think>\nA <tool_call>?\n</think>\n\nLet me see.\n{TOOL_CALL_TEXT}\n{TOOL_CALL_TEXT}"
    with start_server(bake_reciter(tmp_path, TOOL_TEMPLATE, text, 5)) as server:
        message = chat(server, tools=TOOLS, parallel_tool_calls=False).choices[0].message
        assert (message.reasoning_content, message.content) == ("A <tool_call>?", "Let me see.")
        assert [call.function.arguments for call in message.tool_calls] == [
            '{"city":"</tool_call>"}'
        ]
        with server.client.chat.completions.stream(
            model="m", messages=HELLO, tools=TOOLS
        ) as stream:
            assert len(stream.get_final_completion().choices[0].message.tool_calls) == 2
        assert not chat(server, tools=TOOLS, tool_choice="none").choices[0].message.tool_calls
        truncated = chat(server, tools=TOOLS, max_tokens=14).choices[0]
        assert truncated.finish_reason == "length"
        assert truncated.message.content.startswith('Let me see.\n<tool_call>{"name"')


def test_content_between_tool_calls_is_kept(tmp_path):
    unknown = TOOL_CALL_TEXT.replace("weather", "other")
    text = f"{TOOL_CALL_TEXT}\nAnd:\n{TOOL_CALL_TEXT}\nDone. {unknown}"
    with start_server(bake_reciter(tmp_path, TOOL_TEMPLATE, text)) as server:
        (choice,) = chat(server, tools=TOOLS).choices
        assert (len(get_tool_calls(choice)), choice.message.content) == (
            2,
            f"\nAnd:\nDone. {unknown}",
        )
        (truncated,) = chat(server, tools=TOOLS, max_tokens=15).choices
        assert (len(get_tool_calls(truncated)), truncated.finish_reason) == (1, "length")
