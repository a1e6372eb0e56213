"""Runs clang-tidy, and caches each pass by everything that it depends on."""

import functools
import hashlib
import json
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from paths import BUILD, ROOT

LINT_BUILD = BUILD / "lint"
PLUGIN = LINT_BUILD / "tools/lint/libRlxTidyPlugin.so"
CONFIG = ROOT / ".clang-tidy"


def read_compile_commands(build_directory):
    """By source path. A source that several targets compile has several."""
    commands = {}
    for entry in json.loads((build_directory / "compile_commands.json").read_text()):
        commands.setdefault(Path(entry["file"]).resolve(), []).append(entry["command"])
    return commands


@functools.cache
def hash_file_version(path, _modification_time):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def hash_file(path):
    return hash_file_version(path, path.stat().st_mtime_ns) if path.exists() else None


def parse_depfile(text):
    names = re.findall(r"(?:\\ |\S)+", text.replace("\\\n", " ").partition(": ")[2])
    return [name.replace("\\ ", " ") for name in names]


def run_clang_tidy(source, commands, build_directory=LINT_BUILD):
    """Returns the findings, which are empty for a pass, and whether it was a cache hit."""
    program = Path(shutil.which("clang-tidy-22"))
    key = json.dumps([commands, *map(hash_file, (program, PLUGIN, CONFIG))])
    entry = build_directory / "tidy-cache" / hashlib.sha256(key.encode()).hexdigest()
    if entry.exists():
        hashes = json.loads(entry.read_text())
        if all(hash_file(Path(name)) == digest for name, digest in hashes.items()):
            return "", True

    start_time = time.time_ns()
    with tempfile.NamedTemporaryFile("r") as depfile:
        options = [f"--load={PLUGIN}", f"--config-file={CONFIG}", "-p", build_directory]
        # clang-tidy drops a plain -MD.
        options += ["--quiet", f"--extra-arg=-Wp,-MD,{depfile.name}"]
        result = subprocess.run([program, *options, source], capture_output=True, text=True)
        if result.returncode != 0:
            return result.stdout + result.stderr, False
        paths = [build_directory / name for name in parse_depfile(Path(depfile.name).read_text())]
    # A file that changed during the run may not have been checked.
    if paths and all(path.stat().st_mtime_ns < start_time for path in paths):
        entry.parent.mkdir(exist_ok=True)
        partial = entry.with_suffix(".partial")
        partial.write_text(json.dumps({str(path): hash_file(path) for path in paths}))
        partial.replace(entry)
    return "", False
