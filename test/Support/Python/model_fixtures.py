import functools
import importlib

import pytest

from cases import CASES
from gguf_writer import write_gguf
from paths import BUILD, DEMO_MODEL
from rlxc import get_default_target, list_backend_targets, list_targets


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        metafunc.parametrize("target", list_targets(), ids=str, indirect=True)
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", list_backend_targets(), ids=str)


@pytest.fixture
def target(request):
    request.param.skip_unless_runnable()
    return request.param


@pytest.fixture
def rlx(monkeypatch):
    """The Python package."""
    monkeypatch.syspath_prepend(BUILD / "python")
    return importlib.import_module("rlx")


@pytest.fixture(scope="session")
def get_case_source(tmp_path_factory):
    """The GGUF of a case."""
    directory = tmp_path_factory.mktemp("sources")
    return functools.cache(lambda case: write_gguf(directory / f"{case}.gguf", CASES[case]()))


@pytest.fixture(scope="session")
def get_case_artifact(get_case_source, tmp_path_factory):
    """The artifact of a case, for a target."""

    @functools.cache
    def bake_case(case, target):
        return target.bake(get_case_source(case), tmp_path_factory.mktemp("baked") / f"{case}.rlx")

    return bake_case


@pytest.fixture(scope="session")
def trained_artifact(tmp_path_factory):
    """The demo's trained model, which has a tokenizer, baked for one target."""
    return get_default_target().bake(DEMO_MODEL, tmp_path_factory.mktemp("trained") / "austen.rlx")
