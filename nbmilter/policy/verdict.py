"""What was decided about a message, in probabilities, points and headers."""

import functools
import math
from dataclasses import dataclass
from typing import Literal, get_args

from nbmilter.policy.rules import Match, is_decided

Action = Literal["pass", "tag", "quarantine", "reject"]
MILDEST_FIRST: tuple[Action, ...] = get_args(Action)
Category = Literal["ham", "unsure", "spam", "skipped", "error"]

# Probability 0.9 is 5 points, where SpamAssassin starts to tag.
_POINTS_PER_LOG_ODDS = 5 / math.log(9)
# 100 points: a probability of exactly 1 as a float, so it reaches every threshold.
CERTAIN_LOG_ODDS = 100 / _POINTS_PER_LOG_ODDS
_MAX_STARS = 50


@dataclass(frozen=True, slots=True)
class Verdict:
    category: Category
    action: Action
    """What the front end must do."""
    log_odds: float
    """0 if the message was not scored."""
    tag_threshold: float
    model: str
    """A version number, or `starter`."""
    rule: str | None = None
    """What overrode the score, if anything: one of `OWN_RULES`, or the names of the admin's rules
    with commas between them."""
    withheld: Action | None = None
    """What a dry run would have done."""
    matches: tuple[Match, ...] = ()
    """The admin's rules behind `rule`. One that decided comes last."""

    @property
    def is_decided_by_rule(self) -> bool:
        return is_decided(self.matches)

    @property
    def order(self) -> str | None:
        """`rule`, unless that only added points and left the decision to the thresholds."""
        return self.rule if self.is_decided_by_rule or not self.matches else None

    @property
    def probability(self) -> float:
        return probability_of(self.log_odds)

    @property
    def required(self) -> float:
        """The tag threshold in points, to one decimal."""
        return _points_to_reach(self.tag_threshold)

    @property
    def score(self) -> float:
        """Points to one decimal. Scripts test `score >= required`, so only spam rounds up to it."""
        score = _one_decimal(points(self.log_odds))
        if self.category == "spam":
            return max(score, self.required)
        return min(score, _one_decimal(self.required - 0.1))


def points(log_odds: float) -> float:
    """Log-odds on SpamAssassin's scale."""
    return log_odds * _POINTS_PER_LOG_ODDS


def verdict_headers(verdict: Verdict) -> list[tuple[str, str]]:
    """Names and ASCII values, from the top down.

    Sieve rules test the status with `:contains "Yes"`, so no other word in it may hold "yes".
    """
    is_spam, score = verdict.category == "spam", verdict.score
    status = (
        f"{'Yes' if is_spam else 'No'}, score={score:.1f} required={verdict.required:.1f} "
        f"probability={verdict.probability:.4f} verdict={verdict.category} model={verdict.model}"
    )
    if verdict.rule:
        status += f" rule={verdict.rule}"
    if verdict.withheld:
        status += f" dry_run={verdict.withheld}"
    return [
        *([("X-Spam-Flag", "YES")] if is_spam else []),
        ("X-Spam-Status", status),
        ("X-Spam-Score", f"{score:.1f}"),
        ("X-Spam-Level", "*" * int(min(max(score, 0), _MAX_STARS))),
    ]


def probability_of(log_odds: float) -> float:
    odds_of_rarer = math.exp(-abs(log_odds))
    return (1 if log_odds >= 0 else odds_of_rarer) / (1 + odds_of_rarer)


def log_odds_of(probability: float) -> float:
    """Finite also for a threshold of 0 or 1."""
    probability = min(max(probability, 2**-53), 1 - 2**-53)
    return math.log(probability / (1 - probability))


@functools.lru_cache(maxsize=64)
def _points_to_reach(probability: float) -> float:
    return _one_decimal(points(log_odds_of(probability)))


def _one_decimal(value: float) -> float:
    return round(value, 1) + 0.0  # Adding zero turns -0.0 into 0.0.
