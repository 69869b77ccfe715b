"""`map` on all cores, with the same results in the same order.

Only a command that asks for it forks. In the daemon, and in a program that uses `Filter`, this is
a plain `map`. A child gets the function by being forked, so only batches and results are pickled.

`ProcessPoolExecutor` does not serve: on Debian 12's Python it hangs for good if a child is killed,
as for lack of memory, while a large batch is on its way.
"""

import contextlib
import contextvars
import gc
import itertools
import os
import pickle
import select
import signal
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, Self, TypeVar

from nbmilter.errors import UserError

T = TypeVar("T")
R = TypeVar("R")

_BATCH_ITEMS = 50
_BATCH_BYTES = 2**20
_FEWEST_BATCHES = 5
"""Fewer are done before a child would have paid for its start."""
_MOST_CHILDREN = 16
"""One parent cannot feed more."""
_BATCHES_PER_CHILD = 3
"""How far the work may run ahead of the caller, which bounds memory."""
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
"""A batch makes thousands of objects, and none of them is in a cycle."""

_cores = contextvars.ContextVar("cores", default=1)


@contextlib.contextmanager
def all_cores() -> Iterator[None]:
    """Let this thread fork. `taskset` limits how many cores it takes."""
    token = _cores.set(min(len(os.sched_getaffinity(0)), _MOST_CHILDREN))
    try:
        yield
    finally:
        _cores.reset(token)


def batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_ITEMS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def map_each(
    function: Callable[[T], R], items: Iterable[T], size_of: Callable[[T], int]
) -> Iterator[R]:
    return map_in_batches(lambda batch: list(map(function, batch)), items, size_of)


def map_in_batches(
    function: Callable[[list[T]], list[R]], items: Iterable[T], size_of: Callable[[T], int]
) -> Iterator[R]:
    """For a function that is quicker on many items at once."""
    return itertools.chain.from_iterable(map_batches(function, batches(items, size_of)))


def map_batches(function: Callable[[T], R], work: Iterable[T]) -> Iterator[R]:
    """`function` must change nothing, and use no file or database that is open already."""
    work, cores = iter(work), _cores.get()
    first = list(itertools.islice(work, _FEWEST_BATCHES if cores > 1 else 0))
    if len(first) < _FEWEST_BATCHES:
        return map(function, itertools.chain(first, work))
    return _in_children(function, itertools.chain(first, work), cores)


def _in_children(function: Callable[[T], R], work: Iterator[T], cores: int) -> Iterator[R]:
    idle: list[_Fork] = []
    busy: dict[_Fork, _Job] = {}
    in_order: deque[_Job] = deque()
    jobs = map(_Job, work)
    upcoming = next(jobs, None)  # Read ahead, so that no child waits for the disk.
    with contextlib.ExitStack() as children:
        while upcoming or in_order:
            while upcoming and len(busy) < cores and len(in_order) < cores * _BATCHES_PER_CHILD:
                child = idle.pop() if idle else children.enter_context(_Fork(function))
                child.send(upcoming.batch)
                busy[child] = upcoming
                in_order.append(upcoming)
                upcoming = next(jobs, None)
            if in_order[0].answer is not None:
                job = in_order.popleft()
                # What failed in a child fails here again, in its turn and with its traceback.
                yield job.answer[0] if job.answer else function(job.batch)
            must_wait = in_order and in_order[0].answer is None
            for child in select.select(busy, [], [], None if must_wait else 0)[0]:
                busy.pop(child).answer = child.receive()
                idle.append(child)


@dataclass
class _Job:
    batch: Any
    answer: list[Any] | None = None


class _Fork:
    """Answers one batch at a time, and exits when its parent does."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._pid = os.fork()
            if self._pid == 0:
                _serve(function, theirs)
        self._answers = self._socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._answers.close()
        self._socket.close()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD is ignored.
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, batch: object) -> None:
        with self._noticing_death():
            self._socket.sendall(pickle.dumps(batch))

    def receive(self) -> list[Any]:
        """The result in a list, which is empty if the function raised."""
        with self._noticing_death():
            answer: list[Any] = pickle.load(self._answers)
        return answer

    @contextlib.contextmanager
    def _noticing_death(self) -> Iterator[None]:
        try:
            yield
        except (ConnectionError, EOFError, pickle.UnpicklingError) as error:
            raise UserError(
                f"process {self._pid}, which did part of this work, was killed. Is memory short?"
            ) from error


def _serve(function: Callable[[Any], Any], parent: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
        gc.freeze()  # Collecting the parent's objects would copy their pages and close their files.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        # Or the parent's locks, and its pipes to other processes, would outlive it.
        os.closerange(3, parent.fileno())
        os.closerange(parent.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        requests = parent.makefile("rb")
        while True:
            batch, answer = pickle.load(requests), []
            with contextlib.suppress(Exception):
                answer.append(function(batch))
            parent.sendall(pickle.dumps(answer))
    finally:
        os._exit(0)
