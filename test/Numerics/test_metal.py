"""Metal's formats and device, and the faults that its emulator must catch."""

import re
import sys

import pytest

from cases import small
from generate import random_tokens
from gguf_writer import write_gguf
from graphs import Graph, normal
from rlxc import bake, expect_rlxc_error, inspect, invoke_rlxc, list_targets, run_rlxc

# A mock of xcrun. The emulator's metallib is a four-byte magic number and the source.
XCRUN = """\
#!{python}
import re, sys
from pathlib import Path
*options, source, _, output = sys.argv[1:]
with open(sys.argv[0] + ".log", "a") as log:
    print(*options, file=log)
text = Path(source).read_text()
if options[2] == "metallib":
    text = "MTLB" + text
else:
    {edit}
Path(output).write_text(text)
"""
PROMPT = ("--tokens", ",".join(map(str, random_tokens(20, 100))), "-n", 4, "--temp", 0)


@pytest.fixture(scope="module")
def metal():
    return next(target for target in list_targets() if target.backend == "metal")


@pytest.fixture(scope="module")
def emulated(metal):
    if not metal.is_emulated:
        pytest.skip("this build has the real Metal")
    return metal


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("metal") / "m.gguf", small(layers=1))


@pytest.fixture(scope="module")
def artifact(source, metal):
    cpu = next(target for target in list_targets() if not target.obstacle)
    return bake(source, source.with_suffix(".rlx"), "--target", f"{metal},{cpu}")


def create_mock_xcrun(directory, edit="pass"):
    xcrun = directory / "mock xcrun"
    xcrun.write_text(XCRUN.format(python=sys.executable, edit=edit))
    xcrun.chmod(0o755)
    return ["--metal-format", "metallib", "--xcrun", xcrun]


def test_build_without_metal_reports_it(emulated, artifact):
    assert run_rlxc("verify", artifact).endswith(": ok\n")
    message = expect_rlxc_error("run", artifact, "--device", "metal", *PROMPT)
    assert "Metal is not in this build" in message
    assert "-DRLX_METAL=ON" in message
    assert b"metal" not in invoke_rlxc("run", artifact, *PROMPT).stderr


def test_inspect_prints_one_kernel(artifact):
    row = inspect(artifact)["targets"][-1]
    assert (row["backend"], row["format"]) == ("metal", "msl")
    whole = run_rlxc("inspect", artifact, "--source", "msl")
    assert len(re.findall(r"^kernel void", whole, re.M)) == row["kernels"]
    one = run_rlxc("inspect", artifact, "--source", "msl", "--kernel", "attention_0")
    head, kernel = one.split("kernel void attention_0(")
    assert whole.startswith(head)
    assert kernel in whole
    assert "kernel void" not in head + kernel
    assert invoke_rlxc("inspect", artifact, "--source", "air").returncode == 2


def test_metallib(emulated, source, artifact, tmp_path):
    options = ["--target", "metal", *create_mock_xcrun(tmp_path)]
    baked = bake(source, artifact.with_name("library.rlx"), *options)
    flags = "-std=metal3.1 -mmacosx-version-min=14.0 -fno-fast-math"
    calls = (tmp_path / "mock xcrun.log").read_text().splitlines()
    assert calls == [f"-sdk macosx metal {flags} -c", "-sdk macosx metallib"]
    description = inspect(baked)
    assert description["provenance"]["options"]["metallib"] == flags
    assert description["targets"][0]["format"] == "metallib"
    text = run_rlxc("inspect", artifact, "--source", "msl")
    assert run_rlxc("inspect", baked, "--source", "msl") == text

    bake(source, baked, *options, "--strip-sources")
    for kind in ("msl", "mlir"):
        assert "--strip-sources" in expect_rlxc_error("inspect", baked, "--source", kind)
    assert emulated.run(baked, *PROMPT) == emulated.run(artifact, *PROMPT)


def test_stripping_keeps_the_source_that_runs(source, tmp_path):
    baked = bake(source, tmp_path / "m.rlx", "--target", "metal", "--strip-sources")
    assert "kernel void" in run_rlxc("inspect", baked, "--source", "msl")


def test_metallib_requires_xcrun(source, tmp_path):
    output = tmp_path / "m.rlx"

    def get_bake_error(*options, target="metal", **keywords):
        return expect_rlxc_error(
            "bake", source, "-o", output, "--target", target, *options, **keywords
        )

    absent = get_bake_error("--metal-format", "metallib", environment={"PATH": str(tmp_path)})
    assert "xcrun: there is no such program" in absent
    assert "no toolchain" in get_bake_error(
        *create_mock_xcrun(tmp_path, "sys.exit('no toolchain')")
    )
    assert "wrote no metallib" in get_bake_error("--metal-format", "metallib", "--xcrun", "true")
    assert "add --metal-format metallib" in get_bake_error("--xcrun", "true")
    assert "add metal to --target" in get_bake_error(*create_mock_xcrun(tmp_path), target="cpu")
    assert not output.exists()


