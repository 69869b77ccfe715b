"""A site's model in the making: the sum of its lessons, each with a weight.

Weights are chosen in two ways. A *generation* weighs all lessons together. It first decides how far
each is believed, and then weighs them in an order that knows nothing of teachers or times, so the
same lessons give the same model. A later lesson is weighed on its own, by the model as it stands.
That is quick and nearly as good, until so many have come that the model has *drifted*.

The slow work is done with no lock held. `commit` then folds in what others did meanwhile.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Self

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Learner
from nbmilter.classifiers.weighted import WeightedBayes
from nbmilter.learning import voting
from nbmilter.learning.belief import REMEMBERED_LESSONS, Belief, Doubt, Past, can_be_doubted
from nbmilter.learning.recipe import fresh_learner, model_info
from nbmilter.learning.training import judging_order, prepared_texts, weighing_order
from nbmilter.progress import Progress, silent, tracked
from nbmilter.scoring.model import Memory, classifier_arrays, is_subscription
from nbmilter.store.journal import Change, Head, Journal
from nbmilter.store.model_info import Generation, ModelInfo, Recipe
from nbmilter.store.records import PEOPLE, Lesson, Text, Version, Vote, Weighing
from nbmilter.store.snapshot import Patch, Snapshot

UNRECORDED = ""
"""The stamp of a vote or a lesson that is not in the journal yet."""

_OTHER_SCHEMES_KEPT = 2

_FEWEST_CHANGED = 3
_LEAST_SHARE = 0.03
"""Of a generation. Fewer changes matter little, and this bounds what re-weighting costs each."""
_MOST_SHARE = 0.2
_MOST_TILT = 0.015


def recorded_votes(batch: Iterable[Vote], version: Version) -> list[Vote]:
    """In an order in which any part is a fair sample, as other servers read it part by part."""
    return [vote.written_by(version)._replace(batch=version.id) for vote in weighing_order(batch)]


class SiteModel:
    """Holds the journal as of `head`, except where it has weights that are not recorded yet."""

    def __init__(
        self, journal: Journal, recipe: Recipe, head: Head, classifier: Learner | None = None
    ) -> None:
        """It starts with no lessons. The caller adds those that stood at `head`."""
        self.recipe = recipe
        self.classifier = classifier or fresh_learner(recipe)
        self._journal = journal
        self._head = head
        self._memory = Memory()
        self._known = {True: 0, False: 0}
        self._by_generation: Counter[int] = Counter()
        self._generations_tilt = 0.0
        # A bound method would make a cycle, which keeps whole models until a full collection.
        self._doubt = Doubt(functools.partial(_recall, journal, recipe.scheme))
        self._unrecorded: dict[bytes, Lesson] = {}

    @classmethod
    def continuing(cls, journal: Journal, snapshot: Snapshot, *, in_place: bool = False) -> Self:
        info = snapshot.info
        arrays = {
            name: array if in_place else array.copy()
            for name, array in classifier_arrays(snapshot.arrays).items()
        }
        classifier = registry.restore_learner(info.recipe.settings, arrays)
        if in_place and isinstance(classifier, WeightedBayes):
            classifier.note_changes()
        model = cls(journal, info.recipe, info.head, classifier)
        model._memory = Memory(snapshot.arrays)
        model._by_generation = Counter(info.generation.lessons)
        model._generations_tilt = info.generation.tilt
        model._known = {True: info.spam_messages, False: info.ham_messages}
        return model

    @property
    def generation(self) -> Generation:
        held = {size: count for size, count in self._by_generation.items() if count}
        return Generation(held, self._generations_tilt)

    def judge(self, lessons: Sequence[Lesson], progress: Progress = silent) -> dict[bytes, Belief]:
        """Learn them in this order, and say how far each was believed."""
        self._doubt, beliefs = Doubt(), {}
        for lesson, text in self._with_texts(lessons, "Judging", progress):
            beliefs[lesson.identity] = belief = self._belief_in(lesson, text)
            self._weigh(lesson, text, belief, 0)
        return beliefs

    def weigh_together(
        self,
        lessons: Sequence[Lesson],
        progress: Progress = silent,
        set_aside: Container[bytes] = (),
    ) -> None:
        """Start a generation, in a model that has no lessons yet."""
        beliefs = {e.identity: Belief(0, share=0) for e in lessons if e.identity in set_aside}
        heard = [e for e in lessons if e.teacher != "auto" and e.identity not in set_aside]
        if isinstance(self.classifier, WeightedBayes) and any(map(can_be_doubted, heard)):
            beliefs |= self._beliefs_in(heard, progress)
        self.weigh_as_believed(lessons, beliefs, progress)

    def _beliefs_in(self, lessons: Sequence[Lesson], progress: Progress) -> dict[bytes, Belief]:
        """A discredited teacher's first lessons were believed, and cast doubt on right ones. So
        the others are then judged once more, without them.
        """
        judge = SiteModel(self._journal, self.recipe, self._head)
        beliefs = judge.judge(judging_order(lessons), progress)
        if discredited := judge._doubt.discredited_among(lessons):
            beliefs = {each: Belief(beliefs[each].log_odds, share=0) for each in discredited}
            credible = [lesson for lesson in lessons if lesson.identity not in discredited]
            judge = SiteModel(self._journal, self.recipe, self._head)
            beliefs |= judge.judge(judging_order(credible), progress)
        return beliefs

    def weigh_as_believed(
        self,
        lessons: Sequence[Lesson],
        beliefs: Mapping[bytes, Belief],
        progress: Progress = silent,
    ) -> None:
        """The same, with the beliefs given. A lesson without one is believed in full."""
        size = sum(lesson.teacher in PEOPLE for lesson in lessons)
        for lesson, text in self._with_texts(weighing_order(lessons), "Learning", progress):
            belief = beliefs.get(lesson.identity) or Belief(self._log_odds(text))
            weighing = self._weigh(lesson, text, belief, size)
            self._keep(lesson._replace(version=self._head.version), weighing)
        self.measure_drift_from_here()

    def measure_drift_from_here(self) -> None:
        size = self._by_generation.total()
        self._by_generation, self._generations_tilt = (
            Counter({size: size}),
            tilt_of(self.classifier),
        )

    def as_weighed(self, lesson: Lesson) -> Lesson:
        """With the weight that it has in this model."""
        return self._unrecorded.get(lesson.identity, lesson)

    def score_without(self, lesson: Lesson, text: Text) -> float:
        """The log-odds of a lesson's message, had the model not learned it."""
        held = self._unrecorded.get(lesson.identity)
        held = held or self._journal.lesson_at(lesson.identity, self._head.position)
        if not (held and self.recipe.scheme in held.weighings):
            return self._log_odds(text)
        self._count(held, text, -1)
        log_odds = self._log_odds(text)
        self._count(held, text, +1)
        return log_odds

    def propose(self, lessons: Iterable[Lesson], progress: Progress = silent) -> None:
        """Weigh lessons that are not in the journal yet, in place of those on their messages."""
        position = self._head.position
        changes = [Change(self._journal.lesson_at(e.identity, position), e) for e in lessons]
        self.apply(changes, progress)

    def apply(self, changes: Iterable[Change], progress: Progress = silent) -> None:
        """Follow changes, using the weights they come with and weighing the lessons without."""
        scheme, unweighed, sizes = self.recipe.scheme, [], set()
        for before, after in tracked(changes, "Updating", progress):
            if proposal := self._unrecorded.get(after.identity):
                if proposal.stamp == UNRECORDED or proposal.is_same_lesson(after):
                    continue
                before = self._unrecorded.pop(after.identity)
            if before and before.is_spam is not None:
                self._count(before, self._journal.text(before), -1)
            if after.is_spam is not None and scheme in after.weighings:
                self._count(after, self._journal.text(after), +1)
                sizes.add(after.weighings[scheme].generation_size)
            elif after.is_spam is not None:
                unweighed.append(after)
        if self.generation.size in sizes - {0}:  # Weighed on another server, or being restored.
            self._generations_tilt = tilt_of(self.classifier)
        for lesson, text in self._with_texts(judging_order(unweighed), "Learning", progress):
            self._keep(lesson, self._weigh(lesson, text, self._belief_in(lesson, text), 0))

    def advance(self, progress: Progress = silent) -> None:
        """Follow the journal to its head."""
        with self._journal.reading():
            self.follow(progress)

    def follow(self, progress: Progress = silent) -> None:
        """The same, for a caller that is inside a transaction."""
        changes = self._journal.changes_since(self._head.position)
        self._memory.follow_votes(self._journal, self._head.vote)
        self._head = self._journal.head()
        self.apply(changes, progress)

    def commit(self, version: Version | None, batch: Sequence[Vote] = ()) -> ModelInfo:
        """Record the new weights, as part of `version` if given. Call it inside `writing()`.

        `batch` has the votes from which the unrecorded lessons follow.
        """
        self.follow()
        self._record(version)
        if version and batch:
            # Those who voted meanwhile, or who disagree, may change some lessons once more.
            voting.cast(self._journal, recorded_votes(batch, version), version)
            self._journal.count_votes(batch)
            self.follow()
            self._record(version)
        return self.info()

    def info(self) -> ModelInfo:
        info = model_info(self._journal, self.recipe)
        return dataclasses.replace(info, generation=self.generation)

    def snapshot(self, info: ModelInfo) -> Snapshot:
        arrays = {**self.classifier.arrays(), **self._memory.arrays()}
        return Snapshot(info, arrays, WeightedBayes.learning_only)

    def patch(self, info: ModelInfo) -> Patch | None:
        """What has changed in a model that continues in place, if its classifier can tell."""
        if not isinstance(self.classifier, WeightedBayes):
            return None
        cells, members = self.classifier.changed_cells(), self._memory.changes()
        return None if cells is None or members is None else Patch(info, cells, members)

    def _with_texts(
        self, lessons: Sequence[Lesson], stage: str, progress: Progress
    ) -> Iterator[tuple[Lesson, Text]]:
        texts = prepared_texts(self.recipe.settings, map(self._journal.packed_document, lessons))
        return zip(tracked(lessons, stage, progress), texts, strict=True)

    def _log_odds(self, text: Text) -> float:
        return self.classifier.assess(text.document).log_odds + self._memory.history(text)

    def _belief_in(self, lesson: Lesson, text: Text) -> Belief:
        if not (can_be_doubted(lesson) and isinstance(self.classifier, WeightedBayes)):
            return Belief(self._log_odds(text))
        reporters = self._memory.reporters(text)
        return self._doubt.belief_in(
            lesson,
            self._log_odds(text),
            scarcer_class=min(self._known.values()),
            agreeing=reporters.agreeing_with(lesson),
            is_reported=bool(reporters.spam),
            is_subscription=is_subscription(text),
            has_good_sender=self._memory.history(text) < 0,
        )

    def _weigh(self, lesson: Lesson, text: Text, belief: Belief, generation_size: int) -> Weighing:
        is_spam, is_self_taught = bool(lesson.is_spam), lesson.teacher == "auto"
        if isinstance(self.classifier, WeightedBayes):
            weight = self.classifier.learn(
                text.document, is_spam, belief.share, is_self_taught=is_self_taught
            )
        else:
            weight = self.classifier.learn(text.document, is_spam)
        weighing = Weighing(
            belief.log_odds, weight, generation_size, round(belief.share, 3), belief.is_report
        )
        self._note(lesson, text, weighing, +1)
        return weighing

    def _count(self, lesson: Lesson, text: Text, by: int) -> None:
        """Add a lesson with the weight that it has, or take it back exactly."""
        weighing = lesson.weighings[self.recipe.scheme]
        change = self.classifier.add if by > 0 else self.classifier.subtract
        change(text.document, bool(lesson.is_spam), weighing.weight)
        self._note(lesson, text, weighing, by)

    def _note(self, lesson: Lesson, text: Text, weighing: Weighing, by: int) -> None:
        self._known[bool(lesson.is_spam)] += by
        self._memory.note(lesson, text, weighing, by)
        if lesson.teacher in PEOPLE:
            self._by_generation[weighing.generation_size] += by

    def _keep(self, lesson: Lesson, weighing: Weighing) -> None:
        others = [pair for pair in lesson.weighings.items() if pair[0] != self.recipe.scheme]
        weighings = dict([*others[-_OTHER_SCHEMES_KEPT:], (self.recipe.scheme, weighing)])
        self._unrecorded[lesson.identity] = lesson._replace(weighings=weighings)

    def _record(self, version: Version | None) -> None:
        if self._unrecorded:
            revision = self._journal.new_stamp()
            self._journal.append(
                _finished(lesson, version, revision) for lesson in self._unrecorded.values()
            )
            self._unrecorded.clear()
            self._head = self._head._replace(position=self._journal.head().position)


