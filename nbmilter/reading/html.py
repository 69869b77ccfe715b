"""HTML or SVG to the text that a reader sees, by lexbor, which parses as a browser does.

Like a browser, it takes quadratic time over some input, and it cannot be interrupted. So a page is
given to it whole only if the worst case for a page of those counts fits the budget. Any other is
given to it in small pieces, each within the elements that the last one left open. Once the budget
is spent, the tags are taken out of the rest unread. No text is lost on any of these ways.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from html import escape
from typing import NamedTuple

import numpy as np
from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from nbmilter.message.decoding import resolve_references
from nbmilter.message.text import normalise
from nbmilter.reading.css import Budget, Sheets, TooMuchWork, read_sheets
from nbmilter.reading.selectors import Extent
from nbmilter.reading.visibility import STYLE_ATTRIBUTES, Cascade

MAX_TAGS = 30_000
"""For one message. Later tags are only taken out."""
MAX_DEPTH = 100
"""So many open elements are carried from one piece to the next."""

_SHARE_FOR_A_WHOLE_PAGE = 0.7
_TAGS_IN_A_PIECE = 200
_GLIMPSE = 100
"""Characters to normalise, to learn whether a page shows any text."""
_LONGEST_PLAIN_TAG = 1000
_MARKUP_AT_THE_START, _MARKUP_AT_THE_END = 8000, 2500

_BLOCK_NAMES = """address article aside blockquote br button caption center dd details div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option
    p pre section select summary td text textarea th ul"""
_BLOCKS = frozenset(_BLOCK_NAMES.split())
_NEVER_SHOWN = frozenset(["style", "script", "title", "iframe", "noembed", "noframes"])
_NEVER_SHOWN_IN_SVG = "svg desc,svg metadata"

# HTML 13.2.5. Every branch ends in an optional closer, so no text is scanned twice.
_SPACE = r"\t\n\f\r "
_ATTRIBUTE = rf"""([^{_SPACE}/>][^{_SPACE}/>=]*+)
    (?:[{_SPACE}]*+=[{_SPACE}]*+(?:"[^"]*+"?|'[^']*+'?|[^{_SPACE}>]*+))?"""
_ATTRIBUTES = rf"(?:[{_SPACE}/]++|{_ATTRIBUTE})*+"
# `|(?!)` is for Python before 3.11.5: see docs/architecture.md.
_TOKEN = re.compile(
    rf"""<(?:
        (?P<raw>(?i:style|script|title|textarea|xmp|iframe|noembed|noframes))(?=[{_SPACE}/>])
        (?P<attributes>{_ATTRIBUTES})>?
        (?: (?<=/>)(?=[{_SPACE}]*+<[a-zA-Z/])  # In SVG that closes it.
          | (?P<content>[^<]*+(?:<(?!/(?i:(?P=raw))[{_SPACE}/>])[^<]*+|(?!))*+)(?:<[^>]*+>?)? )
      | (?P<name>/?[a-zA-Z][^{_SPACE}/>]*+){_ATTRIBUTES}>?
      | !--(?:-?>|[^>]*+(?:(?<!--)(?<!--!)>[^>]*+|(?!))*+>?)
      | (?!!\[CDATA)[!?/][^>]*+>?
    )""",
    re.VERBOSE | re.ASCII,
)
_MARKUP = re.compile(r"<(?:(?i:style|script|title)[^<]*+|[a-zA-Z/!?][^>]*+>?)")
_ONE_ATTRIBUTE = re.compile(_ATTRIBUTE, re.VERBOSE)
_ANY_TAGS = re.compile(r"(?:<[a-zA-Z/!?][^>]*+>?)+")
_TESTED_ATTRIBUTE = re.compile(r"\[\s*([\w:-]+)")
# For counting. A plain tag has few attributes and no `<`, so no search passes over another's start.
_FEW_ATTRIBUTES, _FEW_IN_A_LINK, _MANY_NAMES = 40, 16, 4000
_PLAIN = rf"""[{_SPACE}/]*+[^{_SPACE}/<>][^{_SPACE}/<>=]*+[{_SPACE}]*+
    (?:=[{_SPACE}]*+(?:"[^"<]*+"|'[^'<]*+'|(?!["'])[^{_SPACE}<>]*+)|(?!=))"""
_PLAIN_END = rf"(?:{_PLAIN}){{0,{_FEW_ATTRIBUTES}}}[{_SPACE}/]*+>"
_PLAIN_ATTRIBUTE = re.compile(_PLAIN.encode(), re.VERBOSE)
_ODD_TAG = re.compile(rf"<[a-zA-Z](?![^{_SPACE}/<>]*+{_PLAIN_END})".encode(), re.VERBOSE)
# Those that the parser opens again in every later block until they are closed. It keeps three that
# are alike, and only one `a` and one `nobr`, which so count only if they are large.
_FORMATTING = re.compile(
    rf"""<( b(?:ig)? | code | em | font | i | s(?:mall|trike|trong)? | tt | u
          | (?:a|nobr)(?=[{_SPACE}/])(?!(?:{_PLAIN}){{0,{_FEW_IN_A_LINK}}}[{_SPACE}/]*+>)
        )(?=[{_SPACE}/>])({_PLAIN_END})?""".encode(),
    re.VERBOSE,
)
_FRAMESET = re.compile(rb"<[fF](?i:rameset)")
_STYLES_THE_PAGE = re.compile(r"<(?i:style|body)")
_OF_THE_PAGE = re.compile(rf"<(?i:html|body)[{_SPACE}/]")
_TAG_NAME = re.compile(rf"</?[^{_SPACE}/>]*")
_IS_IN_A_NAME = bytes(chr(code) not in "\t\n\f\r /\"'" for code in range(256))


class PageText(NamedTuple):
    text: str
    hidden_text: str
    markup: str
    """The tags and style sheets near its beginning and its end."""


def read_html(source: str, budget: Budget | None = None, pages: int = 1) -> PageText:
    """`pages` is how many share the message's limits."""
    budget = budget or Budget()
    encoded = source.encode(errors="replace")
    work = _worst_case(encoded)
    if work <= budget.left * _SHARE_FOR_A_WHOLE_PAGE:
        texts = [_read_whole(encoded, work, budget)]
    else:
        texts = list(_read_in_pieces(encoded.decode(), budget, pages))
    shown, hidden = "".join([each for each, _ in texts]), " ".join([each for _, each in texts])
    if hidden.strip() and not normalise(shown, _GLIMPSE):
        # It is likelier that a style was misjudged. What was set apart is no longer in order.
        shown = _read_unstyled(encoded, work, budget) if work <= budget.left else hidden
    return PageText(shown, hidden, _markup(source))


def _markup(source: str) -> str:
    end = max(_MARKUP_AT_THE_START, len(source) - _MARKUP_AT_THE_END)
    return "".join(_MARKUP.findall(source, 0, _MARKUP_AT_THE_START) + _MARKUP.findall(source, end))


def _names(markup: bytes) -> int:
    """The most attributes that it could have."""
    in_name = np.frombuffer(markup.translate(_IS_IN_A_NAME), np.uint8)
    return int(np.count_nonzero(in_name[1:] > in_name[:-1]))


def _worst_case(markup: bytes, text_size: int = 0) -> float:
    """The most microseconds that parsing may take, from counts that no context can lower."""
    lowered = markup.lower()
    tags = int(np.count_nonzero(np.frombuffer(markup, np.uint8) == ord("<")))
    names = in_one_element = _names(markup)
    if names > _MANY_NAMES and not _ODD_TAG.search(markup):
        # All body tags give their attributes to the one body, and so do html tags.
        merged = 1 + lowered.count(b"<body") + lowered.count(b"<html")
        in_one_element = min(names, merged * _FEW_ATTRIBUTES)
    formatting = _FORMATTING.findall(lowered)
    reopened = sum(min(n, 3) if end == b">" else n for (_, end), n in Counter(formatting).items())
    ends = [end for _, end in formatting]
    copied = len(_PLAIN_ATTRIBUTE.findall(b"".join(ends))) if all(ends) else names
    return (
        2 * tags
        + tags * tags / 300  # A tag searches all the open elements.
        + names * in_one_element / 450  # An attribute is compared with all before it.
        + copied * copied / 1000  # So it is with those of the other formatting elements.
        + tags * (len(markup) + text_size) / 1500  # A tag makes a long text or attribute be copied.
        + (reopened + copied / 6) * (tags - len(formatting))
    )


def _parse(markup: bytes) -> LexborHTMLParser:
    """Webmail shows a message within a page of its own: never in quirks mode, nor as frames."""
    markup = b"<!DOCTYPE html>" + _FRAMESET.sub(b"<no-frameset", markup)
    return LexborHTMLParser(markup, options=LexborDocumentOptions.WO_EVENTS)


def _read_whole(markup: bytes, work: float, budget: Budget) -> tuple[str, str]:
    budget.spend(work)
    tree = _parse(markup)
    styles = [_sheet(style.text(), style.attributes) for style in tree.tags("style")]
    return _texts(tree, markup, read_sheets(styles, budget), budget)


def _read_unstyled(markup: bytes, work: float, budget: Budget) -> str:
    budget.spend(work)
    return _texts(_parse(markup), markup, None, budget)[0]


def _sheet(css: str, attributes: Mapping[str, str | None]) -> tuple[str, str]:
    """Its text, and the screens that it is for. A browser ignores one of another type."""
    is_css = (attributes.get("type") or "text/css").lower() == "text/css"
    return css, (attributes.get("media") or "") if is_css else "not all"


def _texts(
    tree: LexborHTMLParser, markup: bytes, sheets: Sheets | None, budget: Budget, doubted: str = ""
) -> tuple[str, str]:
    """What is shown, and what is hidden."""
    elements, unseen, blocks, has_svg = tree.css("*"), [], [], False
    if sheets:
        extent = Extent(len(elements), markup)
        with contextlib.suppress(TooMuchWork):
            for node in Cascade(tree, extent, sheets, budget, doubted).hidden():
                unseen.append(node)  # What is found before the budget ends counts.
    for element in elements:
        if (tag := element.tag) in _BLOCKS:
            blocks.append(element)
        elif tag in _NEVER_SHOWN:
            element.decompose(recursive=False)
        elif tag == "svg":
            has_svg = True
    for element in tree.css(_NEVER_SHOWN_IN_SVG) if has_svg else ():
        element.decompose(recursive=False)
    if root := next((node for node in unseen if node.tag == "html"), None):
        return "", root.text()
    for node in unseen:  # First, so that no text is taken both from a node and from its ancestor.
        node.decompose(recursive=False)
    # Outlook hides its style element.
    hidden = [node.text() for node in unseen if node.tag not in _NEVER_SHOWN]
    for element in blocks:
        element.insert_before(" ")
        element.insert_after(" ")
    return tree.root.text() if tree.root else "", " ".join(hidden)


class _Tokens(NamedTuple):
    tags: list[str]
    texts: list[str]
    """The one before each tag."""
    styles: list[tuple[str, str]]
    rest: str


def _read_in_pieces(source: str, budget: Budget, pages: int) -> Iterator[tuple[str, str]]:
    tags, texts, styles, rest = _tokens(source, MAX_TAGS // pages)
    sheets = None if _STYLES_THE_PAGE.search(rest) else read_sheets(styles, budget)
    heeded = STYLE_ATTRIBUTES.union(*[_TESTED_ATTRIBUTE.findall(css.lower()) for css, _ in styles])
    doubted, done = "+~:", 0
    with contextlib.suppress(TooMuchWork):
        # A body tag gives its attributes to the one body, wherever it stands.
        opened = [_trimmed(tag, heeded, budget) for tag in filter(_OF_THE_PAGE.match, tags)]
        while done < len(tags):
            piece = slice(done, done + _TAGS_IN_A_PIECE)
            trimmed = [_trimmed(tag, heeded, budget) for tag in tags[piece]]
            content = "".join(map(str.__add__, texts[piece], trimmed))
            markup = "".join(opened + trimmed).encode()
            budget.spend(_worst_case(markup, len(content)) + 3 * len(opened))
            tree = _parse("".join([*opened, content, "<wbr><template>"]).encode())
            opened = _open_tags(tree)
            yield _texts(tree, markup, sheets, budget, doubted)
            if len(opened) > MAX_DEPTH:
                opened, doubted = opened[:MAX_DEPTH], "+~:> "
            done += _TAGS_IN_A_PIECE
    budget.is_spent |= bool(rest)
    yield resolve_references(" ".join([*texts[done:], _ANY_TAGS.sub(" ", rest)]), pages), ""


def _tokens(source: str, limit: int) -> _Tokens:
    """Without comments, raw text or any `<` but the tags', so that the parser finds no other."""
    tags, texts, styles, position = [], [], [], 0
    for _, token in zip(range(limit), _TOKEN.finditer(source), strict=False):
        text, position = source[position : token.start()], token.end()
        raw = token["raw"].lower() if token["content"] else ""
        if raw == "style":
            styles.append(_sheet(token["content"], _attributes(token["attributes"])))
        elif raw in ("textarea", "xmp"):
            text += f" {token['content']} "
        tags.append(token[0] if token["name"] else "")
        texts.append(text.replace("<", "&lt;"))
    rest = source[position:]
    if len(tags) < limit:
        return _Tokens([*tags, ""], [*texts, rest.replace("<", "&lt;")], styles, "")
    return _Tokens(tags, texts, styles, rest)


def _attributes(written: str) -> dict[str, str]:
    """The first of each name."""
    found = reversed(list(_ONE_ATTRIBUTE.finditer(written, 0, _LONGEST_PLAIN_TAG)))
    return {each[1].lower(): each[0].partition("=")[2].strip().strip("\"'") for each in found}


def _trimmed(tag: str, heeded: frozenset[str], budget: Budget) -> str:
    """A long tag keeps only the attributes that bear on style."""
    if len(tag) <= _LONGEST_PLAIN_TAG:
        return tag
    budget.spend(10 + _names(tag.encode()) / 2)
    name = _TAG_NAME.findall(tag, 0, _LONGEST_PLAIN_TAG)[0]
    attributes = _ONE_ATTRIBUTE.finditer(tag, len(name))
    kept = [each[0] for each in attributes if each[1].lower() in heeded]
    return " ".join([name, *kept, "/>" if tag.endswith("/>") else ">"])


def _open_tags(tree: LexborHTMLParser) -> list[str]:
    """The start tags of the elements around the template that ends a piece, outermost first."""
    elements = []
    element = next(reversed(tree.tags("template")), None)
    while element and (element := element.parent) and element.is_element_node:
        elements.append(element)
        # What does not belong in a table is put before it, and the table stays open.
        elements += reversed(list(_with_last_row(element.next)))
    return list(map(_start_tag, reversed(elements)))


def _with_last_row(table: LexborNode | None) -> Iterator[LexborNode]:
    while table and table.tag in ("table", "thead", "tbody", "tfoot", "tr"):
        yield table
        table = next(reversed(list(table.iter())), None)


def _start_tag(element: LexborNode) -> str:
    attributes = [f' {name}="{escape(value or "")}"' for name, value in element.attrs.items()]
    return f"<{element.tag}{''.join(attributes)}>"