def run_selftest(target, artifact, **switches):
    result = invoke_rlxc(
        "selftest", artifact, "--device", "metal", **target.emulator(artifact, **switches)
    )
    return result.returncode, (result.stdout + result.stderr).decode()


def test_selftest_passes(metal, artifact):
    status, text = run_selftest(metal, artifact)
    assert (status, text.count(" ok\n")) == (0, 7), text


BARRIER = r"threadgroup_barrier\(.*;"
# In a kernel, the first match of a pattern is replaced, and the run says this.
FAULTS = {
    "dropped barrier": (
        "matmul_simd_0",
        rf"({BARRIER}[\s\S]*?){BARRIER}",
        r"\1",
        "not finite|disagrees",
    ),
    "dropped SIMD barrier": (
        "attention_spans_0",
        r"simdgroup_barrier\(.*",
        "",
        "not finite|disagrees",
    ),
    "divergent barrier": ("attention_0", BARRIER, r"if (thread_index.x) \g<0>", "miss a barrier"),
    "wrong address space": ("attention_0", r"\(threadgroup ", "(device ", "address space"),
    "store out of bounds": (
        "attention_0",
        r"(\*\(threadgroup float4 \*\))(.*) =",
        r"\1(\2 + 16) =",
        r"heap-buffer-overflow.*\nWRITE.*\n.*kernels\.metal:\d+",
    ),
    "store past a tensor": (
        "attention_0",
        r"(\*\(device float4 \*\))(.*) =",
        r"\1(\2 + 16) =",
        "wrote past buffer",
    ),
    "misaligned load": ("loop_0", r"(const float4 \*\))(.*);", r"\1(\2 + 4);", "misaligned"),
    "vector cast": (
        "loop_0",
        r"float4 v\d+ = ",
        r"\g<0>float4(uint4(1, 2, 3, 4)) + ",
        "too few arg",
    ),
    "wrong sign": ("kv_store_0", r"half4\(", "-half4(", "disagrees with the CPU"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_injected_fault_is_detected(emulated, source, tmp_path, monkeypatch, fault):
    kernel, pattern, replacement, symptom = FAULTS[fault]
    edit = (
        f"at = text.index('void {kernel}('); "
        f"rest, count = re.subn({pattern!r}, {replacement!r}, text[at:], count=1); "
        "assert count; text = text[:at] + rest"
    )
    cpu = next(target for target in list_targets() if not target.obstacle)
    options = ["--target", f"metal,{cpu}", *create_mock_xcrun(tmp_path, edit)]
    # `tools/dev sanitize` gives a report another status, and here one is expected.
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
        monkeypatch.delenv(name, raising=False)
    status, text = run_selftest(emulated, bake(source, tmp_path / "m.rlx", *options))
    assert status == 1
    assert re.search(symptom, text), text


@pytest.mark.parametrize("barrier", [1, 4, 7])
def test_missing_dispatch_barrier_is_detected(emulated, artifact, barrier):
    status, text = run_selftest(emulated, artifact, DROP_BARRIER=barrier)
    assert status == 1
    assert re.search("not finite|disagrees", text), text


def test_independent_dispatches_share_a_concurrency_group(emulated, tmp_path):
    graph = Graph()
    for rows in (2, 3):
        x, weight = graph.input(normal(rows, 8)), graph.weight(normal(8, 8))
        for _ in range(rows):
            x = graph.matmul(x, weight)
        graph.output(x)
    cpu = next(target for target in list_targets() if not target.obstacle)
    baked = graph.bake(emulated, tmp_path, "--target", cpu)
    status, text = run_selftest(emulated, baked, LOG=1)
    assert (status, text.count(" ok\n")) == (0, 2), text
    assert re.findall(r"wave of (\d+)", text) == ["1", "2", "1", "1"]
    receipts = [row for row in inspect(baked)["receipts"] if row["target"] == str(emulated)]
    assert sum(row["barriers"] for row in receipts) == 3


def test_serial_and_profiled_runs_need_no_barriers(emulated, artifact):
    expected = emulated.run(artifact, *PROMPT)
    keywords = emulated.emulator(artifact, DROP_BARRIER=1)
    for flag in ("--no-graphs", "--profile"):
        assert run_rlxc("run", artifact, "--device", "metal", flag, *PROMPT, **keywords) == expected


def test_device_limits(emulated, artifact):
    def run_with_limits(*options, **switches):
        keywords = emulated.emulator(artifact, **switches)
        result = invoke_rlxc("run", artifact, *PROMPT, *options, **keywords)
        return result.returncode, result.stderr.decode()

    for options, switches, expected in [
        ([], {"THREADS": 128}, "needs 256 threads"),
        (["--ctx", 8192], {"MEMORY_MIB": 1}, "use a smaller context"),
        ([], {"MEMORY_MIB": 0}, "a segment of the weights"),
    ]:
        status, text = run_with_limits("--device", "metal", *options, **switches)
        assert status == 1
        assert expected in text
    assert run_with_limits() == (
        0,
        "running metal:apple7 on the Metal emulator, with a context of 23\n",
    )
    status, text = run_with_limits(MEMORY_MIB=0)
    assert status == 0
    assert "running cpu" in text
