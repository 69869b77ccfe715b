"""A glance at a page's markup, which tells where hidden text could be. Most pages have no place."""

import functools
import re

from nbmilter.mail.css_values import (
    CURRENT,
    SMALLEST_FONT,
    WHITE,
    Colour,
    blends_in,
    read_declaration,
)
from nbmilter.mail.tags import as_declaration

ANYWHERE = frozenset([""])

_PLAIN_HINTS = ("opacity", "<template", "/*", "\\", "&#", "&colon")
# Each pattern starts with a literal, which makes it quick, and is tried only if that is there.
_HINTS = {
    "display": re.compile(r"display\s*[:=][\s\"']*+none"),
    "hidden": re.compile(r"hidden(?<!=hidden)(?<!=.hidden)"),
    ":": re.compile(r":(?!/)\s*+(?:-\d\d|scale|rect|collapse|clip)"),
}
_COLOUR = r"""\s*+["']?\s*+(#?\w{1,20}(?:\([^)]{0,60}\))?)"""
# The first group takes in the character before, which tells color from bgcolor.
_TEXT_COLOURS = [
    re.compile(rf"color(?<=([^a-z-]color))(\s*[:=]{_COLOUR})"),
    re.compile(rf"(text)(\s*={_COLOUR})"),
]
_BACKGROUND_COLOUR = re.compile(rf"color(?<=[g-]color)\s*[:=]{_COLOUR}")
_BACKGROUND = re.compile(r"""background\s*:[^;"'}>]{1,100}""")
_FONT = re.compile(r"""font(?:-size)?\s*:[^;"'}>]{1,100}""")
_MOST_VALUES = 60
_LEAST_USUAL_SHARE = 0.6


def suspect_strings(markup: str) -> frozenset[str]:
    """Text can be hidden only by a tag or a style sheet with one of these, in lower case."""
    if "@media" in markup:  # Such pages nearly always hide something.
        return ANYWHERE
    markup = markup.lower()
    hints = {each for each in _PLAIN_HINTS if each[-1] in markup and each in markup}
    for start, hint in _HINTS.items():
        if start in markup:
            hints.update(hint.findall(markup))
    fonts = set(_FONT.findall(markup))
    colours = {each for pattern in _TEXT_COLOURS for each in pattern.findall(markup)}
    backgrounds = set(_BACKGROUND.findall(markup)) if colours else set()
    plain_backgrounds = set(_BACKGROUND_COLOUR.findall(markup)) if colours else set()
    if sum(map(len, (hints, fonts, colours, backgrounds, plain_backgrounds))) > _MOST_VALUES:
        return ANYWHERE
    found = [*map(_colour_of, backgrounds), *map(_written_colour, plain_backgrounds)]
    behind = {WHITE, *filter(None, found)}
    if any(colour == CURRENT or 0 < colour[3] < 1 for colour in behind):
        return ANYWHERE
    behind = {colour for colour in behind if colour[3]}
    faint = [name + rest for name, rest, colour in colours if _may_blend_in(colour, behind)]
    return frozenset([*hints, *faint, *filter(_is_small, fonts)])


def _colour_of(declaration: str) -> Colour:
    return next((each.value for each in read_declaration(declaration)), None) or ()


@functools.lru_cache(maxsize=2048)
def _written_colour(written: str) -> Colour:
    return _colour_of(as_declaration("color", written))


def _may_blend_in(written: str, backgrounds: set[Colour]) -> bool:
    colour = _written_colour(written)
    return colour != CURRENT and any(blends_in(colour, each) for each in backgrounds)


@functools.lru_cache(maxsize=1024)
def _is_small(font: str) -> bool:
    # The pattern stops at the quote before a family's name.
    declarations = read_declaration(font if font.startswith("font-size") else f"{font} serif")
    sizes = [each.value for each in declarations if each.value]
    return any(pixels < SMALLEST_FONT and share < _LEAST_USUAL_SHARE for pixels, share in sizes)
