"""`rlx serve`: sockets, backpressure, limits and shutdown."""

import contextlib
import http.client
import json
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from rlxc import TIMEOUT_S
from serving import ENDLESS_REQUEST, HELLO, JSON_HEADERS, bake_reciter, start_server, wait_until


def format_request(body, path="/v1/completions", headers=""):
    text = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nContent-Type: application/json\r\n{headers}"
    return f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode()


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read().decode()


def wait_for_pause(server):
    """Returns the token count once steps have passed without changing it."""
    counts = [-1]

    def has_paused():
        server.complete([1], 300)
        counts.append(server.get_metric("generated_tokens_total"))
        return counts[-1] == counts[-2] + 300

    wait_until(has_paused)
    return counts[-1]


@pytest.mark.parametrize("stream", [False, True])
def test_queue_limit_and_disconnect(artifact, stream):
    with start_server(artifact, "--slots", 1, "--queue", 1, "--ctx", 10**6) as server:
        connections = [
            server.start_completion(ENDLESS_REQUEST | {"stream": stream}) for _ in range(2)
        ]
        wait_until(lambda: server.get_metric("waiting") == 1)
        with pytest.raises(openai.RateLimitError):
            server.complete([1], 1)
        for connection in connections:
            connection.close()
        wait_until(lambda: server.get_metric("running") + server.get_metric("waiting") == 0)
        assert server.complete([1], 2).usage.completion_tokens == 2
        assert [server.get_metric("requests_total", code=c) for c in ("200", "429", "499")] == [
            1,
            1,
            2,
        ]


def test_pipelining_and_http_1_0(server):
    body = json.dumps({"prompt": [1], "stream": True})
    rest = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_S) as connection:
        for version in ("1.1", "1.0"):
            head = f"POST /v1/completions HTTP/{version}\r\nConnection: keep-alive\r\n"
            connection.sendall((head + rest).encode())
        assert connection.makefile().read().count("data: [DONE]") == 2


def test_sigterm_drains(artifact):
    with (
        start_server(artifact, "--slots", 1, "--ctx", 10**6) as server,
        ThreadPoolExecutor() as pool,
    ):
        blocking_connection = server.start_completion(ENDLESS_REQUEST)
        wait_until(lambda: server.get_metric("running") == 1)
        waiting = pool.submit(server.complete, [2], 50)
        wait_until(lambda: server.get_metric("waiting") == 1)
        server.process.terminate()
        wait_until(lambda: server.send_request("/health")[0] == 503)
        assert server.send_request("/v1/completions", {"prompt": [1]})[0] == 503
        blocking_connection.close()
        assert waiting.result().usage.completion_tokens == 50
        assert server.process.wait(TIMEOUT_S) == 0


def test_second_signal_exits_immediately(artifact):
    with start_server(artifact, "--ctx", 10**6) as server:
        blocking_connection = server.start_completion(ENDLESS_REQUEST | {"stream": True})
        wait_until(lambda: server.get_metric("running") == 1)
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: server.send_request("/health")[0] == 503)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(TIMEOUT_S) == 1
        blocking_connection.close()


@pytest.mark.parametrize("stream", [False, True])
def test_half_closed_socket_gets_its_response(server, stream):
    body = {"prompt": [1], "max_tokens": 400, "ignore_eos": True, "stream": stream}
    with server.open_socket() as connection:
        connection.sendall(format_request(body | {"stream_options": {"include_usage": True}}))
        if stream:
            connection.recv(1, socket.MSG_PEEK)
        connection.shutdown(socket.SHUT_WR)
        status, text = read_response(connection)
        assert (status, '"completion_tokens":400,' in text) == (200, True)
        assert connection.recv(1) == b""


def test_disconnect_after_half_close_or_more_input_frees_the_slot(artifact):
    with start_server(artifact, "--ctx", 10**6) as server:
        for is_half_closed in (True, False):
            with server.open_socket() as connection:
                connection.sendall(format_request(ENDLESS_REQUEST))
                wait_until(lambda: server.get_metric("running") == 1)
                if is_half_closed:
                    connection.shutdown(socket.SHUT_WR)
                    connection.recv(1, socket.MSG_PEEK)
                else:
                    connection.sendall(format_request({"user": "x" * 300_000}))
            wait_until(lambda: server.get_metric("running") == 0)


def test_chunked_body_and_100_continue(server):
    connection = server.connect()
    connection.request("POST", "/v1/completions", iter([b'{"prompt"', b": [1]}"]), JSON_HEADERS)
    assert json.load(connection.getresponse())["usage"]["prompt_tokens"] == 1
    connection.request("HEAD", "/health")
    assert connection.getresponse().read() == b""
    request = format_request({"prompt": [1]}, headers="Expect: 100-continue\r\n")
    connection.sock.sendall(request[:-5])
    assert connection.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sock.sendall(request[-5:])
    assert read_response(connection.sock)[0] == 200
    connection.close()


