"""`rlx serve`: API keys, cache namespaces, origins, the log and several models."""

import contextlib
import json
import re

import openai
import pytest

from generate import random_tokens
from rlxc import expect_rlxc_error, get_default_target
from serving import JSON_HEADERS, create_client, start_server


def test_browser_requests_are_rejected(server):
    def get_status(headers):
        return server.send_request("/v1/completions", {"prompt": [1]}, headers)[0]

    assert get_status(JSON_HEADERS | {"Origin": "http://page.example"}) == 403
    assert get_status(JSON_HEADERS | {"Host": "page.example"}) == 403
    assert get_status(JSON_HEADERS | {"Host": "127.0.0.1.page.example"}) == 403
    assert get_status({"Content-Type": "text/plain"}) == 415
    assert get_status(JSON_HEADERS | {"Host": "[::1]:80"}) == 200


def test_api_key_and_model_name(artifact, tmp_path):
    assert "RLX_API_KEY" in expect_rlxc_error("serve", artifact, "--host", "0.0.0.0")
    assert "an API key is" in expect_rlxc_error("serve", artifact, environment={"RLX_API_KEY": ""})
    assert "cannot read it" in expect_rlxc_error("serve", artifact, "--api-key-file", tmp_path)
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    for options, environment in [
        (["--api-key-file", tmp_path / "key"], {}),
        ([], {"RLX_API_KEY": "sesame"}),
    ]:
        with start_server(artifact, "--name", "a/b", *options, environment=environment) as server:
            assert (server.send_request("/health")[0], server.send_request("/metrics")[0]) == (
                200,
                401,
            )
            for wrong in ("sesam", "sesamesesame"):
                with pytest.raises(openai.AuthenticationError):
                    create_client(server.port, wrong).models.list()
            server.client = create_client(server.port, "sesame")
            assert server.client.models.retrieve("a/b").id == "a/b"
            with pytest.raises(openai.NotFoundError):
                server.complete([1], 1)


def test_each_key_and_salt_has_its_own_prefix_cache(artifact, tmp_path):
    (tmp_path / "keys").write_text("first\r\n\n  second \n")
    prompt = random_tokens(130, 101)
    with start_server(artifact, "--api-key-file", tmp_path / "keys") as server:

        def get_cached_count(key, **fields):
            server.client = create_client(server.port, key)
            usage = server.complete(prompt, 1, extra_body=fields).usage
            return usage.prompt_tokens_details.cached_tokens

        pairs = [(key, salt) for key in ("first", "second") for salt in (None, "a", "1:", "2:a")]
        assert {get_cached_count(key, cache_salt=salt) for key, salt in pairs} == {0}
        assert {get_cached_count(key, cache_salt=salt) for key, salt in pairs} == {128}
        assert get_cached_count("first", cache_prompt=False) == 0
        assert server.send_request("/metrics", headers={"x-api-key": "second"})[0] == 200


def get_response_headers(server, method, path, headers):
    with contextlib.closing(server.connect()) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, dict(response.headers)


def test_allowed_origins_and_chat_page(artifact, server):
    own_origin = {"Origin": f"http://127.0.0.1:{server.port}"}
    assert server.send_request("/v1/models", headers=own_origin)[0] == 403
    assert server.send_request("/")[0] == 404
    assert "not an origin" in expect_rlxc_error("serve", artifact, "--allow-origin", "page.example")

    flags = ["--ui", "--allow-origin", "https://Page.example:443/"]
    with start_server(artifact, *flags, environment={"RLX_API_KEY": "sesame"}) as started:
        origin, key = {"Origin": "https://page.example"}, {"Authorization": "Bearer sesame"}
        preflight = origin | {"Access-Control-Request-Headers": "authorization"}
        status, headers = get_response_headers(started, "OPTIONS", "/v1/completions", preflight)
        assert (status, headers["Access-Control-Allow-Headers"]) == (204, "authorization")
        for request_headers, expected_status in [(origin, 401), (origin | key, 200)]:
            status, headers = get_response_headers(started, "GET", "/v1/models", request_headers)
            assert status == expected_status
            assert headers["Access-Control-Allow-Origin"] == origin["Origin"]
        for name, expected_status in [
            (f"http://127.0.0.1:{started.port}", 200),
            (f"http://127.0.0.1:{started.port + 1}", 403),
            ("https://page.example.org", 403),
            ("null", 403),
        ]:
            headers = key | {"Origin": name}
            assert started.send_request("/v1/models", headers=headers)[0] == expected_status
        status, headers = get_response_headers(started, "GET", "/", {})
        assert (status, headers["Content-Security-Policy"][:19]) == (200, "default-src 'none';")
        assert not re.search("innerHTML|insertAdjacentHTML|%NONCE%", started.send_request("/")[1])


@pytest.mark.parametrize("level", ["off", "summary", "full"])
def test_request_log(artifact, level):
    body = {"prompt": [1, 2], "max_tokens": 3, "user": "private", "novel": "private"}
    with start_server(artifact, "--request-log", level) as server:
        response_id = server.post_json("/v1/completions", body)["id"]
        server.post_json("/v1/completions", body)
        server.send_request("/v1/completions", b'{"prompt": "private')
        log = server.stop()
    assert ("private" in log) == (level == "full")
    assert re.findall("warning: .*", log) == ["warning: /v1/completions ignores the field 'novel'"]
    entries = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert [entry["status"] for entry in entries] == ([] if level == "off" else [200, 200, 400])
    if entries:
        expected = {"id": response_id, "prompt_tokens": 2, "completion_tokens": 3}
        assert entries[0].items() >= expected.items()


def test_latency_and_cache_metrics(artifact):
    with start_server(artifact, "--cache-tokens", 1024, "--ctx", 512) as server:
        prompt = random_tokens(130, 101)
        for _ in range(2):
            server.complete(prompt, 5)
        names = ["inter_token_seconds_count", "queue_seconds_count", "cache_hits_total"]
        assert [server.get_metric(name) for name in names] == [8, 2, 1]
        assert server.get_metric("inter_token_seconds_bucket", le="300") == 8
        states = ("used", "evictable", "free")
        assert [server.get_metric("cache_tokens", state=s) for s in states] == [0, 128, 896]


def test_several_artifacts(artifact, get_case_artifact, server):
    other = get_case_artifact("qwen35", get_default_target())
    assert "two artifacts have the name" in expect_rlxc_error("serve", artifact, artifact)
    assert "1 names for 2" in expect_rlxc_error("serve", artifact, other, "--name", "a")
    with start_server(other) as alone:
        expected = {"a": alone.complete([1], 8), "m": server.complete([1], 8)}
        slot_count = alone.get_metric("slots")
    assert expected["a"].choices != expected["m"].choices
    with start_server(other, artifact, "--name", "a", "--name", "m") as both:
        assert [model.id for model in both.client.models.list()] == ["a", "m"]
        assert both.get_metric("slots") == slot_count
        options = {"prompt": [1], "max_tokens": 8, "temperature": 0}
        for name, completion in expected.items():
            answer = both.client.completions.create(model=name, **options)
            assert (answer.model, answer.choices) == (name, completion.choices)
        with pytest.raises(openai.NotFoundError, match="'a', 'm'"):
            both.client.completions.create(model="b", **options)
