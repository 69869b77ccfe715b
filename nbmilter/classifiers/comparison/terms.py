"""A document as counts of terms: hashed words and 4-grams, and selected substrings.

This is what the multinomial, Bernoulli and SVM classifiers see. A term's slot is a number below
`TermReader.size`. A word or 4-gram has one slot for each field that it appears in. Each of these
classifiers gives a term a share of the log-odds, and `sum_of_shares` makes its assessment of those.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.substrings import (
    SubstringMatcher,
    searchable_fields,
    searchable_text,
)
from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.classifiers.words import GRAM_BYTES, hash_grams, split_words
from nbmilter.message.document import Document

_HASH_BITS = 22
_GOLDEN_RATIO = np.uint32(0x9E3779B1)
_LONGEST_CONTEXT = 12
_TERMS_PER_PIECE = 8
"""Overlapping terms merge into one piece of evidence, so more are named than are asked for."""


Slots = NDArray[np.intp]


class Terms(NamedTuple):
    slots: Slots
    """Distinct."""
    counts: NDArray[np.intp]


class _FieldTerms(NamedTuple):
    """The hashed terms of one kind in one field, in order, repeats included."""

    field: str
    slots: Slots
    text_at: Callable[[int], str]


class TermReader:
    def __init__(self, features: Sequence[str], substrings: Sequence[str] = ()) -> None:
        self._kinds = [kind for name, kind in _HASHED_KINDS.items() if name in features]
        self._substrings = substrings
        self._matcher = SubstringMatcher(substrings) if substrings else None
        self._hashed_size = 2**_HASH_BITS if self._kinds else 0
        self.size = self._hashed_size + len(substrings)

    @classmethod
    def restore(cls, features: Sequence[str], arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(features, arrays["substrings"].tobytes().decode().split("\n")[:-1])

    def arrays(self) -> dict[str, NDArray[Any]]:
        lines = "".join(f"{substring}\n" for substring in self._substrings)
        return {"substrings": np.frombuffer(lines.encode(), dtype=np.uint8)}

    def read(self, document: Document) -> Terms:
        hashed = np.concatenate(
            [np.empty(0, np.intp), *(t.slots for t in self._by_field(document))]
        )
        slots, counts = np.unique(hashed, return_counts=True)
        if self._matcher:
            numbers, repeats = self._matcher.count(searchable_text(document))
            slots = np.concatenate([slots, self._hashed_size + numbers])
            counts = np.concatenate([counts, repeats])
        return Terms(slots, counts)

    def names(self, document: Document, slots: Slots) -> list[tuple[str, str]]:
        """For each of a document's slots, the field and the whole words where it was found."""
        found: dict[int, tuple[str, str]] = {}
        for terms in self._by_field(document):
            for position in np.flatnonzero(np.isin(terms.slots, slots)).tolist():
                if (slot := int(terms.slots[position])) not in found:
                    found[slot] = terms.field, terms.text_at(position)
        fields = searchable_fields(document) if self._matcher else {}
        for slot in slots[slots >= self._hashed_size].tolist():
            found[slot] = _locate(self._substrings[slot - self._hashed_size], fields)
        return [found[slot] for slot in slots.tolist()]

    def _by_field(self, document: Document) -> Iterator[_FieldTerms]:
        for field, text in zip(document._fields, document, strict=True):
            if text:
                yield from (kind(field, text) for kind in self._kinds)


def sum_of_shares(
    reader: TermReader, document: Document, slots: Slots, shares: NDArray[np.float64], bias: float
) -> Assessment:
    def evidence(limit: int) -> list[Evidence]:
        strongest = np.argsort(-np.abs(shares), kind="stable")[: limit * _TERMS_PER_PIECE]
        weights: dict[tuple[str, str], float] = defaultdict(float)
        names = reader.names(document, slots[strongest])
        for name, share in zip(names, shares[strongest].tolist(), strict=True):
            weights[name] += share
        pieces = [Evidence(*name, weight) for name, weight in weights.items() if name[1] and weight]
        return strongest_first(pieces, limit)

    return Assessment(bias + float(shares.sum()), evidence)


def strongest_first(pieces: list[Evidence], limit: int) -> list[Evidence]:
    return sorted(pieces, key=lambda piece: -abs(piece.weight))[:limit]


def _words(field: str, text: str) -> _FieldTerms:
    words = split_words(text)
    salt = zlib.crc32(field.encode())
    hashes = np.array([zlib.crc32(word.encode(), salt) for word in words], dtype=np.uint32)
    return _FieldTerms(field, _to_slots(hashes), words.__getitem__)


def _ngrams(field: str, text: str) -> _FieldTerms:
    data = text.encode()
    hashes = hash_grams(data) ^ np.uint32(zlib.crc32(field.encode()))

    def text_at(position: int) -> str:
        start = len(data[:position].decode(errors="ignore"))
        end = len(data[: position + GRAM_BYTES].decode(errors="replace"))
        return _whole_words(text, start, end)

    return _FieldTerms(field, _to_slots(hashes), text_at)


_HASHED_KINDS = {"words": _words, "ngrams": _ngrams}


def _to_slots(hashes: NDArray[np.uint32]) -> Slots:
    return ((hashes * _GOLDEN_RATIO) >> (32 - _HASH_BITS)).astype(np.intp)


def _locate(substring: str, fields: Mapping[str, str]) -> tuple[str, str]:
    for field, text in fields.items():
        if (start := f" {text} ".find(substring)) >= 0:
            return field, _whole_words(f" {text} ", start, start + len(substring))
    return "message", substring.strip()  # It runs from one field into the next.


def _whole_words(text: str, start: int, end: int) -> str:
    """`text[start:end]`, widened to finish the Latin words that it cuts."""

    def cuts_word(position: int) -> bool:
        pair = text[position - 1 : position + 1]
        return len(pair) == 2 and pair.isascii() and pair.isalnum()

    earliest, latest = max(0, start - _LONGEST_CONTEXT), end + _LONGEST_CONTEXT
    while start > earliest and cuts_word(start):
        start -= 1
    while end < latest and cuts_word(end):
        end += 1
    return " ".join(text[start:end].split())
