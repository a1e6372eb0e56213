import os

import pytest

from rlxc import Target, get_default_target

# For xdist's workers, of which there is one per core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Modules whose tests need ptxas, an emulator, an oracle, a download, a package build or many bakes.
SLOW_MODULES = (
    "Cli/test_artifacts.py",
    "Fuzz/",
    "Import/test_exporters.py",
    "Numerics/test_arm.py",
    "Numerics/test_cuda.py",
    "Numerics/test_metal.py",
    "Numerics/test_reference.py",
    "Numerics/test_trained.py",
    "Packaging/",
    "Server/test_serve_load.py",
    "Server/test_serve_tools.py",
)


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="run only the tests not marked slow")


def is_slow(item):
    """Targets other than the default one run only the case "llama" in the fast tier."""
    if item.get_closest_marker("slow") or item.nodeid.startswith(SLOW_MODULES):
        return True
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("case") != "llama" and any(
        isinstance(value, Target) and value != get_default_target() for value in parameters.values()
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--fast"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    """Ends the run with one line of totals."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, errors, skipped = (
            len(reporter.stats.get(key, [])) for key in ("passed", "failed", "error", "skipped")
        )
        reporter.write_line(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
