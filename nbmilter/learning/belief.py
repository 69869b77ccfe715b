"""How far a lesson is believed. This is all that depends on who taught it.

A lesson weighs as much as it surprises the model, so a wrong one would weigh most. Belief is a
share of that weight. docs/model.md explains it, and gives the formulas.

- Doubt: a lesson that the model flatly contradicts counts little, until other users agree.
- Trust: so does any surprise from a teacher whose surprises are mostly of that kind. If that lasts,
  the teacher is *discredited*, and the next generation believes none of their lessons.

Two kinds of vote are doubted sooner. Mail that merely lies where a filter put it may never have
been looked at. And one user who junks a newsletter may only be tired of it.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from statistics import median
from typing import NamedTuple

from nbmilter.policy import probability_of
from nbmilter.store.records import PEOPLE, Lesson

REMEMBERED_LESSONS = 40
"""How many of a teacher's latest lessons tell what kind of teacher they are."""

_SURPRISING = math.log(9)
_CONTRADICTED = {True: 1.5, False: 2.0}
"""By label: the log-odds against a lesson at which it is half believed."""
_DOUBT_STEEPNESS = 1.5
_SCARCE_LESSONS = 100
_WEAKNESS = 1.5
"""A weak vote is only half believed even where a well-taught model leans a little its way."""
_YIELD_TO_EACH_USER = 3.0
_YIELD_TO_A_RESCUE = 5.0
"""Good mail of a new kind can score as sure spam, and a false positive costs most."""
_SUSPICION_STEP = 0.2
_TRUST_STEEPNESS = 15
_FEWEST_TO_DISCREDIT = 20


class Belief(NamedTuple):
    log_odds: float
    """What the model made of the message before the lesson."""
    share: float = 1.0
    """Of the lesson's full weight."""
    is_report: bool = False
    """Whether the lesson also speaks for copies of its message."""


class Past(NamedTuple):
    """One of a teacher's lessons, as the model saw it."""

    is_spam: bool
    margin: float
    """The log-odds that the model gave its label."""

    @classmethod
    def of(cls, lesson: Lesson, log_odds: float) -> "Past":
        return cls(bool(lesson.is_spam), log_odds if lesson.is_spam else -log_odds)


def can_be_doubted(lesson: Lesson) -> bool:
    """The admin's batches are checked whole instead, and the filter cannot doubt itself."""
    return lesson.is_single if lesson.teacher == "admin" else lesson.teacher != "auto"


class Doubt:
    """Judges lessons one after another, and remembers how each teacher's have fared."""

    def __init__(self, recall: Callable[[Lesson], Iterable[Past]] = lambda _: ()) -> None:
        """`recall` gives the earlier lessons of a lesson's teacher, oldest first."""
        self._recall = recall
        self._pasts: dict[tuple[str, str], deque[Past]] = {}
        self._trusts: dict[tuple[str, str], list[float]] = defaultdict(list)

    def belief_in(
        self,
        lesson: Lesson,
        log_odds: float,
        *,
        scarcer_class: int,
        agreeing: int,
        is_reported: bool,
        is_subscription: bool,
        has_good_sender: bool,
    ) -> Belief:
        """`agreeing` counts the people who gave this label to the message or to its copies."""
        now = Past.of(lesson, log_odds)
        # A model that has seen little of a class is often sure and wrong.
        reach = 1 + _SCARCE_LESSONS / (scarcer_class + 1)
        is_filed = lesson.teacher != "user" or lesson.is_move or lesson.is_single
        is_taste = lesson.is_move and now.is_spam and agreeing == 1 and is_subscription
        is_weak = is_taste or not is_filed
        # What it knows of a good sender, though, does not depend on how much spam it has seen.
        own_reach = 1 if now.is_spam and has_good_sender else reach
        tolerated = _CONTRADICTED[now.is_spam] * (own_reach - _WEAKNESS * is_weak)
        tolerated += _YIELD_TO_EACH_USER * (agreeing - 1)
        tolerated += _YIELD_TO_A_RESCUE * (is_filed and not now.is_spam)
        share = probability_of(_DOUBT_STEEPNESS * (now.margin + tolerated))
        if lesson.teacher not in PEOPLE:
            return Belief(log_odds, share)

        past, is_surprise = self._past_of(lesson), now.margin < _SURPRISING
        trust = _trust(past, reach) if is_surprise else 1.0
        past.append(now)
        if is_surprise:
            self._trusts[_teacher_of(lesson)].append(trust)
        is_news = is_filed and (is_surprise or is_reported)
        is_report = is_news and trust >= 0.5 and (now.is_spam or lesson.is_single)
        return Belief(log_odds, share * trust, is_report)

    def discredited_among(self, lessons: Iterable[Lesson]) -> set[bytes]:
        """Those whose teacher was distrusted for most of many surprises, and still is."""
        teachers = {
            teacher
            for teacher, trusts in self._trusts.items()
            if len(trusts) >= _FEWEST_TO_DISCREDIT and trusts[-1] < 0.5 and median(trusts) < 0.5
        }
        return {e.identity for e in lessons if can_be_doubted(e) and _teacher_of(e) in teachers}

    def _past_of(self, lesson: Lesson) -> deque[Past]:
        teacher = _teacher_of(lesson)
        if teacher not in self._pasts:
            self._pasts[teacher] = deque(self._recall(lesson), REMEMBERED_LESSONS)
        return self._pasts[teacher]


def _teacher_of(lesson: Lesson) -> tuple[str, str]:
    return lesson.teacher, (lesson.user or "").casefold()


def _trust(past: Iterable[Past], reach: float) -> float:
    """Lessons that the model expected earn none, or they could be used to buy it."""
    suspicion = 0.0
    for lesson in past:
        if lesson.margin < _SURPRISING:
            is_contradicted = lesson.margin < -_CONTRADICTED[lesson.is_spam] * reach
            suspicion += _SUSPICION_STEP * (is_contradicted - suspicion)
    return probability_of(_TRUST_STEEPNESS * (0.5 - suspicion))
