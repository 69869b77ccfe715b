"""The machine under a benchmark: its programs, its scratch space and its CPU accounting."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from nbmilter.errors import UserError

_MEMORY_FILESYSTEM = Path("/dev/shm")


def program(name: str) -> str:
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    if path is None:
        raise UserError(f"this benchmark needs the program {name}; see docs/benchmarks.md")
    return path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@contextlib.contextmanager
def scratch(*, in_memory: bool = False) -> Iterator[Path]:
    """A temporary folder that servers which drop root can still enter."""
    parent = _MEMORY_FILESYSTEM if in_memory and _MEMORY_FILESYSTEM.is_dir() else None
    with tempfile.TemporaryDirectory(prefix="nbmilter-bench-", dir=parent) as name:
        Path(name).chmod(0o755)
        yield Path(name)
