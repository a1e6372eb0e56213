"""`rlx serve` under many clients, alone and behind nginx."""

import itertools
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from generate import random_tokens
from paths import BUILD, ROOT
from rlxc import TIMEOUT_S
from serving import create_client, start_server, wait_until

SOAK_SECONDS = float(os.environ.get("RLX_TEST_SOAK_SECONDS", "0"))


def collect_greedy_cases(server, count):
    """Prompts with a common prefix, and their greedy completions up to the first near tie."""
    start, cases = random_tokens(70, 101), []
    for length in itertools.count(1):
        prompt = start + random_tokens(length, 101)
        logprobs = server.complete(prompt, 24, logprobs=2).choices[0].logprobs
        margins = [max(top.values()) - min(top.values()) for top in logprobs.top_logprobs]
        unambiguous_count = len(list(itertools.takewhile(lambda margin: margin > 0.03, margins)))
        if unambiguous_count >= 6:
            cases.append((prompt, logprobs.tokens[:unambiguous_count]))
        if len(cases) == count:
            return cases


def check_completion(client, case, stream):
    prompt, tokens = case
    answer = client.completions.create(
        model="m", prompt=prompt, max_tokens=len(tokens), temperature=0, stream=stream
    )
    assert "".join(part.choices[0].text for part in (answer if stream else [answer])) == "".join(
        tokens
    )


def test_64_concurrent_clients(artifact):
    with start_server(artifact, "--ctx", 512) as server, ThreadPoolExecutor(64) as pool:
        cases = collect_greedy_cases(server, 64)
        assert len({tuple(tokens) for _, tokens in cases}) == 64
        end, resident = time.monotonic() + SOAK_SECONDS, []
        while len(resident) < 4 or time.monotonic() < end:
            streams = [(index + len(resident)) % 2 == 0 for index in range(64)]
            list(pool.map(check_completion, [server.client] * 64, cases, streams))
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            # Not VmRSS, whose mapped files the kernel may evict at any time.
            resident.append(int(re.search(r"RssAnon:\s*(\d+)", status)[1]))
        deciles = [resident[index * (len(resident) - 1) // 10] for index in range(11)]
        print(f"{64 * len(resident)} requests; anonymous KiB: {deciles}")
        assert server.get_metric("cached_tokens_total") > 64 * 64
        if SOAK_SECONDS:
            assert max(resident) < 1.1 * deciles[2]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_replica_shutdown_behind_nginx_loses_no_request(artifact, tmp_path):
    nginx = shutil.which("nginx", path=f"{BUILD}/nginx/usr/sbin:/usr/sbin")
    if not nginx:
        pytest.skip("nginx is not installed")
    with start_server(artifact) as stopped, start_server(artifact) as other:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        ports = {"8080": port, "8081": stopped.port, "8082": other.port}
        example = (ROOT / "tools/deploy/nginx.conf").read_text()
        example = re.sub("808[012]", lambda found: str(ports[found[0]]), example)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        directories = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (tmp_path / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; events {}"
            f"http {{ access_log off; {directories} {example} }}"
        )
        cases, is_finished, client = (
            collect_greedy_cases(other, 16),
            threading.Event(),
            create_client(port),
        )

        def send_requests(case):
            for index in itertools.takewhile(lambda _: not is_finished.is_set(), itertools.count()):
                check_completion(client, case, index % 2 == 0)

        def wait_for_responses(server):
            target_count = server.get_metric("requests_total", code="200") + 40
            wait_until(
                lambda: (
                    server.get_metric("requests_total", code="200") > target_count
                    or any(future.done() for future in futures)
                )
            )

        command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "errors"]
        with subprocess.Popen(command) as proxy, ThreadPoolExecutor(16) as pool:
            try:
                wait_until(lambda: proxy.poll() is not None or is_listening(port))
                futures = [pool.submit(send_requests, case) for case in cases]
                wait_for_responses(stopped)
                stopped.process.terminate()
                assert stopped.process.wait(TIMEOUT_S) == 0
                wait_for_responses(other)
                is_finished.set()
                for future in futures:
                    future.result()
            finally:
                is_finished.set()
                proxy.terminate()


def test_load_script(artifact):
    script = [sys.executable, ROOT / "tools/bench/load.py", artifact, "--build", BUILD]
    table = subprocess.check_output([*script, "-n", "4", "-r", "1", "--threads", "1"], text=True)
    assert len(re.findall(r"\d%", table)) == 6


def test_endpoint_benchmark(artifact, tmp_path):
    script = [sys.executable, ROOT / "tools/bench/endpoint.py"]
    sizes = shlex.split("--clients 1 33 -r 2 -p 64 --shared-prefix 64 -n 9 --vocabulary 101")
    with start_server(artifact) as server:
        url = f"rlx=http://127.0.0.1:{server.port}/v1"
        table = subprocess.check_output([*script, url, *sizes, "--json", tmp_path / "a.json"])
        assert server.get_metric("generated_tokens_total") == (1 + 33) * (8 + 2 * 9)
    rows = json.loads((tmp_path / "a.json").read_text())
    assert [(row["clients"], row["cached_fraction"]) for row in rows] == [(1, 0.5), (33, 0.5)]
    assert 0 < rows[1]["first_token_ms"]["p50"] <= rows[1]["first_token_ms"]["p99"]
    options = ["--include", tmp_path / "a.json", "--chart", tmp_path / "a.svg"]
    assert subprocess.check_output([*script, *options]) == table
    assert "rlx p99" in (tmp_path / "a.svg").read_text()
