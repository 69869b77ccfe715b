"""A document as the weighted classifier sees it: groups of hashed features, cut into passages.

A group is one kind of feature in one field, and has slots of its own. The text is cut into passages
of a few lines; every other field is one passage.
"""

import functools
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from operator import sub
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.words import GRAM_BYTES, Hashes, Positions, hash_grams, hash_words
from nbmilter.message.document import Document
from nbmilter.message.text import clip_lines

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
_SLOT_BITS = np.uint32(SLOT_BITS)
_END_OF_PASSAGES = PASSAGE_STARTS[-1]
_NO_KEYS = np.empty(0, np.uint32)
_NO_POSITIONS = np.empty(0, np.intp)


def _tags(group: Group, passages: int = 1) -> list[int]:
    """XORed into a hash, a tag moves it to the group's own slot and names its passage."""
    salt = zlib.crc32(" ".join(group).encode()) >> (32 - SLOT_BITS)
    first = GROUPS.index(group) * MAX_PASSAGES
    return [(first + number) << SLOT_BITS | salt for number in range(passages)]


@functools.cache
def _tags_in_order(kinds: tuple[str, ...], passages: int) -> Keys:
    """A tag for each run of hashes that `Features` makes of a text with so many passages."""
    tags = []
    if "words" in kinds:
        for field in SCORED_FIELDS:
            tags += _tags(Group(field, "words"), passages if field == "text" else 1)
    if "ngrams" in kinds:
        for field in SCORED_FIELDS[:_TEXT]:
            tags += [*_tags(Group(field, "ngrams")), int(PASSAGE_STARTS[-1])]
        tags += _tags(Group("text", "ngrams"), passages) + _tags(OPENINGS, MAX_PASSAGES)
    return np.array(tags, np.uint32)


class Features:
    """Every occurrence of a feature in `content`: the fields, with a line end after each."""

    def __init__(self, document: Document, kinds: tuple[str, ...]) -> None:
        fields = list(document[: len(SCORED_FIELDS)])
        fields[_TEXT] = clip_lines(document.text, MAX_SCORED_TEXT)
        encoded = list(map(str.encode, fields))
        self.content = b"\n".join([*encoded, b""])
        self._field_starts = [0, *accumulate([len(field) + 1 for field in encoded])]
        start, size = self._field_starts[_TEXT], len(encoded[_TEXT]) + 1
        passages = min((size + PASSAGE_BYTES - 2) // PASSAGE_BYTES or 1, MAX_PASSAGES)
        self._cuts = [start + size * number // passages for number in range(passages)]
        self._words_from, self._word_starts = 0, _NO_POSITIONS
        self._gram_spans: list[tuple[int, int]] = []

        hashes: list[Hashes] = []
        run_lengths: list[int] = []
        if "words" in kinds:
            # Words add nothing to what 4-grams find in the header.
            first_field = _SUBJECT if "ngrams" in kinds else 0
            hashes.append(self._word_hashes(fields[first_field:], encoded[first_field:]))
            run_lengths += self._words_in_each_passage()
        if "ngrams" in kinds:
            run_lengths += self._find_grams(encoded)
            grams = hash_grams(self.content)
            hashes += [grams[start:end] for start, end in self._gram_spans]
        self.keys: Keys = np.concatenate(hashes or [_NO_KEYS])
        self.keys >>= PASSAGE_BITS
        self.keys ^= _tags_in_order(kinds, passages).repeat(run_lengths)

    def positions(self) -> Positions:
        """For each key, a byte of `content` that lies within its feature."""
        return np.concatenate(self.beside_keys(np.arange(len(self.content))))

    def beside_keys(self, for_each_byte: NDArray[Any]) -> list[NDArray[Any]]:
        """An array's values at `positions`, in pieces."""
        of_words = for_each_byte[self._words_from :].take(self._word_starts)
        return [of_words, *[for_each_byte[start + 1 : end + 1] for start, end in self._gram_spans]]

    def field_at(self, position: int) -> str:
        return SCORED_FIELDS[bisect_right(self._field_starts, position) - 1]

    def _word_hashes(self, last_fields: list[str], encoded: list[bytes]) -> Hashes:
        self._words_from = self._field_starts[-len(last_fields) - 1]
        content = self.content[self._words_from :]
        if not content.isascii():
            content = b"\n".join(map(_lower_in_place, last_fields, encoded))
        self._word_starts, hashes = hash_words(content)
        return hashes

    def _words_in_each_passage(self) -> Iterator[int]:
        bounds = self._field_starts[:_TEXT] + self._cuts + self._field_starts[_TEXT + 1 :]
        starts, offset = self._word_starts.data, self._words_from
        firsts = [bisect_left(starts, bound - offset) for bound in bounds]
        return map(sub, firsts[1:], firsts)

    def _find_grams(self, encoded: list[bytes]) -> list[int]:
        """Notes their spans, and returns the length of each run."""
        # A 4-gram may run on into the next passage, but not into the next field.
        lengths = []
        for field in encoded[:_TEXT]:
            within = max(0, len(field) - GRAM_BYTES + 1)
            lengths += [within, len(field) + 1 - within]
        text, start = encoded[_TEXT], self._field_starts[_TEXT]
        end = start + max(0, len(text) - GRAM_BYTES + 1)
        lengths += map(sub, [*self._cuts[1:], end], self._cuts)
        self._gram_spans.append((0, end))

        openings = [0] * MAX_PASSAGES
        for number, part in enumerate(text.split(b"\n")[:MAX_PASSAGES]):
            openings[number] = max(0, min(len(part) - GRAM_BYTES + 1, OPENING_BYTES))
            self._gram_spans.append((start, start + openings[number]))
            start += len(part) + 1
        return lengths + openings


def _lower_in_place(text: str, encoded: bytes) -> bytes:
    """Lower case, with every byte where it was. ASCII can wait, since hashing lowers it."""
    if text.isascii():
        return encoded
    lowered = text.replace("İ", "ı").lower().encode()
    return lowered if len(lowered) == len(encoded) else encoded


class HashedDocument(Document):
    """None of this depends on the model, so other cores can do it ahead of the one that learns."""

    kinds: tuple[str, ...]
    keys: Keys
    """As from `distinct`."""
    slots: Keys
    """Each once and in order, above the first passage that has it."""


def hashed(document: Document, kinds: tuple[str, ...]) -> HashedDocument:
    if isinstance(document, HashedDocument) and document.kinds == kinds:
        return document
    result = HashedDocument(*document)
    result.kinds, (result.keys, _) = kinds, distinct(Features(document, kinds).keys)
    slots = result.keys << PASSAGE_BITS | result.keys >> _SLOT_BITS
    slots.sort()
    result.slots = slots.take(first_of_each(slots >> PASSAGE_BITS))
    return result


def distinct(keys: Keys) -> tuple[Keys, Positions]:
    """Each passage's features once, in order, and where in the sorted keys each comes first."""
    ordered = keys.copy()
    ordered.sort()
    firsts = first_of_each(ordered[: ordered.searchsorted(_END_OF_PASSAGES)])
    return ordered.take(firsts), firsts


def first_of_each(ordered: Keys | Positions) -> Positions:
    """Where each run of equal keys starts."""
    is_first = np.empty(len(ordered), np.bool_)
    is_first[:1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return is_first.nonzero()[0]
