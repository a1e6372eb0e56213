"""The library under fork, signals, resource limits and changes to its open artifact."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from cases import small
from gguf_writer import write_gguf
from graphs import Graph, normal
from paths import BUILD, RLXC
from rlxc import TIMEOUT_S, get_default_target, list_backend_targets
from serving import start_server

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, rlx

path = sys.argv[1]

def generate(model):
    return list(model.generate_tokens([1, 2], 5, temperature=0))

def get_error(action):
    try:
        action()
    except rlx.Error as error:
        return str(error)
    raise AssertionError("no error")

def run_in_child(action):
    if not (process_id := os.fork()):
        signal.alarm(300)
        action()
        sys.exit()
    assert os.waitpid(process_id, 0)[1] == 0
"""


def run_script(script, *arguments, environment=None):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")} | (environment or {})
    return subprocess.run(command, env=environment, timeout=TIMEOUT_S).returncode


@pytest.fixture
def artifact(get_case_artifact, tmp_path):
    """A copy, which the test may modify."""
    return shutil.copy(get_case_artifact("llama", get_default_target()), tmp_path / "m.rlx")


def test_cpu_model_works_and_closes_after_fork(artifact):
    script = """
        model = rlx.load(path, device="cpu", threads=3, context=64)
        expected = generate(model)

        def use_and_close():
            assert generate(model) == generate(rlx.load(path, threads=2)) == expected
            model.close()

        # First with sleeping workers, and then while another thread is in a step.
        time.sleep(0.05)
        run_in_child(model.close)
        run_in_child(use_and_close)
        is_done = threading.Event()

        def generate_until_done():
            while not is_done.is_set():
                assert generate(model) == expected

        (thread := threading.Thread(target=generate_until_done, daemon=True)).start()
        for _ in range(5):
            run_in_child(use_and_close)
        is_done.set()
        thread.join()
    """
    assert run_script(script, artifact) == 0


def test_cuda_model_raises_after_fork(get_case_artifact):
    cuda = next(target for target in list_backend_targets() if target.backend == "cuda")
    script = """
        model = rlx.load(path, device="cuda", context=64)
        expected = generate(model)

        def use_and_close():
            assert "forked child" in get_error(lambda: generate(model))
            assert "forked child" in get_error(lambda: rlx.load(path, device="cuda"))
            model.close()

        run_in_child(use_and_close)
        assert generate(model) == expected
    """
    artifact = get_case_artifact("llama", cuda)
    assert run_script(script, artifact, environment=cuda.emulator(artifact).get("environment")) == 0


def test_graph_after_fork_and_overwrite(tmp_path):
    graph = Graph()
    graph.output(graph.matmul(graph.input(normal(2, 8), "x"), graph.weight(normal(8, 8))), "y")
    script = """
        graph, inputs = rlx.Graph(path, threads=2), {"x": np.ones((2, 8), "f4")}
        expected = graph.run(inputs)["y"]
        run_in_child(lambda: np.testing.assert_array_equal(graph.run(inputs)["y"], expected))

        class BlockingInput:
            def __array__(self, *_, **__):
                has_started.set()
                time.sleep(600)

        has_started = threading.Event()
        busy_graph = rlx.Graph(path)
        threading.Thread(target=busy_graph.run, args=[{"x": BlockingInput()}], daemon=True).start()
        has_started.wait()
        run_in_child(lambda: get_error(lambda: busy_graph.run(inputs)))

        os.truncate(path, 0)
        assert "truncated while in use" in get_error(lambda: graph.run(inputs))
    """
    assert run_script(script, graph.bake(get_default_target(), tmp_path)) == 0


def test_long_prompt_returns_to_python_between_steps(artifact):
    script = """
        model, wait = rlx.load(path, device="cpu", threads=1), rlx._api.library.rlx_generation_wait
        prompt, step_counts = np.arange(1100) % 100, []

        def wait_for_one_step(generations, count, timeout):
            assert timeout < 0.1
            wait(generations, count, 0)
            step_counts.append(model._engine.get_statistics().steps)

        rlx._api.library.rlx_generation_wait = wait_for_one_step
        (token,) = model.generate_tokens(prompt, 1, temperature=0)
        assert step_counts == [1, 2, 3]
        assert token == model.logits(prompt)[-1].argmax()
    """
    assert run_script(script, artifact) == 0


def test_long_context_is_resident_only_as_it_fills(artifact):
    """The RoPE tables alone would take 256 MiB."""
    script = """
        import resource
        get_peak_kib = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        expected = generate(rlx.load(path, device="cpu", context=64))
        peak_kib = get_peak_kib()
        assert generate(rlx.load(path, device="cpu", context=2**22, sequences=1)) == expected
        assert get_peak_kib() - peak_kib < 32 << 10
    """
    assert run_script(script, artifact) == 0


@pytest.mark.parametrize("limit", ["--as", "--data"])
def test_default_context_fits_the_resource_limit(tmp_path, limit):
    model = small(layers=1, context=2**24)
    artifact = get_default_target().bake(write_gguf(tmp_path / "m", model), tmp_path / "m.rlx")
    command = ["prlimit", f"{limit}={2**29}", RLXC]
    command += ["run", artifact, "--tokens", "1", "-n", str(2**24 + 1), "--threads", "2"]
    # The count cannot fit, so the error reports the context that was created.
    message = subprocess.run(command, capture_output=True, text=True).stderr
    assert 2**17 < int(message.split("do not fit a context of ")[1].split(";")[0]) < 2**22


@pytest.mark.parametrize(
    "change",
    [
        "open(path, 'r+b').write(data[: len(data) // 4] + bytes(len(data) // 2))",
        "open(path, 'wb').write(data[::-1])",
        "os.truncate(path, 0)",
    ],
    ids=["in place", "cp", "truncate"],
)
def test_modified_artifact_gives_an_error(artifact, change):
    script = f"""
        model, artifact = rlx.load(path, device="cpu"), rlx.Artifact(path)
        data = open(path, "rb").read()
        stream = model.generate_tokens([1], 9)
        next(stream)
        {change}
        for action in (lambda: next(stream), lambda: generate(model), artifact.verify):
            assert "overwritten or truncated while in use" in get_error(action)
    """
    assert run_script(script, artifact) == 0


def test_touched_or_renamed_artifact_keeps_working(artifact):
    script = """
        model = rlx.load(path, device="cpu")
        expected = generate(model)
        os.utime(path, (1, 1))
        os.chmod(path, 0o600)
        assert generate(model) == expected
        open(path + ".new", "w").write("other")
        os.rename(path + ".new", path)
        assert generate(model) == expected
    """
    assert run_script(script, artifact) == 0


def test_other_bus_errors_still_kill_the_process(artifact):
    script = """
        import mmap, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        artifact = rlx.Artifact(path)
        with open(path, "r+b") as file:
            mapping = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        mapping[0]
    """
    assert run_script(script, artifact) == -7


def test_server_exits_with_a_message_when_its_artifact_is_overwritten(artifact):
    with start_server(artifact, "--ctx", 64) as server:
        request = {"prompt": [1], "max_tokens": 2}
        assert server.send_request("/v1/completions", request)[0] == 200
        artifact.write_bytes(b"")
        connection = server.start_completion(request)
        assert server.process.wait(TIMEOUT_S) == 1
        assert "overwritten or truncated" in server.process.stderr.read()
        connection.close()
