"""Words and 4-grams as 32-bit hashes, worked out for a whole buffer of UTF-8 at once.

A word is a run of letters and digits, without case and known by its first 16 bytes. In Chinese,
Japanese and Korean, each character starts a word that also takes in the next.
"""

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint32]
Positions = NDArray[np.intp]

GRAM_BYTES = 4
WORD_BYTES = 16

# Odd multipliers move every input bit into the high bits of the product, which are those used.
_GRAM_MULTIPLIER = np.uint32(0x9E3779B1)
_WORD_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)
_FIRST_BYTES = (255 * np.tri(WORD_BYTES + 1, WORD_BYTES, -1, np.uint8)).view("<u8")
"""Row n is a mask that keeps the first n bytes of a word."""

_WORD_BYTES_ONLY = bytes(
    byte if byte > 127 or chr(byte).isalnum() or byte == ord("_") else 0 for byte in range(256)
).lower()

# What the first byte of a UTF-8 character says about it.
_LATIN_1_SIGNS = 0xC2
_SYMBOLS = 0xE2
_FIRST_CJK, _LAST_CJK = 0xE3, 0xED
_EMOJI = 0xF0
_CJK_BYTES = 3


def hash_grams(content: bytes) -> Hashes:
    """A hash for each position that has four bytes from it on."""
    grams = np.ndarray(max(0, len(content) - GRAM_BYTES + 1), "<u4", content, strides=(1,))
    hashes: Hashes = grams * _GRAM_MULTIPLIER
    return hashes


def hash_words(content: bytes) -> tuple[Positions, Hashes]:
    """Where each word starts, in order, and its hash. Only ASCII letters lose their case here."""
    padded = b"\0%b%b" % (content.translate(_WORD_BYTES_ONLY), bytes(WORD_BYTES))
    codes = np.frombuffer(padded, np.uint8)
    if content.isascii():
        starts, lengths = _runs(codes != 0)
    else:
        starts, lengths = _runs((codes != 0) & ~_is_beyond_letters(codes))
        pair_starts, pair_lengths = _character_pairs(codes[1:])
        starts = np.concatenate([starts, pair_starts])
        lengths = np.concatenate([lengths, pair_lengths])
        if len(pair_starts):
            order = starts.argsort(kind="stable")
            starts, lengths = starts[order], lengths[order]

    windows = np.ndarray(len(content), f"V{WORD_BYTES}", padded, offset=1, strides=(1,))
    halves = windows[starts].view("<u8").reshape(-1, 2)
    halves &= _FIRST_BYTES.take(lengths, axis=0, mode="clip")
    return starts, ((halves @ _WORD_MULTIPLIERS) >> 32).astype(np.uint32)


def _runs(is_letter: NDArray[np.bool_]) -> tuple[Positions, Positions]:
    """Starts and lengths, where `is_letter` has one False before the content and one after."""
    edges = (is_letter[1:] != is_letter[:-1]).nonzero()[0]
    return edges[::2], edges[1::2] - edges[::2]


def _is_beyond_letters(codes: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Every byte of a Latin-1 sign, or of a character from U+2000 up."""
    has_three_bytes = codes >= _SYMBOLS
    is_first = has_three_bytes | (codes == _LATIN_1_SIGNS)
    result: NDArray[np.bool_] = is_first.copy()
    result[1:] |= is_first[:-1]
    result[2:] |= has_three_bytes[:-2]
    result[3:] |= codes[:-3] >= _EMOJI
    return result


def _character_pairs(codes: NDArray[np.uint8]) -> tuple[Positions, Positions]:
    is_cjk = (codes >= _FIRST_CJK) & (codes <= _LAST_CJK)
    starts = is_cjk.nonzero()[0]
    return starts, np.where(is_cjk[starts + _CJK_BYTES], 2 * _CJK_BYTES, _CJK_BYTES)
