"""CPU time and memory, as the kernel counts them, of commands and of running servers."""

import contextlib
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_REPEATS = 5


@dataclass(frozen=True)
class Cost:
    cpu: float
    elapsed: float
    lines_printed: int


def command_cost(
    command: Sequence[str | Path], stdin: bytes = b"", success: Sequence[int] = (0,)
) -> Cost:
    """Start-up, threads and child processes are included."""
    with tempfile.TemporaryFile() as output:
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        result = subprocess.run(command, input=stdin, stdout=output, stderr=subprocess.PIPE)
        after, ended = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        if result.returncode not in success:
            raise RuntimeError(f"{command} failed: {result.stderr.decode()}")
        output.seek(0)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return Cost(cpu, ended - started, sum(1 for _ in output))


def median_costs(*runs: Callable[[], Cost], lines: int) -> list[Cost]:
    """Each command must print `lines` lines. They take turns, so a slow spell hits all alike."""
    rounds = [[run() for run in runs] for _ in range(_REPEATS)]
    if wrong := [cost for costs in rounds for cost in costs if cost.lines_printed != lines]:
        raise RuntimeError(f"a command printed {wrong[0].lines_printed} lines, not {lines}")
    return [
        Cost(
            statistics.median(cost.cpu for cost in costs),
            statistics.median(cost.elapsed for cost in costs),
            lines,
        )
        for costs in zip(*rounds, strict=True)
    ]


def median_cost(command: Sequence[str | Path], lines: int) -> Cost:
    return median_costs(lambda: command_cost(command), lines=lines)[0]


def process_trees(pids: Iterable[int]) -> list[psutil.Process]:
    roots = [psutil.Process(pid) for pid in pids]
    return [process for root in roots for process in (root, *root.children(recursive=True))]


def cpu_so_far(pids: Iterable[int]) -> float:
    """User and system time of these processes and all their descendants, living or reaped."""
    total = 0.0
    for process in process_trees(pids):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def own_memory(process: psutil.Process) -> int:
    """Resident bytes less those mapped from files and shared memory: the model and libraries."""
    memory = process.memory_info()
    return memory.rss - memory.shared
