"""How much of a lesson to believe, so that no teacher can wreck the model.

A lesson weighs as much as it surprises the model, so a wrong one would weigh most. Three things
hold it back. docs/teachers.md explains them, and docs/model.md gives the formulas.

- Doubt: a lesson that the model flatly contradicts counts little, until other users agree.
- Trust: so does any surprise from a teacher whose surprises are mostly of that kind.
- The guard: a teacher who reports only mistakes gives no fair sample of the mail, so those lessons
  hardly move features that the other class is known to have.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from nbmilter.classifiers.protocol import Credit
from nbmilter.policy import probability_of
from nbmilter.scoring.memory import Reporters
from nbmilter.store.records import PEOPLE, Entry

REMEMBERED_LESSONS = 40
"""How many of a teacher's latest lessons tell what kind of teacher they are."""

_SURPRISING = math.log(9)
_CONTRADICTED = {True: -1.5, False: -2.0}
_DOUBT_STEEPNESS = 1.5
_SCARCE_LESSONS = 100
_YIELD_TO_SECOND_USER = 3.0
_ENOUGH_AGREEING = 3

_SUSPICION_STEP = 0.2
_TRUST_STEEPNESS = 15

_FEWEST_TO_GUARD = 50
_LATEST_SINGLES = 8
_GUARDED_SHARE = {True: 0.9, False: 4.0}
"""A false positive is rarer than a missed spam, and matters more."""

_SELF_TAUGHT = {
    False: Credit(1.0, is_self_taught=True, adjusts_influence=False),
    True: Credit(1.5, is_self_taught=True, adjusts_influence=False),
}


class Past(NamedTuple):
    """One of a teacher's lessons, as the model saw it."""

    is_spam: bool
    is_single: bool
    margin: float
    """The log-odds that the model gave its label."""

    @classmethod
    def of(cls, lesson: Entry, log_odds: float) -> "Past":
        return cls(bool(lesson.is_spam), lesson.is_single, log_odds * (1 if lesson.is_spam else -1))


class Ruling(NamedTuple):
    credit: Credit
    belief: float = 1.0
    is_report: bool = False


def is_beyond_doubt(lesson: Entry) -> bool:
    """The admin's batches pass the gate instead."""
    return lesson.teacher == "admin" and not lesson.is_single


def is_personal(lesson: Entry) -> bool:
    """Whether a person gave it, who may be careless."""
    return lesson.teacher in PEOPLE and not is_beyond_doubt(lesson)


class Judge:
    def __init__(self, recall: Callable[[Entry], Iterable[Past]] = lambda _: ()) -> None:
        """`recall` gives the earlier lessons of a lesson's teacher, oldest first."""
        self._recall = recall
        self._pasts: dict[tuple[str, str], deque[Past]] = {}

    def rule(
        self, lesson: Entry, log_odds: float, known: dict[bool, int], reporters: Reporters
    ) -> Ruling:
        """`known` counts the lessons of each class that the model holds."""
        if is_beyond_doubt(lesson):
            return Ruling(Credit())
        now = Past.of(lesson, log_odds)
        if lesson.teacher == "auto":
            return Ruling(_SELF_TAUGHT[now.is_spam])
        # A model that has seen little of a class is often sure and wrong.
        reach = 1 + _SCARCE_LESSONS / (min(known.values()) + 1)
        agreeing = reporters.agreeing_with(lesson)
        belief = _belief(now, reach, agreeing)
        if lesson.teacher == "trap":
            return Ruling(_credit(True, belief, is_guarded=True), belief)

        past = self._past_of(lesson)
        is_surprise = now.margin < _SURPRISING
        trust = _trust(past, reach) if is_surprise and agreeing < _ENOUGH_AGREEING else 1.0
        is_guarded = (
            is_surprise
            and lesson.is_single
            and known[not now.is_spam] >= _FEWEST_TO_GUARD
            and _reports_only_mistakes(past)
        )
        past.append(now)
        belief *= trust
        is_news = is_surprise or bool(reporters.spam)
        is_report = is_news and trust >= 0.5 and (now.is_spam or lesson.is_single)
        return Ruling(_credit(now.is_spam, belief, is_guarded=is_guarded), belief, is_report)

    def _past_of(self, lesson: Entry) -> deque[Past]:
        teacher = lesson.teacher, (lesson.user or "").casefold()
        if teacher not in self._pasts:
            self._pasts[teacher] = deque(self._recall(lesson), REMEMBERED_LESSONS)
        return self._pasts[teacher]


def _credit(is_spam: bool, belief: float, *, is_guarded: bool) -> Credit:
    share = belief * (_GUARDED_SHARE[is_spam] if is_guarded else 1)
    return Credit(share, is_guarded, adjusts_influence=not is_guarded)


def _belief(lesson: Past, reach: float, agreeing: int) -> float:
    if agreeing >= _ENOUGH_AGREEING:
        return 1.0
    turning_point = _CONTRADICTED[lesson.is_spam] * reach - _YIELD_TO_SECOND_USER * (agreeing - 1)
    return probability_of(_DOUBT_STEEPNESS * (lesson.margin - turning_point))


def _trust(past: Iterable[Past], reach: float) -> float:
    """Lessons that the model expected earn none, or they could be used to buy it."""
    suspicion = 0.0
    for lesson in past:
        if lesson.margin < _SURPRISING:
            is_contradicted = lesson.margin < _CONTRADICTED[lesson.is_spam] * reach
            suspicion += _SUSPICION_STEP * (is_contradicted - suspicion)
    return probability_of(_TRUST_STEEPNESS * (0.5 - suspicion))


def _reports_only_mistakes(past: Iterable[Past]) -> bool:
    latest = [lesson for lesson in past if lesson.is_single][-_LATEST_SINGLES:]
    return sum(lesson.margin >= _SURPRISING for lesson in latest) <= _LATEST_SINGLES / 2
