"""Text without what looks like nothing: runs of white space, controls and Unicode's fillers."""

import re

from nbmilter.message.text import FORMATTING, clip, collapse

# The rest of Unicode's Default_Ignorable_Code_Point, less those that are drawn as a gap.
_IGNORABLE = (
    "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\ufff0-\ufff8\U000e0000-\U000e0fff"
)
_GAPS = "\u2800\u3164\uffa0\U0001d159"
_PRINTABLE_FILLER = re.compile(f"[{_IGNORABLE}{_GAPS}]")
_ZERO_WIDTH = re.compile(f"[{FORMATTING}{_IGNORABLE}]+")
_GAP_BETWEEN_LETTERS = re.compile(
    f"[{_GAPS}](?<=[A-Za-z].)(?<![A-Za-z]{{2}}.)(?=[A-Za-z](?![A-Za-z]))"
)
_FILLER_IN_WORD = re.compile(
    f"[^\0-\xff](?<=[A-Za-z][{FORMATTING}{_IGNORABLE}{_GAPS}])[^\0-\xff]{{0,9}}[A-Za-z]"
)
_ASCII = bytes(range(128))
_SPACED = bytes(ord(" ") if chr(code).isspace() and code < 128 else code for code in range(256))
_CONTROLS = bytes(code for code in _ASCII if not chr(_SPACED[code]).isprintable())
_SPACES = re.compile(b"   *")
_QUICKER_AS_BYTES = range(200, 40_000)
_QUICKER_AS_ARRAY = 3000


def without_fillers(text: str, limit: int) -> tuple[str, bool]:
    """The text in `limit` characters, and whether fillers were put inside its words."""
    if len(text) in _QUICKER_AS_BYTES:
        short = clip(_squeezed(text), limit)
        unchecked = beyond_ascii(short)
    else:
        short = unchecked = collapse(text, limit)
    if unchecked.isprintable() and (short.isascii() or not _PRINTABLE_FILLER.search(unchecked)):
        return short, False
    is_disguise = len(_FILLER_IN_WORD.findall(short)) > 1
    text = _ZERO_WIDTH.sub("", short if len(short) < limit else text)
    if any(gap in text for gap in _GAPS):
        text = _GAP_BETWEEN_LETTERS.sub("", text)
        for gap in _GAPS:
            text = text.replace(gap, " ")
    return collapse(text, limit), is_disguise


def beyond_ascii(text: str) -> str:
    """Those characters alone, which in most text are few and so are quick to search."""
    return "" if text.isascii() else text.encode().translate(None, _ASCII).decode()


def _squeezed(text: str) -> str:
    """Without ASCII's controls, and with one space for each run of the usual white space."""
    spaced = text.replace("\xa0", " ").encode(errors="ignore").translate(_SPACED, _CONTROLS)
    if len(spaced) < _QUICKER_AS_ARRAY:
        return _SPACES.sub(b" ", spaced).decode().strip(" ")
    import numpy as np

    codes = np.frombuffer(spaced, np.uint8)
    is_kept = codes != ord(" ")
    is_kept[1:] |= is_kept[:-1]
    return bytes(codes[is_kept].data).decode().rstrip(" ")
