"""Text in one normal form, and how a budget of characters is shared out.

Whatever is too long keeps its beginning and its end, and several texts get equal shares, so that
padding put before or after the real text never pushes it out.
"""

import re
import unicodedata
from collections.abc import Sequence

# Unicode's format characters (Cf), other invisible fillers, and what cannot be written as UTF-8.
_INVISIBLE = re.compile(
    "[\xad\u034f\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u180e\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb\U000110bd\U000110cd\U00013430-\U0001343f"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0001\U000e0020-\U000e007f]+"
)
# Normalising a run of combining marks takes quadratic time, so it is done in pieces.
_NORMALISED_AT_ONCE = 1000


def normalise(text: str, limit: int) -> str:
    """NFKC, without invisible characters, white space collapsed, in at most `limit` characters."""
    if text.isascii():
        return _collapse(text, limit)
    text = _collapse(_INVISIBLE.sub("", text), limit)
    if unicodedata.is_normalized("NFKD", text):
        return text
    pieces = (
        text[at : at + _NORMALISED_AT_ONCE] for at in range(0, len(text), _NORMALISED_AT_ONCE)
    )
    return _collapse("".join(unicodedata.normalize("NFKC", piece) for piece in pieces), limit)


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
