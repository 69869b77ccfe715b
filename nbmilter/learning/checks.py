"""Puts models and batches to the test, on a steady sample of the site's own lessons.

A model remembers even wrong lessons well, so each is scored with its own weight taken out. A sound
model still gets nearly all of them right, and ranks a new batch's spam above its ham.
"""

import dataclasses
import json
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Model
from nbmilter.config.schema import Thresholds
from nbmilter.errors import UserError
from nbmilter.learning.belief import Belief, Past
from nbmilter.learning.model import SiteModel
from nbmilter.learning.recipe import DEFAULT_SETTINGS, fresh_learner, starter_recipe
from nbmilter.learning.training import prepared_texts, weighing_order
from nbmilter.policy.verdict import log_odds_of, probability_of
from nbmilter.scoring.model import classifier_arrays
from nbmilter.store.journal import Head, Journal
from nbmilter.store.model_info import Health, Recipe, store_health, stored_health
from nbmilter.store.records import Lesson
from nbmilter.store.snapshot import Snapshot

_SAMPLE_OF_EACH_CLASS = 150
_MOST_WRONG = {False: 0.05, True: 0.5}
"""By class: the share of ham that may be tagged, and of spam that may be missed."""
_CLEARLY_WORSE = {False: 0.03, True: 0.15}
_FEWEST_WRONG = 4
_TAG = log_odds_of(Thresholds().tag)
_FEWEST_TO_RANK = 10
_SWAPPED = 0.8
"""The share of pairs of a ham and a spam in which the ham looks more like spam. With right labels,
the starter gives at most 0.31 on the benchmark corpora, the Chinese one included."""
_HAM_AS_SPAM = 0.15
"""The same share, for the known ham and a batch's spam. On those corpora, even spam that the model
misses gives at most 0.06."""
_SOUND = 0.03
"""The same share, for a model and its own lessons."""
_SUSPECTS_TRIED = 3
_MOST_IN_A_TRIAL = 3000


class HarmfulBatch(UserError):
    def __init__(self, finding: str) -> None:
        super().__init__(
            f"this batch would harm the model, so nothing was learned. {finding} "
            "Are --spam and --ham swapped? If the batch is right, run it again with --force."
        )


class Mistakes(NamedTuple):
    """Whether a model got each lesson of a sample wrong."""

    ham: list[bool]
    spam: list[bool]

    def are_too_many(self) -> bool:
        return self._exceed(Mistakes([], []), _MOST_WRONG)

    def are_clearly_worse(self, others: "Mistakes") -> bool:
        """Than those of another model on the same sample."""
        return self._exceed(others, _CLEARLY_WORSE)

    def _exceed(self, others: "Mistakes", shares: dict[bool, float]) -> bool:
        return any(
            sum(own) - sum(theirs) >= max(_FEWEST_WRONG, shares[is_spam] * len(own))
            for is_spam, own, theirs in zip((False, True), self, others, strict=True)
        )

    def shares(self) -> tuple[float, float]:
        ham, spam = (round(sum(each) / max(len(each), 1), 4) for each in self)
        return ham, spam

    def __str__(self) -> str:
        return "tags {:.0%} of the known ham and misses {:.0%} of the known spam".format(
            *self.shares()
        )


class LessonSample:
    """Lessons with their text, ready to be scored by several models of one classifier."""

    def __init__(self, journal: Journal, recipe: Recipe, lessons: Sequence[Lesson]) -> None:
        chosen = [
            lesson
            for is_spam in (False, True)
            for lesson in [each for each in lessons if each.is_spam == is_spam][
                :_SAMPLE_OF_EACH_CLASS
            ]
        ]
        self._lessons = chosen
        self._labels = np.array([lesson.is_spam for lesson in chosen], bool)
        self._texts = list(prepared_texts(recipe.settings, map(journal.packed_document, chosen)))

    def mistakes_of(self, model: SiteModel) -> Mistakes:
        return self._mistakes(self._scores_without(model))

    def mistakes_as_new_mail(self, classifier: Model) -> Mistakes:
        return self._mistakes(self._scores(classifier))

    def _mistakes(self, scores: list[float]) -> Mistakes:
        is_wrong = (np.array(scores) >= _TAG) != self._labels
        return Mistakes(is_wrong[~self._labels].tolist(), is_wrong[self._labels].tolist())

    def misranked_by(self, model: Model) -> float:
        """The share of pairs in the wrong order. A half, if there are too few to tell."""
        return self._misranked(self._scores(model))

    def misranked_without_them(self, model: SiteModel) -> float:
        return self._misranked(self._scores_without(model))

    def _misranked(self, scores: list[float]) -> float:
        ham, spam = np.array(scores)[~self._labels], np.array(scores)[self._labels]
        if min(len(ham), len(spam)) < _FEWEST_TO_RANK:
            return 0.5
        return float(np.mean(ham[:, np.newaxis] > spam))

    def _scores_without(self, model: SiteModel) -> list[float]:
        return list(map(model.score_without, self._lessons, self._texts))

    def _scores(self, model: Model) -> list[float]:
        return [model.assess(text.document).log_odds for text in self._texts]


