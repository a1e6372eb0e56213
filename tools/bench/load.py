#!/usr/bin/env python3
"""Measures decode through the C API, Python and the server, against `rlx bench`.

Prompts are single token ids, so a model needs no vocabulary. A server's rate is
from sending the first request until the last stream has ended. The Python
package needs NumPy; this script does not.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

from endpoint_client import Endpoint, run_clients

PYTHON_STREAMS = """
import sys, time, rlx
path, device, threads, context, count, runs = *sys.argv[1:3], *map(int, sys.argv[3:])
model = rlx.load(path, device=device, threads=threads, context=context, speculate="off")
for run in range(runs):
    start = time.perf_counter()
    drawn = sum(1 for _ in model.generate_tokens([run], count, stop=False))
    print(drawn / (time.perf_counter() - start))
"""


class LoadTest:
    """Each rate is the median of the runs after a warm-up."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.run_count: int = options.repetitions + 1
        self.environment = os.environ | {"PYTHONPATH": str(options.build / "python")}
        self.environment.pop("RLX_API_KEY", None)

    def build_command(self, verb: str, *flags: object) -> list[str]:
        options = self.options
        flags += ("--device", options.device, "--threads", options.threads, "--ctx", options.ctx)
        return [str(part) for part in (options.build / "bin/rlx", verb, options.artifact, *flags)]

    def measure_bench(self, stream_count: int) -> float:
        sizes = (
            "-p",
            0,
            "-n",
            self.options.count,
            "--batch",
            stream_count,
            "-r",
            self.run_count - 1,
        )
        output = subprocess.check_output(self.build_command("bench", "--json", *sizes))
        return float(json.loads(output)["decode_tokens_per_s"])

    def measure_program(self, *command: object) -> float:
        options = self.options
        command += (
            options.artifact,
            options.device,
            options.threads,
            options.ctx,
            options.count,
            self.run_count,
        )
        output = subprocess.check_output([str(part) for part in command], env=self.environment)
        return statistics.median(map(float, output.split()[1:]))

    def measure_server(self, *stream_counts: int) -> list[float]:
        command = self.build_command(
            "serve",
            "--port",
            0,
            "--slots",
            max(stream_counts),
            "--request-log",
            "off",
            "--speculate",
            "off",
        )
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=self.environment
        ) as server:
            try:
                log = ""
                while not (address := re.search(r"^serving .*:(\d+)$", log, re.M)):
                    line = server.stderr.readline() if server.stderr else ""
                    if not line:
                        sys.exit(log)
                    log += line
                return [
                    self.measure_streams(int(address[1]), stream_count)
                    for stream_count in stream_counts
                ]
            finally:
                server.terminate()

    def measure_streams(self, port: int, stream_count: int) -> float:
        endpoint = Endpoint(f"http://127.0.0.1:{port}/v1")
        prompts = [[token] for token in range(stream_count)]
        rates = [
            run_clients(endpoint, prompts, self.options.count, stream_count).token_rate
            for _ in range(self.run_count)
        ]
        return statistics.median(rates[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", type=Path)
    parser.add_argument(
        "--build",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "build",
        help="has bin/rlx, bin/decode-rate, lib and python",
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--ctx", type=int, default=4096)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("-n", "--count", type=int, default=128, help="tokens in a stream")
    parser.add_argument("-r", "--repetitions", type=int, default=5)
    options = parser.parse_args()

    load_test = LoadTest(options)
    print("| Through | Streams | Tokens a second | Of `rlx bench` |\n|---|---|---|---|")

    def print_row(name: str, stream_count: int, rate: float, reference: float) -> None:
        print(f"| {name} | {stream_count} | {rate:,.1f} | {rate / reference:.1%} |", flush=True)

    single_rate, batch_rate = load_test.measure_bench(1), load_test.measure_bench(options.streams)
    served_single_rate, served_batch_rate = load_test.measure_server(1, options.streams)
    print_row("`rlx bench`", options.streams, batch_rate, batch_rate)
    print_row("The server", options.streams, served_batch_rate, batch_rate)
    print_row("`rlx bench`", 1, single_rate, single_rate)
    print_row("The server", 1, served_single_rate, single_rate)
    print_row(
        "The C API", 1, load_test.measure_program(options.build / "bin/decode-rate"), single_rate
    )
    print_row(
        "Python", 1, load_test.measure_program(sys.executable, "-c", PYTHON_STREAMS), single_rate
    )


if __name__ == "__main__":
    main()
