"""A glance at a page's markup, which tells where hidden text could be. Most pages have no place."""

import re

from nbmilter.mail.cascade import as_declaration
from nbmilter.mail.css_values import (
    CURRENT,
    SMALLEST_FONT,
    WHITE,
    Colour,
    blends_in,
    read_declaration,
)

ANYWHERE = frozenset([""])

# Each pattern starts with a literal, which makes it quick.
_HINTS = [
    re.compile(hint)
    for hint in (
        r"display\s*[:=][\s\"']*+none",
        r"hidden(?<!=hidden)(?<!=.hidden)",
        r":\s*(?:-\d\d|scale|rect|collapse|clip)",
        "opacity",
        "<template",
        r"/\*",
        r"\\",
        "&(?:#|colon)",
    )
]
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
    markup = markup.lower()
    if "@media" in markup:  # Such pages nearly always hide something.
        return ANYWHERE
    hints = {each for hint in _HINTS for each in hint.findall(markup)}
    fonts = set(_FONT.findall(markup))
    colours = {each for pattern in _TEXT_COLOURS for each in pattern.findall(markup)}
    backgrounds = set(_BACKGROUND.findall(markup)) if colours else set()
    plain_backgrounds = set(_BACKGROUND_COLOUR.findall(markup)) if colours else set()
    if sum(map(len, (hints, fonts, colours, backgrounds, plain_backgrounds))) > _MOST_VALUES:
        return ANYWHERE
    backgrounds.update([as_declaration("background", each) for each in plain_backgrounds])
    behind = {WHITE, *filter(None, map(_colour_of, backgrounds))}
    if any(colour == CURRENT or 0 < colour[3] < 1 for colour in behind):
        return ANYWHERE
    behind = {colour for colour in behind if colour[3]}
    faint = [name + rest for name, rest, colour in colours if _may_blend_in(colour, behind)]
    return frozenset([*hints, *faint, *filter(_is_small, fonts)])


def _colour_of(declaration: str) -> Colour:
    return next((each.value for each in read_declaration(declaration)), None) or ()


def _may_blend_in(written: str, backgrounds: set[Colour]) -> bool:
    colour = _colour_of(as_declaration("color", written))
    return colour != CURRENT and any(blends_in(colour, each) for each in backgrounds)


def _is_small(font: str) -> bool:
    # The pattern stops at the quote before a family's name.
    declarations = read_declaration(font if font.startswith("font-size") else f"{font} serif")
    sizes = [each.value for each in declarations if each.value]
    return any(pixels < SMALLEST_FONT and share < _LEAST_USUAL_SHARE for pixels, share in sizes)
