"""Scores a sample of the model's own lessons. A sound model gets nearly all of them right."""

import math
import shlex
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Model
from nbmilter.config.schema import Thresholds
from nbmilter.learning.credit import Past
from nbmilter.policy import probability_of
from nbmilter.scoring.memory import classifier_arrays
from nbmilter.store.health import Health
from nbmilter.store.journal import Journal
from nbmilter.store.records import Entry
from nbmilter.store.snapshot import Snapshot

_SAMPLE_OF_EACH_CLASS = 150
_MOST_WRONG = {False: 0.03, True: 0.25}
"""By class: the share of ham that may be tagged, and of spam that may be missed."""
_FEWEST_WRONG = 4
_LATEST_LESSONS = 20_000
_TAG = math.log(Thresholds().tag / (1 - Thresholds().tag))


class _Suspect(NamedTuple):
    teacher: str
    description: str
    cure: str


def check_lessons(journal: Journal, snapshot: Snapshot) -> Health:
    """The starter is not checked: it holds back on purpose, and its lessons are too few."""
    recipe = snapshot.info.recipe
    if recipe.on_starter:
        return Health()
    model = registry.restore(recipe.settings, classifier_arrays(snapshot.arrays))
    with journal.reading():
        ham_tagged, spam_missed = (
            _mistakes(journal, model, recipe.scheme, is_spam) for is_spam in (False, True)
        )
        has_declined = _are_too_many(ham_tagged, False) or _are_too_many(spam_missed, True)
        suspect = _likely_cause(journal, recipe.scheme) if has_declined else None
    return Health(_share(ham_tagged), _share(spam_missed), has_declined, *(suspect or ()))


def findings_of(health: Health) -> dict[str, Any]:
    """The fields that `check_lessons` fills."""
    return {name: value for name, value in vars(health).items() if name != "expiry_waiting"}


def describe_decline(health: Health) -> str:
    cause = f" The likely cause is {health.cause}." if health.cause else ""
    return (
        f"The model tags {health.ham_tagged:.0%} of the ham that it was taught, and misses "
        f"{health.spam_missed:.0%} of the spam.{cause}"
    )


def _mistakes(journal: Journal, model: Model, scheme: str, is_spam: bool) -> list[bool]:
    """Doubted lessons are left out, and reports, which the model is known to find hard."""
    candidates = journal.sample_lessons(is_spam, 2 * _SAMPLE_OF_EACH_CLASS)
    sample = [
        lesson
        for lesson in candidates
        if not (lesson.is_single and (known := lesson.weighings.get(scheme)) and known.is_report)
    ]
    return [
        (model.assess(journal.document(lesson)).log_odds >= _TAG) != is_spam
        for lesson in sample[:_SAMPLE_OF_EACH_CLASS]
    ]


def _share(mistakes: Sequence[bool]) -> float:
    return round(sum(mistakes) / max(len(mistakes), 1), 4)


def _are_too_many(mistakes: Sequence[bool], is_spam: bool) -> bool:
    return sum(mistakes) >= _FEWEST_WRONG and _share(mistakes) >= _MOST_WRONG[is_spam]


def _likely_cause(journal: Journal, scheme: str) -> _Suspect | None:
    """Whose lessons pushed hardest against the model, both in all and on average.

    The others are judged against the site's first lessons, so those are blamed only if alone.
    """
    pushes: dict[_Suspect, list[float]] = defaultdict(list)
    suspects: dict[object, _Suspect] = {}
    for lesson in reversed(journal.latest_lessons(_LATEST_LESSONS)):
        if weighing := lesson.weighings.get(scheme):
            surprise = probability_of(-Past.of(lesson, weighing.log_odds_before).margin)
            source = _source_of(lesson)
            if source not in suspects:
                suspects[source] = _suspect(journal, lesson)
            pushes[suspects[source]].append(weighing.belief * surprise)
    if len(pushes) > 1 and sum(journal.counts()) <= _LATEST_LESSONS:
        del pushes[next(iter(pushes))]
    return max(pushes, key=lambda each: sum(pushes[each]) ** 2 / len(pushes[each]), default=None)


def _source_of(lesson: Entry) -> object:
    if lesson.teacher != "admin":
        return lesson.teacher, (lesson.user or "").casefold()
    return (lesson.user, lesson.taught // 86400) if lesson.is_single else lesson.batch


def _suspect(journal: Journal, first: Entry) -> _Suspect:
    """`first` is the earliest of the source's lessons."""
    undo = "nbmilter model undo"
    if first.teacher == "auto":
        return _Suspect("auto", "self-teaching", f"{undo} --auto")
    if first.teacher == "trap":
        return _Suspect("trap", "good mail sent to a trap", f"{undo} --traps")
    by_user = f"{undo} --user {shlex.quote(first.user or '')}"
    if first.teacher == "user":
        return _Suspect("user", f"what the user {first.user!r} taught", by_user)
    if not first.is_single and (batch := journal.version_with_id(first.batch)):
        return _Suspect("admin", f"the batch of version {batch.number}", f"{undo} {batch.number}")
    since = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(first.taught))
    description = f"what {first.user!r} has taught since {since}"
    return _Suspect("admin", description, f"{by_user} --since {since}")
