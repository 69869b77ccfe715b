"""A model being worked on, and the weights it has chosen that the journal does not have yet."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Self

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Learner
from nbmilter.learning.order import replay_order
from nbmilter.learning.progress import Progress, silent, tracked
from nbmilter.learning.recipe import model_info
from nbmilter.mail.document import Document
from nbmilter.scanner import TAUGHT_ARRAYS, taught_array, taught_key
from nbmilter.store.journal import Change, Journal
from nbmilter.store.records import Entry, Version, Weighing
from nbmilter.store.snapshot import ModelInfo, Recipe, Snapshot

UNRECORDED = ""
"""The stamp of a lesson that is not in the journal yet."""
_READ_TOGETHER = 50
"""Reading many and then learning them is quicker than taking turns, for the CPU's cache."""


def recorded(lesson: Entry, version: Version) -> Entry:
    return lesson.written_by(version)._replace(batch=version.id)


class Draft:
    """Holds the journal as of `position`, except where a proposal stands in for a message.

    The slow work is done with no lock held. `commit` then folds in what others did meanwhile.
    """

    def __init__(self, journal: Journal, recipe: Recipe, learner: Learner, position: int) -> None:
        self._journal = journal
        self._recipe = recipe
        self._learner = learner
        self._position = position
        self._taught: dict[bool, set[int]] = {True: set(), False: set()}
        self._proposals: dict[bytes, Entry] = {}

    @classmethod
    def continuing(cls, journal: Journal, snapshot: Snapshot) -> Self:
        info = snapshot.info
        arrays = {name: array.copy() for name, array in snapshot.arrays.items()}
        taught = {label: set(arrays.pop(name).tolist()) for label, name in TAUGHT_ARRAYS.items()}
        learner = registry.restore_learner(info.recipe.settings, arrays)
        draft = cls(journal, info.recipe, learner, info.head.position)
        draft._taught = taught
        return draft

    def replay(self, lessons: Sequence[Entry], progress: Progress) -> None:
        """Start a generation: weigh every lesson anew."""
        self._weigh_all(lessons, len(lessons), progress)

    def apply(self, changes: Iterable[Change], progress: Progress = silent) -> None:
        """Follow changes, using the weights they come with and weighing the lessons without."""
        unweighed = []
        for before, after in tracked(changes, "Updating", progress):
            if proposal := self._proposals.get(after.identity):
                if proposal.stamp in (UNRECORDED, after.stamp):
                    continue
                before = self._proposals.pop(after.identity)
            if before and before.is_spam is not None:
                self._subtract(before)
            if after.is_spam is None:
                continue
            if self._recipe.scheme in after.weighings:
                self._add(after)
            else:
                unweighed.append(after)
        self._weigh_all(unweighed, 0, progress)

    def commit(self, version: Version | None) -> ModelInfo:
        """Record the proposals, as part of `version` if given. Call it inside `writing()`."""
        self.apply(self._journal.changes_since(self._position))
        if self._proposals:
            revision = self._journal.new_stamp()
            self._journal.append(
                _finished(proposal, version, revision) for proposal in self._proposals.values()
            )
        return model_info(self._journal, self._recipe)

    def advance(self, progress: Progress = silent) -> None:
        """Follow the journal to its head."""
        with self._journal.reading():
            changes = self._journal.changes_since(self._position)
            self._position = self._journal.head().position
            self.apply(changes, progress)

    def snapshot(self, info: ModelInfo) -> Snapshot:
        taught = {name: taught_array(self._taught[label]) for label, name in TAUGHT_ARRAYS.items()}
        return Snapshot(info, {**self._learner.arrays(), **taught})

    def _weigh_all(
        self, lessons: Iterable[Entry], generation_size: int, progress: Progress
    ) -> None:
        waiting = tracked(replay_order(lessons), "Learning", progress)
        while chunk := list(itertools.islice(waiting, _READ_TOGETHER)):
            documents = [self._journal.document(lesson) for lesson in chunk]
            for lesson, document in zip(chunk, documents, strict=True):
                self._weigh(lesson, document, generation_size)

    def _weigh(self, lesson: Entry, document: Document, generation_size: int) -> None:
        is_spam = bool(lesson.is_spam)
        before, weight = self._learner.learn(document, is_spam)
        weighing = {self._recipe.scheme: Weighing(before, weight, generation_size)}
        self._proposals[lesson.identity] = lesson._replace(
            weighings={**lesson.weighings, **weighing}
        )
        self._taught[is_spam].add(taught_key(lesson.identity))

    def _add(self, lesson: Entry) -> None:
        is_spam, weight = bool(lesson.is_spam), lesson.weighings[self._recipe.scheme].weight
        self._learner.add(self._journal.document(lesson), is_spam, weight)
        self._taught[is_spam].add(taught_key(lesson.identity))

    def _subtract(self, lesson: Entry) -> None:
        is_spam, weight = bool(lesson.is_spam), lesson.weighings[self._recipe.scheme].weight
        self._learner.subtract(self._journal.document(lesson), is_spam, weight)
        self._taught[is_spam].discard(taught_key(lesson.identity))


def _finished(proposal: Entry, version: Version | None, revision: str) -> Entry:
    if version and proposal.stamp == UNRECORDED:
        return recorded(proposal, version)
    # A weight given late belongs to the version that taught the lesson.
    number = version.number if version else proposal.version
    return proposal._replace(revision=revision, version=number)
