"""What a test needs from the machine: a skip for a user who lacks it, a failure in CI."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
CORPORA = PROJECT.parent / "shared" / "corpora"


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def need_program(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    return path or missing(f"needs the program {name}")


def need_root():
    if os.geteuid() != 0:
        missing("needs root to start a private server")


def need_corpus_file(name):
    path = CORPORA / name
    return path if path.exists() else missing(f"needs ../shared/corpora/{name}")


@functools.cache
def _unpacked(name):
    folder = tempfile.TemporaryDirectory(prefix="nbmilter-corpus-")
    subprocess.run(["tar", "-xf", need_corpus_file(f"{name}.tar.xz")], cwd=folder.name, check=True)
    return folder


def need_corpus(name):
    """The path of a corpus's TREC index, unpacked once per test process."""
    return Path(_unpacked(name).name) / name / "index"