CHUNKED_HEAD = b"POST /v1/completions HTTP/1.1\r\nContent-Type: application/json\r\n"
CHUNKED_HEAD += b"Transfer-Encoding: chunked\r\n"
MALFORMED_REQUESTS = [
    (400, "not valid HTTP", b"hello\r\n\r\n"),
    (400, "not valid HTTP", CHUNKED_HEAD + b"\r\nzz\r\n"),
    (400, "not valid HTTP", CHUNKED_HEAD + b"Content-Length: 2\r\n\r\n"),
    (400, "not valid HTTP", CHUNKED_HEAD.replace(b"chunked", b"gzip") + b"\r\n"),
    (405, "takes GET", b"DELETE /health HTTP/1.1\r\n\r\n"),
    (413, "8 MiB", format_request({"prompt": "a" * (9 << 20)})),
    (413, "8 MiB", CHUNKED_HEAD + b"\r\n900000\r\n"),
    (431, "64 KiB", b"GET /health HTTP/1.1\r\nCookie: " + b"a" * 70_000 + b"\r\n\r\n"),
    (431, "64 KiB", CHUNKED_HEAD + b"\r\n1;" + b"a" * 70_000),
]


def test_malformed_http_gets_a_json_error(server):
    for expected_status, cause, request in MALFORMED_REQUESTS:
        with server.open_socket() as connection:
            connection.sendall(request)
            status, text = read_response(connection)
        assert (status, cause in json.loads(text)["error"]["message"]) == (expected_status, True)


def test_header_limit_covers_fields_that_arrive_separately(server):
    with server.open_socket() as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\n")
        for _ in range(3):
            # The server has read the previous part once it answers another client.
            assert server.send_request("/health")[0] == 200
            connection.sendall(b"Cookie: " + b"a" * 30_000 + b"\r\nA")
            assert server.send_request("/health")[0] == 200
            connection.sendall(b": b\r\n")
        connection.sendall(b"\r\n")
        assert read_response(connection)[0] == 431


def test_stalled_reader_is_paused_and_does_not_block_shutdown(artifact):
    body = ENDLESS_REQUEST | {"stream": True, "logprobs": 20}
    with start_server(artifact, "--ctx", 10**6) as server:
        response = server.start_completion(body).getresponse()
        paused_count = wait_for_pause(server)
        indices = [json.loads(response.readline()[6:]) and response.readline() for _ in range(3000)]
        assert set(indices) == {b"\n"}
        assert wait_for_pause(server) > paused_count + 1500
        assert '"status":499' in server.stop()
        assert server.process.wait(TIMEOUT_S) == 0
        response.close()


def test_response_above_the_memory_limit_fails_alone(tmp_path):
    # The most probable token has 4,000 bytes, whose JSON takes 16 KB.
    artifact = bake_reciter(tmp_path, "{{ messages[0].content }}", "a" * 4000, 4000)
    body = {"messages": HELLO, "n": 32, "ignore_eos": True, "logprobs": True, "top_logprobs": 20}
    with start_server(artifact, "--ctx", 1024) as server:
        status, text = server.send_request("/v1/chat/completions", body)
        assert (status, "limit of 64 MiB" in text) == (400, True)
        wait_until(lambda: server.get_metric("running") == 0)
        assert server.complete([1], 2).usage.completion_tokens == 2


def test_slow_template_blocks_no_other_request(tmp_path):
    template = "{% for a in messages %}{% for b in messages %}{% for c in messages %}"
    template += "{% endfor %}{% endfor %}{% endfor %}>"
    with (
        start_server(bake_reciter(tmp_path, template, "Hi")) as server,
        server.open_socket() as slow,
    ):
        slow.sendall(format_request({"messages": HELLO * 2000}, "/v1/chat/completions"))
        for _ in range(3):
            assert server.post_json("/v1/chat/completions", {"messages": HELLO})["choices"]
            assert server.send_request("/health")[0] == 200
        assert not select.select([slow], [], [], 0)[0]
        assert "timeout" in read_response(slow)[1]


def test_descriptor_limit_closes_idle_connections(artifact):
    with (
        start_server(artifact, limits=["--nofile=32:64"]) as server,
        contextlib.ExitStack() as stack,
    ):
        for _ in range(70):
            stack.enter_context(server.open_socket())
        assert server.send_request("/health")[0] == 200
        wait_until(lambda: server.send_request("/v1/completions", {"prompt": [1]})[0] == 200)
        assert server.stop().count("the limit of 64 file descriptors") == 1


def test_unread_log_blocks_no_request(artifact):
    with start_server(artifact, "--request-log", "full") as server:
        for _ in range(8):
            assert server.complete([1], 1, user="x" * 1_000_000).choices
        assert "lines of the log were dropped" in server.stop()
