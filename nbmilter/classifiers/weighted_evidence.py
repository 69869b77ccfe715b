"""Why the weighted classifier gave a score, in the message's own words.

Each feature's share of the log-odds goes to the word where it first appears in its passage.
Strong neighbours that point the same way are joined into a phrase.
"""

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.protocol import Evidence
from nbmilter.features.groups import Features
from nbmilter.features.hashing import Positions

_CANDIDATES_PER_PIECE = 3
_WORDS_PER_PHRASE = 4
_LONGEST_PHRASE = 80
_CJK_CHARACTERS_PER_WORD = 3
_ENDS_WORD = bytes(byte in b" \n>" for byte in range(256))
_LINE_END = ord("\n")


def strongest_phrases(
    features: Features, firsts: Positions, shares: NDArray[np.float64], limit: int
) -> list[Evidence]:
    """`firsts` and `shares` give each distinct key's place among the sorted keys, and its share."""
    content = features.content
    # Sorting each pair as one number is several times quicker than argsort. Keys are small enough
    # to keep their order as floats, which sort quickest.
    located = np.empty((len(features.keys), 2), "<u4")
    located[:, 0], located[:, 1] = features.positions(), features.keys
    located.view("<f8").sort(axis=0)
    share_at = np.bincount(located.ravel().take(2 * firsts), shares, len(content))

    bounds = _word_bounds(content)
    weights = np.add.reduceat(share_at, bounds[:-1])
    candidates = min(len(weights), _CANDIDATES_PER_PIECE * limit)
    words = np.abs(weights).argpartition(-candidates)[len(weights) - candidates :]
    words.sort()
    spans = zip(
        bounds[words].tolist(), bounds[1:][words].tolist(), weights[words].tolist(), strict=True
    )
    totals: dict[tuple[str, str], float] = {}
    for start, end, weight in _join_neighbours(content, list(spans)):
        if weight and (phrase := content[start:end].decode().strip()[:_LONGEST_PHRASE]):
            name = features.field_at(start), phrase
            totals[name] = totals.get(name, 0.0) + weight
    strongest = sorted(totals, key=lambda name: -abs(totals[name]))[:limit]
    return [Evidence(*name, totals[name]) for name in strongest]


def _word_bounds(content: bytes) -> Positions:
    """Where each word starts, and last the end of the content. A word keeps its separator."""
    is_bound = np.frombuffer(bytearray(b"\1" + content.translate(_ENDS_WORD)), np.bool_)
    if not content.isascii():
        wide_characters = (np.frombuffer(content, np.uint8) >= 0xE3).nonzero()[0]
        is_bound[wide_characters[::_CJK_CHARACTERS_PER_WORD]] = True
    return is_bound.nonzero()[0]


def _join_neighbours(
    content: bytes, words: list[tuple[int, int, float]]
) -> list[tuple[int, int, float]]:
    phrases: list[tuple[int, int, float]] = []
    length = 0
    for start, end, weight in words:
        if phrases and length < _WORDS_PER_PHRASE:
            phrase_start, phrase_end, total = phrases[-1]
            if phrase_end == start and total * weight > 0 and content[start - 1] != _LINE_END:
                phrases[-1] = phrase_start, end, total + weight
                length += 1
                continue
        phrases.append((start, end, weight))
        length = 1
    return phrases
