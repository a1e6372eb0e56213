#!/usr/bin/env python3
"""Draws compare.py's results: how many times faster than llama.cpp rlxc is."""

import argparse
import json
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from report import compute_speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the .json file")
    parser.add_argument("-o", "--output", type=Path, required=True, help="an .svg or .png file")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    rows = [row for row in results["rows"] if "logit_error" in row]
    if not rows:
        parser.error(f"{arguments.results} has no row that was compared; measure with --peer")

    mpl.rcParams["svg.fonttype"] = "none"
    columns = results["columns"]
    labels = 0.09 * max(len(row["model"]) for row in rows)
    figure = Figure((1 + labels + 2 * len(columns), 1.2 + 0.36 * len(rows)), layout="constrained")
    figure.suptitle(f"Times llama.cpp's speed, {results['device']}")
    panels = figure.subplots(1, len(columns), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (name, title) in zip(panels, columns.items(), strict=True):
        ratios = [compute_speedup(name, row["cells"][name]) for row in rows]
        bars = panel.barh([row["model"] for row in rows], ratios, color="#3274b5")
        panel.bar_label(bars, fmt="%.2f", padding=2, fontsize=9)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(title, fontsize=10)
        panel.margins(x=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
