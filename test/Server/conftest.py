import pytest

from rlxc import get_default_target
from serving import start_server


@pytest.fixture(scope="module")
def artifact(get_case_artifact):
    return get_case_artifact("llama", get_default_target())


@pytest.fixture(scope="module")
def server(artifact):
    with start_server(artifact, "--ctx", 512) as started:
        yield started
