"""A piece of evidence about the sender, and how pieces change a score."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.config.schema import Thresholds

_PAST_THE_THRESHOLD = 0.5


class Finding(NamedTuple):
    name: str
    sentence: str
    weight: float
    """In log-odds."""
    reaches: Literal["ham", "unsure", "spam"] | None = None
    """The weight grows until the score has this verdict. A good forgery reads like the real thing,
    so no fixed weight would do."""

    @property
    def is_suspicion(self) -> bool:
        return self.reaches in ("unsure", "spam")


def weighed(assessment: Assessment, findings: Iterable[Finding], limits: Thresholds) -> Assessment:
    for finding in findings:
        log_odds = assessment.log_odds + finding.weight
        if finding.reaches:
            bound = max if finding.is_suspicion else min
            log_odds = bound(log_odds, _score_of(finding.reaches, limits))
        assessment = moved_to(log_odds, assessment, finding.sentence, finding.name)
    return assessment


def moved_to(log_odds: float, assessment: Assessment, reason: str, field: str) -> Assessment:
    if log_odds == assessment.log_odds:
        return assessment
    move = Evidence(field, reason, log_odds - assessment.log_odds)
    return Assessment(log_odds, lambda limit: [move, *assessment.evidence(limit)][:limit])


def tagged_at(threshold: float) -> float:
    return _log_odds_of(threshold) + _PAST_THE_THRESHOLD


def _score_of(verdict: str, limits: Thresholds) -> float:
    if verdict == "spam":
        return tagged_at(limits.tag)
    unsure = _log_odds_of(min(0.5, limits.tag) if limits.unsure is None else limits.unsure)
    if verdict == "ham":
        return unsure - _PAST_THE_THRESHOLD
    return (unsure + _log_odds_of(limits.tag)) / 2


def _log_odds_of(threshold: float) -> float:
    threshold = min(max(threshold, 1e-15), 1 - 1e-15)
    return math.log(threshold / (1 - threshold))
