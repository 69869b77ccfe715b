"""What CSS declarations mean for whether text is seen. A value not understood hides nothing.

A declaration sets one or two *aspects*, such as "removed" or "font size". An element's *style* is
the value that won for each aspect, and its *look* is what its style makes of its parent's look.
A variable, such as `--size`, is an aspect too, and its value is text.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse, groupby, repeat
from operator import attrgetter
from typing import Any, NamedTuple

Colour = tuple[float, ...]
"""Red, green, blue and opacity, from 0 to 1."""
UNKNOWN: Colour = ()
WHITE: Colour = (1, 1, 1, 1)
TRANSPARENT: Colour = (0, 0, 0, 0)
CURRENT: Colour = (0,)
"""Stands for the colour of the element's text."""
USUAL_FONT_SIZE = 16.0
_SMALLEST_FONT = 3

UNKNOWN_VALUE = "unknown()"
INHERITED = ("colour", "font size", "invisible", "outdented")

_CssValue = Sequence[Any]
_Quantity = tuple[float, str]
"""A number and its unit."""
_PIXELS = {
    "px": 1,
    "pt": 4 / 3,
    "pc": 16,
    "in": 96,
    "cm": 38,
    "mm": 3.8,
    "rem": 16,
    "vw": 8,
    "vh": 8,
}
_SHARES = {"em": 1, "ex": 0.5, "ch": 0.5, "%": 0.01}
_MATHS: dict[tuple[str, int], Callable[[list[float]], float]] = {
    ("calc", 1): sum,
    ("min", 2): min,
    ("max", 2): max,
    ("clamp", 3): lambda values: max(values[0], min(values[1:])),
}
"""By name and number of arguments."""
_PLAIN_COLOUR = re.compile(r"(background-)?color: ?#([0-9a-f]{6})")
_HARMLESS = re.compile(r"(?:margin|min-)[\w-]*:[^-\\]*")
"""So common that it pays not to read them in the search for what could hide text."""
_INHERITING = ("inherit", "unset")
_LEAST_CONTRAST = 0.04
_FAINTEST = 0.05
_OFF_SCREEN = -999
_MOST_BACKGROUNDS = 30
_REVEALING = {"colour": UNKNOWN, "background": UNKNOWN, "font size": (USUAL_FONT_SIZE, 0)}
_OUTLINING = ("shadowed", "stroked", "cut out")
_REVEALING_WHEN_SET = frozenset(
    {"image", "inline", "tabular", "overlapping", "min-height", "min-width", *_OUTLINING}
)
_REMOVING = frozenset(
    {"removed", "faint", "pulled away", "far left", "far up", "clipped", "shrunk"}
    | {"no height", "no max-height", "no width", "no max-width"}
)

Style = dict[str, Any]


class Declaration(NamedTuple):
    aspect: str
    value: Any
    """None leaves the aspect as the parent has it."""
    is_important: bool = False


class Look(NamedTuple):
    is_invisible: bool = False
    is_outdented: bool = False
    is_outlined: bool = False
    font_size: float = USUAL_FONT_SIZE
    colour: Colour = UNKNOWN
    background: Colour = WHITE

    def hides_text(self) -> bool:
        is_blended = not self.is_outlined and _blends_in(self.colour, self.background)
        is_tiny = self.font_size < _SMALLEST_FONT
        return self.is_invisible or self.is_outdented or is_tiny or is_blended

    def under(self, style: Style) -> "Look":
        """The look of a child that has this style."""
        if not style:
            return self
        is_invisible, is_outdented, is_outlined, font_size, colour, background = self
        if style.get("invisible") is not None:
            is_invisible = style["invisible"]
        if style.get("outdented") is not None and not style.get("inline"):
            is_outdented = style["outdented"]
        if size := style.get("font size"):
            font_size = size[0] + size[1] * font_size
        if style.get("colour") not in (None, CURRENT):
            colour = style["colour"]
        if style.get("floating") or style.get("overlapping"):
            background = UNKNOWN  # It may lie over anything.
        if (own := style.get("background")) is not None:
            background = _painted(colour if own == CURRENT else own, background)
        if style.get("image"):
            background = UNKNOWN
            # Text that is clear itself may show the picture.
            is_outlined = is_outlined or bool(colour and not colour[3])
        is_outlined = is_outlined or any(map(style.get, _OUTLINING))
        return Look(is_invisible, is_outdented, is_outlined, font_size, colour, background)


