#!/usr/bin/env python3
"""Measures the throughput and latency of running OpenAI-compatible servers.

Each client streams one completion after another from /completions. Prompts are
random token ids, which differ between runs so that no prefix cache helps, and
the server must honour `ignore_eos`. The key is read from $OPENAI_API_KEY.
"""

import argparse
import json
import math
import os
import random
import sys
from pathlib import Path
from typing import Any

from endpoint_client import Endpoint, EndpointError, run_clients

PERCENTILES = (50, 90, 99)
LATENCIES = {"first_token_ms": "First token", "inter_token_ms": "Between tokens"}
Row = dict[str, Any]


def compute_percentiles(seconds: list[float]) -> dict[str, float]:
    """In milliseconds, by the nearest rank. Empty if there are no samples."""
    ordered = sorted(seconds)
    ranks = {f"p{percent}": math.ceil(len(ordered) * percent / 100) for percent in PERCENTILES}
    return {name: 1000 * ordered[rank - 1] for name, rank in ranks.items() if rank}


def measure_row(endpoint: Endpoint, client_count: int, options: argparse.Namespace) -> Row:
    def draw_tokens(count: int) -> list[int]:
        return random.choices(range(options.vocabulary), k=count)

    prefix = draw_tokens(options.shared_prefix)

    def draw_prompts(count: int) -> list[list[int]]:
        return [prefix + draw_tokens(options.prompt) for _ in range(count)]

    run_clients(endpoint, draw_prompts(client_count), min(options.count, 8), client_count)
    prompts = draw_prompts(client_count * options.requests)
    measurement = run_clients(endpoint, prompts, options.count, client_count)
    return {
        "clients": client_count,
        "tokens_per_s": measurement.token_rate,
        "cached_fraction": measurement.cached_token_count / sum(map(len, prompts)),
        "first_token_ms": compute_percentiles(measurement.first_token_seconds),
        "inter_token_ms": compute_percentiles(measurement.inter_token_seconds),
    }


def format_row(row: Row) -> str:
    latencies = (" / ".join(f"{value:,.1f}" for value in row[key].values()) for key in LATENCIES)
    cells = [row["server"], row["clients"], f"{row['tokens_per_s']:,.0f}", *latencies]
    return f"| {' | '.join(map(str, cells))} | {row['cached_fraction']:.0%} |"


def draw_chart(rows: list[Row], title: str, path: Path) -> None:
    # Measuring needs only the standard library.
    import matplotlib as mpl
    from matplotlib.figure import Figure

    mpl.rcParams["svg.fonttype"] = "none"
    figure = Figure((11, 3.4), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(1, 1 + len(LATENCIES), sharex=True)
    for index, server in enumerate(dict.fromkeys(row["server"] for row in rows)):
        series = [row for row in rows if row["server"] == server]
        clients, color = [row["clients"] for row in series], f"C{index}"
        panels[0].plot(clients, [row["tokens_per_s"] for row in series], "o-", label=server)
        for panel, key in zip(panels[1:], LATENCIES, strict=True):
            for name, style in [("p50", "o-"), ("p99", ".--")]:
                values = [row[key].get(name, math.nan) for row in series]
                panel.plot(clients, values, style, color=color, label=f"{server} {name}")
    titles = ["Tokens a second", *(f"{name}, ms" for name in LATENCIES.values())]
    client_counts = sorted({row["clients"] for row in rows})
    for panel, panel_title in zip(panels, titles, strict=True):
        panel.set(title=panel_title, xlabel="Clients", xscale="log", ylim=(0, None))
        panel.set_xticks(client_counts, map(str, client_counts))
        panel.minorticks_off()
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(fontsize=8, frameon=False)
    figure.savefig(path)


def parse_count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "servers", nargs="*", metavar="[LABEL=]URL", help="such as rlx=http://127.0.0.1:8080/v1"
    )
    parser.add_argument("--model", help="the name that requests give")
    parser.add_argument("--clients", type=parse_count, nargs="+", default=[1, 16, 64, 256])
    parser.add_argument("-r", "--requests", type=parse_count, default=4, help="for each client")
    parser.add_argument("-p", "--prompt", type=parse_count, default=128, help="tokens in a prompt")
    parser.add_argument("-n", "--count", type=parse_count, default=256, help="tokens in a reply")
    parser.add_argument("--shared-prefix", type=int, default=0, help="tokens before each prompt")
    parser.add_argument("--vocabulary", type=parse_count, default=30000, help="bounds the ids")
    parser.add_argument("--parameters", type=json.loads, default={}, help="JSON for each request")
    parser.add_argument("--include", type=Path, nargs="+", default=[], help="earlier --json files")
    parser.add_argument("--json", type=Path, help="write the rows to this file")
    parser.add_argument("--chart", type=Path, help="an .svg or .png file")
    options = parser.parse_args()
    if not options.servers and not options.include:
        parser.error("give a URL or --include")
    return options


def main() -> None:
    options = parse_options()
    names = " / ".join(f"p{percent}" for percent in PERCENTILES)
    latency_titles = " | ".join(f"{title}, ms: {names}" for title in LATENCIES.values())
    print(f"| Server | Clients | Tokens a second | {latency_titles} | Cached |")
    print("|---|--:|--:|--:|--:|--:|")
    rows = [row for path in options.include for row in json.loads(path.read_text())]
    for row in rows:
        print(format_row(row))
    workload = f"{options.shared_prefix + options.prompt} tokens in, {options.count} out"
    for server in options.servers:
        label, _, url = server.rpartition("=")
        endpoint = Endpoint(url, options.model, os.getenv("OPENAI_API_KEY"), options.parameters)
        for client_count in options.clients:
            try:
                row = measure_row(endpoint, client_count, options)
            except (EndpointError, OSError, EOFError) as error:
                sys.exit(f"{url}: {error}")
            rows.append({"server": label or url, "workload": workload} | row)
            print(format_row(rows[-1]), flush=True)
            if options.json:
                options.json.write_text(json.dumps(rows, indent=2) + "\n")
    if options.chart:
        draw_chart(rows, "; ".join(dict.fromkeys(row["workload"] for row in rows)), options.chart)


if __name__ == "__main__":
    main()
