"""The words and 4-grams of a buffer of UTF-8, found and hashed for the whole buffer at once.

A word is a run of letters and digits. In Chinese, Japanese and Korean, each character starts a word
that also takes in the next.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]
Spans = tuple[Positions, Positions]
"""Where each word starts, and its length, in bytes."""
Hashes = NDArray[np.uint32]

GRAM_BYTES = 4
WORD_BYTES = 16
"""A word is known by so many of its first bytes."""

_LETTERS_ONLY = bytes(
    byte if byte > 127 or chr(byte).isalnum() or byte == ord("_") else 0 for byte in range(256)
).lower()
_AFTER = bytes(WORD_BYTES)

# What the first byte of a UTF-8 character says about it.
_LATIN_1_SIGNS = 0xC2
_SYMBOLS = 0xE2
_FIRST_CJK, _LAST_CJK = 0xE3, 0xED
_EMOJI = 0xF0
_CJK_BYTES = 3
_CJK_PUNCTUATION = re.compile("[\u3000-\u303f]")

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
    letters = _letters_of(content)
    starts, lengths = _find_words(letters)
    windows = np.ndarray(len(content), _WORD, letters, 1, (1,))
    halves: NDArray[Any] = windows[starts].view(_HALF_WORD)
    halves &= _FIRST_BYTES.take(lengths, 0, None, "clip")
    products = (halves @ _WORD_MULTIPLIERS).astype("<u8", copy=False)
    return starts, products.view(_GRAM)[1::2]


def _letters_of(content: bytes) -> bytes:
    """ASCII's letters in lower case and its signs as NUL, with NULs before and after."""
    return b"\0" + content.translate(_LETTERS_ONLY) + _AFTER


def _find_words(letters: bytes) -> Spans:
    """In order. `letters` is from `_letters_of`, and the starts are those in its content."""
    codes = np.frombuffer(letters, np.uint8)
    if letters.isascii():
        return _runs(codes.astype(np.bool_))
    starts, lengths = _runs(codes.astype(np.bool_) & ~_is_beyond_letters(codes))
    is_cjk = (codes[1:] >= _FIRST_CJK) & (codes[1:] <= _LAST_CJK)
    characters = is_cjk.nonzero()[0]
    if not len(characters):
        return starts, lengths
    pairs = np.where(is_cjk[characters + _CJK_BYTES], 2 * _CJK_BYTES, _CJK_BYTES)
    starts = np.concatenate([starts, characters])
    order = starts.argsort(kind="stable")
    return starts[order], np.concatenate([lengths, pairs])[order]


def split_words(text: str) -> list[str]:
    """Every word of a text in lower case, repeats included. Character pairs come last."""
    letters = _letters_of(_CJK_PUNCTUATION.sub(" ", text.lower()).encode(errors="replace"))
    starts, lengths = _find_words(letters)
    words: list[str] = []
    pairs: list[str] = []
    previous_end = 0
    for start, end in zip((starts + 1).tolist(), (starts + lengths + 1).tolist(), strict=True):
        if end > previous_end:  # Otherwise the pair before it holds it.
            (pairs if letters[start] >= _FIRST_CJK else words).append(letters[start:end].decode())
        previous_end = end
    return words + pairs


def _runs(is_letter: NDArray[np.bool_]) -> Spans:
    edges = (is_letter[1:] != is_letter[:-1]).nonzero()[0]
    starts = edges[::2]
    return starts, edges[1::2] - starts


def _is_beyond_letters(codes: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Every byte of a Latin-1 sign, or of a character from U+2000 up."""
    has_three_bytes = codes >= _SYMBOLS
    is_first = has_three_bytes | (codes == _LATIN_1_SIGNS)
    result: NDArray[np.bool_] = is_first.copy()
    result[1:] |= is_first[:-1]
    result[2:] |= has_three_bytes[:-2]
    result[3:] |= codes[:-3] >= _EMOJI
    return result