def style_of(declarations: Iterable[Declaration]) -> Style:
    """They are given in the order of the cascade, the weakest first."""
    ranked = sorted(declarations, key=attrgetter("is_important"))
    return {aspect: value for aspect, value, _ in ranked}


def removes(style: Style) -> bool:
    """Whether the element is out of sight with all that it holds."""
    get = style.get
    if get("removed") or get("faint") or get("pulled away"):
        return True
    if (get("far left") or get("far up")) and (get("floating") or get("shifted")):
        return True
    if get("clipped") and get("floating"):
        return True
    if get("inline") and not get("floating"):
        return False
    is_flat = (get("no height") or get("no max-height")) and not get("min-height")
    is_thin = (get("no width") or get("no max-width")) and not get("min-width")
    is_cropped = (get("cropped across") or get("cropped down")) and not get("tabular")
    return bool(get("shrunk") or ((is_flat or is_thin) and is_cropped))


def is_relative(aspect: str, value: Any) -> bool:
    """Whether the value depends on the parent's."""
    return value in (None, CURRENT) or (aspect == "font size" and bool(value[1]))


def only_revealing(declarations: Iterable[Declaration]) -> list[Declaration]:
    """What is left of declarations that may or may not apply: they can show text, not hide it."""
    revealing = []
    for aspect, value, is_important in declarations:
        if aspect.startswith("--"):
            revealing.append(Declaration(aspect, UNKNOWN_VALUE, is_important))
        elif aspect in _REVEALING or bool(value) == (aspect in _REVEALING_WHEN_SET):
            revealing.append(Declaration(aspect, _REVEALING.get(aspect, value), is_important))
    return revealing


def could_hide(texts: Iterable[str]) -> dict[str, Declaration]:
    """Those of a page's declarations that could hide text there, as written and as read."""
    suspects, colours, backgrounds = {}, [], {WHITE}
    for text in filterfalse(_HARMLESS.fullmatch, texts):
        for declaration in read_declaration(text):
            aspect, value, _ = declaration
            if "--" in text:  # A variable may have any value.
                if aspect == "background":
                    backgrounds.add(CURRENT)
                elif aspect in INHERITED or aspect in _REMOVING:
                    suspects[text] = Declaration(aspect, TRANSPARENT)
            elif not value:
                continue
            elif aspect == "colour":
                colours.append((text, declaration))
            elif aspect == "background":
                backgrounds.add(value)
            elif aspect == "font size":
                if value[0] < _SMALLEST_FONT and value[1] < 1:
                    suspects[text] = declaration
            elif aspect in INHERITED or aspect in _REMOVING:
                suspects[text] = declaration
    backgrounds.discard(TRANSPARENT)
    is_any = len(backgrounds) > _MOST_BACKGROUNDS
    for text, declaration in colours:
        colour = declaration.value
        if colour != CURRENT and (is_any or any(map(may_blend_in, repeat(colour), backgrounds))):
            suspects[text] = declaration
    return suspects


@functools.lru_cache(maxsize=8192)
def read_declaration(text: str) -> tuple[Declaration, ...]:
    if plain := _PLAIN_COLOUR.fullmatch(text):  # The commonest by far, and the most varied.
        colour = (*[byte / 255 for byte in bytes.fromhex(plain[2])], 1)
        return (Declaration("background" if plain[1] else "colour", colour),)

    import tinycss2  # Plain text never needs it.

    parsed = tinycss2.parse_one_declaration(text, skip_comments=True)
    if parsed.type != "declaration":
        return ()
    tokens = [token for token in parsed.value if token.type != "whitespace"]
    is_inheriting = _keyword(tokens) in _INHERITING
    if parsed.name.startswith("--"):
        value = None if is_inheriting else text.partition(":")[2].partition("!")[0]
        return (Declaration(parsed.name, value, parsed.important),)
    return tuple(
        Declaration(aspect, None if is_inheriting else read(tokens), parsed.important)
        for aspect, read in PROPERTIES.get(parsed.lower_name, {}).items()
        if tokens
    )


def _keyword(tokens: _CssValue) -> str:
    return tokens[0].lower_value if len(tokens) == 1 and tokens[0].type == "ident" else ""