def known_lessons(journal: Journal, scheme: str) -> list[Lesson]:
    """Doubted lessons are left out, and corrections, which the model is known to find hard."""
    return [
        lesson
        for is_spam in (False, True)
        for lesson in journal.sample_lessons(is_spam, 2 * _SAMPLE_OF_EACH_CLASS)
        if not (lesson.is_single and (known := lesson.weighings.get(scheme)) and known.is_report)
    ]


def classifier_in(snapshot: Snapshot) -> Model:
    return registry.restore(snapshot.info.recipe.settings, classifier_arrays(snapshot.arrays))


def looks_swapped(
    journal: Journal, lessons: Sequence[Lesson], serving: Snapshot | None = None
) -> bool:
    """To the serving model, if one is given, and otherwise to the starter."""
    return _misranked(journal, lessons, serving) >= _SWAPPED


def looks_right(journal: Journal, lessons: Sequence[Lesson]) -> bool:
    """To the starter."""
    return _misranked(journal, lessons, None) <= 1 - _SWAPPED


def is_ham_given_as_spam(journal: Journal, lessons: Sequence[Lesson], serving: Snapshot) -> bool:
    """Whether the admin's new spam scores among the known ham, to a model that is sound.

    Users' lessons are doubted instead. Ham has no such test: good mail can score as sure spam.
    """
    recipe = serving.info.recipe
    spam = weighing_order(
        lesson
        for lesson in lessons
        if lesson.is_spam and lesson.teacher == "admin"
        # To relabel a lesson is to say that the model is wrong about it.
        if not ((held := journal.current(lesson.identity)) and held.is_spam is False)
    )
    if len(spam) < _FEWEST_TO_RANK or recipe.settings != DEFAULT_SETTINGS:
        return False
    model, known = SiteModel.continuing(journal, serving), known_lessons(journal, recipe.scheme)
    beside_ham = LessonSample(journal, recipe, [*spam, *(e for e in known if not e.is_spam)])
    if beside_ham.misranked_without_them(model) < _HAM_AS_SPAM:
        return False
    return LessonSample(journal, recipe, known).misranked_without_them(model) < _SOUND


def _misranked(journal: Journal, lessons: Sequence[Lesson], serving: Snapshot | None) -> float:
    recipe = starter_recipe()
    judge = classifier_in(serving) if serving else fresh_learner(recipe)
    return LessonSample(journal, recipe, weighing_order(lessons)).misranked_by(judge)


class Suspect(NamedTuple):
    """What one source has taught: a user, one of the admin's batches, traps or self-teaching."""

    teacher: str
    description: str
    cure: str
    source: str
    until: float
    """What the source teaches after this time is heard afresh."""
    may_be_set_aside: bool = False
    """Without being asked. Not the admin's lessons, nor most of what people have taught."""

    def taught(self, lesson: Lesson) -> bool:
        return lesson.taught <= self.until and _source_of(lesson) == self.source


def naming(suspects: Sequence[Suspect], health: Health) -> Health:
    return dataclasses.replace(
        health,
        suspect=suspects[-1].teacher,
        cause=" and ".join(each.description for each in suspects),
        cure="; ".join(each.cure for each in suspects),
    )


def stored_set_aside(journal: Journal) -> list[Suspect]:
    """They stay out of every generation for as long as the admin is told of it."""
    stored = journal.fact("set_aside", "[]") if stored_health(journal).remedy else "[]"
    return [Suspect(*each) for each in json.loads(stored)]


def store_remedy(journal: Journal, remedy: str | None, set_aside: Sequence[Suspect]) -> None:
    """For a new generation. It has not been examined yet, so earlier findings go."""
    health = Health(remedy=remedy)
    if set_aside:
        health = naming(set_aside, Health(remedy=remedy or "Some lessons remain set aside."))
    store_health(journal, **health.findings())
    journal.set_fact("set_aside", json.dumps(set_aside))


def swapped_batches(journal: Journal, lessons: Sequence[Lesson]) -> list[Suspect]:
    """If the starter finds these lessons swapped, the batches that it cannot vouch for."""
    if not looks_swapped(journal, lessons):
        return []
    batches = _by_source([lesson for lesson in lessons if not lesson.is_single])
    return [_suspect(journal, own) for own in batches if not looks_right(journal, own)]


