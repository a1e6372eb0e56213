"""The benchmark's results as a Markdown table."""

from typing import Any

# NVIDIA's figures for the SXM GPUs: GB/s, and TFLOP/s of dense 16-bit matmuls.
GPU_PEAK_RATES = {"NVIDIA H100 80GB HBM3": (3350, 989), "NVIDIA H200": (4800, 989)}


def compute_speedup(column: str, cell: dict[str, float]) -> float:
    return cell["peer"] / cell["rlxc"] if column == "start" else cell["rlxc"] / cell["peer"]


def format_value(column: str, value: float) -> str:
    if column == "start":
        return f"{value:.2f} s"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def format_cell(column: str, cell: dict[str, float], limits: dict[str, float]) -> str:
    if "rlxc" not in cell:
        return ""
    text = format_value(column, cell["rlxc"])
    if "peer" in cell:
        text += (
            f" / {format_value(column, cell['peer'])} = **{compute_speedup(column, cell):.2f}x**"
        )
    for work, limit in limits.items():
        if work in cell and limit:
            text += f" ({cell['rlxc'] * cell[work] / limit:.0%})"
    return text


def format_markdown(results: dict[str, Any]) -> str:
    bandwidth, peak = GPU_PEAK_RATES.get(results["device"], (0, 0))
    bandwidth = results["bandwidth_gb_per_s"] or bandwidth
    peak = results["peak_tflop_per_s"] or peak
    limits = {"bytes": bandwidth * 1e9, "flops": peak * 1e12}
    rows, columns = results["rows"], results["columns"]
    has_peer = any("peer" in cell for row in rows for cell in row["cells"].values())

    notes = [f"Tokens a second on {results['device']}, medians of {results['repetitions']}."]
    if has_peer:
        notes.append("Each cell is rlxc / llama.cpp, and how many times faster rlxc is.")
    if bandwidth:
        notes.append(f"Decode's percentages are of {bandwidth:,g} GB/s.")
    if peak:
        notes.append(f"Prefill's percentages are of {peak:,g} TFLOP/s.")
    table = [["Model", *columns.values(), *["Logits differ by"] * has_peer]]
    table.append(["---"] * len(table[0]))
    for row in rows:
        cells = [format_cell(name, row["cells"].get(name, {}), limits) for name in columns]
        error = f"{row['logit_error']:.1%}" if "logit_error" in row else ""
        table.append([row["model"], *cells, *[error] * has_peer])
        if row.get("peer_model", row["model"]) != row["model"]:
            notes.append(f"For {row['model']}, llama.cpp ran {row['peer_model']}.")
        if "error" in row:
            notes.append(f"**{row['model']} failed:** {row['error']}")
    return "\n".join([*(f"| {' | '.join(line)} |" for line in table), "", *notes, ""])