def _is(*keywords: str) -> Callable[[_CssValue], bool]:
    return lambda tokens: _keyword(tokens) in keywords


def _quantity(tokens: _CssValue) -> _Quantity | None:
    """Of one token, which may be arithmetic. Lengths that are fixed come in pixels."""
    if len(tokens) != 1:
        return None
    token = tokens[0]
    if token.type in ("number", "dimension", "percentage"):
        unit = "%" if token.type == "percentage" else getattr(token, "lower_unit", "")
        return (token.value * _PIXELS[unit], "px") if unit in _PIXELS else (token.value, unit)
    if token.type != "function":
        return None
    pieces = groupby(token.arguments, lambda each: each == ",")
    arguments = [_sum(piece) for is_comma, piece in pieces if not is_comma]
    function = _MATHS.get((token.lower_name, len(arguments)))
    return _combined(function, arguments) if function else None


def _sum(written: Iterable[Any]) -> _Quantity | None:
    tokens = [token for token in written if token.type != "whitespace"]
    terms: list[_Quantity] = []
    for sign, token in zip(["+", *tokens[1::2]], tokens[::2], strict=False):
        if not (operand := _sum(token.content) if token.type == "() block" else _quantity([token])):
            return None
        value, unit = operand
        if sign in ("+", "-"):
            terms.append((value if sign == "+" else -value, unit))
        elif sign == "*" or (sign == "/" and value and not unit):
            terms[-1] = terms[-1][0] * (value if sign == "*" else 1 / value), terms[-1][1] + unit
        else:
            return None
    return _combined(sum, terms) if len(tokens) % 2 else None


def _combined(
    function: Callable[[list[float]], float], quantities: Sequence[_Quantity | None]
) -> _Quantity | None:
    """None unless all have one unit."""
    known = [each for each in quantities if each]
    if len(known) < len(quantities) or len({unit for _, unit in known}) != 1:
        return None
    return function([value for value, _ in known]), known[0][1]


def _size(tokens: _CssValue) -> tuple[float, float] | None:
    """So many pixels, and such a share of the parent's font size."""
    value, unit = _quantity(tokens) or (1, "")
    if unit == "px" or unit in _SHARES:
        return (value, 0) if unit == "px" else (0, value * _SHARES[unit])
    return None if value or tokens[0].type == "function" else (0, 0)


def _pixels(tokens: _CssValue) -> float:
    pixels, share = _size(tokens) or (USUAL_FONT_SIZE, 0)
    return pixels + share * USUAL_FONT_SIZE


def _font_size(tokens: _CssValue) -> tuple[float, float]:
    size = _size(tokens)
    return size if size and min(size) >= 0 else (USUAL_FONT_SIZE, 0)


def _size_in_font(tokens: _CssValue) -> tuple[float, float]:
    """The size comes before the line height and the family; a bare number there is a weight."""
    for token in tokens[:-1]:
        if token == "/":
            break
        if _size([token]):
            return _font_size([token])
    return USUAL_FONT_SIZE, 0


def _colour(tokens: _CssValue) -> Colour:
    from tinycss2.color4 import parse_color

    try:
        colour = parse_color(tokens[0]) if len(tokens) == 1 else None
        if colour is None or isinstance(colour, str):
            return CURRENT if colour else UNKNOWN
        return (*colour.to("srgb").coordinates, colour.alpha)
    except (NotImplementedError, ArithmeticError, ValueError):
        return UNKNOWN


def _colour_in_background(tokens: _CssValue) -> Colour:
    """One word that is no colour may be a slip, for which a browser keeps the earlier value."""
    is_slip = len(tokens) == 1 and _keyword(tokens) not in ("none", "initial")
    without_colour = UNKNOWN if is_slip else TRANSPARENT
    return next(filter(None, [_colour([token]) for token in tokens]), without_colour)


def _has_image(tokens: _CssValue) -> bool:
    return any(token.type in ("url", "function") and not _colour([token]) for token in tokens)


def _is_faint(tokens: _CssValue) -> bool:
    value, unit = _quantity(tokens) or (1, "")
    return unit in ("", "%") and value <= _FAINTEST * (100 if unit else 1)


def _length(tokens: _CssValue) -> float:
    """In pixels. A share of the parent's box is not known, unless it is none."""
    value, unit = _quantity(tokens) or (1, "")
    return USUAL_FONT_SIZE if unit == "%" and value else _pixels(tokens)