def find_culprit(journal: Journal, recipe: Recipe, lessons: Sequence[Lesson]) -> Suspect | None:
    """The teacher without whom a trial model does clearly better on the others' lessons."""
    ordered = weighing_order(lesson for lesson in lessons if lesson.teacher != "auto")
    is_doubted = {each.identity for each in ordered if _is_doubted(each, recipe.scheme)}
    held_out = ordered[: min(len(ordered) // 4, 4 * _SAMPLE_OF_EACH_CLASS)]
    tested = {lesson.identity for lesson in held_out}
    trained = weighing_order(each for each in lessons if each.identity not in tested)
    del trained[_MOST_IN_A_TRIAL:]
    beliefs = {
        lesson.identity: Belief(0, weighing.belief)
        for lesson in trained
        if (weighing := lesson.weighings.get(recipe.scheme))
    }

    def trial(is_left_out: Callable[[Lesson], bool]) -> SiteModel:
        model = SiteModel(journal, recipe, Head())
        model.weigh_as_believed([each for each in trained if not is_left_out(each)], beliefs)
        return model

    with_all = trial(lambda _: False)
    for suspect in _suspects(journal, recipe.scheme, lessons)[:_SUSPECTS_TRIED]:
        others = [e for e in held_out if not suspect.taught(e) and e.identity not in is_doubted]
        if len({lesson.is_spam for lesson in others}) == 2:
            sample = LessonSample(journal, recipe, others)
            before, after = map(sample.mistakes_of, (with_all, trial(suspect.taught)))
            if before.are_clearly_worse(after) and sum(after.shares()) < sum(before.shares()):
                is_minority = 2 * sum(map(suspect.taught, ordered)) < len(ordered)
                return suspect._replace(may_be_set_aside=is_minority and suspect.teacher != "admin")
    return None


def believed(lessons: Iterable[Lesson], scheme: str) -> list[Lesson]:
    """Those that are neither self-taught nor doubted, so that any first part is a fair sample."""
    return weighing_order(e for e in lessons if e.teacher != "auto" and not _is_doubted(e, scheme))


def _is_doubted(lesson: Lesson, scheme: str) -> bool:
    return scheme in lesson.weighings and lesson.weighings[scheme].is_doubted


def _suspects(journal: Journal, scheme: str, lessons: Sequence[Lesson]) -> list[Suspect]:
    """First those whose lessons pushed hardest against the model, both in all and on average."""

    def push(own: list[Lesson]) -> float:
        weighed = [(each, each.weighings[scheme]) for each in own if scheme in each.weighings]
        total = sum(
            weighing.belief * probability_of(-Past.of(lesson, weighing.log_odds_before).margin)
            for lesson, weighing in weighed
        )
        return total**2 / len(own)

    return [_suspect(journal, own) for own in sorted(_by_source(lessons), key=push, reverse=True)]


def _by_source(lessons: Sequence[Lesson]) -> list[list[Lesson]]:
    """Each oldest first."""
    by_source: dict[str, list[Lesson]] = defaultdict(list)
    for lesson in sorted(lessons, key=lambda each: each.taught):
        by_source[_source_of(lesson)].append(lesson)
    return list(by_source.values())


def _source_of(lesson: Lesson) -> str:
    if lesson.teacher != "admin":
        return f"{lesson.teacher} {(lesson.user or '').casefold()}"
    return f"admin {lesson.user} {lesson.taught // 86400}" if lesson.is_single else lesson.batch


def _suspect(journal: Journal, own: Sequence[Lesson]) -> Suspect:
    undo, first = "nbmilter model undo", own[0]
    by_user = f"{undo} --user {shlex.quote(first.user or '')}"
    if first.teacher == "auto":
        what, cure = "self-teaching", f"{undo} --auto"
    elif first.teacher == "trap":
        what, cure = "good mail sent to a trap", f"{undo} --traps"
    elif first.teacher == "user":
        what, cure = f"what the user {first.user!r} taught", by_user
    elif not first.is_single and (batch := journal.version_with_id(first.batch)):
        what, cure = f"the batch of version {batch.number}", f"{undo} {batch.number}"
    else:
        since = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(first.taught))
        what, cure = f"what {first.user!r} has taught since {since}", f"{by_user} --since {since}"
    return Suspect(first.teacher, what, cure, _source_of(first), own[-1].taught)


def examine(journal: Journal, snapshot: Snapshot, known: Health) -> tuple[Health, Suspect | None]:
    """The serving model's health, and the culprit if its decline is news.

    The starter is not checked: it holds back on purpose, and its lessons are too few.
    """
    recipe = snapshot.info.recipe
    with journal.reading():
        lessons = [] if recipe.on_starter else known_lessons(journal, recipe.scheme)
        sample, can_forget = (
            LessonSample(journal, recipe, lessons),
            registry.learns_singly(recipe.settings),
        )
        if can_forget:
            mistakes = sample.mistakes_of(SiteModel.continuing(journal, snapshot))
        else:
            mistakes = sample.mistakes_as_new_mail(classifier_in(snapshot))
        has_declined, culprit = mistakes.are_too_many(), None
        if has_declined and not known.has_declined and can_forget:
            culprit = find_culprit(journal, recipe, journal.lessons())
    if not (has_declined or known.remedy):
        known = Health(expiry_waiting=known.expiry_waiting)
    ham_tagged, spam_missed = mistakes.shares()
    health = dataclasses.replace(
        known, ham_tagged=ham_tagged, spam_missed=spam_missed, has_declined=has_declined
    )
    return naming([culprit], health) if culprit else health, culprit


def describe(health: Health, *, with_cure: bool = False) -> str:
    cause = f" The cause is {health.cause}." if health.cause else ""
    finding = health.remedy or (
        f"The model tags {health.ham_tagged:.0%} of the ham that it was taught, and misses "
        f"{health.spam_missed:.0%} of the spam."
    )
    cure = f" To take it back: {health.cure}" if with_cure and health.cure else ""
    return finding + cause + cure
