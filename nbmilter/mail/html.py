"""HTML to what a reader sees. No tree is built: every step is one pass over the source."""

import re
from html import unescape
from typing import NamedTuple

_UNSEEN = re.compile(
    r"<(?:!--(?:-?>|.*?(?:--!?>|\Z))|(style|script|title)\b.*?(?:</\1[^>]*>?|\Z))",
    re.DOTALL | re.IGNORECASE,
)
_TAG = re.compile(r"(<[a-zA-Z/!?][^>]*>?)")
_BLOCK = re.compile(r"</?(?:br|p|div|t[drh]|table|li|h[1-6r]|blockquote|option|center)\b", re.I)
_LINK = re.compile(r"""(?:href|src)\s*=\s*["']?([^"'\s>]{1,200})""")


class Page(NamedTuple):
    text: str
    markup: str
    links: list[str]


def read_html(source: str) -> Page:
    pieces = _TAG.split(_UNSEEN.sub("", source))
    markup = "".join(pieces[1::2])
    pieces[1::2] = [" " if _BLOCK.match(tag) else "" for tag in pieces[1::2]]
    text = re.sub(r"&#(\d{8})\d+", r"&#\1", "".join(pieces))
    return Page(unescape(text), markup, _LINK.findall(markup.lower()))
