"""Markdown for docs/benchmarks.md on standard output, and progress on standard error."""

import os
import platform
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil


def progress(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n")
    for row in (header, ["---"] + ["---:"] * (len(header) - 1), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def print_columns(title: str, corner: str, columns: dict[str, dict[str, str]]) -> None:
    """A table from columns that each map the same row names to their cells."""
    row_names = next(iter(columns.values()))
    rows = [[name, *(cells[name] for cells in columns.values())] for name in row_names]
    print_table(title, [corner, *columns], rows)


def print_hardware() -> None:
    names = [
        line.partition(":")[2].strip()
        for line in Path("/proc/cpuinfo").read_text().splitlines()
        if line.startswith("model name")
    ]
    print(
        f"Hardware: {len(os.sched_getaffinity(0))} cores of "
        f"{names[0] if names else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB of memory, "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, "
        f"Python {platform.python_version()}.\n",
        flush=True,
    )


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"
