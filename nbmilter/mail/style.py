"""What the declarations that apply to an element come to, once the last of each kind has won.

A rule that applies only on some screens or in some states can show an element, but never hide it.
"""

import functools
from operator import attrgetter
from typing import Any, NamedTuple

from nbmilter.mail.css_values import (
    CURRENT,
    UNKNOWN,
    USUAL_FONT_SIZE,
    Colour,
    Declaration,
    read_declaration,
)

Block = tuple[tuple[str, ...], bool]
"""Some declarations as written, and whether they surely apply."""

_REVEALING = {"colour": UNKNOWN, "background": UNKNOWN, "font size": (USUAL_FONT_SIZE, 0)}
_REVEALING_WHEN_SET = ("image", "outlined", "inline")
_REMOVING = frozenset(
    ["removed", "faint", "pulled away", "floating", "shrunk", "outdented", "cropped"]
)


class Style(NamedTuple):
    """None leaves an aspect as the parent has it."""

    is_removed: bool = False
    is_invisible: bool | None = None
    font_size: tuple[float, float] | None = None
    colour: Colour | None = None
    background: Colour | None = None
    is_floating: bool = False
    has_image: bool = False
    is_outlined: bool = False


_NO_EFFECT = Style()


@functools.lru_cache(maxsize=2048)
def style_of(defaults: tuple[Declaration, ...], blocks: tuple[Block, ...]) -> Style | None:
    """`blocks` are in the order of the cascade. None if they change nothing that matters."""
    declarations = list(defaults)
    for texts, is_sure in blocks:
        for read in map(read_declaration, texts):
            declarations += read if is_sure else filter(None, map(_revealing, read))
    declarations.sort(key=attrgetter("is_important"))
    aspects = {aspect: value for aspect, value, _ in declarations}
    get = aspects.get
    style = Style(
        _removes(aspects),
        get("invisible"),
        get("font size"),
        None if get("colour") == CURRENT else get("colour"),
        get("background"),
        bool(get("floating")),
        bool(get("image")),
        bool(get("outlined")),
    )
    return None if style == _NO_EFFECT else style


def _revealing(declaration: Declaration) -> Declaration | None:
    """What is left of a declaration that may or may not apply."""
    aspect, value, is_important = declaration
    if aspect in _REVEALING:
        return Declaration(aspect, _REVEALING[aspect], is_important)
    return declaration if bool(value) == (aspect in _REVEALING_WHEN_SET) else None


def _removes(aspects: dict[str, Any]) -> bool:
    if _REMOVING.isdisjoint(aspects):
        return False
    get = aspects.get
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
