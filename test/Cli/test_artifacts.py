"""Reproducible bakes, and the commands inspect, verify and diff."""

import hashlib
import json
import os
import re
import shutil
import subprocess

import gguf
import pytest

from cases import floats, small, write_shards
from gguf_writer import write_gguf
from paths import BUILD, RLXC
from rlxc import (
    bake,
    expect_rlxc_error,
    get_default_target,
    inspect,
    invoke_rlxc,
    list_targets,
    run_rlxc,
)


@pytest.fixture(scope="module")
def source(get_case_source):
    return get_case_source("Q4_K_M")


@pytest.fixture(scope="module")
def artifact(source, tmp_path_factory):
    """For the default targets."""
    return bake(source, tmp_path_factory.mktemp("all") / "a.rlx")


def bake_default_target(source, artifact, *options):
    return bake(source, artifact, "--target", get_default_target(), "--ptxas", "none", *options)


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_bake_is_reproducible(source, artifact, tmp_path):
    shutil.copy(source, tmp_path / "other name")
    one_core = {min(os.sched_getaffinity(0))}
    subprocess.run(
        [RLXC, "bake", "other name", "-o", "b.rlx"],
        cwd=tmp_path,
        env={"LC_ALL": "C.UTF-8", "TZ": "Asia/Tokyo", "TMPDIR": str(tmp_path)},
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
        check=True,
    )
    assert run_rlxc("diff", artifact, tmp_path / "b.rlx") == ""
    assert compute_sha256(artifact) == compute_sha256(tmp_path / "b.rlx")


def test_provenance(tmp_path):
    shards = write_shards(tmp_path, small(), 2)
    meta = ["--meta", "z=1", "--meta", 'note=a="b", \x1b[2J', "--meta", "z=2"]
    artifact = bake_default_target(shards[1], tmp_path / "a.rlx", *meta)
    provenance = inspect(artifact)["provenance"]
    assert provenance["source_sha256"] == [compute_sha256(shard) for shard in shards]
    assert provenance["meta"] == {"note": 'a="b", \x1b[2J', "z": "2"}
    assert provenance["options"]["target"] == str(get_default_target())
    assert run_rlxc("--version") == f"rlxc {provenance['tools']['rlxc']}\n"
    assert "\\x1b[2J" in run_rlxc("inspect", artifact)


