#!/usr/bin/env python3
"""Measures general graphs: each pass, whole networks, and the passes' own time.

Forwards are timed by the CPU time of one thread, which other programs disturb little.
"""

import argparse
import json
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from networks import NETWORKS, WIDTH, Chain, make_dense_weight, random

Tensors = dict[str, NDArray[Any]]
LAYERS, FORWARDS, ROUNDS = 4, 30, 3


def build_model_for_pass(flag: str) -> Chain:
    """A model to which the pass applies."""
    chain, x = Chain(256 if flag == "hoist" else 1, WIDTH), "x"
    for _ in range(LAYERS):
        match flag:
            case "hoist":
                x = chain.add(
                    "Add",
                    x,
                    chain.add(
                        "Sin", chain.add("Mul", make_dense_weight(256, 1), make_dense_weight(1))
                    ),
                )
            case "fold":
                merged = chain.add(
                    "Add",
                    make_dense_weight(),
                    chain.add("MatMul", make_dense_weight(WIDTH, 16), make_dense_weight(16)),
                )
                x = chain.add("MatMul", x, merged)
            case "skip":
                low = chain.add("MatMul", x, make_dense_weight(WIDTH, 256))
                branch = chain.add("MatMul", low, np.zeros((256, WIDTH)))
                x = chain.add("Add", chain.add("MatMul", x, make_dense_weight()), branch)
            case "ternary":
                x = chain.add("MatMul", x, random.integers(-1, 2, (WIDTH, WIDTH)) / 32)
            case _:
                x = chain.add("MatMul", x, make_dense_weight())
    return chain


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Benchmark:
    def __init__(self, rlxc: Path, directory: Path) -> None:
        self.rlxc, self.directory = rlxc, directory
        self.artifact = directory / "a.rlx"

    def run_rlxc(self, *arguments: object) -> None:
        command = [str(part) for part in (self.rlxc, *arguments)]
        subprocess.run(command, check=True, capture_output=True)

    def bake(self, source: Path | str, *options: str) -> Any:
        report = self.directory / "report.json"
        self.run_rlxc(
            "bake", source, "-o", self.artifact, "--target=cpu", "--report", report, *options
        )
        return json.loads(report.read_text())

    def measure_forward_ms(self, inputs: Tensors) -> float:
        save_file(inputs, self.directory / "in")
        files = ["--inputs", self.directory / "in", "--outputs", self.directory / "out"]

        def measure_seconds(forward_count: int) -> float:
            start = get_children_cpu_seconds()
            self.run_rlxc(
                "run",
                self.artifact,
                *files,
                "--device=cpu",
                "--threads=1",
                "--forwards",
                forward_count,
            )
            return get_children_cpu_seconds() - start

        return 1e3 * (measure_seconds(1 + FORWARDS) - measure_seconds(1)) / FORWARDS

    def passes(self) -> None:
        print("| Pass | MiB, off | MiB, on | ms, off | ms, on |\n|---|--:|--:|--:|--:|")
        for flag in ("fold", "skip", "ternary", "quant", "unfold", "hoist"):
            chain, sizes, times = build_model_for_pass(flag), [], []
            source = chain.save(self.directory / "m.onnx")
            for option in (f"--no-{flag}", f"--{flag}"):
                sizes.append(self.bake(source, option)["bytes"] / 2**20)
                times.append(
                    statistics.median(self.measure_forward_ms(chain.inputs) for _ in range(ROUNDS))
                )
            print(f"| {flag} |", *(f"{value:.2f} |" for value in sizes + times))

    def compare_with_onnxruntime(
        self, name: object, path: Path | str, inputs: Tensors, *options: str
    ) -> None:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, settings)
        expected = session.run(None, inputs)[0]

        def measure_onnxruntime_ms() -> float:
            start = time.process_time()
            for _ in range(FORWARDS):
                session.run(None, inputs)
            return 1e3 * (time.process_time() - start) / FORWARDS

        self.bake(path, *options)
        medians = np.median(
            [(self.measure_forward_ms(inputs), measure_onnxruntime_ms()) for _ in range(ROUNDS)], 0
        )
        (actual,) = load_file(self.directory / "out").values()
        np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max())
        print(f"| {name} | {medians[0]:.1f} | {medians[1]:.1f} |", flush=True)

    def encoder(self) -> None:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        print("| Tokens | rlxc, ms | onnxruntime, ms |\n|--:|--:|--:|")
        for length in (16, 45, 128):
            ids = random.integers(1000, 30000, (1, length))
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            sizes = ["--dim=batch_size=1", f"--dim=sequence_length={length}"]
            self.compare_with_onnxruntime(length, path, inputs, *sizes)

    def images(self) -> None:
        print("| Shape | rlxc, ms | onnxruntime, ms |\n|---|--:|--:|")
        for name, build in NETWORKS.items():
            chain = build()
            self.compare_with_onnxruntime(name, chain.save(self.directory / "m.onnx"), chain.inputs)

    def scaling(self) -> None:
        print("| Nodes | Passes, s |\n|--:|--:|")
        for size in (10_000, 100_000):
            chain, x = Chain(1, 32), "x"
            while len(chain.nodes) < size:
                # Something for each pass to do.
                y = chain.add("MatMul", x, chain.add("Tanh", make_dense_weight(32, 32)))
                y = chain.add("Add", y, chain.add("MatMul", x, np.zeros((32, 32))))
                table = chain.add("Mul", make_dense_weight(64, 1), make_dense_weight(1, 32))
                x = chain.add("Relu", chain.add("ReduceMean", chain.add("Add", y, table)))
                x = chain.add("Add", x, chain.add("Neg", make_dense_weight(1, 32)))
            source = chain.save(self.directory / "m.onnx")
            timings = self.bake(source, "--opt=size")["timings"]
            print(f"| {len(chain.nodes):,} | {timings['passes_s']:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["passes", "encoder", "images", "scaling"])
    parser.add_argument("--rlxc", type=Path, default=Path("build/bin/rlxc"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        getattr(Benchmark(arguments.rlxc, Path(directory)), arguments.table)()


if __name__ == "__main__":
    main()
