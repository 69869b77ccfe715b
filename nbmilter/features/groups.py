"""A document as the weighted classifier sees it: groups of hashed features, cut into passages.

A group is one kind of feature in one field, and has slots of its own. The text is cut into passages
of a few lines; every other field is one passage. A passage holds each of its features once.
"""

import math
import zlib
from bisect import bisect_right
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmilter.features.hashing import GRAM_BYTES, Positions, hash_grams, hash_words
from nbmilter.mail.document import Document
from nbmilter.mail.text import clip_lines

SLOT_BITS = 22
MAX_PASSAGES = 8
PASSAGE_LENGTH = 400
OPENING_BYTES = 300

Keys = NDArray[np.uint32]
"""A feature's slot in the high bits, and below it its passage: group * MAX_PASSAGES + number."""
PASSAGE_BITS = np.uint32(32 - SLOT_BITS)
PASSAGE_MASK = np.uint32(2 ** (32 - SLOT_BITS) - 1)


class Group(NamedTuple):
    field: str
    kind: str


OPENINGS = Group("text", "openings")
"""The 4-grams at the start of each text part, where words added at the end cannot dilute them."""
GROUPS = (
    *(Group(field, "words") for field in Document._fields),
    *(Group(field, "ngrams") for field in ("headers", "received", "subject", "text")),
    OPENINGS,
)


def _first_tag(group: Group) -> int:
    """XORed into a hash, a tag moves it to the group's own slot and names its passage."""
    salt = zlib.crc32(" ".join(group).encode()) & ~int(PASSAGE_MASK)
    return salt + GROUPS.index(group) * MAX_PASSAGES


def _word_tags(passages: int) -> Keys:
    """A tag for each passage of a document whose text has so many."""
    tags = [_first_tag(group) for group in GROUPS if group.kind == "words"]
    tags[_TEXT : _TEXT + 1] = range(tags[_TEXT], tags[_TEXT] + passages)
    return np.array(tags, np.uint32)


_SUBJECT, _TEXT = Document._fields.index("subject"), Document._fields.index("text")
_WORD_TAGS = [_word_tags(passages) for passages in range(MAX_PASSAGES + 1)]
_GRAM_TAGS = [_first_tag(group) for group in GROUPS if group.kind == "ngrams"]
_OPENING_TAG = _first_tag(OPENINGS)
_SLOT_MASK = ~PASSAGE_MASK
_NO_KEYS = np.empty(0, np.uint32)
_NO_POSITIONS = np.empty(0, np.intp)


class Features:
    """Every occurrence of a feature in `content`: the fields, with a line end after each."""

    def __init__(self, document: Document, kinds: tuple[str, ...]) -> None:
        fields = list(document)
        fields[_TEXT] = clip_lines(document.text, MAX_PASSAGES * PASSAGE_LENGTH)
        encoded = [field.encode() for field in fields]
        self.content = b"\n".join([*encoded, b""])
        self._field_starts = [0, *accumulate([len(field) + 1 for field in encoded])]
        self._passages = math.ceil(len(fields[_TEXT]) / PASSAGE_LENGTH) or 1
        self._bounds = self._passage_bounds()
        self._word_starts = _NO_POSITIONS
        self._gram_spans: list[tuple[int, int, int]] = []

        keys = [_NO_KEYS]
        if "words" in kinds:
            # Words add nothing to what 4-grams find in the header.
            keys.append(self._word_keys(fields, encoded, _SUBJECT if "ngrams" in kinds else 0))
        if "ngrams" in kinds:
            keys += self._gram_keys(encoded[_TEXT])
        self.keys = np.concatenate(keys)

    def positions(self) -> Positions:
        """For each key, a byte of `content` that lies within its feature."""
        middles = [np.arange(start + 1, end + 1) for start, end, _ in self._gram_spans]
        return np.concatenate([self._word_starts, *middles])

    def field_at(self, position: int) -> str:
        return Document._fields[bisect_right(self._field_starts, position) - 1]

    def _passage_bounds(self) -> list[int]:
        start, end = self._field_starts[_TEXT : _TEXT + 2]
        cuts = [start + (end - start) * n // self._passages for n in range(1, self._passages)]
        return self._field_starts[: _TEXT + 1] + cuts + self._field_starts[_TEXT + 1 :]

    def _word_keys(self, fields: list[str], encoded: list[bytes], first_field: int) -> Keys:
        lowered = map(_lower_in_place, fields[first_field:], encoded[first_field:])
        starts, hashes = hash_words(b"\n".join(lowered))
        self._word_starts = starts + self._field_starts[first_field]
        firsts = self._word_starts.searchsorted(self._bounds)
        hashes &= _SLOT_MASK
        hashes ^= _WORD_TAGS[self._passages].repeat(firsts[1:] - firsts[:-1])
        return hashes

    def _gram_keys(self, text: bytes) -> list[Keys]:
        spans = self._gram_spans
        for field in range(_TEXT):
            start, end = self._field_starts[field : field + 2]
            spans.append((start, end - GRAM_BYTES, _GRAM_TAGS[field]))
        # A 4-gram may run on into the next passage, but not into the next field.
        start, end = self._field_starts[_TEXT : _TEXT + 2]
        cuts = [*self._bounds[_TEXT : _TEXT + self._passages], end - GRAM_BYTES]
        spans += zip(cuts, cuts[1:], count(_GRAM_TAGS[_TEXT]))
        for tag, part in enumerate(text.split(b"\n")[:MAX_PASSAGES], _OPENING_TAG):
            spans.append((start, start + min(len(part) - GRAM_BYTES + 1, OPENING_BYTES), tag))
            start += len(part) + 1
        spans[:] = [span for span in spans if span[0] < span[1]]

        hashes = hash_grams(self.content[:end])
        hashes &= _SLOT_MASK
        return [hashes[start:end] ^ np.uint32(tag) for start, end, tag in spans]


def _lower_in_place(text: str, encoded: bytes) -> bytes:
    """Lower case, with every byte where it was. ASCII can wait, since hashing lowers it."""
    if text.isascii():
        return encoded
    lowered = text.replace("İ", "ı").lower().encode()
    return lowered if len(lowered) == len(encoded) else encoded


def distinct(ordered: NDArray[Any], by: NDArray[Any]) -> NDArray[Any]:
    """The first of `ordered` in each run of equal values of `by`."""
    is_first = np.empty(len(ordered), np.bool_)
    is_first[:1] = True
    np.not_equal(by[1:], by[:-1], out=is_first[1:])
    return ordered.compress(is_first)
