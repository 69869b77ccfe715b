"""Words and 4-grams as 32-bit hashes, worked out for a whole buffer of UTF-8 at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.words import PADDING, Positions, find_words, letters_of

Hashes = NDArray[np.uint32]

GRAM_BYTES = 4
WORD_BYTES = PADDING
"""A word is known by so many of its first bytes."""

# Odd multipliers move every input bit into the high bits of the product, which are those used.
_GRAM_MULTIPLIER = np.uint32(0x9E3779B1)
_WORD_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)
_FIRST_BYTES = (255 * np.tri(WORD_BYTES + 1, WORD_BYTES, -1, np.uint8)).view("<u8")
"""Row n is a mask that keeps the first n bytes of a word."""
# Naming a type in a string costs as much as the work on a short text.
_GRAM, _WORD, _HALF_WORD = np.dtype("<u4"), np.dtype(f"V{WORD_BYTES}"), np.dtype(("<u8", 2))


def hash_grams(content: bytes) -> Hashes:
    """A hash for each position that has four bytes from it on."""
    grams = np.ndarray(max(0, len(content) - GRAM_BYTES + 1), _GRAM, content, 0, (1,))
    hashes: Hashes = grams * _GRAM_MULTIPLIER
    return hashes


def hash_words(content: bytes) -> tuple[Positions, Hashes]:
    """Where each word starts, in order, and its hash. Only ASCII letters lose their case here."""
    letters = letters_of(content)
    starts, lengths = find_words(letters)
    windows = np.ndarray(len(content), _WORD, letters, 1, (1,))
    halves: NDArray[Any] = windows[starts].view(_HALF_WORD)
    halves &= _FIRST_BYTES.take(lengths, 0, None, "clip")
    products = (halves @ _WORD_MULTIPLIERS).astype("<u8", copy=False)
    return starts, products.view(_GRAM)[1::2]
