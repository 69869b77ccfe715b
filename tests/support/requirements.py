"""What a test needs from the machine: a skip for a user who lacks it, a failure in CI."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
CORPORA = PROJECT.parent / "shared" / "corpora"
# Any other program counts as a server.
_TOOLS = {
    "openssl",
    "postconf",
    "procmail",
    "promtool",
    "spamassassin",
    "spamc",
    "systemd-analyze",
    "systemd-sysusers",
}

# conftest.py sets these.
is_quick_run = False
run_folder = None


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def need_server():
    """Whatever starts a server process calls this, so no test has to be marked."""
    if is_quick_run:
        pytest.skip("needs a server")


def need_program(name):
    if name not in _TOOLS:
        need_server()
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    return path or missing(f"needs the program {name}")


def need_root():
    if os.geteuid() != 0:
        missing("needs root to start a private server")


def need_corpus_file(name):
    path = CORPORA / name
    return path if path.exists() else missing(f"needs ../shared/corpora/{name}")


def made_once(name, fill):
    """A folder that `fill(folder)` fills once for all of pytest's processes. It is only to read."""
    folder, draft = run_folder / name, run_folder / f"{name}.draft"
    with (run_folder / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder


def need_corpus(name):
    """The path of a corpus's TREC index."""
    if is_quick_run:
        pytest.skip("needs a whole corpus")
    unpack = ["tar", "-xf", need_corpus_file(f"{name}.tar.xz")]
    folder = made_once(f"corpus-{name}", lambda into: subprocess.run(unpack, cwd=into, check=True))
    return folder / name / "index"
