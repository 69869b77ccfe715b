"""How a model is fed: in which order it takes lessons, and how all cores help.

A lesson's weight depends on the model at the time. All ham followed by all spam leaves a model that
calls most mail spam, so every order spreads the classes evenly through each other.

Lessons are weighed in that order on one core, while the others find the features of those to come.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar

from nbmilter import parallel
from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Model
from nbmilter.config.schema import ClassifierSettings
from nbmilter.learning.belief import can_be_doubted
from nbmilter.message.document import Document, Example
from nbmilter.store.records import Lesson, Text


class Labelled(Protocol):
    @property
    def identity(self) -> bytes: ...
    @property
    def is_spam(self) -> bool | None: ...
    @property
    def arrived(self) -> float: ...


T = TypeVar("T")
L = TypeVar("L", bound=Labelled)


def interleaved(spam: Sequence[T], ham: Sequence[T]) -> list[T]:
    """Each class keeps its order, and every stretch has the same mix."""
    placed = [
        ((index + 0.5) / len(group), item)
        for group in (spam, ham)
        for index, item in enumerate(group)
    ]
    return [item for _, item in sorted(placed, key=lambda pair: pair[0])]


def weighing_order(lessons: Iterable[L]) -> list[L]:
    """By the messages' digests: it cannot depend on teachers or times, and any part is a fair
    sample. In order of arrival, whatever kind of mail came last would count for too much.
    """
    return _classes_interleaved(sorted(lessons, key=lambda each: each.identity))


def judging_order(lessons: Iterable[Lesson]) -> list[Lesson]:
    """Within each class, the admin's batches come first and the others follow as they were taught,
    so that each is doubted by a model that knows at least what it knew then.
    """

    def place(lesson: Lesson) -> tuple[float, bytes]:
        return lesson.taught if can_be_doubted(lesson) else 0, lesson.identity

    return _classes_interleaved(sorted(lessons, key=place))


def arrival_order(lessons: Iterable[L]) -> list[L]:
    """Oldest mail first."""
    return _classes_interleaved(sorted(lessons, key=lambda each: (each.arrived, each.identity)))


def training_order(settings: ClassifierSettings, lessons: Iterable[L]) -> list[L]:
    """A classifier that has to be trained whole may take only the last lessons: the newest."""
    return weighing_order(lessons) if registry.learns_singly(settings) else arrival_order(lessons)


def _classes_interleaved(lessons: Sequence[L]) -> list[L]:
    return interleaved(
        [lesson for lesson in lessons if lesson.is_spam],
        [lesson for lesson in lessons if not lesson.is_spam],
    )


def prepared_documents(
    settings: ClassifierSettings, documents: Iterable[Document]
) -> Iterator[Document]:
    prepare = registry.preparation(settings)
    if prepare is None:
        return iter(documents)
    return parallel.map_each(prepare, documents, lambda document: len(document.text))


def prepared_texts(settings: ClassifierSettings, packed: Iterable[bytes]) -> Iterator[Text]:
    return parallel.map_in_batches(partial(_texts, settings), packed, len)


def _texts(settings: ClassifierSettings, packed: list[bytes]) -> list[Text]:
    texts = list(map(Text, packed))
    if prepare := registry.preparation(settings):
        for text in texts:
            text.document = prepare(text.document)
    return texts


def train(settings: ClassifierSettings, examples: Sequence[Example]) -> Model:
    """As `registry.train`, on all cores."""
    learner = registry.empty_learner(settings)
    if learner is None:
        return registry.train(settings, examples)
    for_documents, for_labels = itertools.tee(examples)
    documents = prepared_documents(settings, (example.document for example in for_documents))
    for document, example in zip(documents, for_labels, strict=True):
        learner.learn(document, example.is_spam)
    return learner
