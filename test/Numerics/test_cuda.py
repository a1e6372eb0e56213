"""The CUDA schedules, and what ptxas makes of them, which the emulator does not see."""

import re
import shutil
import subprocess

import pytest

import sass
from generate import parse_model, random_model, random_tokens
from gguf_writer import write_gguf
from paths import BUILD
from reference import Reference, assert_close
from rlxc import bake, inspect, list_targets, run_rlxc

# The maximum shared memory per block, in KiB.
MAX_SHARED_KIB = {"sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_120": 99}


def run_tool(name, *arguments):
    path = shutil.which(name, path=f"{BUILD}/libexec/rlxc:{BUILD}/venv/bin") or shutil.which(name)
    if not path:
        pytest.skip(f"there is no {name}")
    result = subprocess.run([path, *arguments], capture_output=True, text=True, check=True)
    return result.stdout + result.stderr


def get_target(variant):
    (target,) = (each for each in list_targets() if each.variant == variant)
    return target


def bake_random_model(model, directory, target):
    source = write_gguf(directory / "m.gguf", random_model(*parse_model(model)))
    return bake(source, directory / "m.rlx", "--target", target, "--ptxas", "none")


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    model = "llama-1b:Q4_K_M:layers=1:vocabulary=1000:ffn=4096"
    return bake_random_model(model, tmp_path_factory.mktemp("cuda"), "cuda")


def assemble_ptx(artifact, variant, architecture, directory):
    """Returns the cubin and ptxas's report."""
    source, cubin = directory / "m.ptx", directory / "m.cubin"
    source.write_text(run_rlxc("inspect", artifact, "--source", "ptx", "--variant", variant))
    return cubin, run_tool("ptxas", "-v", "-arch", architecture, source, "-o", cubin)


@pytest.mark.parametrize("architecture", MAX_SHARED_KIB)
def test_sm_80_ptx_assembles_for_later_gpus(artifact, architecture, tmp_path):
    cubin, _ = assemble_ptx(artifact, "sm_80", architecture, tmp_path)
    assert cubin.stat().st_size > 0
    plan = run_rlxc("inspect", artifact, "--source", "mlir", "--variant", "sm_80")
    assert (
        max(map(int, re.findall(r"shared_bytes = (\d+)", plan)))
        <= MAX_SHARED_KIB[architecture] * 1024
    )


def test_named_variants_have_cubins_for_their_gpus(get_case_source, tmp_path):
    run_tool("ptxas", "--version")
    variants = ["sm_89", "sm_100", "sm_120"]
    targets = ",".join(f"cuda:{variant}" for variant in variants)
    artifact = bake(get_case_source("head-8"), tmp_path / "m.rlx", "--target", targets)
    rows = inspect(artifact)["targets"]
    assert [row["variant"] for row in rows if "cubin" in row["formats"]] == variants
    assert not {target.variant for target in list_targets()} & set(variants)


def test_hopper_kernels_keep_their_schedules(artifact, tmp_path):
    cubin, report = assemble_ptx(artifact, "sm_90a", "sm_90a", tmp_path)
    assert "serialized" not in report
    kernels = sass.kernels(run_tool("nvdisasm", "-c", cubin))
    decode = [code for name, code in kernels.items() if name.startswith("matvec_int8")]
    assert len(decode) >= 5
    for code in decode:
        # Dependents start, weights load, and only then are activations awaited and read.
        before, after = code.split("ACQBULK")[:2]
        loads = re.findall(r"LDG\S*", before.split("PREEXIT")[1])
        assert len(loads) >= 8
        assert all(".NA" in load for load in loads)
        assert re.search(r"LDG\.E\.128 ", after)
    assert all("HGMMA" in code for name, code in kernels.items() if name.startswith("matmul_tiled"))


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q8_0", "F16", "F32"])
def test_wgmma_operands_are_not_overwritten(mix, tmp_path):
    """The PTX can be right and the registers that ptxas gives it wrong."""
    artifact = bake_random_model(
        f"llama-1b:{mix}:layers=2:vocabulary=256:ffn=8448", tmp_path, "cuda:sm_90a"
    )
    cubin, report = assemble_ptx(artifact, "sm_90a", "sm_90a", tmp_path)
    assert "serialized" not in report
    tiled = [
        each for each in sass.kernels(run_tool("nvdisasm", "-c", cubin)).values() if "HGMMA" in each
    ]
    assert len(tiled) >= 4
    for code in tiled:
        assert not sass.overwritten_operands(code)
        assert sass.overwritten_operands(re.sub("gsb0, 0x[01]", "gsb0, 0x9", code))


