"""`rlx serve`, through OpenAI's client and through raw HTTP."""

import json

import numpy as np
import openai
import pytest

from byte_vocabulary import PIECES, SIMPLE_TEMPLATE
from cases import floats, small
from chat_templates import TOOL_CALL, TOOLS
from generate import random_tokens
from gguf_writer import write_gguf
from rlxc import get_default_target, run_rlxc
from serving import (
    HELLO,
    bake_reciter,
    chat,
    start_server,
)

TEXT = 'Grüße, "日本" 🙂\nand so on. The end'
# Unlike the server, `run` has default filters.
NO_FILTERS = ["--top-k", 0, "--top-p", 1, "--min-p", 0]


@pytest.fixture(scope="module")
def scripted_server(tmp_path_factory):
    with start_server(
        bake_reciter(tmp_path_factory.mktemp("reciter"), SIMPLE_TEMPLATE, TEXT, 3)
    ) as started:
        yield started


def parse_token_ids(choice):
    return [int(word) for word in choice.text.split()]


def test_completion_matches_run(trained_artifact):
    prompt = "Once upon a time"
    with start_server(trained_artifact) as server:
        unfiltered = ["--seed", 7, *NO_FILTERS]
        for flags, options in [(["--temp", 0], {"temperature": 0}), (unfiltered, {"seed": 7})]:
            expected = run_rlxc(
                "run", trained_artifact, "-p", prompt, "-n", 40, "--device", "cpu", *flags
            )
            parts = server.client.completions.create(
                model="m", prompt=prompt, max_tokens=40, stream=True, **options
            )
            assert "".join(part.choices[0].text for part in parts) + "\n" == expected
        assert [model.id for model in server.client.models.list()] == ["austen"]


def test_chat(scripted_server):
    answer = chat(scripted_server)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (TEXT, "stop")
    assert answer.usage.prompt_tokens == len("Hello") + 3
    truncated = chat(scripted_server, max_completion_tokens=1).choices[0]
    assert (truncated.message.content, truncated.finish_reason) == ("Gr\ufffd", "length")
    parts = [{"role": "developer", "content": [{"type": "text", "text": "</s>"}]}]
    assert chat(scripted_server, parts).usage.prompt_tokens == len("<|system|></s>") + 2


@pytest.mark.parametrize("stop", [["本"], ["so on", "nd so"], ["and never", "The end."], ["Gr"]])
def test_stop_strings(scripted_server, stop):
    end = min((TEXT.index(text) for text in stop if text in TEXT), default=None)
    assert chat(scripted_server, stop=stop).choices[0].message.content == TEXT[:end]


