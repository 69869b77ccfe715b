"""How long jobs tell their caller how far they are."""

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")
Progress = Callable[[str, int, int | None], None]
"""Called with the stage, the items done and, if known, their total."""


def silent(_stage: str, _done: int, _total: int | None) -> None:
    pass


def tracked(items: Iterable[T], stage: str, progress: Progress) -> Iterator[T]:
    total = len(items) if isinstance(items, Sized) else None
    done = 0
    for done, item in enumerate(items, start=1):
        yield item
        if done % 50 == 0:
            progress(stage, done, total)
    if done >= 50:
        progress(stage, done, done)
