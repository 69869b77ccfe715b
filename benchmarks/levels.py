"""What a daemon holds, sampled through a long run, and whether that stops growing."""

import contextlib
import statistics
import time
from pathlib import Path

import psutil

from benchmarks import report
from benchmarks.costs import own_memory
from benchmarks.levels_plot import save_plot
from tests.support.daemon import Daemon

_STORES = {"Journal": "journal.*", "Model": "*.snapshot*", "Message log": "lookback.*", "All": "*"}
_LEAST_SECONDS_APART = 3
_MOST_GROWTH = 1.2
_NOISE = 5
"""In megabytes or descriptors: what a few messages in flight can add."""


class Levels:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._started = self._next_sample = time.monotonic()
        self._sent: list[int] = []
        self._moments: list[list[str]] = []
        self._tables: dict[str, list[dict[str, float]]] = {}

    def sample(self, sent: int) -> None:
        if time.monotonic() < self._next_sample:
            return  # Samples that fell due during one fault would all say the same.
        self._next_sample, daemon = time.monotonic() + _LEAST_SECONDS_APART, self._daemon
        workers = sorted(daemon.children(), key=psutil.Process.create_time)
        processes = {f"Worker {number}": each for number, each in enumerate(workers, 1)}
        processes["Trainer"] = daemon.children("trainer")[0]
        processes["Console"] = daemon.children("console")[0]
        processes["Supervisor"] = psutil.Process(daemon.process.pid)
        youngest = max(each.create_time() for each in processes.values())
        seconds = time.monotonic() - self._started, time.time() - youngest
        rows: dict[str, dict[str, float]] = {
            "Own memory, MB": {name: own_memory(each) / 1e6 for name, each in processes.items()},
            "Open descriptors": {name: each.num_fds() for name, each in processes.items()},
            "State folder, MB": {name: self._size(files) / 1e6 for name, files in _STORES.items()},
        }
        self._sent.append(sent)
        self._moments.append([f"{sent:,}", *(f"{each:.0f} s" for each in seconds)])
        for title, row in rows.items():
            self._tables.setdefault(title, []).append(row)

    def _size(self, pattern: str) -> int:
        total = 0
        for path in self._daemon.state_dir.rglob(pattern):
            with contextlib.suppress(FileNotFoundError):  # It was a draft, and is now in place.
                total += path.stat().st_size
        return total

    def print_tables(self) -> None:
        for title, rows in self._tables.items():
            cells = [
                [*moment, *(f"{value:.0f}" for value in row.values())]
                for moment, row in zip(self._moments, rows, strict=True)
            ]
            report.print_table(title, ["Sent", "Time", "Youngest process", *rows[0]], cells)

    def plot(self, path: Path) -> None:
        save_plot(path, self._sent, self._tables)

    def still_growing(self) -> list[str]:
        """The last quarter's median against the third quarter's peak, as files are compacted."""
        growing = []
        for title, rows in self._tables.items():
            quarter = max(len(rows) // 4, 1)
            for name in rows[0]:
                values = [row[name] for row in rows]
                earlier = max(values[-2 * quarter : -quarter], default=values[0])
                if statistics.median(values[-quarter:]) > earlier * _MOST_GROWTH + _NOISE:
                    growing.append(f"{name} ({title})")
        return growing
