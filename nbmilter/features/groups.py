"""A document as the weighted classifier sees it: groups of hashed features, cut into passages.

A group is one kind of feature in one field, and has slots of its own. The text is cut into passages
of a few lines; every other field is one passage.
"""

import math
import zlib
from bisect import bisect_right
from itertools import accumulate
from operator import sub
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmilter.features.hashing import GRAM_BYTES, Positions, hash_grams, hash_words
from nbmilter.mail.document import Document
from nbmilter.mail.text import clip_lines

SLOT_BITS = 22
MAX_PASSAGES = 8
PASSAGE_BYTES = 400
MAX_SCORED_TEXT = 3200
OPENING_BYTES = 300

Keys = NDArray[np.uint32]
"""A feature's slot in the low bits, and above it its passage: group * MAX_PASSAGES + number."""
SLOT_MASK = np.uint32(2**SLOT_BITS - 1)
PASSAGE_BITS = np.uint32(32 - SLOT_BITS)


class Group(NamedTuple):
    field: str
    kind: str


SCORED_FIELDS = ("headers", "received", "subject", "text", "html", "links", "parts")
"""The first fields of a document. Any others are facts, and not text to find features in."""
OPENINGS = Group("text", "openings")
"""The 4-grams at the start of each text part, where words added at the end cannot dilute them."""
GROUPS = (
    *(Group(field, "words") for field in SCORED_FIELDS),
    *(Group(field, "ngrams") for field in ("headers", "received", "subject", "text")),
    OPENINGS,
)
PASSAGE_STARTS = (np.arange(len(GROUPS) * MAX_PASSAGES + 1) << SLOT_BITS).astype(np.uint32)
"""The least key of each passage. Keys from the last on are of 4-grams that span two fields."""

_SUBJECT, _TEXT = SCORED_FIELDS.index("subject"), SCORED_FIELDS.index("text")
_NO_KEYS = np.empty(0, np.uint32)
_NO_POSITIONS = np.empty(0, np.intp)


def _tags(group: Group, passages: int = 1) -> list[int]:
    """XORed into a hash, a tag moves it to the group's own slot and names its passage."""
    salt = zlib.crc32(" ".join(group).encode()) >> (32 - SLOT_BITS)
    first = GROUPS.index(group) * MAX_PASSAGES
    return [(first + number) << SLOT_BITS | salt for number in range(passages)]


def _word_tags(passages: int) -> Keys:
    """In the order of the content, for a document whose text has so many passages."""
    tags = []
    for field in SCORED_FIELDS:
        tags += _tags(Group(field, "words"), passages if field == "text" else 1)
    return np.array(tags, np.uint32)


def _gram_tags(passages: int) -> Keys:
    tags = []
    for field in SCORED_FIELDS[:_TEXT]:
        tags += [*_tags(Group(field, "ngrams")), int(PASSAGE_STARTS[-1])]
    return np.array(tags + _tags(Group("text", "ngrams"), passages), np.uint32)


_WORD_TAGS = [_word_tags(passages) for passages in range(MAX_PASSAGES + 1)]
_GRAM_TAGS = [_gram_tags(passages) for passages in range(MAX_PASSAGES + 1)]
_OPENING_TAGS = list(np.array(_tags(OPENINGS, MAX_PASSAGES), np.uint32))


class Features:
    """Every occurrence of a feature in `content`: the fields, with a line end after each."""

    def __init__(self, document: Document, kinds: tuple[str, ...]) -> None:
        fields = list(document[: len(SCORED_FIELDS)])
        fields[_TEXT] = clip_lines(document.text, MAX_SCORED_TEXT)
        encoded = list(map(str.encode, fields))
        self.content = b"\n".join([*encoded, b""])
        self._field_starts = [0, *accumulate([len(field) + 1 for field in encoded])]
        self._passages = min(math.ceil(len(encoded[_TEXT]) / PASSAGE_BYTES) or 1, MAX_PASSAGES)
        start, size = self._field_starts[_TEXT], len(encoded[_TEXT]) + 1
        self._cuts = [start + size * number // self._passages for number in range(self._passages)]
        self._word_starts = _NO_POSITIONS
        self._gram_spans: list[tuple[int, int]] = []

        keys = [_NO_KEYS]
        if "words" in kinds:
            # Words add nothing to what 4-grams find in the header.
            keys.append(self._word_keys(fields, encoded, _SUBJECT if "ngrams" in kinds else 0))
        if "ngrams" in kinds:
            keys += self._gram_keys(encoded)
        self.keys = np.concatenate(keys)

    def positions(self) -> Positions:
        """For each key, a byte of `content` that lies within its feature."""
        middles = [np.arange(start + 1, end + 1) for start, end in self._gram_spans]
        return np.concatenate([self._word_starts, *middles])

    def field_at(self, position: int) -> str:
        return SCORED_FIELDS[bisect_right(self._field_starts, position) - 1]

    def _word_keys(self, fields: list[str], encoded: list[bytes], first_field: int) -> Keys:
        offset = self._field_starts[first_field]
        content = self.content[offset:]
        if not content.isascii():
            content = b"\n".join(map(_lower_in_place, fields[first_field:], encoded[first_field:]))
        starts, hashes = hash_words(content)
        self._word_starts = starts + offset
        bounds = self._field_starts[:_TEXT] + self._cuts + self._field_starts[_TEXT + 1 :]
        firsts = self._word_starts.searchsorted(bounds)
        hashes >>= PASSAGE_BITS
        hashes ^= _WORD_TAGS[self._passages].repeat(firsts[1:] - firsts[:-1])
        return hashes

    def _gram_keys(self, encoded: list[bytes]) -> list[Keys]:
        # A 4-gram may run on into the next passage, but not into the next field.
        lengths = []
        for field in encoded[:_TEXT]:
            within = max(0, len(field) - GRAM_BYTES + 1)
            lengths += [within, len(field) + 1 - within]
        text, start = encoded[_TEXT], self._field_starts[_TEXT]
        end = start + max(0, len(text) - GRAM_BYTES + 1)
        lengths += map(sub, [*self._cuts[1:], end], self._cuts)
        hashes = hash_grams(self.content)[:end]
        hashes >>= PASSAGE_BITS
        keys = [hashes ^ _GRAM_TAGS[self._passages].repeat(lengths)]
        self._gram_spans.append((0, end))

        for tag, part in zip(_OPENING_TAGS, text.split(b"\n"), strict=False):
            end = start + max(0, min(len(part) - GRAM_BYTES + 1, OPENING_BYTES))
            keys.append(hashes[start:end] ^ tag)
            self._gram_spans.append((start, end))
            start += len(part) + 1
        return keys


def _lower_in_place(text: str, encoded: bytes) -> bytes:
    """Lower case, with every byte where it was. ASCII can wait, since hashing lowers it."""
    if text.isascii():
        return encoded
    lowered = text.replace("İ", "ı").lower().encode()
    return lowered if len(lowered) == len(encoded) else encoded


def first_of_each(ordered: Keys | Positions) -> Positions:
    """Where each run of equal keys starts."""
    is_first = np.empty(len(ordered), np.bool_)
    is_first[:1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return is_first.nonzero()[0]
