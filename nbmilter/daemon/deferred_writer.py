"""Collects what a worker has to write, and writes it in batches, off the event loop."""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nbmilter.errors import UserError

T = TypeVar("T")

_PAUSE_AFTER_FAULT_SECONDS = 30


@dataclass
class DeferredWriter(Generic[T]):
    """Mail never waits: items are dropped while too many wait, and for a while after a fault."""

    write: Callable[[list[T]], None]
    on_fault: Callable[[Exception], None]
    delay: float
    most_waiting: int
    thread: Executor | None = None
    before_writing: Callable[[], None] = field(default=lambda: None, kw_only=True)
    """Runs on the event loop."""
    _waiting: list[T] = field(default_factory=list)
    _flusher: asyncio.Task[None] | None = None
    _paused_until: float = 0.0

    def add(self, items: Iterable[T]) -> bool:
        """False if they are dropped."""
        if len(self._waiting) >= self.most_waiting or time.monotonic() < self._paused_until:
            return False
        self._waiting += items
        if self._waiting and (self._flusher is None or self._flusher.done()):
            self._flusher = asyncio.create_task(self._flush())
        return True

    async def finish(self) -> None:
        if self._flusher:
            await self._flusher

    async def _flush(self) -> None:
        while self._waiting:
            await asyncio.sleep(self.delay)
            self.before_writing()
            batch, self._waiting = self._waiting, []
            try:
                await asyncio.get_running_loop().run_in_executor(self.thread, self.write, batch)
            except (UserError, OSError) as error:
                self._paused_until = time.monotonic() + _PAUSE_AFTER_FAULT_SECONDS
                self.on_fault(error)
