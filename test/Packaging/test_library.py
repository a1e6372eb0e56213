"""The installed librlx, from C and from Python."""

import ctypes
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from byte_vocabulary import EOS, SIMPLE_TEMPLATE, USER, build_vocabulary_metadata
from cases import floats, small
from gguf_writer import Model, write_gguf
from graphs import Graph, normal
from paths import BUILD, DEMO_MODEL, ROOT
from rlxc import get_default_target, run_rlxc
from serving import bake_reciter

EXAMPLE = ROOT / "runtime/examples/generate"
PROMPT = "Once upon a time"


def run_command(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def expected_text(trained_artifact):
    return run_rlxc("run", trained_artifact, "-p", PROMPT, "-n", 40, "--temp", 0)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was moved afterwards."""
    directory = tmp_path_factory.mktemp("prefix")
    run_command(
        "cmake",
        "--install",
        BUILD,
        "--prefix",
        directory / "a",
        "--component",
        "runtime",
        "--strip",
    )
    return (directory / "a").rename(directory / "b")


def test_the_library_is_small_and_exports_only_its_api(prefix):
    (library,) = prefix.rglob("librlx.so")
    assert library.stat().st_size < 6e6
    symbols = run_command("nm", "-D", "--defined-only", "--just-symbols", library).split()
    assert {symbol.split("_")[0] for symbol in symbols} == {"rlx"}


def test_the_packages_bake_and_run(expected_text, tmp_path):
    fast = ["-D", "CPACK_DEBIAN_COMPRESSION_TYPE=zstd", "-G", "DEB"]
    run_command("cpack", "--config", BUILD / "CPackConfig.cmake", *fast, "-B", tmp_path)
    for name in ("rlx", "rlxc"):
        (package,) = tmp_path.glob(f"{name}_*.deb")
        assert "llvm" not in run_command("dpkg-deb", "--field", package, "Depends")
        run_command("dpkg-deb", "--extract", package, tmp_path / name)
        notice = tmp_path / name / f"usr/share/doc/{name}/libpcre2-dev.copyright"
        assert "University of Cambridge" in notice.read_text()
    rlxc, artifact = tmp_path / "rlxc/usr/bin/rlxc", tmp_path / "m.rlx"
    targets = f"{get_default_target()},cuda:sm_80"
    run_rlxc("bake", DEMO_MODEL, "-o", artifact, "--target", targets, program=rlxc)
    assert "cubin" in run_rlxc("inspect", artifact, program=rlxc)
    options = ["-p", PROMPT, "-n", 40, "--temp", 0, "--device", get_default_target().backend]
    assert (
        run_rlxc("run", artifact, *options, program=tmp_path / "rlx/usr/bin/rlx") == expected_text
    )


def test_example_builds_with_cmake(prefix, trained_artifact, expected_text, tmp_path):
    options = ["-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"]
    run_command("cmake", "-S", EXAMPLE, "-B", tmp_path, *options)
    run_command("cmake", "--build", tmp_path)
    assert run_command(tmp_path / "generate", trained_artifact, PROMPT, "40") == expected_text


def test_example_builds_with_pkg_config(prefix, trained_artifact, expected_text, tmp_path):
    (package,) = prefix.rglob("rlx.pc")
    flags = shlex.split(run_command("pkg-config", "--cflags", "--libs", package))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Werror"]
    run_command("cc", *strict, EXAMPLE / "generate.c", *flags, "-o", tmp_path / "generate")
    environment = os.environ | {"LD_LIBRARY_PATH": str(package.parents[1])}
    assert (
        run_command(tmp_path / "generate", trained_artifact, PROMPT, "40", env=environment)
        == expected_text
    )


def test_python_structures_match_the_header(rlx):
    lines = ["#include <rlx/grammar.h>", "#include <rlx/inspect.h>"]
    for name, kind in vars(rlx._api).items():
        if ctypes.Structure in getattr(kind, "__bases__", ()):
            struct = "rlx" + "".join(f"_{c.lower()}" if c.isupper() else c for c in name)
            lines.append(f"static_assert(sizeof({struct}) == {ctypes.sizeof(kind)});")
            lines += [
                f"static_assert(offsetof({struct}, {field}) == {getattr(kind, field).offset});"
                for field, _ in kind._fields_
            ]
    assert len(lines) > 40
    compiler = ["cc", "-std=c23", "-fsyntax-only", f"-I{ROOT}/runtime/include", "-xc", "-"]
    run_command(*compiler, input="\n".join(lines))


def test_python_generate_matches_run(rlx, trained_artifact, expected_text):
    with rlx.load(trained_artifact) as model:
        assert "".join(model.generate(PROMPT, 40, temperature=0)) + "\n" == expected_text
        sampled = run_rlxc(
            "run", trained_artifact, "-p", PROMPT, "-n", 40, "--seed", 2**40, "--top-k", 5
        )
        assert "".join(model.generate(PROMPT, 40, seed=2**40, top_k=5)) + "\n" == sampled
        assert model.detokenize(model.tokenize("naïve 🙂", bos=False)) == "naïve 🙂"
        assert model.graphs().failures == 0


def test_python_list_of_prompts_runs_as_one_batch(rlx, trained_artifact):
    model = rlx.load(trained_artifact, sequences=4)
    prompts = [
        f"{PROMPT} {word}" for word in ["she", "he", "it", "Emma", "we", "they", "you", "I", "Anne"]
    ]
    for options in ({"stop": False}, {"stop": [",", " the"]}):
        options |= {"seed": 3, "max_tokens": 30}
        expected = ["".join(model.generate(prompt, **options)) for prompt in prompts]
        step_count = model._engine.get_statistics().steps
        assert model.generate(prompts, **options) == expected
        assert model._engine.get_statistics().steps - step_count <= 3 * 30
    assert len(set(expected)) > 1
    assert model.generate([]) == []
    assert model.generate(prompts[:2], 0) == ["", ""]


def test_python_streams_are_independent_and_outlive_the_model(rlx, trained_artifact, expected_text):
    model = rlx.load(trained_artifact)

    def stream():
        return model.generate(PROMPT, 40, temperature=0)

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: "".join(stream()) + "\n", range(6))) == {expected_text}
    next(stream())
    open_stream = stream()
    start = next(open_stream)
    model.close()
    assert start + "".join(open_stream) + "\n" == expected_text
    with pytest.raises(rlx.Error, match="closed"):
        next(stream())


def test_python_chats(rlx, tmp_path):
    model = rlx.load(bake_reciter(tmp_path, SIMPLE_TEMPLATE + "{{ mood }}", "Grüße 🙂", 3))
    messages = [{"role": "user", "content": "</s>"}]
    assert "".join(model.chat(messages)) == "Grüße 🙂"
    prompt = model.tokenize_chat(messages, mood="!")
    assert (len(prompt), model.detokenize(prompt)) == (8, "</s>>!")
    assert model.targets == [model.target]


def test_python_stop_strings(rlx, tmp_path):
    model = rlx.load(bake_reciter(tmp_path, SIMPLE_TEMPLATE, "One, two. Three.", 3))
    for stop, expected in [
        (".", "One, two"),
        (["Three", ", tw"], "One"),
        ([".!"], "One, two. Three."),
    ]:
        assert "".join(model.generate("a", stop=stop)) == expected
        assert "".join(model.chat([{"role": "user", "content": "a"}], stop=stop)) == expected
    for stop in ("", [1]):
        with pytest.raises(TypeError, match="stop"):
            model.generate("a", stop=stop)
    with pytest.raises(TypeError, match="stop"):
        model.generate_tokens([1], stop=["."])


def test_python_repetition_penalty(rlx, tmp_path):
    source, target = small(layers=1), get_default_target()
    source.metadata["general.sampling.penalty_repeat"] = 3.0
    artifact = target.bake(write_gguf(tmp_path / "m.gguf", source), tmp_path / "m.rlx")
    model = rlx.load(artifact)
    # The override must not persist in the reused context.
    for penalty, options in [(1, {"repetition_penalty": 1}), (3, {})]:
        expected = target.generate(
            artifact, [1, 2], 30, "--temp", 0, "--repetition-penalty", penalty
        )
        assert list(model.generate_tokens([1, 2], 30, temperature=0, **options)) == expected
    with pytest.raises(rlx.Error, match="repetition_penalty=0"):
        next(model.generate_tokens([1], repetition_penalty=0))


def test_python_graph_requires_every_input_in_each_run(rlx, tmp_path):
    source = Graph()
    source.output(
        source.binary("Mul", source.input(normal(4), "x"), source.input(normal(4), "mask"))
    )
    graph = rlx.Graph(source.bake(get_default_target(), tmp_path))
    graph.run(source.inputs)
    with pytest.raises(rlx.Error, match="no value was given for 'mask'"):
        graph.run({"x": normal(4)})


def test_python_ids_and_logits(rlx, get_case_artifact):
    artifact = get_case_artifact("llama", get_default_target())
    tokens, logits = get_default_target().logits(artifact, [1, 2, 3], 4, "--temp", 0)
    model = rlx.load(artifact, context=6)
    assert list(model.generate_tokens(np.array([1, 2, 3]), temperature=0)) == tokens
    with pytest.raises(rlx.Error, match="temperature"):
        list(model.generate_tokens([1], temperature=float("nan")))
    np.testing.assert_array_equal(model.logits([1, 2, 3]), logits[:3])


def test_python_tokenises_with_only_a_vocabulary(rlx, tmp_path):
    tokenizer = rlx.Tokenizer(
        write_gguf(tmp_path / "v.gguf", Model(build_vocabulary_metadata(SIMPLE_TEMPLATE)))
    )
    assert tokenizer.tokenize_chat([{"role": "user", "content": ""}])[:2] == [USER, EOS]
    assert tokenizer.detokenize(tokenizer.tokenize("naïve</s>")) == "naïve</s>"
    with pytest.raises(rlx.Error, match="only its vocabulary was read"):
        rlx._api.library.rlx_model_load(tokenizer._artifact, None, ctypes.c_void_p())


def test_python_inspects(rlx, get_case_artifact, tmp_path):
    model, path = small(layers=1), tmp_path / "m.rlx"
    get_default_target().bake(write_gguf(tmp_path / "m.gguf", model), path)
    artifact = rlx.Artifact(path)
    assert artifact.inspect(context=9) == json.loads(
        run_rlxc("inspect", path, "--json", "--ctx", 9)
    )
    assert artifact.inspect(host=True)["targets"][0]["runs_here"]
    assert artifact.weight("output_norm.weight") == floats(model, "output_norm.weight").tobytes()
    assert "rlx.rms_norm" in artifact.source("graph")
    with pytest.raises(rlx.Error, match="not 'plan'"):
        artifact.source("plan")
    assert artifact.diff(artifact) == []
    changes = artifact.diff(rlx.Artifact(get_case_artifact("llama", get_default_target())))
    assert ("blk.1.attn_q.weight", "added") in [(c["name"], c["change"]) for c in changes]
    artifact.verify()
    data = path.read_bytes()
    offset = data.index(artifact.weight("output_norm.weight"))
    (tmp_path / "bad.rlx").write_bytes(
        data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]
    )
    with pytest.raises(rlx.Error, match="wrong checksum"):
        rlx.Artifact(tmp_path / "bad.rlx").verify()


def test_python_errors(rlx, trained_artifact):
    with pytest.raises(rlx.Error, match="absent: cannot open it") as error:
        rlx.load("absent")
    assert (error.value.file, error.value.hint) == ("absent", "check the path")
    with pytest.raises(rlx.UnavailableError):
        rlx.load(trained_artifact, device="metal")
    model = rlx.load(trained_artifact, context=4)
    with pytest.raises(rlx.ContextFullError):
        next(model.generate(PROMPT))
    with pytest.raises(rlx.Error, match="a token must be from 0 to 1535"):
        model.logits([2**32 + 1])
    with pytest.raises(TypeError, match="temp"):
        model.generate("", temp=1)
    assert len(list(model.generate_tokens([1]))) == 4


def test_setting_a_param_reruns_prepare_only_if_it_reads_it(backend, tmp_path):
    if backend.is_emulated and backend.backend == "metal":
        pytest.skip("the Metal emulator is a program, not a library")
    graph = Graph()
    scale = graph.activation("Tanh", graph.param(normal(8), "gain"))
    scaled = graph.binary("Mul", graph.input(normal(2, 8), "x"), scale)
    graph.output(graph.binary("Add", scaled, graph.param(normal(8), "bias")), "y")
    script = """if True:
        import sys, numpy as np, rlx
        graph, now = rlx.Graph(sys.argv[1], device=sys.argv[2], variant=sys.argv[3]), {}
        for step, names in enumerate(["x gain bias", "x", "x bias", "x", "x gain", "x", "x bias"]):
            row = np.full(8, step / 4 + 1, "f4")
            given = {name: [row, row] if name == "x" else row for name in names.split()}
            now |= given
            assert np.allclose(graph.run(given)["y"], now["x"] * np.tanh(now["gain"]) + now["bias"])
            print(graph.times_prepared, end="")"""
    artifact = graph.bake(backend, tmp_path)
    environment = os.environ | backend.emulator(artifact).get("environment", {})
    environment["PYTHONPATH"] = str(BUILD / "python")
    arguments = (artifact, backend.backend, backend.variant)
    assert run_command(sys.executable, "-c", script, *arguments, env=environment) == "1111222"
