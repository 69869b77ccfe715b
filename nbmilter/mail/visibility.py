"""Which text of an HTML page is styled so that no reader sees it.

Spam hides innocent words to dilute its own. Where a style leaves doubt, the text counts as seen,
and so does all that lies beyond the budget of work.
"""

import contextlib
from collections.abc import Iterator
from itertools import compress, count
from operator import not_

from nbmilter.mail.cascade import Cascade, Element, Lineage, TooMuchWork
from nbmilter.mail.css import Names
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
from nbmilter.mail.glance import ANYWHERE, suspect_strings
from nbmilter.mail.nesting import nest
from nbmilter.mail.style import Style

MAX_WORK = 60_000
"""For the styles of one message, in about a microsecond each."""

_ELEMENT_COST = 5

_Look = tuple[bool, bool, float, Colour, Colour]
"""Whether text is invisible and whether outlined, then its size, colour and background."""
_Place = tuple[_Look | None, Lineage, Names, bool]
"""An element's look (None if it is removed, which no child can undo), what selectors know of it
and its ancestors, and whether it lies around cells. Plain tuples, since a page has hundreds."""

_ROOT: _Place = (False, False, USUAL_FONT_SIZE, UNKNOWN, WHITE), None, Names(), False
# A browser draws whatever stands between a table's cells before the table.
_AROUND_CELLS = frozenset(["table", "tbody", "tfoot", "thead", "tr"])
_IN_A_TABLE = _AROUND_CELLS | {"caption", "td", "th"}
_MOVED_OUT_OF_A_TABLE: _Look = False, False, USUAL_FONT_SIZE, UNKNOWN, UNKNOWN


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
    sheets = [tag for tag in compress(tags, map(not_, names)) if tag[:6].lower() == "<style"]
    parents, innermost = nest(tags, names)
    texts, tags, names = texts or tags, [*tags, "<html>", "<body>"], [*names, "html", "body"]
    is_anywhere = suspects == ANYWHERE or any(map("".join(sheets).lower().__contains__, suspects))
    in_question = parents if is_anywhere else _within_suspects(tags, parents, suspects)
    with contextlib.suppress(TooMuchWork):
        page = _Page(tags, names, parents, Cascade(sheets, work))
        for index in compress(count(), map(str.strip, texts)):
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
    """Works out how elements look, only for those asked about."""

    def __init__(
        self, tags: list[str], names: list[str], parents: dict[int, int], cascade: Cascade
    ) -> None:
        self._tags, self._names, self._parents, self._cascade = tags, names, parents, cascade
        self._elements: dict[str, Element] = {}
        self._places: dict[int | None, _Place] = {None: _ROOT}

    def hides_text_of(self, at: int) -> bool:
        look, _, _, is_around_cells = self._places.get(at) or self._place_of(at)
        if is_around_cells or look is None:
            return not is_around_cells
        is_invisible, is_outlined, font_size, colour, background = look
        return (
            is_invisible
            or font_size < SMALLEST_FONT
            or (not is_outlined and blends_in(colour, background))
        )

    def _place_of(self, innermost: int) -> _Place:
        places, elements, cascade = self._places, self._elements, self._cascade
        unknown = [innermost]
        while (parent := self._parents.get(unknown[-1])) not in places:
            unknown.append(parent)  # type: ignore[arg-type]  # None is among the places.
        cascade.spend(_ELEMENT_COST * len(unknown))
        look, lineage, around, is_around_cells = places[parent]
        for at in reversed(unknown):
            source, name = self._tags[at], self._names[at]
            if (element := elements.get(source)) is None:
                element = elements[source] = cascade.element(source, name)
            tag, asked_names, _, nested_rules, _, _, styles = element
            if is_around_cells and name not in _IN_A_TABLE:
                look = _MOVED_OUT_OF_A_TABLE
            if look:
                is_known = styles and not nested_rules
                style = styles[()] if is_known else cascade.style(element, lineage, around)
                if style:
                    look = _inside(look, style)
            if not asked_names <= around:
                cascade.spend(len(around) // 32)
                around |= asked_names
            lineage, is_around_cells = (tag.names, lineage), name in _AROUND_CELLS
            places[at] = look, lineage, around, is_around_cells
        return places[innermost]


def _inside(outer: _Look, style: Style) -> _Look | None:
    is_removed, invisible, size, own_colour, own_background, floats, has_image, outlined = style
    if is_removed:
        return None
    is_invisible, is_outlined, font_size, colour, background = outer
    if invisible is not None:
        is_invisible = invisible
    if size:
        font_size = size[0] + size[1] * font_size
    if own_colour is not None:
        colour = own_colour
    if floats:
        background = UNKNOWN  # It may lie over anything.
    if own_background is not None:
        background = painted(colour if own_background == CURRENT else own_background, background)
    if has_image:
        background = UNKNOWN
        # Text that is clear itself may show the picture.
        outlined = outlined or bool(colour and not colour[3])
    return is_invisible, is_outlined or outlined, font_size, colour, background