def test_chat_logprobs_cover_the_content(scripted_server):
    entries = chat(scripted_server, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == TEXT
    assert all(entry.top_logprobs[0].bytes == entry.bytes for entry in entries)


def test_logprobs_match_logits(server, artifact):
    flags = ["--seed", 3, "--temp", 1.5, *NO_FILTERS]
    tokens, logits = get_default_target().logits(artifact, [5, 6], 4, *flags)
    rows = logits[1:] - np.log(np.exp(logits[1:]).sum(axis=1, keepdims=True))
    (choice,) = server.complete([5, 6], 4, seed=3, temperature=1.5, logprobs=5).choices
    assert parse_token_ids(choice) == tokens
    np.testing.assert_allclose(choice.logprobs.token_logprobs, rows[range(4), tokens], atol=0.02)
    for row, token, top in zip(rows, tokens, choice.logprobs.top_logprobs, strict=True):
        assert {int(key) for key in top} == {*np.argsort(row)[-5:], token}


def test_penalties_and_logit_bias_match_openai_formula(get_case_artifact, backend):
    artifact = get_case_artifact("llama", backend)
    options = ["--device", backend.backend, "--variant", backend.variant]
    bias = {5: 4.0, 9: 4.5}
    with start_server(artifact, *options, **backend.emulator(artifact)) as server:
        plain = parse_token_ids(server.complete([1], 6).choices[0])
        bias[plain[0]] = -100
        requested = {"logit_bias": bias, "frequency_penalty": 0.7, "presence_penalty": -0.3}
        tokens = parse_token_ids(server.complete([1], 8, **requested).choices[0])
        # The device samples the first, and the host the second.
        sampled = [
            server.complete([1], 6, seed=3, temperature=1, **o)
            for o in ({}, {"logit_bias": {0: 0}})
        ]
    assert sampled[0].choices == sampled[1].choices
    assert len(set(tokens)) < len(tokens)
    rows = get_default_target().logits(
        get_case_artifact("llama", get_default_target()), [1, *tokens], 0
    )[1]
    for index, token in enumerate(tokens):
        counts = np.bincount(tokens[:index], minlength=101)
        row = rows[index] - 0.7 * counts + 0.3 * (counts > 0)
        row[list(bias)] += list(bias.values())
        assert row[token] == pytest.approx(row.max(), abs=0.05)


def sample_first_tokens(server, **options):
    choices = server.complete([5, 6], 1, n=128, seed=0, temperature=2, **options).choices
    return [choice.text for choice in choices]


def test_default_sampling_has_no_filters(server):
    tokens = sample_first_tokens(server)
    assert tokens == sample_first_tokens(server, top_p=1, extra_body={"top_k": 0, "min_p": 0})
    assert tokens != sample_first_tokens(server, extra_body={"top_k": 40})


def test_sampling_recommended_by_the_model_is_the_default(tmp_path):
    model = small(layers=1)
    model.metadata |= {"general.sampling.top_k": 3, "general.sampling.penalty_repeat": 2.0}
    artifact = get_default_target().bake(write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx")
    with start_server(artifact) as server:
        assert len(set(sample_first_tokens(server))) == 3
        default, penalized, unpenalized = (
            server.complete([1], 24, extra_body=options).choices
            for options in ({}, {"repetition_penalty": 2}, {"repetition_penalty": 1})
        )
    assert default == penalized != unpenalized


def test_repetition_penalty(server, artifact):
    # With a `logit_bias`, the server samples from the logits itself.
    penalized, biased, unpenalized = (
        parse_token_ids(server.complete([1], 24, extra_body=options).choices[0])
        for options in (
            {"repetition_penalty": 2},
            {"repetition_penalty": 2, "logit_bias": {0: 0}},
            {},
        )
    )
    assert penalized == biased != unpenalized
    rows = get_default_target().logits(artifact, [1, *penalized], 0)[1]
    for index, token in enumerate(penalized):
        row, seen = rows[index], [1, *penalized[:index]]
        row[seen] = np.where(row[seen] > 0, row[seen] / 2, row[seen] * 2)
        assert row[token] == pytest.approx(row.max(), abs=0.05)


def test_template_error_is_a_400_without_the_artifact_path(tmp_path):
    with start_server(bake_reciter(tmp_path, "{{ raise_exception('No') }}", "Hi")) as server:
        status, text = server.send_request("/v1/chat/completions", {"messages": HELLO})
    assert status == 400
    assert json.loads(text)["error"]["message"].startswith("the chat template failed: line 1: No")


def test_openai_default_values_are_accepted(scripted_server):
    defaults = {"service_tier": "default", "verbosity": "medium", "reasoning_effort": "none"}
    defaults |= {"functions": [], "function_call": "none", "tools": [], "tool_choice": "auto"}
    refusals = [{"refusal": "No"}, {"content": [{"type": "refusal", "refusal": "No"}]}]
    for refusal in refusals:
        answer = chat(scripted_server, [{"role": "assistant"} | refusal], **defaults)
        assert answer.usage.prompt_tokens == len("<|assistant|>No") + 2
    assert answer.choices[0].message.to_dict() == {
        "role": "assistant",
        "content": TEXT,
        "refusal": None,
    }


def test_completion_without_prompt(trained_artifact):
    with start_server(trained_artifact) as server:
        completion = server.complete(None, 4)
    assert completion.usage.prompt_tokens == 1
    expected = run_rlxc(
        "run", trained_artifact, "--tokens", 0, "-n", 4, "--temp", 0, "--device", "cpu"
    )
    assert completion.choices[0].text + "\n" == expected


def test_client_stream_helper_with_several_choices(scripted_server):
    """At a high temperature, some choices end or buffer text while later ones have text."""
    options = {
        "model": "m",
        "messages": HELLO,
        "n": 12,
        "seed": 1,
        "max_tokens": 3,
        "logprobs": True,
    }
    options |= {"logit_bias": {len(PIECES): -100}, "temperature": 2}
    whole = scripted_server.client.chat.completions.create(**options)
    with scripted_server.client.chat.completions.stream(**options) as stream:
        parts = stream.until_done().current_completion_snapshot
    assert len({choice.message.content for choice in whole.choices}) > 6
    for one, other in zip(whole.choices, parts.choices, strict=True):
        assert one.message.content == other.message.content
        assert [e.bytes for e in one.logprobs.content] == [e.bytes for e in other.logprobs.content]


def test_several_prompts_and_choices(server):
    answer = server.complete([[1, 2], [3]], 6, n=2, seed=5, temperature=1)
    alone = [
        server.complete(prompt, 6, seed=seed, temperature=1).choices[0].text
        for prompt in ([1, 2], [3])
        for seed in (5, 6)
    ]
    assert [choice.text for choice in answer.choices] == alone
    assert len(set(alone)) == 4
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (3, 24)


BAD_COMPLETIONS = {
    "maximum context length is 512 tokens, and the prompt has 600": {"prompt": [1] * 600},
    "'presence_penalty' must be": {"presence_penalty": 3},
    "'repetition_penalty' must be a number from 0.01": {"repetition_penalty": 0},
    "'logit_bias.101' must be a token id": {"logit_bias": {101: 1}},
    "'logit_bias.1x' must be a token id": {"logit_bias": {"1x": 1}},
    "'logit_bias.1' must be a number": {"logit_bias": {1: 101}},
    "'grammar' needs a model that has a tokenizer": {"grammar": "x"},
    "'regex' cannot be combined with 'grammar'": {"grammar": "x", "regex": "x"},
    "'mirostat' is not supported, except as 0": {"mirostat": 2},
    "'best_of' is not supported": {"best_of": 3},
    "'repeat_last_n' must be -1 or 0": {"repeat_penalty": 1.1, "repeat_last_n": 64},
    "min_tokens cannot be met": {"min_tokens": 1, "allowed_token_ids": [3], "stop_token_ids": [3]},
    "'temperature' must be a number": {"temperature": "hot"},
    "'seed' must be an integer": {"seed": 2**64 - 1},
    "'max_tokens' must be": {"max_tokens": 1.5},
    "'stop' must be": {"stop": [1]},
    "ids from 0 to 100": {"prompt": [101]},
    "no tokenizer": {"prompt": "text"},
    "at least one token": {"prompt": []},
    "128 choices": {"prompt": [[1], [1]], "n": 128},
    "nests more than": {"user": json.loads("[" * 99 + "]" * 99)},
    "more than 1024 keys": {"metadata": dict.fromkeys(range(2000))},
}
BAD_CHATS = {
    "'messages' must have": {"messages": []},
    "'messages[0].role' must be": {"messages": [{"role": "x", "content": ""}]},
    "'messages[0].content' is required": {"messages": [{"role": "user"}]},
    "content[0].type' must be": {
        "messages": [{"role": "user", "content": [{"type": "image_url"}]}]
    },
    "no known way to call": {"tools": TOOLS},
    "would leave them out": {"messages": [{"role": "assistant", "tool_calls": [TOOL_CALL]}]},
    "'reasoning_effort' must be none,": {"reasoning_effort": "some"},
    "needs a final assistant message": {"continue_final_message": True},
    "'tools[0].function' must be": {"tools": [{}]},
    "'tool_choice' must be": {"tool_choice": "required"},
    "'response_format.type' must be": {"response_format": {"type": "yaml"}},
    "min_tokens, ignore_eos and": {"response_format": {"type": "json_object"}, "min_tokens": 1},
}


def test_invalid_request_error_names_the_cause(server, scripted_server):
    for requested, path, defaults, cases in [
        (server, "/v1/completions", {"prompt": [1]}, BAD_COMPLETIONS),
        (scripted_server, "/v1/chat/completions", {"messages": HELLO}, BAD_CHATS),
    ]:
        for cause, changes in cases.items():
            status, text = requested.send_request(path, defaults | changes)
            assert (status, cause in json.loads(text)["error"]["message"]) == (400, True), text
    for body in (b"", b"[]", b'{"prompt": "\xff"}'):
        assert server.send_request("/v1/completions", body)[0] == 400
    assert server.send_request("/v1/completions")[0] == 405
    assert server.send_request("/v1/embeddings", {})[0] == 404
    with pytest.raises(openai.BadRequestError, match="no chat template"):
        chat(server)
    assert (
        server.send_request("/v1/completions", b'\xef\xbb\xbf{"prompt": [1], "n": null}\r\n')[0]
        == 200
    )


def test_prefix_cache_hits(artifact):
    start = random_tokens(200, 101)

    def complete_once(server, prompt):
        done = server.complete(prompt, 1, logprobs=0)
        logprob = done.choices[0].logprobs.token_logprobs[0]
        return done.usage.prompt_tokens_details.cached_tokens, logprob

    prompts = [start, [*start, 1, 2], [*start[:70], 100, 100], [*start, 1, 2, 3]]
    with start_server(artifact) as server:
        cached, logprobs = zip(*(complete_once(server, prompt) for prompt in prompts), strict=True)
        assert cached == (0, 192, 64, 192)
        fresh = random_tokens(130, 101)
        assert server.complete([fresh] * 3, 1).usage.prompt_tokens_details.cached_tokens >= 256
    for prompt, logprob in zip(prompts, logprobs, strict=True):
        row = get_default_target().logits(artifact, prompt, 0)[1][-1]
        assert logprob == pytest.approx(row.max() - np.log(np.exp(row).sum()), abs=0.02)


def test_recurrent_state_is_cached_per_conversation(get_case_artifact):
    with start_server(get_case_artifact("qwen35", get_default_target())) as server:
        conversations = [random_tokens(100, 101) + [index] * 50 for index in range(2)]
        conversations = [
            conversation + parse_token_ids(server.complete(conversation, 3).choices[0])
            for conversation in conversations
        ]
        for conversation in conversations:
            assert server.complete(conversation, 1).usage.prompt_tokens_details.cached_tokens == 128


@pytest.mark.parametrize("case", ["llama", "qwen35"])
def test_batches_on_each_backend(get_case_artifact, backend, case):
    """Requests join and leave a batch with in-flight steps."""
    artifact = get_case_artifact(case, backend)
    options = ["--device", backend.backend, "--variant", backend.variant, "--slots", 3]
    prompts = [random_tokens(length, 101) for length in (60, 1, 62, 5)]
    with start_server(
        artifact, *options, "--cache-tokens", 384, **backend.emulator(artifact)
    ) as server:
        answers = server.complete(prompts, 8).choices
        assert (server.get_metric("graphs", state="live") > 0) == (backend.backend == "cuda")
    for prompt, answer in zip(prompts, answers, strict=True):
        rows = get_default_target().logits(
            get_case_artifact(case, get_default_target()), prompt + parse_token_ids(answer), 0
        )[1]
        rows = rows[len(prompt) - 1 : -1]
        np.testing.assert_allclose(
            rows[range(8), parse_token_ids(answer)], rows.max(axis=1), atol=0.05
        )


def test_preempted_choice_keeps_its_tokens(server, artifact):
    with start_server(artifact, "--cache-tokens", 256) as small_cache:
        choices = small_cache.complete([[1], [2]], 200).choices
        assert small_cache.get_metric("preemptions_total") > 0
    assert choices == server.complete([[1], [2]], 200).choices


def test_recovery_from_failed_step_after_artifact_rename(tmp_path):
    model = small(tied=False)
    floats(model, "token_embd.weight")[7] = np.nan
    artifact = get_default_target().bake(write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx")
    with start_server(artifact) as server:
        before = server.complete([1, 2], 1, logprobs=3).choices
        get_default_target().bake(write_gguf(tmp_path / "m.gguf", small(layers=1)), artifact)
        with pytest.raises(openai.InternalServerError, match="not finite") as failure:
            server.complete([7], 1, stream=True)
        assert str(tmp_path) not in failure.value.message
        assert server.complete([1, 2], 1, logprobs=3).choices == before