def test_report_equals_inspect_plus_timings(source, tmp_path):
    artifact = bake_default_target(source, tmp_path / "a.rlx", "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report.pop("timings")["total_s"] > 0
    assert report == inspect(artifact)


def test_bake_overwrites_neither_its_input_nor_its_own_output(tmp_path):
    shards = write_shards(tmp_path, small(), 2)
    output = tmp_path / "a.rlx"
    assert "it is the input" in expect_rlxc_error("bake", shards[0], "-o", shards[1])
    assert "it is the input" in expect_rlxc_error(
        "bake", shards[0], "-o", output, "--report", shards[0]
    )
    assert "also the output" in expect_rlxc_error(
        "bake", shards[0], "-o", output, "--report", output
    )
    assert "does not run as ptxas" in expect_rlxc_error(
        "bake", shards[0], "-o", output, "--ptxas", shards[0]
    )
    assert sorted(tmp_path.iterdir()) == shards


def test_weights_match_the_source(source, artifact):
    rows = {row["name"]: row for row in inspect(artifact)["weights"]}
    for tensor in gguf.GGUFReader(source).tensors:
        row = rows[tensor.name]
        assert row["shape"] == tensor.shape.tolist()
        assert row["encoding"].removeprefix("gguf_") == tensor.tensor_type.name.lower()
        assert row["bytes"] == tensor.n_bytes
        dumped = invoke_rlxc("inspect", artifact, "--dump-weight", tensor.name).stdout
        assert dumped == tensor.data.tobytes()
    assert "no weight 'x'" in expect_rlxc_error("inspect", artifact, "--dump-weight", "x")


def test_context_bytes_include_the_kv_cache(artifact):
    short, long = (inspect(artifact, "--ctx", size)["targets"] for size in (4096, 8192))
    # Keys and values in f16, for two layers of one head of 64.
    cache = 4096 * 2 * 2 * 2 * 64
    for before, after in zip(short, long, strict=True):
        assert after["context_bytes"] - before["context_bytes"] >= cache


def test_inspect_extracts_one_kernel(artifact):
    for target in list_targets():
        form, prefix = ("ptx", r"\.entry ") if target.backend == "cuda" else ("mlir", r"func @")
        options = ["inspect", artifact, "--source", form, "--variant", target.variant]
        names = (
            expect_rlxc_error(*options, "--kernel", "x")
            .split("choose from ")[1]
            .strip()
            .split(", ")
        )
        row = next(row for row in inspect(artifact)["targets"] if row["variant"] == target.variant)
        assert len(names) == row["kernels"]
        module = run_rlxc(*options, "--kernel", names[1])
        assert set(re.findall(prefix + r"(\w+)\(", module)) & set(names) == {names[1]}
        assert module.count("{") == module.count("}")


def test_verify_and_run_detect_a_flipped_bit(source, tmp_path):
    artifact = bake_default_target(source, tmp_path / "a.rlx")
    assert run_rlxc("verify", artifact).endswith(": ok\n")
    corrupt = bytearray(artifact.read_bytes())
    corrupt[len(corrupt) * 3 // 4] ^= 1
    artifact.write_bytes(corrupt)
    assert "wrong checksum" in expect_rlxc_error("verify", artifact)
    assert "wrong checksum" in expect_rlxc_error("run", artifact, "--tokens", 1)


def get_changes(before, after):
    result = invoke_rlxc("diff", before, after, "--json")
    assert result.returncode == invoke_rlxc("diff", before, after).returncode == 3
    return {
        (row["kind"], row["name"], row["change"]) for row in json.loads(result.stdout)["changes"]
    }


def test_diff_lists_the_changes(tmp_path):
    def bake_model(name, model, *options):
        return bake_default_target(
            write_gguf(tmp_path / "m.gguf", model), tmp_path / name, *options
        )

    model = small()
    before = bake_model("a.rlx", model)
    floats(model, "blk.1.ffn_up.weight")[3, 5] += 1
    assert get_changes(before, bake_model("b.rlx", model, "--meta", "tag=v2")) == {
        ("weight", "blk.1.ffn_up.weight", "changed"),
        ("source", "sha256", "changed"),
        ("meta", "tag", "added"),
    }
    actual = get_changes(before, bake_model("c.rlx", small("F16", layers=1)))
    assert ("weight", "blk.1.ffn_up.weight", "removed") in actual
    assert ("target", str(get_default_target()), "changed") in actual
    assert any(kind == "kernel" for kind, _, _ in actual)


def test_inspect_reports_the_driver_for_cubins_and_for_ptx(artifact):
    targets = {row["variant"]: row for row in inspect(artifact)["targets"]}
    # NVIDIA's release notes: CUDA 13 needs driver 580, and PTX 8.0 is CUDA 12.0's.
    assert inspect(artifact)["provenance"]["tools"]["ptxas"].startswith("13.")
    assert targets["sm_90a"]["minimum_cubin_driver"] == 580
    assert targets["sm_90a"]["minimum_driver"] == 525
    assert "580 (PTX: 525)" in run_rlxc("inspect", artifact)


def test_input_modified_during_a_bake_is_an_error(tmp_path):
    source, ptxas = write_gguf(tmp_path / "m.gguf", small(layers=1)), tmp_path / "ptxas"
    real_ptxas = BUILD / "libexec/rlxc/ptxas"
    ptxas.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] || : > "$SOURCE"\nexec "{real_ptxas}" "$@"\n'
    )
    ptxas.chmod(0o755)
    options = ["-o", tmp_path / "m.rlx", "--target", "cuda:sm_80", "--ptxas", ptxas]
    message = expect_rlxc_error("bake", source, *options, environment={"SOURCE": source})
    assert re.search("modified during the bake|was truncated", message)
    assert not (tmp_path / "m.rlx").exists()
