"""HTML or SVG to the text that a reader sees. No tree is built, and the work is linear."""

import re
from itertools import repeat
from typing import NamedTuple

from nbmilter.mail.references import resolve_references
from nbmilter.mail.visibility import MAX_WORK, find_hidden

MAX_TAGS = 20_000
"""For one message. Later tags are only taken out."""

# Every branch ends in an optional closer, so a failed match never scans the same text again.
# `|(?!)` is for Python before 3.11.5: see docs/architecture.md.
_MARKUP = re.compile(
    r"""(<(?:
        /?+(?!(?i:style|script)[\s/>]|(?i:title)>)([a-zA-Z][^\s/>]*+)
        [^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+'|)[^>=]*+)*+>?
      | !--(?:-?>|[^>]*+(?:(?<!--)(?<!--!)>[^>]*+|(?!))*+>?)
      | (?i:style)[^<]*+(?:<(?!/(?i:style)[\s/>])[^<]*+|(?!))*+(?:<[^>]*>?)?
      | (?i:script)[^<]*+(?:<(?!/(?i:script)[\s/>])[^<]*+|(?!))*+(?:<[^>]*>?)?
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


class _Lowered(dict[str | None, str]):
    """Looking up a usual name is quicker than lowering it."""

    def __missing__(self, name: str | None) -> str:
        return name.lower() if name else ""


_USUAL_NAMES = f"{_BLOCK_NAMES} a b em font head html i img link meta span strong tbody u o:p"
_LOWERED = _Lowered(
    {name: name.lower() for name in f"{_USUAL_NAMES} {_USUAL_NAMES.upper()}".split()}
)


class Page(NamedTuple):
    text: str
    hidden_text: str
    markup: str


def read_html(source: str, pages: int = 1) -> Page:
    """`pages` is how many share the message's budget."""
    pieces = _MARKUP.split(source, MAX_TAGS // pages)
    texts, tags = pieces[0::3], pieces[1::3]
    names = list(map(_LOWERED.__getitem__, pieces[2::3]))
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
