"""A document as the weighted classifier sees it: groups of hashed features, cut into passages.

A group is one kind of feature in one field, and has slots of its own. The text is cut into passages
of a few lines; every other field is one passage. A passage holds each of its features once.
"""

import zlib
from bisect import bisect_right
from itertools import accumulate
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


_WORD_TAGS = [_first_tag(group) for group in GROUPS if group.kind == "words"]
_GRAM_TAGS = [_first_tag(group) for group in GROUPS if group.kind == "ngrams"]
_OPENING_TAG = _first_tag(OPENINGS)
_TEXT = Document._fields.index("text")

_Span = tuple[int, int, int]
"""Start and end in the content, and tag."""


class Features:
    """Every occurrence of a feature in `content`, which is the fields with a line end after each."""

    def __init__(self, document: Document, kinds: tuple[str, ...]) -> None:
        fields = list(document)
        fields[_TEXT] = clip_lines(document.text, MAX_PASSAGES * PASSAGE_LENGTH)
        self._encoded = [field.encode() for field in fields]
        self.content = b"\n".join([*self._encoded, b""])
        self.field_starts = list(accumulate([len(field) + 1 for field in self._encoded], initial=0))
        self._text_passages = -(-len(fields[_TEXT]) // PASSAGE_LENGTH)
        self._word_starts = np.empty(0, np.intp)
        self._gram_spans: list[_Span] = []

        keys = [self._word_keys(fields)] if "words" in kinds else []
        if "ngrams" in kinds:
            keys += self._gram_keys()
        self.keys: Keys = np.concatenate([np.empty(0, np.uint32), *keys])

    def positions(self) -> Positions:
        """For each key, a byte of `content` that lies within its feature."""
        middles = [np.arange(start + 1, end + 1) for start, end, _ in self._gram_spans]
        return np.concatenate([self._word_starts, *middles])

    def field_at(self, position: int) -> str:
        return Document._fields[bisect_right(self.field_starts, position) - 1]

    def _word_keys(self, fields: list[str]) -> Keys:
        content = self.content
        if not content.isascii():
            content = b"\n".join(map(_lower_in_place, fields, self._encoded))
        self._word_starts, hashes = hash_words(content)
        _, ends, tags = np.array(self._spans(_WORD_TAGS), np.intp).T
        hashes &= ~PASSAGE_MASK
        hashes ^= tags.astype(np.uint32).take(ends.searchsorted(self._word_starts, "right"))
        return hashes

    def _gram_keys(self) -> list[Keys]:
        # A 4-gram may start in one passage and end in the next, but not in the next field.
        self._gram_spans = [
            (start, min(end, last), tag)
            for start, end, tag in self._spans(_GRAM_TAGS) + self._opening_spans()
            if start
            < (last := self.field_starts[bisect_right(self.field_starts, start)] - GRAM_BYTES)
        ]
        hashes = hash_grams(self.content[: self.field_starts[len(_GRAM_TAGS)]])
        hashes &= ~PASSAGE_MASK
        return [hashes[start:end] ^ np.uint32(tag) for start, end, tag in self._gram_spans]

    def _spans(self, tags: list[int]) -> list[_Span]:
        spans = list(zip(self.field_starts, self.field_starts[1:], tags, strict=False))
        start, end, tag = spans[_TEXT]
        count, size = self._text_passages, end - start
        spans[_TEXT : _TEXT + 1] = [
            (start + size * number // count, start + size * (number + 1) // count, tag + number)
            for number in range(count)
        ]
        return spans

    def _opening_spans(self) -> list[_Span]:
        spans = []
        start = self.field_starts[_TEXT]
        for number, part in enumerate(self._encoded[_TEXT].split(b"\n")[:MAX_PASSAGES]):
            spans.append((start, start + min(len(part), OPENING_BYTES), _OPENING_TAG + number))
            start += len(part) + 1
        return spans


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
