#!/usr/bin/env python3
"""Measures rlxc, and llama.cpp beside it, on generated models."""

import argparse
import json
import os
import shlex
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from engines import LlamaCpp, Rlxc, run_in_new_process
from generate import parse_model, random_model, random_tokens
from gguf_writer import write_gguf
from report import format_markdown
from workload import (
    DEFAULT_COLUMNS,
    DEFAULT_ROWS,
    START_CONTEXT,
    START_PROMPT,
    Column,
    compute_work_per_token,
    parse_column,
)

Row = dict[str, Any]

# Both programs round activations to 8 bits, in different places. Over 32 random layers
# that moves logits by a few percent of their norm; unrelated ones differ by 1.4.
MAX_LOGIT_ERROR = 0.2
COMPARED_DECODE_STEPS = 4


class Benchmark:
    def __init__(self, arguments: argparse.Namespace, work_directory: Path) -> None:
        common = (arguments.device, arguments.threads, arguments.repetitions)
        self.rlxc = Rlxc(arguments.bin, *common, arguments.bake_options, arguments.run_options)
        self.peer = LlamaCpp(arguments.peer, *common) if arguments.peer else None
        self.columns: dict[str, Column] = arguments.columns
        self.work_directory = work_directory
        self.device_name = arguments.device

    def get_path(self, model: str, suffix: str) -> Path:
        return self.work_directory / (model.replace(":", "_") + suffix)

    def get_peer_model(self, model: str) -> str:
        """llama.cpp has no CUDA kernel for TQ2_0, so there it gets the same weights as Q2_0."""
        return model.replace(":TQ2_0", ":Q2_0") if self.rlxc.device == "cuda" else model

    def prepare(self, model: str) -> Row:
        """Writes a row's files, and returns the row without its measurements."""
        shape, mix = parse_model(model)
        weights = random_model(shape, mix)
        self.rlxc.bake(
            write_gguf(self.get_path(model, ".gguf"), weights), self.get_path(model, ".rlx")
        )
        if self.peer and (other := self.get_peer_model(model)) != model:
            write_gguf(self.get_path(model, ".gguf"), random_model(*parse_model(other)))
        cells = {
            name: compute_work_per_token(shape, weights, c) for name, c in self.columns.items()
        }
        return {"model": model, "cells": cells}

    def measure(self, row: Row) -> None:
        model, cells = row["model"], row["cells"]
        artifact = self.get_path(model, ".rlx")
        shape = parse_model(model)[0]
        prompt = random_tokens(START_PROMPT, shape.vocabulary)
        context = min(START_CONTEXT, shape.context)
        repetitions = range(self.rlxc.repetitions)
        for name, column in self.columns.items():
            if column.is_start:
                starts = (self.rlxc.measure_startup(artifact, prompt, context) for _ in repetitions)
                value = statistics.median(starts)
            else:
                result = self.rlxc.bench(artifact, column)
                self.device_name = result["device_name"]
                value = result[f"{'prefill' if column.prompt else 'decode'}_tokens_per_s"]
            cells[name]["rlxc"] = value
        if not self.peer:
            return

        source = self.get_path(model, ".gguf")
        tokens, rlxc_logits = self.rlxc.logits(artifact, prompt, COMPARED_DECODE_STEPS)
        rates = {name: column for name, column in self.columns.items() if not column.is_start}
        values, peer_logits = run_in_new_process(self.peer.measure, source, rates, prompt, tokens)
        for name in self.columns.keys() - rates.keys():
            starts = (
                run_in_new_process(self.peer.measure_startup, source, context) for _ in repetitions
            )
            values[name] = statistics.median(starts)
        for name, value in values.items():
            cells[name]["peer"] = value
        errors = np.linalg.norm(rlxc_logits - peer_logits, axis=1) / np.linalg.norm(
            peer_logits, axis=1
        )
        if not errors.max() <= MAX_LOGIT_ERROR:
            raise RuntimeError(f"the logits disagree, by {errors.astype(float).round(2).tolist()}")
        row |= {"peer_model": self.get_peer_model(model), "logit_error": float(errors.max())}


def parse_arguments() -> argparse.Namespace:
    def model(text: str) -> str:
        parse_model(text)
        return text

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=DEFAULT_ROWS, required=True)
    add("--peer", type=Path, help="the directory of a llama.cpp build that holds libllama.so")
    add("--rows", nargs="+", type=model, metavar="MODEL", help="as generate.py names them")
    add("--columns", nargs="+", metavar="KIND[:SIZE]", help=", ".join(DEFAULT_COLUMNS["cuda"]))
    add("-o", "--output", type=Path, default=Path("build/bench"), help="gets .json and .md")
    add(
        "--bin", type=Path, default=Path(__file__).parents[2] / "build/bin", help="has rlxc and rlx"
    )
    add("--work", type=Path, help="where the models stay during the run; twice their size")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("-r", "--repetitions", type=int, default=3)
    add("--bake-options", type=shlex.split, default=[], metavar="TEXT", help="for rlxc bake")
    add("--run-options", type=shlex.split, default=[], metavar="TEXT", help="for rlx run and bench")
    add("--bandwidth", type=float, metavar="GB/S", help="the device's, if it is not a known GPU")
    add("--peak", type=float, metavar="TFLOP/S", help="the same for 16-bit matmuls")
    arguments = parser.parse_args()
    try:
        names = arguments.columns or DEFAULT_COLUMNS[arguments.device]
        arguments.columns = {name: parse_column(name, arguments.device) for name in names}
    except ValueError as error:
        parser.error(str(error))
    programs = [arguments.bin / "rlxc", arguments.bin / "rlx"]
    for path in programs + ([arguments.peer / "libllama.so"] if arguments.peer else []):
        if not path.exists():
            parser.error(f"there is no {path}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    models = list(dict.fromkeys(arguments.rows or DEFAULT_ROWS[arguments.device]))
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(dir=arguments.work) as work_directory:
        benchmark = Benchmark(arguments, Path(work_directory))
        print(f"generating and baking {len(models)} models", file=sys.stderr)
        with ProcessPoolExecutor(min(len(models), arguments.threads)) as pool:
            prepared = [pool.submit(benchmark.prepare, model) for model in models]
        for model, future in zip(models, prepared, strict=True):
            row: Row = {"model": model, "cells": {}}
            try:
                row = future.result()
                benchmark.measure(row)
            except RuntimeError as error:
                row["error"] = str(error)
            print(json.dumps(row), file=sys.stderr)
            rows.append(row)
            # After every row, so that an interrupted run keeps what it measured.
            results = {
                "device": benchmark.device_name,
                "threads": arguments.threads,
                "repetitions": arguments.repetitions,
                "options": arguments.bake_options + arguments.run_options,
                "bandwidth_gb_per_s": arguments.bandwidth,
                "peak_tflop_per_s": arguments.peak,
                "columns": {name: column.title for name, column in benchmark.columns.items()},
                "rows": rows,
            }
            Path(f"{arguments.output}.json").write_text(json.dumps(results, indent=1) + "\n")
            Path(f"{arguments.output}.md").write_text(format_markdown(results))
    print(format_markdown(results), end="")
    return int(any("error" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
