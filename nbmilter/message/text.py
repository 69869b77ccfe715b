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
FORMATTING = (
    "\0-\b\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u180e"
    "\u200b-\u200f\u202a-\u202e\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb\U000110bd\U000110cd"
    "\U00013430-\U0001343f\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0001-\U000e007f"
)
_INVISIBLE = re.compile(f"[{FORMATTING}]+")
_SPACES = re.compile("   *")
# Normalising a run of combining marks takes quadratic time, so it is done in pieces.
_PIECE = 500


def normalise(text: str, limit: int) -> str:
    """NFKC, without invisible characters, white space collapsed, in at most `limit` characters.

    A message's identity rests on this, so its results must never change.
    """
    if len(text) <= limit:
        # Quicker than splitting into words. Any rarer white space is not printable.
        short = _SPACES.sub(" ", text.replace("\n", " ").replace("\t", " ")).strip()
    else:
        short = collapse(text, limit)
    if not short.isprintable():
        short = collapse(_INVISIBLE.sub("", text), limit)
    return short if short.isascii() else compose(short, limit)


def compose(text: str, limit: int) -> str:
    """NFKC, for a text whose white space is collapsed."""
    pieces = [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)]
    composed = "".join(map(_nfkc, pieces))
    return text if composed == text else collapse(composed, limit)


def _nfkc(text: str) -> str:
    """In two steps, the slow one is skipped where nothing is left to compose, as in Chinese."""
    if unicodedata.is_normalized("NFKC", text):
        return text
    return unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text))


def collapse(text: str, limit: int) -> str:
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
