"""Writes to a Maildir that the caller can give up on, so that a stuck disk holds up nothing else.

A thread that waits for a disk cannot be stopped. So these are few, belong to no shared pool, and
do not keep the process from exiting.
"""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from pathlib import Path

MAX_WRITERS = 8


async def write_message(maildir: Path, write: Callable[[], str]) -> str:
    """Run `write`, which returns the name of its file in `new`. Any fault is an OSError.

    If the caller is cancelled, its client will send the message again, so the file is removed.
    """
    name, problem = await _writers(asyncio.get_running_loop(), maildir).run(write)
    if problem:
        raise OSError(problem)
    return name


class _Writers:
    def __init__(self, loop: asyncio.AbstractEventLoop, maildir: Path) -> None:
        self._loop = loop
        self._maildir = maildir
        self._turns = asyncio.Semaphore(MAX_WRITERS)
        self._running: set[Future[tuple[str, str]]] = set()

    async def run(self, write: Callable[[], str]) -> tuple[str, str]:
        """The name, or the problem as text: an exception would keep the message in memory."""
        if sum(result.cancelled() for result in self._running) == MAX_WRITERS:
            return "", "earlier writes are still waiting for the disk"
        result: Future[tuple[str, str]] = Future()
        await self._turns.acquire()
        self._running.add(result)
        try:
            threading.Thread(target=self._write, args=(write, result), daemon=True).start()
        except Exception as error:
            self._end_turn(result)
            return "", repr(error)
        return await asyncio.wrap_future(result)

    def _write(self, write: Callable[[], str], result: Future[tuple[str, str]]) -> None:
        try:
            name, problem = write(), ""
        except Exception as error:
            name, problem = "", f"{type(error).__name__}: {error}"
        try:
            result.set_result((name, problem))
        except InvalidStateError:
            if name:
                with contextlib.suppress(OSError):
                    (self._maildir / "new" / name).unlink()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._end_turn, result)

    def _end_turn(self, result: Future[tuple[str, str]]) -> None:
        self._running.remove(result)
        self._turns.release()


_writers = functools.lru_cache(maxsize=16)(_Writers)
