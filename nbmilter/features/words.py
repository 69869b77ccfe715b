"""Words: lower-cased runs of letters and digits, and character pairs in scripts without spaces."""

import re

_UNSPACED = "\u3040-\ud7ff"
_WORD = re.compile(f"[^\\W{_UNSPACED}]+")
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")


def split_words(text: str) -> list[str]:
    """Every word of a text, repeats included. Character pairs come last."""
    words = _WORD.findall(text.lower())
    if not text.isascii():
        for run in _UNSPACED_RUN.findall(text):
            words += [run[at : at + 2] for at in range(max(1, len(run) - 1))]
    return words
