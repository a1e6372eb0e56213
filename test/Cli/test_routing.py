"""The routing policy, receipts, and the flags that show a bake's phases."""

import json
import re
import subprocess

import pytest

from cases import blocks
from generate import random_tokens, uniform
from gguf_writer import write_gguf
from paths import BUILD
from rlxc import expect_rlxc_error, get_default_target, inspect, invoke_rlxc, list_targets, run_rlxc

HOPPER = ("--target", "cuda:sm_90a", "--ptxas", "none")
DEFAULTS = {
    "dense": {"few_rows": 64, "large_tiles": True, "batch_invariant": False},
    "expert": {"threshold": "auto", "large_tiles": True},
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    model = blocks(uniform("Q8_0"), width=64, ffn=96, head_size=16, layers=2)
    return write_gguf(tmp_path_factory.mktemp("routing") / "m.gguf", model)


@pytest.fixture(scope="module")
def plain(source):
    run_rlxc("bake", source, "-o", source.with_suffix(".rlx"), *HOPPER)
    return source.with_suffix(".rlx")


def get_routes(artifact, program):
    receipts = inspect(artifact)["receipts"]
    return {each["route"] for each in receipts if each["program"] == program and each["products"]}


def test_receipts_cover_every_dispatch(plain):
    description = inspect(plain)
    assert description["policy"] == DEFAULTS
    decode = [r for r in description["receipts"] if r["program"] == "main_tokens1_outputs1"]
    indices = sorted(each["index"] for receipt in decode for each in receipt["dispatches"])
    assert indices == list(range(1 + 2 * 5 + 1 + 2))
    (gate,) = (r for r in decode if [p["n"] for p in r["products"]] == [96, 96])
    assert gate["weight_bytes"] == 2 * 96 * 64 * 34 // 32 + 64 * 4
    assert "blk.1.ffn_up.weight" in gate["dispatches"][1]["weights"]
    assert (gate["route"], gate["reason"], gate["tuned"]) == ("matvec_int8", "one row", True)
    table = run_rlxc("inspect", plain, "--routes")
    assert re.search(rf"{gate['kernel']} +2 +matvec_int8 .*gguf_q8_0 64x96", table)


def test_variables_apply_only_at_bake_time(source, plain, tmp_path, monkeypatch):
    tiled = tmp_path / "tiled.rlx"
    variable = {"RLXC_ROUTE_DENSE_FEW_ROWS": "1"}
    result = invoke_rlxc("bake", source, "-o", tiled, *HOPPER, environment=variable)
    assert "dense.few_rows = 1, from the environment" in result.stderr.decode()
    assert inspect(tiled)["policy"]["dense"]["few_rows"] == 1
    assert get_routes(plain, "main_tokens16_outputs16") == {"matvec_mma"}
    assert get_routes(tiled, "main_tokens16_outputs16") == {"matmul_tiled"}
    changes = json.loads(invoke_rlxc("diff", plain, tiled, "--json").stdout)["changes"]
    assert {"policy", "route", "kernel"} <= {change["kind"] for change in changes}

    (hopper,) = (target for target in list_targets() if target.variant == "sm_90a")
    monkeypatch.setenv(*variable.popitem())
    trace = tmp_path / "trace.json"
    hopper.generate(plain, [1, 2, 3], 1, "--check-routes", "--trace", trace)
    kernels = {event["name"].rsplit("_", 1)[0] for event in json.loads(trace.read_text())}
    assert "matvec_mma" in kernels
    assert "matmul_tiled" not in kernels


def test_later_policy_sources_override(source, tmp_path):
    file = tmp_path / "policy.json"
    policy = {"dense": {"few_rows": 16, "large_tiles": False}, "expert": {"threshold": 5}}
    file.write_text(json.dumps(policy, indent=1), encoding="utf-8-sig", newline="\r\n")
    variables = {"RLXC_ROUTE_DENSE_FEW_ROWS": "1", "RLXC_ROUTE_EXPERT_THRESHOLD": "6"}
    flags = ["--policy", file, "--route", "expert.threshold=7", "--compile-to", "pack-matmuls"]
    run_rlxc("bake", source, "-o", tmp_path / "m.mlir", *flags, environment=variables)
    text = (tmp_path / "m.mlir").read_text()
    for field in ("dense.few_rows = 1 ", "dense.large_tiles = false", "expert.threshold = 7 "):
        assert field in text


@pytest.mark.parametrize(
    ("flags", "variables", "expected_message"),
    [
        (["--route", "dense.speed=1"], {}, "no 'dense.speed'; it has dense.few_rows"),
        (["--route", "expert.threshold=0"], {}, "must be a positive integer"),
        (["--route", "dense.few_rows=8"], {}, "must be 1, 16 or 64"),
        ([], {"RLXC_ROUTE_DENSE_LARGE_TILES": "yes"}, "must be true or false"),
        ([], {"RLXC_ROUTE_FAST": "true"}, "no 'RLXC_ROUTE_FAST'"),
        (["--policy", __file__], {}, "it is not valid JSON"),
        (["--compile-to", "nothing"], {}, "name one of fold-constants"),
    ],
)
def test_invalid_options(source, tmp_path, flags, variables, expected_message):
    assert expected_message in expect_rlxc_error(
        "bake", source, "-o", tmp_path / "m", *flags, environment=variables
    )
    assert not list(tmp_path.iterdir())


def test_every_dispatch_matches_its_receipt(target, get_case_artifact):
    for length in (7, 70):
        prompt = random_tokens(length, 100)
        assert (
            len(
                target.generate(get_case_artifact("long-q8_0", target), prompt, 2, "--check-routes")
            )
            == 2
        )


def run_rlxc_opt(*arguments):
    return subprocess.run([BUILD / "bin/rlxc-opt", *arguments], capture_output=True, text=True)


def test_each_phase_follows_from_the_one_before(source, tmp_path):
    target = get_default_target()
    flags = ["--target", target, "--dump-phases-to", tmp_path / "ir", "--compile-to", "fuse-ops"]
    run_rlxc("bake", source, "-o", tmp_path / "m.mlir", *flags)
    *_, routed, fused = sorted((tmp_path / "ir").iterdir())
    assert fused.name.endswith(f"fuse-ops.{target.backend}-{target.variant}.mlir")
    assert fused.read_text() == (tmp_path / "m.mlir").read_text()
    again = run_rlxc_opt(routed, f"--fuse-ops=target={target}")
    assert again.stdout.strip() == fused.read_text().strip()


def test_a_failing_pass_leaves_a_reproducer(source, tmp_path):
    flags = ["--tune", "matvec.warps=0", "--reproducer", tmp_path / "r.mlir"]
    assert "0 is out of range" in expect_rlxc_error(
        "bake", source, "-o", tmp_path / "m", *HOPPER, *flags
    )
    assert "0 is out of range" in run_rlxc_opt("--run-reproducer", tmp_path / "r.mlir").stderr
