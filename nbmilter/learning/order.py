"""The order in which lessons are replayed.

A lesson's weight depends on the model at the time. All ham followed by all spam leaves a model that
calls most mail spam, so the classes are spread evenly through each other.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from nbmilter.learning.credit import is_beyond_doubt
from nbmilter.store.records import Entry

T = TypeVar("T")


def interleaved(spam: Sequence[T], ham: Sequence[T]) -> list[T]:
    """Each class keeps its order, and every stretch has the same mix."""
    placed = [
        ((index + 0.5) / len(group), item)
        for group in (spam, ham)
        for index, item in enumerate(group)
    ]
    return [item for _, item in sorted(placed, key=lambda pair: pair[0])]


def replay_order(lessons: Iterable[Entry]) -> list[Entry]:
    """Oldest mail first. It depends on the lessons alone, not on the order they were taught in."""
    return _classes_interleaved(sorted(lessons, key=lambda each: (each.arrived, each.identity)))


def weighing_order(lessons: Iterable[Entry]) -> list[Entry]:
    """Within each class, the admin's batches come first and the others follow as they were taught,
    so that each is doubted by a model that knows at least what it knew then.
    """

    def place(lesson: Entry) -> tuple[float, float, bytes]:
        return 0 if is_beyond_doubt(lesson) else lesson.taught, lesson.arrived, lesson.identity

    return _classes_interleaved(sorted(lessons, key=place))


def _classes_interleaved(lessons: Sequence[Entry]) -> list[Entry]:
    return interleaved(
        [lesson for lesson in lessons if lesson.is_spam],
        [lesson for lesson in lessons if not lesson.is_spam],
    )
