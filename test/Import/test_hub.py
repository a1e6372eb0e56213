"""hf:// inputs, from a fake hub on loopback."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cases import small, write_shards
from fake_hub import COMMIT, FakeHub
from gguf_writer import write_gguf
from rlxc import expect_rlxc_error, invoke_rlxc

MODEL = "hf://me/model/m.gguf"
# Stops before code generation.
STOP_EARLY = ("--compile-to", "pack-matmuls")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    (directory := tmp_path / "hub").mkdir()
    write_gguf(directory / "m.gguf", small(layers=1))
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")):
            monkeypatch.delenv(name)
    with contextlib.closing(FakeHub(directory)) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield hub


def bake_from_hub(name=MODEL, **environment):
    return invoke_rlxc("bake", name, "-o", "/dev/stdout", *STOP_EARLY, environment=environment)


def count_layers(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.count(b"rlx.paged_attention")


def get_error(result):
    assert result.returncode == 1
    return result.stderr.decode().splitlines()[-1]


def test_fake_hub_satisfies_huggingface_hub(hub):
    script = "import huggingface_hub as h; print(h.hf_hub_download('me/renamed', 'm.gguf'), end='')"
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    path = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert (hub.directory / path).read_bytes() == (hub.directory / "m.gguf").read_bytes()


def test_file_is_downloaded_only_when_it_changes(hub):
    for layer_count, download_count in [(1, 1), (1, 1), (2, 2)]:
        write_gguf(hub.directory / "m.gguf", small(layers=layer_count))
        assert count_layers(bake_from_hub()) == layer_count
        assert len(hub.storage_requests) == download_count


def test_shards_come_from_one_commit(hub):
    shards = write_shards(hub.directory, small(), 3)
    assert count_layers(bake_from_hub(f"hf://me/renamed/{shards[1].name}")) == 2
    assert [request.path for request in hub.storage_requests] == [
        f"/me/model/resolve/{COMMIT}/{shard.name}" for shard in shards
    ]


def test_concurrent_bakes_download_once(hub):
    with ThreadPoolExecutor(3) as executor:
        assert list(map(count_layers, executor.map(bake_from_hub, [MODEL] * 3))) == [1] * 3
    assert len(hub.storage_requests) == 1


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "Bearer saved"),
        ({"HF_TOKEN": ""}, "Bearer saved"),
        ({"HF_TOKEN": "variable\n"}, "Bearer variable"),
        ({"HF_HOME": "/nonexistent"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
def test_token_goes_only_to_the_hub(hub, tmp_path, environment, expected):
    (tmp_path / "cache/huggingface").mkdir(parents=True)
    (tmp_path / "cache/huggingface/token").write_text("saved\r\n")
    count_layers(bake_from_hub(**environment))
    assert {request.authorization for request in hub.requests} == {expected}
    assert [request.authorization for request in hub.storage_requests] == [None]


@pytest.mark.parametrize(
    ("faults", "expected_offsets"),
    [
        # Progress resets the retry count.
        (["disconnect"] * 7, range(0, 8000, 1000)),
        ([503, 429], [0, 0, 0]),
        (["stall"], [0, 0]),
        (["disconnect", "ignore range"], [0, 1000, 0]),
    ],
    ids=["resume", "status", "stall", "no ranges"],
)
def test_transient_failures_are_retried(hub, faults, expected_offsets):
    hub.errors, hub.storage_faults = [(503, "")], list(faults)
    timeout = "1" if "stall" in faults else "600"
    assert count_layers(bake_from_hub(HF_HUB_DOWNLOAD_TIMEOUT=timeout)) == 1
    assert [request.range for request in hub.storage_requests] == [
        f"bytes={offset}-" if offset else None for offset in expected_offsets
    ]


@pytest.mark.parametrize(("layer_count", "expected_range"), [(1, "bytes=1000-"), (2, None)])
def test_next_bake_resumes_only_the_same_file(hub, tmp_path, layer_count, expected_range):
    hub.storage_faults = ["disconnect", *[503] * 5]
    assert "HTTP 503; try again later" in get_error(bake_from_hub())
    write_gguf(hub.directory / "m.gguf", small(layers=layer_count))
    assert count_layers(bake_from_hub()) == layer_count
    assert hub.storage_requests[-1].range == expected_range
    assert not list(tmp_path.rglob("*.incomplete"))


def test_corrupt_download_is_discarded(hub):
    hub.storage_faults = ["corrupt"]
    assert "SHA-256" in get_error(bake_from_hub())
    assert count_layers(bake_from_hub()) == 1


def test_cached_file_works_offline(hub):
    assert "offline mode" in get_error(bake_from_hub(HF_HUB_OFFLINE="1"))
    assert not hub.requests
    count_layers(bake_from_hub())
    request_count = len(hub.requests)
    assert count_layers(bake_from_hub(HF_HUB_OFFLINE="true")) == 1
    assert len(hub.requests) == request_count
    hub.close()
    result = bake_from_hub()
    assert (count_layers(result), b"using the cached copy" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("status", "code", "hint"),
    [
        (401, "GatedRepo", "request access"),
        (401, "RepoNotFound", "check the repository's name"),
        (404, "RevisionNotFound", "check the revision"),
        (404, "EntryNotFound", "check the file's name"),
        (500, "", "try again later"),
    ],
)
def test_hint_matches_the_failure(hub, tmp_path, status, code, hint):
    hub.errors = [(status, code)] * 6
    message = get_error(bake_from_hub())
    assert f"HTTP {status}" in message
    assert hint in message
    assert ("HF_TOKEN" in message) == (status == 401)
    assert len(hub.requests) == (6 if status == 500 else 1)
    assert not (tmp_path / "cache").exists()


def test_path_cannot_leave_the_cache(hub):
    assert "write hf://OWNER" in expect_rlxc_error("bake", "hf://me/model/../x", "-o", "/dev/null")
    assert not hub.requests
