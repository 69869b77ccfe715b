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
    if suspects := suspect_strings(markup):
        with contextlib.suppress(TooMuchWork):
            yield from _walk(tags, names, texts or tags, suspects, work)


def _in_question(tags: list[str], parents: dict[int, int], suspects: frozenset[str]) -> set[int]:
    """The elements that have a suspect tag, or lie within one."""
    is_suspect = {
        tag: any(map(tag.lower().__contains__, suspects)) for tag in {tags[at] for at in parents}
    }
    elements: set[int] = set()
    for at, parent in parents.items():
        if parent in elements or is_suspect[tags[at]]:
            elements.add(at)
    return elements


def _walk(
    tags: list[str], names: list[str], texts: list[str], suspects: frozenset[str], work: int
) -> Iterator[int]:
    nameless = [tag for tag, name in zip(tags, names, strict=True) if not name]
    sheets = [tag for tag in nameless if tag[:6].lower() == "<style"]
    cascade = Cascade(sheets, work)
    parents, innermost = nest(tags, names)
    tags, names = [*tags, "<html>", "<body>"], [*names, "html", "body"]
    is_anywhere = any(map("".join(sheets).lower().__contains__, suspects))
    in_question = parents if is_anywhere else _in_question(tags, parents, suspects)
    known: dict[str, Element] = {}
    # The elements around the last text that was judged: their depths by index, and how each looks.
    depths: dict[int, int] = {}
    ancestors: list[Names] = []
    levels = [(_Look(), Names())]
    for index, text in enumerate(texts):
        if not text or text.isspace() or innermost[index] not in in_question:
            continue
        opened = []
        at: int | None = innermost[index]
        while at is not None and at not in depths:
            opened.append(at)
            at = parents.get(at)
        depth = 0 if at is None else depths[at]
        del ancestors[depth:], levels[depth + 1 :]
        look, around = levels[-1]
        for at in reversed(opened):
            cascade.spend(_ELEMENT_COST + len(around) // 32)
            if (element := known.get(tags[at])) is None:
                element = known[tags[at]] = cascade.element(tags[at], names[at])
            if names[at] not in _IN_A_TABLE and names[parents.get(at, at)] in _AROUND_CELLS:
                look = _MOVED_OUT_OF_A_TABLE
            if style := cascade.style(element, ancestors, around):
                look = _inside(look, style)
            if not element.tag.names <= around:
                around |= element.tag.names
            levels.append((look, around))
            ancestors.append(element.tag.names)
            depths[at] = len(ancestors)
        if look.is_hidden and names[innermost[index]] not in _AROUND_CELLS:
            yield index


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
