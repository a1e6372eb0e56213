"""A content-addressed cache of artifacts, shared by tests, xdist workers and later runs."""

import fcntl
import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from paths import BUILD, RLXC, ROOT

MAX_SOURCE_BYTES = 32 << 20
# The Metal emulator caches its compiled kernels in the same directory.
COMPILERS = [
    RLXC,
    BUILD / "libexec/rlxc/ptxas",
    BUILD / "emulator/rlx",
    ROOT / "test/Support/Metal/Shading/metal_stdlib",
]


@functools.cache
def get_cache_directory():
    """One for each version of `COMPILERS`. The directories of other versions are deleted."""
    version = "-".join(str(path.stat().st_mtime_ns) for path in COMPILERS if path.exists())
    if not os.access(BUILD, os.W_OK):
        return Path(tempfile.mkdtemp(prefix="rlx-bake-cache-"))
    directory = BUILD / "bake-cache" / version
    directory.mkdir(parents=True, exist_ok=True)
    for other in directory.parent.iterdir():
        if other != directory:
            shutil.rmtree(other, ignore_errors=True)
    return directory


def compute_cache_key(source, options):
    """None unless the bake reads one small unsharded GGUF, and writes only the artifact."""
    is_one_file = source.suffix == ".gguf" and not re.search(r"-\d+-of-\d+$", source.stem)
    # The tests name every other input and output by an absolute path.
    if not is_one_file or not source.is_file() or any("/" in option for option in options):
        return None
    if source.stat().st_size > MAX_SOURCE_BYTES:
        return None
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([source.name, options]).encode())
    return digest.hexdigest()


def bake_with_cache(bake, source, artifact, *options):
    """Calls `bake(source, artifact, *options)`, unless the cache has its result."""
    key = compute_cache_key(Path(source), list(map(str, options)))
    if key is None:
        return bake(source, artifact, *options)
    entry = get_cache_directory() / key
    with entry.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.exists():
            bake(source, entry, *options)
    # A copy, since tests modify artifacts. As `bake` does, it replaces an old file by a rename.
    partial = Path(f"{artifact}.partial")
    shutil.copyfile(entry, partial)
    partial.replace(artifact)
    return artifact
