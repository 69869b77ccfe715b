"""Runs the neighbours' commands, such as postconf and doveconf."""

import os
import shutil
import subprocess
from pathlib import Path

from nbmilter.errors import UserError

_SECONDS = 60


def find_program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin")


def attempt(name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    program = find_program(name)
    if program is None:
        raise UserError(f"{name} was not found; run this where it is installed")
    try:
        return subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
            # systemd has limits of its own, and gives the daemon minutes to start.
            timeout=None if name == "systemctl" else _SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"{name} did not finish in {_SECONDS} seconds") from None


def run(name: str, *arguments: str | Path) -> str:
    """Its output. A failure is a UserError."""
    result = attempt(name, *arguments)
    if result.returncode != 0:
        raise UserError(f"{name} failed: {result.stderr.strip() or 'its log says why'}")
    return result.stdout
