"""The Responses, Messages and Ollama APIs, through their official clients."""

import json

import anthropic
import ollama
import openai
import pytest
from pydantic import BaseModel

from chat_templates import FUNCTION, PARAMETERS, TOOLS
from serving import HELLO, bake_reciter, create_client, start_server

REASONING, CONTENT, ARGUMENTS = "Hm, é.", 'Let "me" see.', {"city": "Oslo"}
CALL_TEXT = f"<tool_call>{json.dumps({'name': 'weather', 'arguments': ARGUMENTS})}</tool_call>"
# After the message "Show", its error has its variables.
TEMPLATE = """{# <tool_call> </think> #}
{% if messages[-1].content == 'Show' %}
{{ raise_exception({'messages': messages[:-1], 'tools': tools,
                    'enable_thinking': enable_thinking | default(none)} | tojson) }}
{% endif %}{% for m in messages %}{{ m.content }}|{% endfor %}>"""
SHOW = {"role": "user", "content": "Show"}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    *HELLO,
    {
        "role": "assistant",
        "content": CONTENT,
        "reasoning_content": REASONING,
        "tool_calls": [
            {"type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
        ],
    },
    {"role": "tool", "content": "3"},
]


class Answer(BaseModel):
    is_hot: bool


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    text = f"<think>{REASONING}</think>{CONTENT}\n{CALL_TEXT}"
    with start_server(
        bake_reciter(tmp_path_factory.mktemp("reciter"), TEMPLATE, text, 5, ["</think>"])
    ) as started:
        yield started


def check_history(message):
    """`message` is the template's error, which must show `HISTORY` and `TOOLS`."""
    variables = json.JSONDecoder().raw_decode(message, message.index('{"messages"'))[0]
    *_, assistant, result = variables["messages"]
    assert result.pop("tool_call_id") == assistant["tool_calls"][0].pop("id")
    assert variables == {"messages": HISTORY, "tools": TOOLS, "enable_thinking": True}


@pytest.fixture(scope="module")
def responses(server):
    return create_client(server.port, _strict_response_validation=True).responses


def describe_items(response):
    return [
        (item.type, item.content[0].text if hasattr(item, "content") else item.arguments)
        for item in response.output
    ]


def test_responses_tool_round_trip(responses):
    tools = [{"type": "function", **FUNCTION}, {"type": "web_search"}]
    options = {"model": "m", "instructions": "Be brief.", "tools": tools}
    options |= {"reasoning": {"effort": "low"}}
    whole = responses.create(input="Hello", **options)
    assert describe_items(whole) == [
        ("reasoning", REASONING),
        ("message", CONTENT),
        ("function_call", '{"city":"Oslo"}'),
    ]
    with responses.stream(input="Hello", **options) as stream:
        events = list(stream)
        assert describe_items(stream.get_final_response()) == describe_items(whole)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [event.delta for event in events if event.type.endswith(".delta")]
    assert "".join(deltas) == "".join(text for _, text in describe_items(whole))

    result = {"type": "function_call_output", "call_id": whole.output[-1].call_id, "output": "3"}
    with pytest.raises(openai.BadRequestError) as failure:
        responses.create(input=[*HELLO, *whole.output, result, SHOW], **options)
    check_history(failure.value.body["message"])


def test_responses_limits_formats_and_logprobs(responses):
    truncated = responses.create(model="m", input="Hello", max_output_tokens=3)
    assert (truncated.status, truncated.usage.output_tokens) == ("incomplete", 3)
    assert truncated.incomplete_details.reason == "max_output_tokens"
    assert isinstance(
        responses.parse(model="m", input="Hi", text_format=Answer).output_parsed, Answer
    )
    (part,) = responses.create(model="m", input="Hi", top_logprobs=2).output[-1].content
    assert part.text.endswith("".join(entry.token for entry in part.logprobs[1:]))
    assert {len(entry.top_logprobs) for entry in part.logprobs} == {2}
    with pytest.raises(openai.BadRequestError, match="stores nothing"):
        responses.create(model="m", input="Hi", previous_response_id=truncated.id)


def test_responses_custom_tool_in_a_namespace(tmp_path):
    text = '<tool_call>{"name": "files.patch", "arguments": {"input": "+a\\n"}}</tool_call>'
    member = {"type": "custom", "name": "patch"}
    tools = [{"type": "namespace", "name": "files", "description": "", "tools": [member]}]
    with start_server(bake_reciter(tmp_path, TEMPLATE, text)) as server:
        responses = create_client(server.port, _strict_response_validation=True).responses
        *_, event = responses.create(model="m", input="Hi", tools=tools, stream=True)
        (call,) = event.response.output
        assert (call.type, call.namespace, call.name) == ("custom_tool_call", "files", "patch")
        assert call.input == "+a\n"
        with pytest.raises(openai.BadRequestError) as failure:
            responses.create(model="m", input=[call, SHOW], tools=tools)
        assert text[11:-12] in failure.value.body["message"]