@pytest.mark.parametrize("variant", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("mix", ["Q4_K_M", "F16"])
def test_gemm_split_k(variant, mix, tmp_path):
    target = get_target(variant)
    shape = "layers=2:vocabulary=100:width=256:heads=2:kv_heads=1:ffn=2304"
    source = write_gguf(tmp_path / "m.gguf", random_model(*parse_model(f"llama-1b:{mix}:{shape}")))
    artifact = target.bake(source, tmp_path / "m.rlx", "--route", "dense.few_rows=1")
    assert "matmul.arrivals" in run_rlxc("inspect", artifact, "--source", "mlir")
    reference = Reference(source)
    for length in (13, 33, 70, 300):
        prompt = random_tokens(length, 100)
        logits = target.logits(artifact, prompt, 1)[1]
        assert_close(logits, reference.logits(prompt), reference.tolerance())
        if length < 100:
            assert (logits == target.logits(artifact, prompt, 1, reverse=True)[1]).all()


@pytest.mark.parametrize("variant", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("shape", ["llama-1b:F32:ffn=9001", "mixtral-8x7b:F32:ffn=1104"])
def test_large_f32_weights_use_tf32(variant, shape, tmp_path):
    target = get_target(variant)
    shape += ":layers=1:vocabulary=100:width=240:heads=2:kv_heads=1:head_size=32"
    source = write_gguf(tmp_path / "m.gguf", random_model(*parse_model(shape)))
    artifact = target.bake(source, tmp_path / "m.rlx")
    assert ".tf32.tf32" in run_rlxc("inspect", artifact, "--source", "ptx")
    reference = Reference(source)
    for length in (13, 70):
        prompt = random_tokens(length, 100)
        logits = target.logits(artifact, prompt, 1)[1]
        assert_close(logits, reference.logits(prompt), reference.tolerance())


@pytest.mark.parametrize("mix", ["Q4_K_M", "F16"])
@pytest.mark.parametrize(
    "settings",
    [
        "",
        "matvec.warps=32 matvec.passes=3 few.passes=2 attention.queries=3 attention.groups=1",
        "matvec.warps=3 matvec.panels=2 attention.queries=16 attention.warps=1",
        "few.weights=1 matmul.warps=16 matmul.chunks=1 attention.prefill_warps=4",
    ],
)
def test_tuned_configs_match_reference(mix, settings, tmp_path):
    hopper = get_target("sm_90a")
    shape = "layers=2:vocabulary=100:width=256:heads=12:kv_heads=1:ffn=7936"
    source = write_gguf(tmp_path / "m.gguf", random_model(*parse_model(f"llama-1b:{mix}:{shape}")))
    artifact = hopper.bake(source, tmp_path / "m.rlx", *(f"--tune={s}" for s in settings.split()))
    reference = Reference(source)
    for length in (5, 40):
        prompt = random_tokens(length, 100)
        tokens, logits = hopper.logits(artifact, prompt, 3)
        assert_close(logits, reference.logits(prompt + tokens[:-1]), reference.tolerance())


def test_weight_prefetch_preserves_logits(get_case_source, tmp_path):
    hopper = get_target("sm_90a")
    plain = hopper.bake(get_case_source("Q4_K_M"), tmp_path / "plain.rlx")
    prefetching = hopper.bake(
        get_case_source("Q4_K_M"), tmp_path / "m.rlx", "--tune", "matvec.ahead_from=1"
    )
    counts = [
        run_rlxc("inspect", each, "--source", "ptx").count("prefetch.L2")
        for each in (plain, prefetching)
    ]
    assert counts[1] > counts[0]
    logits = [
        hopper.logits(each, [1], 3, "--seed", 1, "--check-routes")[1]
        for each in (plain, prefetching)
    ]
    assert (logits[0] == logits[1]).all()
