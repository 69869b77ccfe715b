"""Gaussian naive Bayes on measurements of a message's shape, whatever its words and its language.

Counts are taken as logarithms and shares as square roots, which brings both closer to a bell curve.
The model is a mean and a variance for each class. Their sums are kept in fixed point, so that
forgetting is exact. Rows are ham, then spam.
"""

import math
import re
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.naive_bayes import prior_log_odds
from nbmilter.classifiers.protocol import Arrays, Assessment, Evidence, Weight
from nbmilter.config.schema import ClassifierSettings
from nbmilter.message.document import Document

_RECIPIENT_FIELD = re.compile(r"^(?:to|cc):.*", re.IGNORECASE | re.MULTILINE)
_CAPITALS = bytes(range(ord("A"), ord("Z") + 1))
_DIGITS = b"0123456789"
_PUNCTUATION = b"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"

_UNIT = 10_000
_LEAST_VARIANCE = 1e-4
_LEAST_SHARE_OF_VARIANCE = 0.2
"""A class's variance is at least this share of the other's. Otherwise a measurement that has
never varied in one class would outvote all of the rest."""


class Measurement(NamedTuple):
    field: str
    name: str
    of: Callable[[Document], float]
    is_share: bool = False

    def describe(self, document: Document) -> str:
        value = self.of(document)
        return f"{value:.0%} {self.name}" if self.is_share else f"{value:.0f} {self.name}"


def _share_of(characters: bytes, text: str) -> float:
    data = text.encode()
    return (len(data) - len(data.translate(None, characters))) / max(1, len(text))


def _share_outside_ascii(text: str) -> float:
    return (len(text) - len(text.encode("ascii", "ignore"))) / max(1, len(text))


def _lines(text: str) -> int:
    return text.count("\n") + bool(text)


def _recipients(document: Document) -> int:
    return sum(field.count("@") for field in _RECIPIENT_FIELD.findall(document.headers))


def _share_of_markup(document: Document) -> float:
    return len(document.html) / max(1, len(document.html) + len(document.text))


MEASUREMENTS = (
    Measurement("headers", "fields", lambda d: _lines(d.headers)),
    Measurement("headers", "recipients", _recipients),
    Measurement("headers", "capitals", lambda d: _share_of(_CAPITALS, d.headers), True),
    Measurement("received", "hops", lambda d: _lines(d.received)),
    Measurement("subject", "characters", lambda d: len(d.subject)),
    Measurement("subject", "capitals", lambda d: _share_of(_CAPITALS, d.subject), True),
    Measurement("subject", "digits", lambda d: _share_of(_DIGITS, d.subject), True),
    Measurement("subject", "colons", lambda d: d.subject.count(":")),
    Measurement("text", "characters", lambda d: len(d.text)),
    Measurement("text", "capitals", lambda d: _share_of(_CAPITALS, d.text), True),
    Measurement("text", "digits", lambda d: _share_of(_DIGITS, d.text), True),
    Measurement("text", "punctuation", lambda d: _share_of(_PUNCTUATION, d.text), True),
    Measurement("text", "spaces", lambda d: _share_of(b" \n", d.text), True),
    Measurement("text", "outside ASCII", lambda d: _share_outside_ascii(d.text), True),
    Measurement("text", "exclamation marks", lambda d: d.text.count("!")),
    Measurement("text", "question marks", lambda d: d.text.count("?")),
    Measurement("text", "currency signs", lambda d: sum(map(d.text.count, "$€£¥"))),
    Measurement("text", "reply marks (>)", lambda d: d.text.count(">")),
    Measurement("links", "links", lambda d: len(d.links.split())),
    Measurement("html", "markup", _share_of_markup, True),
)


def measure(document: Document) -> NDArray[np.float64]:
    """One value for each of `MEASUREMENTS`."""
    return np.array(
        [(math.sqrt if m.is_share else math.log1p)(m.of(document)) for m in MEASUREMENTS]
    )


class GaussianBayes:
    def __init__(self, settings: ClassifierSettings, arrays: Arrays) -> None:
        self._prior = settings.prior
        self._arrays = arrays

    @classmethod
    def empty(cls, settings: ClassifierSettings) -> Self:
        sums = np.zeros((2, len(MEASUREMENTS)), dtype=np.int64)
        messages = np.zeros(2, dtype=np.int64)
        return cls(settings, {"messages": messages, "sums": sums, "squares": sums.copy()})

    @classmethod
    def restore(cls, settings: ClassifierSettings, arrays: Arrays) -> Self:
        return cls(settings, arrays)

    def arrays(self) -> Arrays:
        return self._arrays

    def assess(self, document: Document) -> Assessment:
        values = measure(document)
        shares = self._shares(values)

        def evidence(limit: int) -> list[Evidence]:
            return [
                Evidence(
                    MEASUREMENTS[n].field, MEASUREMENTS[n].describe(document), float(shares[n])
                )
                for n in np.argsort(-np.abs(shares), kind="stable")[:limit]
                if shares[n]
            ]

        prior = prior_log_odds(self._prior, *self._arrays["messages"])
        return Assessment(prior + float(shares.sum()), evidence)

    def learn(self, document: Document, is_spam: bool) -> Weight:
        self._count(document, is_spam, +1)
        return (1,)

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self._count(document, is_spam, +1)

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self._count(document, is_spam, -1)

    def _shares(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        messages = self._arrays["messages"][:, np.newaxis]
        if not messages.all():
            return np.zeros_like(values)
        means = self._arrays["sums"] / messages / _UNIT
        variances = self._arrays["squares"] / messages / _UNIT**2 - means**2
        floor = np.maximum(_LEAST_SHARE_OF_VARIANCE * variances.max(axis=0), _LEAST_VARIANCE)
        variances = np.maximum(variances, floor)
        ham, spam = -0.5 * (np.log(variances) + (values - means) ** 2 / variances)
        return np.asarray(spam - ham)

    def _count(self, document: Document, is_spam: bool, sign: int) -> None:
        values = np.rint(measure(document) * _UNIT).astype(np.int64)
        self._arrays["messages"][int(is_spam)] += sign
        self._arrays["sums"][int(is_spam)] += sign * values
        self._arrays["squares"][int(is_spam)] += sign * values**2