def _is_off_screen(tokens: _CssValue) -> bool:
    return _length(tokens) <= _OFF_SCREEN


def _is_raised(tokens: _CssValue) -> bool:
    return _length(tokens[:1]) <= -USUAL_FONT_SIZE


def _is_pulled_left(margins: _CssValue) -> bool:
    """Only four values can pull one side alone. Pulling both makes a box as wide as the screen."""
    return _is_off_screen(margins[3:]) and not _is_off_screen(margins[1:2])


def _is_roomy(tokens: _CssValue) -> bool:
    return _length(tokens) > USUAL_FONT_SIZE / 2 and _keyword(tokens) not in ("auto", "initial")


def _clips_to_text(tokens: _CssValue) -> bool:
    return any(_keyword([each]) == "text" for each in tokens)


def _is_flat(tokens: _CssValue) -> bool:
    return 0 <= _length(tokens) <= 1


def _leaves_nothing_in_view(tokens: _CssValue) -> bool:
    """`scale(0)`, `translate(-9999px)` or `rect(0, 0, 0, 0)`."""
    if len(tokens) != 1 or tokens[0].type != "function":
        return False
    name = tokens[0].lower_name
    sizes = [
        _pixels([each]) for each in tokens[0].arguments if each.type != "whitespace" and each != ","
    ]
    if name == "rect":
        return len(sizes) == 4 and max(sizes) <= 1
    if name in ("translate", "translatex", "translatey"):
        return min(sizes, default=0) <= _OFF_SCREEN
    return name in ("scale", "scalex", "scaley") and 0 in sizes


def _is_drawn(tokens: _CssValue) -> bool:
    return _keyword(tokens) != "none"


_CROPPING = ("hidden", "auto", "scroll")

PROPERTIES: dict[str, dict[str, Callable[[_CssValue], Any]]] = {
    "display": {
        "removed": _is("none"),
        "inline": _is("inline", "table-cell"),
        "tabular": _is("table", "table-row"),
    },
    "visibility": {"invisible": _is("hidden", "collapse")},
    "opacity": {"faint": _is_faint},
    "transform": {"shrunk": _leaves_nothing_in_view},
    "text-indent": {"outdented": _is_off_screen},
    "margin": {"pulled away": _is_pulled_left, "overlapping": _is_raised},
    "margin-left": {"pulled away": _is_off_screen},
    "margin-top": {"overlapping": _is_raised},
    "position": {"floating": _is("absolute", "fixed"), "shifted": _is("relative")},
    "left": {"far left": _is_off_screen},
    "top": {"far up": _is_off_screen},
    "clip": {"clipped": _leaves_nothing_in_view},
    "overflow": dict.fromkeys(["cropped across", "cropped down"], _is(*_CROPPING, "clip")),
    "overflow-x": {"cropped across": _is(*_CROPPING)},
    "overflow-y": {"cropped down": _is(*_CROPPING)},
    "min-height": {"min-height": _is_roomy},
    "min-width": {"min-width": _is_roomy},
    "height": {"no height": _is_flat},
    "max-height": {"no max-height": _is_flat},
    "width": {"no width": _is_flat},
    "max-width": {"no max-width": _is_flat},
    "font-size": {"font size": _font_size},
    "font": {"font size": _size_in_font},
    "color": {"colour": _colour},
    "background-color": {"background": _colour},
    "background-image": {"image": _has_image},
    "background": {"background": _colour_in_background, "image": _has_image},
    "text-shadow": {"shadowed": _is_drawn},
    "-webkit-text-stroke": {"stroked": _is_drawn},
    "background-clip": {"cut out": _clips_to_text},
    "-webkit-background-clip": {"cut out": _clips_to_text},
}
"""For each property that matters, the aspects that it sets and how to read them."""


@functools.lru_cache(maxsize=4096)
def may_blend_in(colour: Colour, background: Colour) -> bool:
    """A background that is mixed with another, or is that of the text, may be of any colour."""
    is_mixed = background == CURRENT or bool(background and background[3] < 1)
    return is_mixed or _blends_in(colour, background)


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
    least = _LEAST_CONTRAST / opacity
    return (
        abs(red - background[0]) <= least
        and abs(green - background[1]) <= least
        and abs(blue - background[2]) <= least
    )
