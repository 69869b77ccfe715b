"""HTML to the text that a reader sees. No tree is built, and the work is linear in the source."""

import re
from html import unescape
from itertools import repeat
from typing import NamedTuple

from nbmilter.mail.visibility import find_hidden

# Every branch ends in an optional closer, so a failed match never scans the same text again.
_MARKUP = re.compile(
    r"""(<(?:
        !--(?:-?>|[^>]*(?:(?<!--)>[^>]*)*>?)
      | (?i:style)\b[^<]*(?:<(?!/(?i:style))[^<]*)*(?:<[^>]*>?)?
      | (?i:script)\b[^<]*(?:<(?!/(?i:script))[^<]*)*(?:<[^>]*>?)?
      | (?i:title>[^<]*</title>)
      | /?([a-zA-Z][a-zA-Z0-9]*)[^>=]*(?:=(?:"[^"]*"|'[^']*'|)[^>=]*)*>?
      | [!?/][^>]*>?
    ))""",
    re.VERBOSE,
)
_BLOCK_NAMES = """address article aside blockquote body br button caption center dd div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option
    p pre section select table td textarea th tr ul"""
_WORD_BREAKS = dict.fromkeys(_BLOCK_NAMES.split(), " ")
# Python refuses to convert thousands of digits, and no character needs more than seven.
_LONG_NUMBER = re.compile(r"&#0*(\d{1,8})\d*")
_OVERLONG_REFERENCE = re.compile(r"&#\d{9}")


class Page(NamedTuple):
    text: str
    hidden_text: str
    markup: str


def read_html(source: str) -> Page:
    pieces = _MARKUP.split(source)
    texts, tags = pieces[0::3], pieces[1::3]
    names = [name.lower() if name else "" for name in pieces[2::3]]
    markup = "".join(tags)

    hidden = []
    for index in find_hidden(tags, names, markup):
        hidden.append(texts[index + 1])
        texts[index + 1] = ""

    shown = [""] * (2 * len(texts) - 1)
    shown[0::2] = texts
    shown[1::2] = map(_WORD_BREAKS.get, names, repeat(""))
    return Page(_resolve_references("".join(shown)), " ".join(hidden), markup)


def _resolve_references(text: str) -> str:
    if _OVERLONG_REFERENCE.search(text):
        text = _LONG_NUMBER.sub(r"&#\1", text)
    return unescape(text.replace("&nbsp;", " "))