@pytest.fixture(scope="module")
def messages(server):
    url = f"http://127.0.0.1:{server.port}"
    options = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    return anthropic.Anthropic(base_url=url, **options).messages


def test_anthropic_tool_round_trip(messages):
    tool = {"name": "weather", "description": FUNCTION["description"], "input_schema": PARAMETERS}
    options = {
        "model": "m",
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "tools": [tool, {"type": "web_search_20250305", "name": "web_search"}],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }
    whole = messages.create(messages=HELLO, max_tokens=2000, **options)
    with messages.stream(messages=HELLO, max_tokens=2000, **options) as stream:
        streamed = stream.get_final_message()
    for answer in (whole, streamed):
        thinking, text, call = answer.content
        assert (thinking.thinking, text.text, call.input) == (REASONING, CONTENT, ARGUMENTS)
        assert (answer.stop_reason, answer.usage) == ("tool_use", whole.usage)
    assert messages.count_tokens(messages=HELLO, **options).input_tokens == whole.usage.input_tokens

    result = {"type": "tool_result", "tool_use_id": whole.content[-1].id, "content": "3"}
    turns = [*HELLO, {"role": "assistant", "content": whole.content}]
    turns.append({"role": "user", "content": [result, {"type": "text", "text": "Show"}]})
    with pytest.raises(anthropic.BadRequestError) as failure:
        messages.create(messages=turns, max_tokens=2000, **options)
    assert failure.value.body["error"]["type"] == "invalid_request_error"
    check_history(failure.value.body["error"]["message"])


def test_anthropic_stop_reasons_formats_and_prefill(messages):
    options = {"model": "m", "messages": HELLO, "max_tokens": 99}
    stopped = messages.create(**options, stop_sequences=["never", "me"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "me")
    assert stopped.content[-1].text == 'Let "'
    assert messages.create(**options | {"max_tokens": 1}).stop_reason == "max_tokens"
    assert isinstance(messages.parse(**options, output_format=Answer).parsed_output, Answer)
    prefilled = [*HELLO, {"role": "assistant", "content": "So"}]
    assert messages.count_tokens(model="m", messages=prefilled).input_tokens == len("Hello|So")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with pytest.raises(anthropic.BadRequestError, match="not 'image'"):
        messages.create(**options | {"messages": [{"role": "user", "content": [image]}]})


@pytest.fixture(scope="module")
def ollama_client(server):
    return ollama.Client(f"http://127.0.0.1:{server.port}")


def test_ollama_tool_round_trip(server, ollama_client):
    whole = ollama_client.chat("m", HELLO, tools=TOOLS)
    assert (whole.message.thinking, whole.message.content) == (REASONING, CONTENT)
    assert [call.function.arguments for call in whole.message.tool_calls] == [ARGUMENTS]
    *parts, last = ollama_client.chat("m", HELLO, tools=TOOLS, stream=True)
    assert "".join(part.message.content for part in parts) == CONTENT
    assert parts[-1].message.tool_calls == whole.message.tool_calls
    assert (last.done, last.done_reason, last.eval_count) == (True, "stop", whole.eval_count)

    # The client drops some of the schema's keywords.
    turns = [*HISTORY[:2], whole.message.model_dump(), HISTORY[-1], SHOW]
    status, text = server.send_request(
        "/api/chat", {"messages": turns, "tools": TOOLS, "think": True}
    )
    assert status == 400
    check_history(json.loads(text)["error"])


def test_ollama_generate_and_models(ollama_client):
    answer = ollama_client.generate("m", "Hi", system="Be", options={"stop": ["me"], "num_ctx": 9})
    assert (answer.response, answer.prompt_eval_count) == ('Let "', len("Be|Hi|>"))
    raw = ollama_client.generate("m", "<s>Hi", raw=True, options={"num_predict": 1}, logprobs=True)
    assert (raw.response, raw.prompt_eval_count, raw.done_reason) == ("<thin", 3, "length")
    assert [entry.token for entry in raw.logprobs] == ["<thin"]
    text = ollama_client.generate("m", "Hi", format=Answer.model_json_schema()).response
    assert isinstance(Answer.model_validate_json(text), Answer)
    assert ollama_client.generate("m").done_reason == "load"
    assert [model.model for model in ollama_client.list().models] == ["m"]
    assert ollama_client.show("m:latest").capabilities == ["completion", "tools", "thinking"]
