"""Bytes and an envelope in, a verdict and its evidence out. Every front end and `scan` use it."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nbmilter import policy
from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.classifiers.weighted import WeightedBayes
from nbmilter.config.schema import Config
from nbmilter.mail.document import Message, Site
from nbmilter.mail.reader import read_message
from nbmilter.policy import Envelope, Verdict
from nbmilter.store.snapshot import Snapshot
from nbmilter.store.starter import caution

TAUGHT_ARRAYS = {True: "taught_spam", False: "taught_ham"}
"""The arrays of a snapshot that list, sorted, the messages taught as spam and as ham."""

# Just past 0.99, so that rounding cannot put a taught message under a threshold of 0.99.
_TAUGHT_LOG_ODDS = 4.6


def site_of(config: Config) -> Site:
    return Site(config.own_hosts, config.policy.subject_tag)


def taught_key(identity: bytes) -> int:
    return int.from_bytes(identity[:8], "little", signed=True)


def taught_array(keys: Iterable[int]) -> NDArray[np.int64]:
    return np.sort(np.fromiter(keys, np.int64))


@dataclass(frozen=True, slots=True)
class Scan:
    verdict: Verdict
    size: int
    message: Message | None = None
    assessment: Assessment | None = None

    def evidence(self, limit: int) -> list[Evidence]:
        return self.assessment.evidence(limit) if self.assessment else []


class ServedModel:
    """A snapshot's classifier, bound by its lessons: a taught message gets its taught verdict."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.info = snapshot.info
        arrays = dict(snapshot.arrays)
        self._taught = {is_spam: arrays.pop(name) for is_spam, name in TAUGHT_ARRAYS.items()}
        self._classifier = registry.restore(self.info.recipe.settings, arrays)
        lessons = self.info.spam_messages, self.info.ham_messages
        self._caution = caution(*lessons) if self.info.recipe.on_starter else 0.0

    def assess(self, message: Message) -> Assessment:
        return self._bound(message, self._classifier.assess(message.document))

    def assess_all(self, messages: Sequence[Message]) -> list[Assessment]:
        if not isinstance(self._classifier, WeightedBayes):
            return list(map(self.assess, messages))
        assessments = self._classifier.assess_all([message.document for message in messages])
        return list(map(self._bound, messages, assessments))

    def _bound(self, message: Message, assessment: Assessment) -> Assessment:
        if not math.isfinite(assessment.log_odds):
            raise ArithmeticError("the model gave no finite score")
        if self._caution:
            reason = "far more spam than ham has been taught"
            assessment = _moved_to(assessment.log_odds - self._caution, assessment, reason)
        is_spam = self._taught_label(message.identity)
        if is_spam is None:
            return assessment
        bound = max if is_spam else min
        log_odds = bound(assessment.log_odds, _TAUGHT_LOG_ODDS if is_spam else -_TAUGHT_LOG_ODDS)
        reason = f"this message was taught as {'spam' if is_spam else 'ham'}"
        return _moved_to(log_odds, assessment, reason)

    def _taught_label(self, identity: bytes) -> bool | None:
        key = taught_key(identity)
        for is_spam, keys in self._taught.items():
            index = bisect_left(keys, key)
            if index < len(keys) and keys[index] == key:
                return is_spam
        return None


def _moved_to(log_odds: float, assessment: Assessment, reason: str) -> Assessment:
    if log_odds == assessment.log_odds:
        return assessment
    move = Evidence("lesson", reason, log_odds - assessment.log_odds)
    return Assessment(log_odds, lambda limit: [move, *assessment.evidence(limit)][:limit])


class Scanner:
    def __init__(self, config: Config, model: ServedModel) -> None:
        self.config = config
        self.model = model
        self.site = site_of(config)

    def scan(self, raw: bytes, envelope: Envelope) -> Scan:
        message = read_message(raw, self.site)
        assessment = None if policy.exemption(self.config, envelope) else self.model.assess(message)
        return self._judge(raw, envelope, message, assessment)

    def scan_all(self, raws: Sequence[bytes]) -> list[Scan]:
        """Stored mail, which has no envelope. Quicker than one at a time."""
        messages, envelope = [read_message(raw, self.site) for raw in raws], Envelope()
        scored = zip(raws, messages, self.model.assess_all(messages), strict=True)
        return [self._judge(raw, envelope, message, assessed) for raw, message, assessed in scored]

    def _judge(
        self, raw: bytes, envelope: Envelope, message: Message, assessment: Assessment | None
    ) -> Scan:
        log_odds = assessment.log_odds if assessment else None
        verdict = policy.decide(
            self.config, envelope, log_odds, self.model.info.name, is_gtube=message.is_gtube
        )
        return Scan(verdict, len(raw), message, assessment)
