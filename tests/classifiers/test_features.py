"""The vectorised features against a plain reading of their definition."""

import math
import re
import zlib
from collections import Counter

from hypothesis import example, given
from hypothesis import strategies as st

from nbmilter.classifiers.features import (
    GROUPS,
    MAX_PASSAGES,
    OPENING_BYTES,
    OPENINGS,
    PASSAGE_BYTES,
    PASSAGE_STARTS,
    SLOT_BITS,
    Features,
    Group,
)
from nbmilter.message.document import Document
from tests.support.documents import documents

_WORD = re.compile(
    r"(?P<word>[0-9a-z_\xc0-\u1fff]+)|(?=(?P<pair>[\u3000-\ud7ff]{1,2}))[\u3000-\ud7ff]"
)


def words_of(text):
    lowered = text.lower()
    for found in _WORD.finditer(lowered):
        word = (found["word"] or found["pair"]).encode()
        first, second = (int.from_bytes(half, "little") for half in (word[:8], word[8:16]))
        mixed = (first * 0x9E3779B97F4A7C15 + second * 0xC2B2AE3D27D4EB4F) % 2**64
        yield len(lowered[: found.start()].encode()), mixed >> 32


def grams_of(text):
    data = text.encode()
    for start in range(len(data) - 3):
        yield start, int.from_bytes(data[start : start + 4], "little") * 0x9E3779B1 % 2**32


def key(group, passage, hashed):
    slot = (hashed ^ zlib.crc32(" ".join(group).encode())) >> (32 - SLOT_BITS)
    return (GROUPS.index(group) * MAX_PASSAGES + passage) << SLOT_BITS | slot


def plain_keys(document, kinds):
    size = len(document.text.encode())
    passages = min(math.ceil(size / PASSAGE_BYTES) or 1, MAX_PASSAGES)
    cuts = [(size + 1) * number // passages for number in range(1, passages)]
    skipped = [Group("headers", "words"), Group("received", "words")] if len(kinds) == 2 else []
    for group in GROUPS:
        if group.kind in kinds and group not in skipped:
            split = words_of if group.kind == "words" else grams_of
            for start, hashed in split(getattr(document, group.field)):
                passage = sum(start >= cut for cut in cuts) if group.field == "text" else 0
                yield key(group, passage, hashed)
    if "ngrams" in kinds:
        for number, part in enumerate(document.text.split("\n")[:MAX_PASSAGES]):
            for start, hashed in grams_of(part):
                if start < OPENING_BYTES:
                    yield key(OPENINGS, number, hashed)


@given(documents(), st.sampled_from([("words",), ("ngrams",), ("words", "ngrams")]))
@example(Document(), ("words", "ngrams"))
@example(Document(subject="a", text="会議の資料です。" * 300), ("words", "ngrams"))
def test_the_keys_are_those_of_the_definition(document, kinds):
    features = Features(document, kinds)
    counted = features.keys[features.keys < PASSAGE_STARTS[-1]]
    assert Counter(counted.tolist()) == Counter(plain_keys(document, kinds))
    assert len(features.positions()) == len(features.keys)


def test_a_word_has_no_case_in_any_script():
    upper, lower = (
        Features(Document(text=text), ("words",)).keys.tolist()
        for text in ("FREE ПРИЗ ÉTÉ", "free приз été")
    )
    assert upper == lower
    assert len(set(lower)) == 3
