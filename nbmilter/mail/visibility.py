"""Which text of an HTML page is styled so that no reader sees it.

Spam hides innocent words to dilute its own. Where a style leaves doubt, the text counts as seen,
and so does all that lies beyond the budget of work.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from nbmilter.mail.cascade import Cascade, Element, Style, TooMuchWork, colour_attribute
from nbmilter.mail.css_values import (
    CURRENT,
    UNKNOWN,
    USUAL_FONT_SIZE,
    WHITE,
    Colour,
    read_declaration,
)
from nbmilter.mail.nesting import nest

MAX_WORK = 60_000
"""For the styles of one message, in about a microsecond each."""

_SMALLEST_FONT = 3
_LEAST_CONTRAST = 0.04
_ELEMENT_COST = 5
_REMOVING = frozenset(
    ["removed", "faint", "pulled away", "floating", "shrunk", "outdented", "cropped"]
)

# Most pages need no closer look. Each pattern starts with a literal, which makes it quick.
_HINTS = [
    re.compile(hint)
    for hint in (
        r"display\s*:\s*none",
        r"hidden(?<!=hidden)(?<!=.hidden)",
        r":\s*(?:-\d\d|scale|rect|collapse|clip)",
        "opacity",
        "<template",
        r"/\*",
        r"\\",
        "&#|&colon",
    )
]
_COLOUR = r"""\s*["']?\s*(#?\w{1,20}(?:\([^)]{0,60}\))?)"""
_TEXT_COLOURS = [
    re.compile(rf"color(?<![a-z-]color)\s*[:=]{_COLOUR}"),
    re.compile(rf"text\s*={_COLOUR}"),
]
_BACKGROUND_COLOUR = re.compile(rf"color(?<=[g-]color)\s*[:=]{_COLOUR}")
_BACKGROUND_OR_FONT = [
    re.compile(rf"""{name}\s*:[^;"'}}>]{{1,100}}""") for name in ("background", "font(?:-size)?")
]
_MOST_VALUES_GLANCED_AT = 40


class _Look(NamedTuple):
    is_hidden: bool = False
    is_removed: bool = False
    """Unlike the other ways to hide, no child can undo this."""
    is_invisible: bool = False
    is_outlined: bool = False
    font_size: float = USUAL_FONT_SIZE
    colour: Colour = UNKNOWN
    background: Colour = WHITE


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
    if _may_hide(markup.lower()):
        with contextlib.suppress(TooMuchWork):
            yield from _walk(tags, names, texts or tags, work)


def _may_hide(markup: str) -> bool:
    if any(hint.search(markup) for hint in _HINTS):
        return True
    colours = {each for pattern in _TEXT_COLOURS for each in pattern.findall(markup)}
    found = {each for pattern in _BACKGROUND_OR_FONT for each in pattern.findall(markup)}
    backgrounds = set(_BACKGROUND_COLOUR.findall(markup)) if colours else ()
    if len(found) + len(colours) + len(backgrounds) > _MOST_VALUES_GLANCED_AT:
        return True
    found.update([colour_attribute("color", each) for each in colours])
    found.update([colour_attribute("background-color", each) for each in backgrounds])
    values: dict[str, list[Colour]] = {
        "colour": [],
        "background": [WHITE],
        "font size": [],
        "image": [],
    }
    for text in found:
        # The pattern stops at the quote before a family's name.
        for aspect, value, _ in read_declaration(f"{text} serif" if "font:" in text else text):
            if value:
                values[aspect].append(value)
    if any(pixels < _SMALLEST_FONT and share < 0.6 for pixels, share in values["font size"]):
        return True
    return any(
        CURRENT in (colour, background) or 0 < background[3] < 1 or _blends_in(colour, background)
        for colour in values["colour"]
        for background in values["background"]
    )


def _walk(tags: list[str], names: list[str], texts: list[str], work: int) -> Iterator[int]:
    nameless = [tag for tag, name in zip(tags, names, strict=True) if not name]
    cascade = Cascade([tag for tag in nameless if tag[:6].lower() == "<style"], work)
    parents, innermost = nest(tags, names)
    tags, names = [*tags, "<html>", "<body>"], [*names, "html", "body"]
    known: dict[str, Element] = {}
    # The elements around the last text that was judged: their depths by index, and how each looks.
    depths: dict[int, int] = {}
    ancestors: list[frozenset[str]] = []
    looks = [_Look()]
    for index, text in enumerate(texts):
        if not text or text.isspace():
            continue
        opened = []
        at: int | None = innermost[index]
        while at is not None and at not in depths:
            opened.append(at)
            at = parents.get(at)
        depth = 0 if at is None else depths[at]
        del ancestors[depth:], looks[depth + 1 :]
        cascade.spend(_ELEMENT_COST * len(opened))
        for at in reversed(opened):
            if (element := known.get(tags[at])) is None:
                element = known[tags[at]] = cascade.element(tags[at], names[at])
            style = cascade.style(element, ancestors)
            looks.append(_inside(looks[-1], style) if style else looks[-1])
            ancestors.append(element.tag.names)
            depths[at] = len(ancestors)
        if looks[-1].is_hidden:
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
        background = _painted(colour if own == CURRENT else own, background)
    if get("image"):
        background = UNKNOWN
    # Text that is clear itself may show a picture or its shadow.
    is_outlined = bool(
        is_outlined or get("outlined") or (get("image") and colour and not colour[3])
    )
    is_hidden = (
        is_invisible
        or font_size < _SMALLEST_FONT
        or (not is_outlined and _blends_in(colour, background))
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


def _painted(colour: Colour, behind: Colour) -> Colour:
    if not colour or colour[3] == 1:
        return colour
    if not behind:
        return UNKNOWN
    opacity = colour[3]
    return (*[opacity * colour[n] + (1 - opacity) * behind[n] for n in range(3)], 1)


def _blends_in(colour: Colour, background: Colour) -> bool:
    if not colour or colour[3] <= _LEAST_CONTRAST:
        return bool(colour)
    if not background:
        return False
    red, green, blue, opacity = colour
    contrast = max(abs(red - background[0]), abs(green - background[1]), abs(blue - background[2]))
    return contrast * opacity <= _LEAST_CONTRAST
