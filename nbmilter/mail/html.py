"""HTML or SVG to the text that a reader sees. No tree is built, and the work is linear."""

import re
from html import unescape
from itertools import islice, repeat
from typing import NamedTuple

from nbmilter.mail.visibility import MAX_WORK, find_hidden

MAX_TAGS = 30_000
"""For one message. Later tags are only taken out."""
_MAX_DISTINCT_REFERENCES = 8000

# Every branch ends in an optional closer, so a failed match never scans the same text again.
_MARKUP = re.compile(
    r"""(<(?:
        /?+(?!(?i:style|script)[\s/>]|(?i:title)>)([a-zA-Z][^\s/>]*+)
        [^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+'|)[^>=]*+)*+>?
      | !--(?:-?>|[^>]*+(?:(?<!--)(?<!--!)>[^>]*+)*+>?)
      | (?i:style)[^<]*+(?:<(?!/(?i:style)[\s/>])[^<]*+)*+(?:<[^>]*>?)?
      | (?i:script)[^<]*+(?:<(?!/(?i:script)[\s/>])[^<]*+)*+(?:<[^>]*>?)?
      | (?i:title>(?:[^<]*+</title>)?)
      | [!?/][^>]*>?
    ))""",
    re.VERBOSE,
)
_ANY_TAG = re.compile(r"<[^>]*+>?(?:<[^>]*+>?)*+")
_BLOCK_NAMES = """address article aside blockquote body br button caption center dd div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option
    p pre section select table td text textarea th tr ul"""
_WORD_BREAKS = dict.fromkeys(_BLOCK_NAMES.split(), " ")
_REFERENCE = re.compile(r"(&(?:#[0-9]++|#[xX][0-9a-fA-F]++|[a-zA-Z][a-zA-Z0-9]{1,31}+);?)")
# Python refuses to convert thousands of digits, and no character needs more than seven.
_LONG_NUMBER = re.compile(r"&#0*(\d{1,8})\d*")
_LONGEST_REFERENCE = 40


class Page(NamedTuple):
    text: str
    hidden_text: str
    markup: str


def read_html(source: str, pages: int = 1) -> Page:
    """`pages` is how many share the message's budget."""
    pieces = _MARKUP.split(source, MAX_TAGS // pages)
    texts, tags = pieces[0::3], pieces[1::3]
    names = [name.lower() if name else "" for name in pieces[2::3]]
    markup = "".join(tags)

    hidden = []
    rest = _ANY_TAG.sub(" ", texts.pop()) if len(tags) == MAX_TAGS // pages else ""
    texts += [""] * (len(tags) + 1 - len(texts))
    for index in find_hidden(tags, names, markup, texts[1:], MAX_WORK // pages):
        hidden.append(texts[index + 1])
        texts[index + 1] = ""

    shown = [""] * (2 * len(texts) - 1)
    shown[0::2] = texts
    shown[1::2] = map(_WORD_BREAKS.get, names, repeat(""))
    return Page(resolve_references("".join(shown) + rest, pages), " ".join(hidden), markup)


def resolve_references(text: str, pages: int = 1) -> str:
    """Like `html.unescape`, but each distinct reference is looked up once."""
    if "&" not in text:
        return text
    pieces = _REFERENCE.split(text)
    references = pieces[1::2]
    distinct = islice(dict.fromkeys(references), _MAX_DISTINCT_REFERENCES // pages)
    characters = {reference: _resolve(reference) for reference in distinct}
    pieces[1::2] = map(characters.get, references, references)
    return "".join(pieces)


def _resolve(reference: str) -> str:
    is_long = len(reference) > _LONGEST_REFERENCE
    return unescape(_LONG_NUMBER.sub(r"&#\1", reference) if is_long else reference)
