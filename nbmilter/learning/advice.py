"""Advises a threshold, by scoring each lesson with a model of those that arrived before it.

If k of n ham scored at or above a threshold, the Clopper-Pearson bound limits the rate at which
further ham of the same kind will. The advice is the lowest threshold whose bound is within budget,
and that leaves a margin for new kinds of ham.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbmilter.classifiers import registry
from nbmilter.errors import UserError
from nbmilter.learning.builder import ModelBuilder, current_info
from nbmilter.learning.model import SiteModel
from nbmilter.learning.recipe import StoredExamples
from nbmilter.learning.training import arrival_order
from nbmilter.policy import probability_of
from nbmilter.store.records import NOT_ITSELF

CONFIDENCE = 0.95
_LOWEST_ADVICE = 0.5
"""Lower, and mail that the model thinks is ham would be called spam."""
_DOUBT_PER_BUDGET = 20
"""Ham of a kind that is yet to come scores near even odds, whatever known ham did. So a threshold
may leave at most this many times the budget in doubt: 0.5% is never advised less than 0.9."""
_WARM_UP_SHARE = 0.1
_MOST_WARM_UP = 500
_MOST_LESSONS = 50_000


@dataclass(frozen=True)
class Advice:
    threshold: float
    max_false_positives: float
    confidence: float
    false_positive_bound: float
    false_positives: int
    ham_messages: int
    spam_messages: int
    spam_caught: float
    may_be_biased: bool
    """The lessons look like reported mistakes, not like a fair sample of the mail."""
    data_threshold: float = 0.0
    """What the known ham alone would allow."""
    is_floor: bool = False
    """The advice is higher than that, to leave a margin for new kinds of ham."""


def ham_needed(budget: float) -> int:
    """With fewer, even no false positive at all would not show that the rate is so low."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-budget))


class TooLittleHam(UserError):
    def __init__(self, budget: float, scored: int, taught: int) -> None:
        self.ham_messages = scored
        self.ham_needed = ham_needed(budget)
        shortfall = self.ham_needed - scored
        # Some of what is added goes to the warm-up, in the same share as now.
        more = math.ceil(shortfall * (taught / scored if scored else 1 / (1 - _WARM_UP_SHARE)))
        super().__init__(
            f"too little ham: a promise of {budget * 100:g}% needs the scores of "
            f"{self.ham_needed} ham messages, and there are {scored}. "
            f"Teach about {more} more, or allow more false positives."
        )


def advise(builder: ModelBuilder, budget: float) -> Advice:
    scores = _scores_before_learning(builder, budget)
    ham, spam = (sorted(map(probability_of, scores[is_spam])) for is_spam in (False, True))
    allowed = bisect.bisect(range(len(ham)), budget, key=lambda k: upper_bound(k, len(ham))) - 1
    if allowed < 0:
        raise TooLittleHam(budget, len(ham), builder.journal.counts(NOT_ITSELF)[1])
    floor = max(_LOWEST_ADVICE, round(1 - _DOUBT_PER_BUDGET * budget, 10))
    by_data = _round_number_above(ham[-allowed - 1])
    threshold = max(by_data, floor)
    false_positives = _count_from(threshold, ham)
    return Advice(
        threshold=threshold,
        max_false_positives=budget,
        confidence=CONFIDENCE,
        false_positive_bound=upper_bound(false_positives, len(ham)),
        false_positives=false_positives,
        ham_messages=len(ham),
        spam_messages=len(spam),
        spam_caught=_count_from(threshold, spam) / max(len(spam), 1),
        may_be_biased=_count_from(0.5, ham) > 0.1 * len(ham),
        data_threshold=by_data,
        is_floor=floor > by_data,
    )


def upper_bound(events: int, trials: int) -> float:
    """The one-sided Clopper-Pearson limit on a rate, by bisection of the binomial tail."""
    counts = np.arange(events + 1)
    log_ways = np.cumsum(np.log(np.append(1, (trials - counts[:-1]) / counts[1:])))
    low, high = 0.0, 1.0
    for _ in range(50):
        rate = (low + high) / 2
        tail = np.exp(log_ways + counts * math.log(rate) + (trials - counts) * math.log1p(-rate))
        low, high = (rate, high) if tail.sum() > 1 - CONFIDENCE else (low, rate)
    return high


def _scores_before_learning(builder: ModelBuilder, budget: float) -> dict[bool, list[float]]:
    scores: dict[bool, list[float]] = {True: [], False: []}
    if not builder.journal.head().version:
        return scores
    recipe, journal = current_info(builder.config).recipe, builder.journal
    if recipe.on_starter and journal.counts(NOT_ITSELF)[1] >= ham_needed(budget):
        raise UserError(
            "the starter model still serves, and its scores say little about the site's own; "
            f"teach at least {builder.config.model.min_messages} of both spam and ham first"
        )
    with journal.reading():
        # What the filter taught itself was chosen for its score, and so proves nothing.
        lessons = arrival_order(each for each in journal.lessons() if each.teacher in NOT_ITSELF)
        del lessons[:-_MOST_LESSONS]
        if registry.learns_singly(recipe.settings):
            beliefs = SiteModel(journal, recipe, journal.head()).judge(lessons, builder.progress)
            # The first lessons were scored by a model that knew next to nothing.
            warm_up = min(_MOST_WARM_UP, int(_WARM_UP_SHARE * len(lessons)))
            for lesson in lessons[warm_up:]:
                scores[bool(lesson.is_spam)].append(beliefs[lesson.identity].log_odds)
        elif lessons:
            examples, half = StoredExamples(journal, lessons), len(lessons) // 2
            model = registry.train(recipe.settings, examples[:half])
            for document, is_spam in examples[half:]:
                scores[is_spam].append(model.assess(document).log_odds)
    return scores


def _round_number_above(probability: float) -> float:
    """With one digit more than its leading nines need, so that it is easy to read and to type."""
    for digits in range(3, 16):
        if (rounded := (math.floor(probability * 10**digits) + 1) / 10**digits) < 1 - 10 ** (
            2 - digits
        ):
            return float(rounded)
    raise UserError(
        "too much ham was scored as certain spam for any threshold to keep this promise; "
        "look for spam that was taught as ham, or use the weighted classifier"
    )


def _count_from(threshold: float, ascending: Sequence[float]) -> int:
    return len(ascending) - bisect.bisect_left(ascending, threshold)
