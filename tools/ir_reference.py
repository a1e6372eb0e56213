#!/usr/bin/env python3
"""Writes the reference pages for passes, dialects and tuning keys from their declarations."""

import argparse
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
NOTICE = "`tools/ir_reference.py` generates this page."
TUNING_INTRODUCTION = """# Tuning keys

{} `bake --tune KEY=N` overrides a choice of a cost model,
and `--tune KEY@SHAPE=N` does so for one shape. A matrix shape is the rows of all of a fusion's
weights by their columns, such as `6144x4096`, and a token shape is a program's bound on tokens.
`--dump-phases-to` shows the resulting `config` attributes, and `rlx bench --profile` times kernels.

| Key | Shape | Sets |
|---|---|---|
"""


def run_tblgen(llvm_root: Path, source: str, *options: str) -> str:
    includes = [f"-I{ROOT}", f"-I{llvm_root}/include"]
    command = [str(llvm_root / "bin/mlir-tblgen"), *options, *includes, str(ROOT / source)]
    return subprocess.check_output(command, text=True)


def remove_matches(text: str, *patterns: str) -> str:
    for pattern in patterns:
        text = re.sub(pattern, "", text, flags=re.M | re.S)
    return text


def describe_passes(llvm_root: Path) -> str:
    text = "".join(
        run_tblgen(llvm_root, f"lib/{directory}/Passes.td", "-gen-pass-doc")
        for directory in ("Transforms", "Target")
    )
    text = remove_matches(text, r"^<!--[^\n]*\n", r"^#### Options\n")
    return (
        f"# Passes\n\n{NOTICE} Each pass is a flag of `rlxc-opt`, and\n"
        "[Architecture](../internals/architecture.md#phases) has their order.\n"
        + text.replace("### `-", "## `--")
    )


def describe_dialect(llvm_root: Path, name: str) -> str:
    """Returns each op's, attribute's and type's description and syntax, without field tables."""
    source = f"dialects/{name}/{name}Ops.td"
    text = run_tblgen(llvm_root, source, "-gen-dialect-doc", f"-dialect={name.lower()}")
    text = remove_matches(
        text.partition("\n## Enums")[0],
        r"^#### .*?(?=^##+ |\Z)",
        r"^(Traits:|Interfaces:|Effects:|\[TOC\]|<!--|## )[^\n]*\n",
        r"^Syntax:\n",
        r" \(::rlx::[\w:]+\)$",
    )
    return re.sub(r"^# .*", f"## The `{name.lower()}` dialect", text, flags=re.M)


def describe_tuning_keys() -> str:
    table = (ROOT / "lib/Target/TuningKeys.def").read_text()
    keys = re.findall(r'^TUNING_KEY\(\w+, "(.*?)", (\w+), "(.*)"\)$', table, re.M)
    return TUNING_INTRODUCTION.format(NOTICE) + "".join(
        f"| `{key}` | {shape.replace('None', '')} | {description} |\n"
        for key, shape, description in keys
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--output-directory", type=Path, default=ROOT / "docs/reference")
    arguments = parser.parse_args()
    cache = (arguments.build / "CMakeCache.txt").read_text()
    llvm_root = Path(re.findall(r"^RLX_LLVM_ROOT:PATH=(.*)", cache, re.M)[0])
    dialects = "".join(describe_dialect(llvm_root, name) for name in ("Rlx", "Kernel", "Plan"))
    pages = {
        "passes.md": describe_passes(llvm_root),
        "ir.md": f"# Dialects\n\n{NOTICE}\n{dialects}",
        "tuning.md": describe_tuning_keys(),
    }
    for name, page in pages.items():
        (arguments.output_directory / name).write_text(
            re.sub(r"\n{3,}", "\n\n", page).strip() + "\n"
        )


if __name__ == "__main__":
    main()
