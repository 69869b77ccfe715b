"""Why the weighted classifier gave a score, in the message's own words.

Each feature's share of the log-odds goes to the word where it first appears in its passage.
Strong neighbours that point the same way are joined into a phrase.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.features import Features
from nbmilter.classifiers.protocol import Evidence
from nbmilter.classifiers.words import Positions

_CANDIDATES_PER_PIECE = 3
_WORDS_PER_PHRASE = 4
_LONGEST_PHRASE = 80
_CJK_CHARACTERS_PER_WORD = 3
_ENDS_WORD = bytes(byte in b" \n>" for byte in range(256))
_LINE_END = ord("\n")
_PAIR, _HALF = np.dtype("<f8"), np.dtype("<u4")


def strongest_phrases(
    features: Features, firsts: Positions, shares: NDArray[np.float64], limit: int
) -> list[Evidence]:
    """`firsts` and `shares` give each distinct key's place among the sorted keys, and its share."""
    content = features.content
    bounds = _word_bounds(content)
    word_of_byte = np.arange(len(bounds) - 1, dtype=_HALF).repeat(bounds[1:] - bounds[:-1])
    # Sorting each key with its word as one number is several times quicker than argsort. Keys are
    # small enough to keep their order as floats, which sort quickest.
    located = np.empty(len(features.keys), _PAIR)
    halves = located.view(_HALF)
    np.concatenate(features.beside_keys(word_of_byte), out=halves[::2])
    halves[1::2] = features.keys
    located.sort()
    weights = np.bincount(located.take(firsts).view(_HALF)[::2], shares, len(bounds) - 1)

    candidates = min(len(weights), _CANDIDATES_PER_PIECE * limit)
    words = np.abs(weights).argpartition(-candidates)[len(weights) - candidates :]
    words.sort()
    totals: dict[tuple[str, str], float] = {}
    for start, end, weight in _phrases(content, words.tolist(), bounds.data, weights.data):
        if weight and (phrase := content[start:end].decode().strip()[:_LONGEST_PHRASE]):
            name = features.field_at(start), phrase
            totals[name] = totals.get(name, 0.0) + weight
    strongest = sorted(totals.items(), key=lambda total: -abs(total[1]))[:limit]
    return [Evidence(field, phrase, weight) for (field, phrase), weight in strongest]


def _word_bounds(content: bytes) -> Positions:
    """Where each word starts, and last the end of the content. A word keeps its separator."""
    is_bound = np.frombuffer(bytearray(b"\1" + content.translate(_ENDS_WORD)), np.bool_)
    if not content.isascii():
        wide_characters = (np.frombuffer(content, np.uint8) >= 0xE3).nonzero()[0]
        is_bound[wide_characters[::_CJK_CHARACTERS_PER_WORD]] = True
    return is_bound.nonzero()[0]


def _phrases(
    content: bytes, words: list[int], bounds: Sequence[int], weights: Sequence[float]
) -> list[tuple[int, int, float]]:
    """The start, end and weight of each run of neighbours among these words."""
    phrases: list[tuple[int, int, float]] = []
    length = 0
    for word in words:
        start, end, weight = bounds[word], bounds[word + 1], weights[word]
        if phrases and length < _WORDS_PER_PHRASE:
            phrase_start, phrase_end, total = phrases[-1]
            if phrase_end == start and total * weight > 0 and content[start - 1] != _LINE_END:
                phrases[-1] = phrase_start, end, total + weight
                length += 1
                continue
        phrases.append((start, end, weight))
        length = 1
    return phrases
