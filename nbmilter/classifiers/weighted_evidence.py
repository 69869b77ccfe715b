"""Why the weighted classifier gave a score, in the message's own words.

Each feature's share of the log-odds goes to the word where it first appears in its passage.
Strong neighbours that point the same way are joined into a phrase.
"""

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.protocol import Evidence
from nbmilter.features.groups import PASSAGE_BITS, PASSAGE_MASK, Features, distinct

_CANDIDATES_PER_PIECE = 3
_WORDS_PER_PHRASE = 4
_LONGEST_PHRASE = 80
_CJK_CHARACTERS_PER_WORD = 3
_ENDS_WORD = bytes(byte in b" \n>" for byte in range(256))


def strongest_phrases(
    features: Features, log_ratios: NDArray[np.int16], factors: NDArray[np.float64], limit: int
) -> list[Evidence]:
    """`factors` turn a log-ratio into log-odds, for each passage."""
    located = features.keys.astype(np.uint64) << 32 | features.positions().astype(np.uint64)
    located.sort()
    located = distinct(located, by=located >> 32)
    keys = (located >> 32).astype(np.uint32)
    shares = log_ratios.take(keys >> PASSAGE_BITS) * factors.take(keys & PASSAGE_MASK)
    share_at = np.bincount(located.astype(np.uint32), shares, len(features.content))

    bounds = _word_bounds(features.content)
    weights = np.add.reduceat(share_at, bounds[:-1])
    candidates = min(len(weights), _CANDIDATES_PER_PIECE * limit)
    words = np.sort(np.argpartition(-np.abs(weights), candidates - 1)[:candidates])

    totals: dict[tuple[str, str], float] = {}
    spans = zip(
        bounds[words].tolist(), bounds[words + 1].tolist(), weights[words].tolist(), strict=True
    )
    for start, end, weight in _join_neighbours(features.content, list(spans)):
        phrase = features.content[start:end].decode().strip()[:_LONGEST_PHRASE]
        name = features.field_at(start), phrase
        totals[name] = totals.get(name, 0.0) + weight
    evidence = [Evidence(*name, weight) for name, weight in totals.items() if name[1] and weight]
    return sorted(evidence, key=lambda piece: -abs(piece.weight))[:limit]


def _word_bounds(content: bytes) -> NDArray[np.intp]:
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
            if phrase_end == start and total * weight > 0 and content[start - 1] != ord("\n"):
                phrases[-1] = phrase_start, end, total + weight
                length += 1
                continue
        phrases.append((start, end, weight))
        length = 1
    return phrases
