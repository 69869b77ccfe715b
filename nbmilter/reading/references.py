"""HTML's character references, such as `&eacute;`, resolved in bounded time."""

import re
from html import unescape
from itertools import islice

_MAX_REFERENCES = 100_000
_MAX_DISTINCT_REFERENCES = 8000
_REFERENCE = re.compile(r"(&(?:#[0-9]++|#[xX][0-9a-fA-F]++|[a-zA-Z][a-zA-Z0-9]{1,31}+);?)")
# Python refuses to convert thousands of digits, and no character needs more than seven.
_LONG_NUMBER = re.compile(r"&#0*(\d{1,8})\d*")
_LONGEST_REFERENCE = 40


def resolve_references(text: str, pages: int = 1) -> str:
    """Like `html.unescape`, but each distinct reference is looked up once."""
    if "&" not in text:
        return text
    pieces = _REFERENCE.split(text, _MAX_REFERENCES // pages)
    references = pieces[1::2]
    distinct = islice(dict.fromkeys(references), _MAX_DISTINCT_REFERENCES // pages)
    characters = {reference: _resolve(reference) for reference in distinct}
    pieces[1::2] = map(characters.get, references, references)
    return "".join(pieces)


def _resolve(reference: str) -> str:
    is_long = len(reference) > _LONGEST_REFERENCE
    return unescape(_LONG_NUMBER.sub(r"&#\1", reference) if is_long else reference)
