"""Many conversations with one system prompt, on each kind of cache."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlxc import get_default_target
from serving import start_server

CONVERSATION_COUNT = int(os.environ.get("RLX_TEST_CONVERSATION_COUNT", "20"))
TURN_COUNT = 3
SYSTEM_PROMPT = random.Random(0).choices(range(101), k=1200)


def create_body(prompt, seed):
    return {"prompt": prompt, "max_tokens": 140, "temperature": 3, "seed": seed}


def complete(server, body):
    """Returns the tokens, and how many of the prompt's were cached."""
    status, text = server.send_request("/v1/completions", body)
    assert status == 200, text
    reply = json.loads(text)
    tokens = [int(token) for token in reply["choices"][0]["text"].split()]
    return tokens, reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def run_conversations(server, disconnects):
    """Returns (body, tokens, cached token count) of each turn. All take each turn together."""
    histories = [list(SYSTEM_PROMPT) for _ in range(CONVERSATION_COUNT)]

    def take_turn(index):
        generator = random.Random(index + 1000 * len(histories[index]))
        prompt = histories[index] + generator.choices(range(101), k=generator.randint(5, 60))
        body = create_body(prompt, index)
        if disconnects and generator.random() < 0.3:
            connection = server.start_completion(body | {"stream": True, "max_tokens": 500})
            connection.getresponse().readline()
            connection.close()
        tokens, cached_count = complete(server, body)
        histories[index] = prompt + tokens
        return body, tokens, cached_count

    with ThreadPoolExecutor(CONVERSATION_COUNT) as pool:
        indices = range(CONVERSATION_COUNT)
        return [turn for _ in range(TURN_COUNT) for turn in pool.map(take_turn, indices)]


@pytest.mark.parametrize("case", ["llama", "gemma3", "qwen35"])
def test_conversations_hit_the_cache_and_match_fresh_runs(get_case_artifact, case):
    artifact = get_case_artifact(case, get_default_target())
    with start_server(artifact, "--ctx", 2048) as server:
        turns = run_conversations(server, disconnects=False)
        for index, (body, tokens, _) in enumerate(turns):
            assert complete(server, body | {"cache_salt": str(index)}) == (tokens, 0)
    hit_rate = sum(turn[2] for turn in turns) / sum(len(turn[0]["prompt"]) for turn in turns)
    print(f"{case}: {hit_rate:.1%} of prompt tokens were cached")
    assert hit_rate >= 0.9

    with start_server(artifact, "--ctx", 2048, "--cache-tokens", 2048) as server:
        actual = run_conversations(server, disconnects=True)
        print(f"{server.get_metric('preemptions_total'):.0f} preemptions")
        assert server.get_metric("preemptions_total") > 0
    assert [turn[:2] for turn in actual] == [turn[:2] for turn in turns]
