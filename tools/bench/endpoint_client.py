"""Streams completions from an OpenAI-compatible server, and times their chunks.

It reads the socket itself: an HTTP library's cost for each chunk would limit the
rate to a fraction of what a GPU serves.
"""

import asyncio
import json
import math
import multiprocessing
import os
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

# One process takes about 25,000 chunks a second.
CLIENTS_PER_PROCESS = 32


class EndpointError(Exception):
    pass


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    model: str | None = None
    api_key: str | None = None
    # More fields for each request's body.
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass
class Measurement:
    token_count: int = 0
    cached_token_count: int = 0
    start_time: float = 0
    end_time: float = 0
    first_token_seconds: list[float] = field(default_factory=list)
    inter_token_seconds: list[float] = field(default_factory=list)

    @property
    def token_rate(self) -> float:
        return self.token_count / (self.end_time - self.start_time)


async def read_body(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Yields the parts of a response's body as they arrive."""
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    if (status := int(head.split()[1])) != 200:
        raise EndpointError(f"status {status}: {await reader.read(400)!r}")
    if b"transfer-encoding: chunked" not in head:
        while part := await reader.read(1 << 16):
            yield part
        return
    while size := int((await reader.readuntil(b"\r\n")).split(b";")[0], 16):
        yield (await reader.readexactly(size + 2))[:-2]


def format_request(endpoint: Endpoint, prompt: Sequence[int], output_length: int) -> bytes:
    fields = {"prompt": prompt, "max_tokens": output_length, "ignore_eos": True, "stream": True}
    fields |= {"model": endpoint.model, "stream_options": {"include_usage": True}}
    body, url = json.dumps(fields | endpoint.parameters), urlsplit(endpoint.base_url)
    key_header = f"Authorization: Bearer {endpoint.api_key}\r\n" if endpoint.api_key else ""
    return (
        f"POST {url.path.rstrip('/')}/completions HTTP/1.1\r\nHost: {url.netloc}\r\n{key_header}"
        "Connection: close\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def stream_completion(
    endpoint: Endpoint, request: bytes, output_length: int, measurement: Measurement
) -> None:
    url = urlsplit(endpoint.base_url)
    has_tls = url.scheme == "https"
    previous_time = time.perf_counter()
    reader, writer = await asyncio.open_connection(
        url.hostname, url.port or (443 if has_tls else 80), ssl=has_tls or None
    )
    latencies, remainder, last_event = measurement.first_token_seconds, b"", b"{}"
    try:
        writer.write(request)
        async for part in read_body(reader):
            now = time.perf_counter()
            *lines, remainder = (remainder + part).split(b"\n")
            for line in lines:
                if not line.startswith(b"data:") or line.rstrip().endswith(b"[DONE]"):
                    continue
                last_event = line[5:]
                if b'"text"' in line:
                    latencies.append(now - previous_time)
                    latencies, previous_time = measurement.inter_token_seconds, now
    finally:
        writer.close()
    usage = json.loads(last_event).get("usage") or {}
    if usage.get("completion_tokens") != output_length:
        raise EndpointError(f"expected {output_length} tokens, and got {last_event[:400]!r}")
    measurement.token_count += output_length
    details = usage.get("prompt_tokens_details") or {}
    measurement.cached_token_count += details.get("cached_tokens") or 0


def run_process(endpoint: Endpoint, clients: list[list[bytes]], output_length: int) -> Measurement:
    """`clients` has the requests of each."""
    measurement = Measurement(start_time=time.perf_counter())

    async def run_client(requests: list[bytes]) -> None:
        for request in requests:
            await stream_completion(endpoint, request, output_length, measurement)

    async def run_all() -> None:
        await asyncio.gather(*map(run_client, clients))

    asyncio.run(run_all())
    measurement.end_time = time.perf_counter()
    return measurement


def run_clients(
    endpoint: Endpoint, prompts: Sequence[Sequence[int]], output_length: int, client_count: int
) -> Measurement:
    """A closed loop: each client sends its next prompt when its reply has ended."""
    requests = [format_request(endpoint, prompt, output_length) for prompt in prompts]
    clients = [requests[index::client_count] for index in range(client_count)]
    process_count = min(math.ceil(client_count / CLIENTS_PER_PROCESS), os.cpu_count() or 1)
    if process_count == 1:
        return run_process(endpoint, clients, output_length)
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("fork")) as pool:
        futures = [
            pool.submit(run_process, endpoint, clients[index::process_count], output_length)
            for index in range(process_count)
        ]
        parts = [future.result() for future in futures]
    return Measurement(
        start_time=min(part.start_time for part in parts),
        end_time=max(part.end_time for part in parts),
        token_count=sum(part.token_count for part in parts),
        cached_token_count=sum(part.cached_token_count for part in parts),
        first_token_seconds=[value for part in parts for value in part.first_token_seconds],
        inter_token_seconds=[value for part in parts for value in part.inter_token_seconds],
    )
