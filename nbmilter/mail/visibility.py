"""Which text of an HTML page is styled so that no reader sees it.

Spam hides innocent words to dilute its own. Where a style leaves doubt, the text counts as seen,
and so does all that lies beyond the budget of work.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from nbmilter.mail.cascade import Cascade, Element, Names, Style, TooMuchWork
from nbmilter.mail.css_values import (
    CURRENT,
    SMALLEST_FONT,
    UNKNOWN,
    USUAL_FONT_SIZE,
    WHITE,
    Colour,
    blends_in,
    painted,
)
from nbmilter.mail.glance import suspect_strings
from nbmilter.mail.nesting import nest

MAX_WORK = 60_000
"""For the styles of one message, in about a microsecond each."""

_ELEMENT_COST = 5
_REMOVING = frozenset(
    ["removed", "faint", "pulled away", "floating", "shrunk", "outdented", "cropped"]
)


class _Look(NamedTuple):
    is_hidden: bool = False
    is_removed: bool = False
    """Unlike the other ways to hide, no child can undo this."""
    is_invisible: bool = False
    is_outlined: bool = False
    font_size: float = USUAL_FONT_SIZE
    colour: Colour = UNKNOWN
    background: Colour = WHITE


# A browser draws whatever stands between a table's cells before the table.
_AROUND_CELLS = frozenset(["table", "tbody", "tfoot", "thead", "tr"])
_IN_A_TABLE = _AROUND_CELLS | {"caption", "td", "th"}
_MOVED_OUT_OF_A_TABLE = _Look(background=UNKNOWN)


def find_hidden(
    tags: list[str],
    names: list[str],
    markup: str,
    texts: list[str] | None = None,
    work: int = MAX_WORK,
) -> Iterator[int]:
    """The index of each tag that is followed by hidden text.

    `markup` is all the tags, joined. `texts` are what follows each, so that blanks can be skipped.
    """
    if not (suspects := suspect_strings(markup)):
        return
    nameless = [tag for tag, name in zip(tags, names, strict=True) if not name]
    sheets = [tag for tag in nameless if tag[:6].lower() == "<style"]
    parents, innermost = nest(tags, names)
    texts, tags, names = texts or tags, [*tags, "<html>", "<body>"], [*names, "html", "body"]
    is_anywhere = any(map("".join(sheets).lower().__contains__, suspects))
    in_question = parents if is_anywhere else _within_suspects(tags, parents, suspects)
    with contextlib.suppress(TooMuchWork):
        page = _Page(tags, names, parents, Cascade(sheets, work))
        for index in [at for at, text in enumerate(texts) if text and not text.isspace()]:
            if innermost[index] in in_question and page.hides_text_of(innermost[index]):
                yield index


def _within_suspects(
    tags: list[str], parents: dict[int, int], suspects: frozenset[str]
) -> set[int]:
    """The elements that have a suspect tag, or lie within one."""
    distinct = {tags[at] for at in parents}
    lowered = list(zip(distinct, map(str.lower, distinct), strict=True))
    suspect_tags = {tag for each in suspects for tag, lower in lowered if each in lower}
    elements: set[int] = set()
    for at, parent in parents.items():
        if parent in elements or tags[at] in suspect_tags:
            elements.add(at)
    return elements


class _Page:
    """Works out how elements look, only for those asked about, which must come in order."""

    def __init__(
        self, tags: list[str], names: list[str], parents: dict[int, int], cascade: Cascade
    ) -> None:
        self._tags, self._names, self._parents, self._cascade = tags, names, parents, cascade
        self._elements: dict[str, Element] = {}
        self._looks_within: dict[tuple[str, _Look], _Look] = {}
        # The elements around the last one asked about, from the root down.
        self._depths: dict[int | None, int] = {None: 0}
        self._ancestors: list[Names] = []
        self._levels = [(_Look(), Names())]

    def hides_text_of(self, element: int) -> bool:
        unknown = []
        at: int | None = element
        while at is not None and at not in self._depths:
            unknown.append(at)
            at = self._parents.get(at)
        depth = self._depths[at]
        del self._ancestors[depth:], self._levels[depth + 1 :]
        for at in reversed(unknown):
            self._enter(at)
        return self._levels[-1][0].is_hidden and self._names[element] not in _AROUND_CELLS

    def _enter(self, at: int) -> None:
        tag, name, (outer, around) = self._tags[at], self._names[at], self._levels[-1]
        self._cascade.spend(_ELEMENT_COST + len(around) // 32)
        if (element := self._elements.get(tag)) is None:
            element = self._elements[tag] = self._cascade.element(tag, name)
        if name not in _IN_A_TABLE and self._names[self._parents.get(at, at)] in _AROUND_CELLS:
            outer = _MOVED_OUT_OF_A_TABLE
        if element.nested_rules or (look := self._looks_within.get((tag, outer))) is None:
            style = self._cascade.style(element, self._ancestors, around)
            look = self._looks_within[tag, outer] = _inside(outer, style) if style else outer
        own = element.tag.names
        self._levels.append((look, around if own <= around else around | own))
        self._ancestors.append(own)
        self._depths[at] = len(self._ancestors)


def _inside(outer: _Look, style: Style) -> _Look:
    if outer.is_removed or _removes(style):
        return _Look(is_hidden=True, is_removed=True)
    _, _, is_invisible, is_outlined, font_size, colour, background = outer
    get = style.get
    if get("invisible") is not None:
        is_invisible = style["invisible"]
    if size := get("font size"):
        font_size = size[0] + size[1] * font_size
    if get("colour") not in (None, CURRENT):
        colour = style["colour"]
    if get("floating"):
        background = UNKNOWN  # It may lie over anything.
    if (own := get("background")) is not None:
        background = painted(colour if own == CURRENT else own, background)
    if get("image"):
        background = UNKNOWN
    # Text that is clear itself may show a picture or its shadow.
    is_outlined = bool(
        is_outlined or get("outlined") or (get("image") and colour and not colour[3])
    )
    is_hidden = (
        is_invisible
        or font_size < SMALLEST_FONT
        or (not is_outlined and blends_in(colour, background))
    )
    return _Look(is_hidden, False, is_invisible, is_outlined, font_size, colour, background)


def _removes(style: Style) -> bool:
    if _REMOVING.isdisjoint(style):
        return False
    get = style.get
    if get("removed") or get("faint") or get("pulled away"):
        return True
    if (get("far left") or get("far up")) and (get("floating") or get("shifted")):
        return True
    if get("clipped") and get("floating"):
        return True
    if get("inline") and not get("floating"):
        return False
    is_flat = get("no height") or get("no max-height") or get("no width") or get("no max-width")
    return bool(get("shrunk") or get("outdented") or (is_flat and get("cropped")))
