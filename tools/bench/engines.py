"""The same measurements of rlxc and of llama.cpp. Each runs in its own process."""

import json
import multiprocessing
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from generate import random_tokens
from peer import Context, Logits, Peer
from workload import START_PROMPT, Column

Result = TypeVar("Result")
WARM_UP_STEPS = 8


@dataclass(frozen=True)
class Engine:
    directory: Path
    device: str
    threads: int
    repetitions: int


@dataclass(frozen=True)
class Rlxc(Engine):
    bake_options: list[str]
    run_options: list[str]

    def build_command(self, verb: str, artifact: Path, *options: object) -> list[str]:
        device = ["--device", self.device, "--threads", self.threads, *self.run_options]
        return [str(part) for part in (self.directory / "rlx", verb, artifact, *device, *options)]

    def bake(self, source: Path, artifact: Path) -> None:
        options = ["-o", str(artifact), "--target", self.device, *self.bake_options]
        run_command([str(self.directory / "rlxc"), "bake", str(source), *options])

    def bench(self, artifact: Path, column: Column) -> Any:
        sizes = ["-p", column.prompt, "-n", column.count, "--depth", column.depth]
        options = [*sizes, "--batch", column.batch, "-r", self.repetitions, "--json"]
        return json.loads(run_command(self.build_command("bench", artifact, *options)))

    def measure_startup(self, artifact: Path, prompt: list[int], context: int) -> float:
        """Seconds from starting the process until it prints a token."""
        options = ["--tokens", ",".join(map(str, prompt)), "-n", 1, "--ctx", context]
        command = self.build_command("run", artifact, *options)
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            assert process.stdout
            while (byte := process.stdout.read(1)) and not byte.isdigit():
                pass
            seconds = time.perf_counter() - start_time
            _, errors = process.communicate()
        if process.returncode != 0:
            raise RuntimeError(errors.decode().strip())
        return seconds

    def logits(self, artifact: Path, prompt: list[int], count: int) -> tuple[list[int], Logits]:
        """`count` more tokens, and the logits of them and the prompt."""
        path = artifact.with_suffix(".npy")
        options = ["--tokens", ",".join(map(str, prompt)), "-n", count + 1, "--logits", path]
        tokens = json.loads(run_command(self.build_command("run", artifact, *options)))
        return tokens[:-1], np.load(path)


@dataclass(frozen=True)
class LlamaCpp(Engine):
    """Only the library's calls are timed, which leaves out sampling and starting a process."""

    def load(self, model: Path) -> Peer:
        return Peer(self.directory, model, self.device, self.threads)

    def measure(
        self, model: Path, columns: dict[str, Column], prompt: list[int], continuation: list[int]
    ) -> tuple[dict[str, float], Logits]:
        peer = self.load(model)
        rates = {name: self.measure_rate(peer, column) for name, column in columns.items()}
        # In one batch, since on a GPU its decode of Gemma 4 disagrees with its own prefill.
        return rates, peer.logits(prompt + continuation)

    def measure_rate(self, peer: Peer, column: Column) -> float:
        tokens = random_tokens(max(column.depth, column.prompt, column.batch), peer.vocabulary)
        length = column.depth + column.prompt + column.count

        def run(steps: int) -> float:
            if not context.truncate(column.depth):
                context.truncate(0)
                context.prefill(tokens[: column.depth])
            if column.prompt:
                return column.prompt / context.prefill(tokens[: column.prompt])
            positions = range(column.depth, column.depth + steps)
            seconds = sum(
                context.decode(tokens[: column.batch], position) for position in positions
            )
            return steps * column.batch / seconds

        with Context(peer, length, column.batch) as context:
            if column.depth:
                context.prefill(tokens[: column.depth])
            run(WARM_UP_STEPS)
            return statistics.median(run(column.count) for _ in range(self.repetitions))

    def measure_startup(self, model: Path, length: int) -> float:
        start_time = time.perf_counter()
        peer = self.load(model)
        with Context(peer, length) as context:
            context.prefill(random_tokens(START_PROMPT, peer.vocabulary))
            context.logits(1).argmax()
            return time.perf_counter() - start_time


def run_command(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.strip() or f"{command[0]} ended with {result.returncode}")
    return result.stdout


def run_in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    """So that each start is cold, and no GPU context outlives its measurement."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
