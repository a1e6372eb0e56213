"""Links in the docs resolve, generated pages are current, and the walkthrough is real."""

import re
import subprocess
import sys

import pytest

from paths import BUILD, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = re.findall(
    r"```console\n\$ (.*?)\n(.*?)```", (ROOT / "docs/internals/walkthrough.md").read_text(), re.S
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_generated_pages_are_current(tmp_path):
    options = ["--build", BUILD, "--output-directory", tmp_path]
    subprocess.run([sys.executable, ROOT / "tools/ir_reference.py", *options], check=True)
    assert any(tmp_path.iterdir())
    for page in tmp_path.iterdir():
        committed = ROOT / "docs/reference" / page.name
        assert page.read_text() == committed.read_text(), "run tools/ir_reference.py"


@pytest.mark.parametrize(("command", "expected"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_walkthrough(command, expected):
    """Each piece of the example between ellipses occurs in the output, in order."""
    script = (ROOT / "docs/internals/walkthrough.md").read_text()
    (definitions,) = re.findall(r"```sh\n(.*?)```", script, re.S)
    environment = {"PATH": f"{BUILD / 'bin'}:/usr/bin:/bin"}
    remainder = subprocess.check_output(
        ["bash", "-ec", definitions + command], cwd=ROOT, env=environment, text=True
    )
    for piece in filter(None, map(str.strip, re.split(r"\n|\.\.\.", expected))):
        _, match, remainder = remainder.partition(piece)
        assert match, piece
