"""Text in one normal form, and how a budget of characters is shared out.

Whatever is too long keeps its beginning and its end, and several texts get equal shares, so that
padding put before or after the real text never pushes it out.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import TypeVar

_Item = TypeVar("_Item")

# Controls, Unicode's format characters (Cf), and the surrogates that UTF-8 cannot hold.
_FORMATTING = (
    "\0-\b\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u180e"
    "\u200b-\u200f\u202a-\u202e\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb\U000110bd\U000110cd"
    "\U00013430-\U0001343f\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0001-\U000e007f"
)
# The rest of Unicode's Default_Ignorable_Code_Point, less those that are drawn as a gap.
_IGNORABLE = (
    "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\ufff0-\ufff8\U000e0000-\U000e0fff"
)
_GAPS = "\u2800\u3164\uffa0\U0001d159"
_INVISIBLE = re.compile(f"[{_FORMATTING}]+")
_PRINTABLE_FILLER = re.compile(f"[{_IGNORABLE}{_GAPS}]")
_ZERO_WIDTH = re.compile(f"[{_FORMATTING}{_IGNORABLE}]+")
_GAP_BETWEEN_LETTERS = re.compile(
    f"[{_GAPS}](?<=[A-Za-z].)(?<![A-Za-z]{{2}}.)(?=[A-Za-z](?![A-Za-z]))"
)
_FILLER_IN_WORD = re.compile(
    f"[^\0-\xff](?<=[A-Za-z][{_FORMATTING}{_IGNORABLE}{_GAPS}])[^\0-\xff]{{0,9}}[A-Za-z]"
)
_CONTROLS_TO_NUL = bytes(code if chr(code).isprintable() else 0 for code in range(256))
_ASCII = bytes(range(128))
_SHORT = 100
_SPACES = re.compile("   *")
# Normalising a run of combining marks takes quadratic time, so it is done in pieces.
_PIECE = 500


def normalise(text: str, limit: int) -> str:
    """NFKC, without invisible characters, white space collapsed, in at most `limit` characters.

    A message's identity rests on this, so its results must never change.
    """
    short = _shorten(text, limit)
    if not _is_printable(short):
        short = _collapse(_INVISIBLE.sub("", text), limit)
    return compose(short, limit)


def without_fillers(text: str, limit: int) -> tuple[str, bool]:
    """The text without all that is blank, and whether any of that was put inside words."""
    short = _shorten(text, limit) if text.isascii() else _collapse(text, limit)
    if _is_printable(short) and (
        short.isascii() or not _PRINTABLE_FILLER.search(beyond_ascii(short))
    ):
        return short, False
    is_disguise = len(_FILLER_IN_WORD.findall(short)) > 1
    text = _ZERO_WIDTH.sub("", short if len(short) < limit else text)
    if any(gap in text for gap in _GAPS):
        text = _GAP_BETWEEN_LETTERS.sub("", text)
        for gap in _GAPS:
            text = text.replace(gap, " ")
    return _collapse(text, limit), is_disguise


def compose(text: str, limit: int) -> str:
    """NFKC, for a text whose white space is collapsed."""
    if text.isascii():
        return text
    pieces = [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)]
    composed = "".join([unicodedata.normalize("NFKC", piece) for piece in pieces])
    return text if composed == text else _collapse(composed, limit)


def beyond_ascii(text: str) -> str:
    """Those characters alone, which in most text are few and so are quick to search."""
    return text.encode().translate(None, _ASCII).decode()


def _is_printable(text: str) -> bool:
    if text.isascii() and len(text) > _SHORT:
        return b"\0" not in text.encode().translate(_CONTROLS_TO_NUL)
    return text.isprintable()


def _shorten(text: str, limit: int) -> str:
    if len(text) > limit:
        return _collapse(text, limit)
    if len(text) > _SHORT:
        # Quicker than splitting into words. Any rarer white space is not printable.
        return _SPACES.sub(" ", text.replace("\n", " ").replace("\t", " ")).strip()
    return " ".join(text.split())


def _collapse(text: str, limit: int) -> str:
    """Equal to clip(" ".join(text.split()), limit), without splitting the middle of a long text."""
    if len(text) > 2 * limit:
        start = " ".join(text[: 3 * limit // 2].split())
        end = " ".join(text[-limit // 2 :].split())
        if len(start) > limit and len(end) > limit // 4:
            return clip(f"{start} {end}", limit)
    return clip(" ".join(text.split()), limit)


def clip(text: str, limit: int) -> str:
    """At most `limit` characters: three quarters from the beginning and the rest from the end."""
    if len(text) <= limit:
        return text
    end = limit // 4
    return f"{text[: limit - end - 1]} {text[-end:]}" if end else text[:limit]


def first_and_last(items: list[_Item], limit: int) -> list[_Item]:
    return items if len(items) <= limit else items[: limit // 2] + items[-limit // 2 :]


def fair_share(sizes: Sequence[int], budget: int) -> int:
    """The most that any one may have, when the small ones leave their share to the others."""
    waiting = len(sizes)
    for size in sorted(sizes):
        if size * waiting > budget:
            return budget // waiting
        budget -= size
        waiting -= 1
    return max(sizes, default=0)


def clip_lines(text: str, limit: int) -> str:
    """Clip each line to its fair share of `limit`."""
    if len(text) <= limit:
        return text
    lines = text.split("\n")
    share = fair_share([len(line) for line in lines], max(0, limit - len(lines) + 1))
    return "\n".join([clip(line, share) for line in lines])
