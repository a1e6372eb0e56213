"""Output files never destroy other files, and behave as those of other Unix tools."""

import json
import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from cases import small
from gguf_writer import write_gguf
from graphs import Graph, normal
from paths import RLXC
from rlxc import TIMEOUT_S, expect_rlxc_error, get_default_target, invoke_rlxc, run_rlxc


@pytest.fixture
def source(tmp_path):
    return write_gguf(tmp_path / "m.gguf", small(layers=1))


@pytest.fixture
def artifact(get_case_artifact):
    return get_case_artifact("llama", get_default_target())


def get_trace_command(artifact, path):
    """The cheapest command that writes a file."""
    return ["run", artifact, "--tokens", "1", "-n", "0", "--device", "cpu", "--trace", path]


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("perplexity m.rlx -f a --trace a", "the input a"),
        ("perplexity m.rlx -f a --reference b --trace ./b", "the input b"),
        ("run m.rlx -f a --logits symlink", "the input a"),
        ("run m.rlx -f a --trace hardlink", "the input a"),
        ("run m.rlx --tokens 1 --logits m.rlx", "the input m.rlx"),
        ("run m.rlx --tokens 1 --logits new --trace ./new", "also the output"),
        ("run m.rlx --inputs a --outputs new --trace a", "the input a"),
        ("run m.rlx --params a --outputs a", "the input a"),
        ("serve m.rlx --port 0 --api-key-file a --trace a", "the input a"),
        ("bake m.gguf -o new --policy a --report a", "the input a"),
        ("bake m.gguf -o a --policy symlink", "the input symlink"),
        ("bake m.gguf -o b --ptxas b", "the input b"),
        ("bake m.gguf -o new --reproducer m.gguf", "the input m.gguf"),
        ("bake m.gguf -o new --reproducer new", "also the output"),
        ("bake m.gguf -o a --report hardlink", "also the output"),
    ],
)
def test_colliding_paths_are_rejected(source, artifact, tmp_path, monkeypatch, command, expected):
    monkeypatch.chdir(tmp_path)
    shutil.copy(artifact, "m.rlx")
    for name in "ab":
        (tmp_path / name).write_text("{}")
    (tmp_path / "symlink").symlink_to("a")
    (tmp_path / "hardlink").hardlink_to("a")
    original = read_all_files(tmp_path)
    assert expected in expect_rlxc_error(*command.split())
    assert read_all_files(tmp_path) == original


def test_phase_dump_does_not_overwrite_an_input(tmp_path):
    graph = Graph()
    (source,) = graph.output(graph.activation("Neg", graph.input(normal(2)))).write(tmp_path)
    options = ["-o", tmp_path / "g.rlx", "--target", get_default_target()]
    options += ["--dump-phases-to", tmp_path / "dump"]
    run_rlxc("bake", source, *options)
    first_dump = source.replace(min((tmp_path / "dump").iterdir()))
    original = first_dump.read_bytes()
    assert "it is the input" in expect_rlxc_error("bake", first_dump, *options)
    assert first_dump.read_bytes() == original


@pytest.mark.parametrize(("stream", "mode"), [("stdin", "r"), ("stdout", "a"), ("stderr", "a")])
def test_redirected_standard_stream_is_not_replaced(artifact, tmp_path, stream, mode):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open(mode) as file:
        result = subprocess.run([RLXC, *get_trace_command(artifact, log)], **{stream: file})
    assert result.returncode == 1
    assert log.read_text().startswith("earlier\n")


@pytest.mark.parametrize("mode", ["a", "w"])
def test_report_to_stdout_keeps_the_redirected_log(source, tmp_path, mode):
    options = ["-o", "/dev/null", "--target", str(get_default_target()), "--report", "/dev/stdout"]
    with (log := tmp_path / "build.log").open(mode, buffering=1) as file:
        file.write("earlier\n")
        subprocess.run([RLXC, "bake", source, *options], stdout=file, check=True)
        file.write("later\n")
    first, *report, last = log.read_text().splitlines()
    assert (first, last) == ("earlier", "later")
    assert json.loads("".join(report))["format_version"] == 1
    assert stat.S_ISCHR(os.stat("/dev/null").st_mode)  # noqa: PTH116


def test_artifact_written_to_a_pipe_is_identical(get_case_source, artifact):
    options = ["-o", "/dev/stdout", "--target", get_default_target()]
    assert invoke_rlxc("bake", get_case_source("llama"), *options).stdout == artifact.read_bytes()


def test_named_pipe_is_written_and_not_replaced(artifact, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as executor:
        text = executor.submit(pipe.read_text)
        run_rlxc(*get_trace_command(artifact, pipe))
        assert json.loads(text.result(TIMEOUT_S))
    assert pipe.is_fifo()


def test_unwritable_outputs_report_the_cause(artifact, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for path, cause in [
        (tmp_path, "it is a directory"),
        (tmp_path / "loop", "symbolic links"),
        ("/dev/full", "No space left"),
        ("/dev/fd/77", "Bad file descriptor"),
    ]:
        result = invoke_rlxc(*get_trace_command(artifact, path))
        assert result.returncode == 1
        assert cause in result.stderr.decode()


@pytest.mark.parametrize("has_target", [False, True])
def test_symbolic_link_is_followed(artifact, tmp_path, has_target):
    (tmp_path / "link").symlink_to("target")
    if has_target:
        (tmp_path / "target").write_text("old")
    run_rlxc(*get_trace_command(artifact, tmp_path / "link"))
    assert (tmp_path / "link").is_symlink()
    assert json.loads((tmp_path / "target").read_text())


@pytest.mark.parametrize(("mode", "expected"), [(None, 0o640), (0o600, 0o600), (0o775, 0o775)])
def test_mode_comes_from_the_replaced_file_or_the_umask(artifact, tmp_path, mode, expected):
    path = tmp_path / "trace"
    if mode:
        path.touch()
        path.chmod(mode)
    subprocess.run([RLXC, *get_trace_command(artifact, path)], umask=0o027, check=True)
    assert stat.S_IMODE(path.stat().st_mode) == expected


def test_owner_and_write_protection_are_respected(artifact, tmp_path):
    (path := tmp_path / "trace").write_text("old")
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
        run_rlxc(*get_trace_command(artifact, path))
        assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)
    else:
        path.chmod(0o444)
        assert "Permission denied" in expect_rlxc_error(*get_trace_command(artifact, path))


# As NFS does, these report a full disk only after the writes.
FAILING_CALLS = {
    "fsync": "int fsync(int file) { errno = ENOSPC; return -1; }",
    "close": """int close(int file) {
      if ((fcntl(file, F_GETFL) & O_ACCMODE) != O_RDWR) return syscall(SYS_close, file);
      errno = ENOSPC;
      return -1;
    }""",
}


@pytest.mark.parametrize("function", FAILING_CALLS)
def test_late_write_error_keeps_the_old_file(artifact, tmp_path, function):
    headers = [f"#include <{name}.h>" for name in ("errno", "fcntl", "sys/syscall", "unistd")]
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "fail.so"]
    code = "\n".join([*headers, FAILING_CALLS[function]])
    subprocess.run(compiler, input=code, text=True, check=True)
    (path := tmp_path / "trace").write_text("old")
    original = read_all_files(tmp_path)
    result = invoke_rlxc(
        *get_trace_command(artifact, path),
        program=RLXC,
        environment={"LD_PRELOAD": tmp_path / "fail.so"},
    )
    assert (result.returncode, b"No space left" in result.stderr) == (1, True)
    assert read_all_files(tmp_path) == original
