"""Continuous measurements of a message's shape, whatever its words and its language.

Counts are taken as logarithms and shares as square roots, which brings both closer to a bell curve.
"""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmilter.message.document import Document

_RECIPIENT_FIELD = re.compile(r"^(?:to|cc):.*", re.IGNORECASE | re.MULTILINE)
_CAPITALS = bytes(range(ord("A"), ord("Z") + 1))
_DIGITS = b"0123456789"
_PUNCTUATION = b"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"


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
