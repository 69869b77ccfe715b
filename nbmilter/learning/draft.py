"""A model being worked on, and the weights it has chosen that the journal does not have yet."""

import functools
from collections.abc import Iterable, Sequence
from typing import Self

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import GuardedLearner, Learner
from nbmilter.learning.ahead import prepared_texts
from nbmilter.learning.credit import REMEMBERED_LESSONS, Judge, Past
from nbmilter.learning.order import weighing_order
from nbmilter.learning.progress import Progress, silent, tracked
from nbmilter.learning.pupil import Pupil
from nbmilter.learning.recipe import model_info
from nbmilter.scoring.memory import Memory, classifier_arrays
from nbmilter.store import settling
from nbmilter.store.journal import Change, Journal
from nbmilter.store.patches import Patch
from nbmilter.store.records import PEOPLE, Entry, Version, Vote
from nbmilter.store.snapshot import ModelInfo, Recipe, Snapshot

UNRECORDED = ""
"""The stamp of a lesson that is not in the journal yet."""


def recorded(lesson: Entry, version: Version) -> Entry:
    return lesson.written_by(version)._replace(batch=version.id)


def recorded_votes(batch: Iterable[Entry], version: Version) -> list[Vote]:
    """In an order in which any part is a fair sample, as other servers read it part by part."""
    return [recorded(lesson, version).as_vote() for lesson in weighing_order(batch)]


class Draft:
    """Holds the journal as of `position`, except where a proposal stands in for a message.

    The slow work is done with no lock held. `commit` then folds in what others did meanwhile.
    """

    def __init__(self, journal: Journal, recipe: Recipe, learner: Learner, position: int) -> None:
        self._journal = journal
        self._recipe = recipe
        # A bound method would make a cycle, which keeps whole models until a full collection.
        self._pupil = Pupil(learner, Judge(functools.partial(_recall, journal, recipe.scheme)))
        self._position = position
        self._vote_position = 0
        self._proposals: dict[bytes, Entry] = {}

    @classmethod
    def continuing(cls, journal: Journal, snapshot: Snapshot, *, in_place: bool = False) -> Self:
        info = snapshot.info
        arrays = {
            name: array if in_place else array.copy()
            for name, array in classifier_arrays(snapshot.arrays).items()
        }
        learner = registry.restore_learner(info.recipe.settings, arrays)
        if in_place and isinstance(learner, GuardedLearner):
            learner.note_changes()
        draft = cls(journal, info.recipe, learner, info.head.position)
        draft._vote_position = info.head.vote
        draft._pupil.memory = Memory(snapshot.arrays)
        draft._pupil.known = {True: info.spam_messages, False: info.ham_messages}
        return draft

    def replay(self, lessons: Sequence[Entry], progress: Progress) -> None:
        """Start a generation: weigh every lesson anew."""
        self._pupil.judge = Judge()
        self._weigh_all(lessons, sum(lesson.teacher in PEOPLE for lesson in lessons), progress)

    def apply(self, changes: Iterable[Change], progress: Progress = silent) -> None:
        """Follow changes, using the weights they come with and weighing the lessons without."""
        scheme, unweighed = self._recipe.scheme, []
        for before, after in tracked(changes, "Updating", progress):
            if proposal := self._proposals.get(after.identity):
                if proposal.stamp == UNRECORDED or proposal.is_same_lesson(after):
                    continue
                before = self._proposals.pop(after.identity)
            if before and before.is_spam is not None:
                self._pupil.subtract(before, self._journal.text(before), before.weighings[scheme])
            if after.is_spam is None:
                continue
            if scheme in after.weighings:
                self._pupil.add(after, self._journal.text(after), after.weighings[scheme])
            else:
                unweighed.append(after)
        self._weigh_all(unweighed, 0, progress)

    def commit(self, version: Version | None, batch: Sequence[Entry] = ()) -> ModelInfo:
        """Record the proposals, as part of `version` if given. Call it inside `writing()`.

        `batch` has the votes from which the unrecorded proposals follow.
        """
        self._follow()
        self._record(version)
        if version and batch:
            # Those who voted meanwhile, or who disagree, may change some lessons once more.
            settling.cast(self._journal, recorded_votes(batch, version), version)
            self._journal.count_votes(batch)
            self._follow()
            self._record(version)
        return model_info(self._journal, self._recipe)

    def advance(self, progress: Progress = silent) -> None:
        """Follow the journal to its head."""
        with self._journal.reading():
            self._follow(progress)

    def snapshot(self, info: ModelInfo) -> Snapshot:
        return self._pupil.snapshot(info)

    def patch(self, info: ModelInfo) -> Patch | None:
        """What has changed in a draft that continues in place, if its classifier can tell."""
        learner = self._pupil.learner
        if not isinstance(learner, GuardedLearner):
            return None
        cells, members = learner.changed_cells(), self._pupil.memory.changes()
        if cells is None or members is None:
            return None
        return Patch(info, cells, members)

    def _follow(self, progress: Progress = silent) -> None:
        changes, head = self._journal.changes_since(self._position), self._journal.head()
        self._pupil.memory.follow_votes(self._journal, self._vote_position)
        self._position, self._vote_position = head.position, head.vote
        self.apply(changes, progress)

    def _record(self, version: Version | None) -> None:
        if self._proposals:
            revision = self._journal.new_stamp()
            self._journal.append(
                _finished(proposal, version, revision) for proposal in self._proposals.values()
            )
            self._proposals.clear()
            self._position = self._journal.head().position

    def _weigh_all(
        self, lessons: Iterable[Entry], generation_size: int, progress: Progress
    ) -> None:
        scheme, ordered = self._recipe.scheme, weighing_order(lessons)
        texts = prepared_texts(self._recipe.settings, map(self._journal.packed_document, ordered))
        for lesson, text in zip(tracked(ordered, "Learning", progress), texts, strict=True):
            others = {name: each for name, each in lesson.weighings.items() if name != scheme}
            weighing = self._pupil.learn(lesson, text, generation_size)
            self._proposals[lesson.identity] = lesson._replace(
                weighings={**others, scheme: weighing}
            )


def _recall(journal: Journal, scheme: str, lesson: Entry) -> list[Past]:
    latest = journal.latest_lessons_of(lesson.user, REMEMBERED_LESSONS)
    return [
        Past.of(each, weighing.log_odds_before)
        for each in reversed(latest)
        if each.teacher == lesson.teacher and (each.is_single or each.teacher == "user")
        if (weighing := each.weighings.get(scheme))
    ]


def _finished(proposal: Entry, version: Version | None, revision: str) -> Entry:
    if version and proposal.stamp == UNRECORDED:
        return recorded(proposal, version)
    # A weight given late belongs to the version that taught the lesson.
    number = version.number if version else proposal.version
    return proposal._replace(revision=revision, version=number)