def _recall(journal: Journal, scheme: str, lesson: Lesson) -> list[Past]:
    latest = journal.latest_lessons_of(lesson.user, REMEMBERED_LESSONS)
    return [
        Past.of(each, weighing.log_odds_before)
        for each in reversed(latest)
        if each.teacher == lesson.teacher and can_be_doubted(each)
        if (weighing := each.weighings.get(scheme))
    ]


def _finished(lesson: Lesson, version: Version | None, revision: str) -> Lesson:
    if version and lesson.stamp == UNRECORDED:
        return lesson.written_by(version)._replace(batch=version.id)
    # A weight given late belongs to the version that taught the lesson.
    return lesson._replace(revision=revision, version=version.number if version else lesson.version)


def tilt_of(classifier: object) -> float:
    return classifier.tilt if isinstance(classifier, WeightedBayes) else 0.0


def could_drift(changed: int, generation: Generation) -> bool:
    return changed >= max(_FEWEST_CHANGED, _LEAST_SHARE * generation.size)


def has_drifted(journal: Journal, generation: Generation, classifier: object) -> bool:
    """Whether a new generation would be a noticeably different model."""
    if not could_drift(generation.changed, generation):
        return False
    latest = journal.latest_version_by_people()
    # What is taken back was probably wrong, and the lessons weighed with it still lean against it.
    is_taken_back = latest is not None and latest.kind in ("undo", "forget")
    return (
        abs(tilt_of(classifier) - generation.tilt) > _MOST_TILT  # A run of one class.
        or generation.changed >= _MOST_SHARE * generation.size
        or (is_taken_back and generation.removed > 0)
    )


def is_free_to_reweigh(journal: Journal, *, for_others: bool = False) -> bool:
    """In a cluster, the server that made the last change re-weights, unless it fails to."""
    latest = journal.latest_version_by_people()
    if latest is None or latest.kind in ("rollback", "import"):
        return False  # The admin asked for exactly this model.
    return for_others or not latest.is_remote
