"""What a start tag says about its element's style."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from nbmilter.mail import css
from nbmilter.mail.css_values import UNKNOWN, USUAL_FONT_SIZE, Declaration
from nbmilter.mail.references import resolve_references

LONGEST_CACHED = 1000

_ATTRIBUTE = re.compile(
    r"""[\s/]*+([^\s/>=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s>]*+)))?"""
)
_BARE_HEX = re.compile(r"[0-9a-f]{6}")
_USUAL_FONT = Declaration("font size", (USUAL_FONT_SIZE, 0))
_OWN_COLOUR = Declaration("colour", UNKNOWN)
_REMOVED = Declaration("removed", True)
_CONTROL = (_USUAL_FONT, _OWN_COLOUR, Declaration("background", UNKNOWN))
_DEFAULTS = {
    # Some readers do not carry the font into a table.
    "table": (_USUAL_FONT, _OWN_COLOUR),
    "template": (_REMOVED,),
    **dict.fromkeys(["button", "select", "textarea", "mark", "svg"], _CONTROL),
}
_WITHOUT_OWN_BOX = frozenset(["a", "b", "em", "font", "i", "span", "strong", "td", "th", "u"])
_STYLE_ATTRIBUTES: dict[str, Sequence[tuple[str, str]]] = {
    **dict.fromkeys(["g", "text", "tspan"], (("display", "display"), ("opacity", "opacity"))),
    "font": [("color", "color")],
    "body": [("text", "color"), ("bgcolor", "background-color")],
    **{
        name: [("bgcolor", "background-color")]
        for name in ["table", "tbody", "thead", "tfoot", "tr", "td", "th", "marquee"]
    },
}
_HEEDED_NAMES = "background bgcolor class color display hidden href id opacity size style text"
_HEEDED = frozenset(_HEEDED_NAMES.split())
_LONGEST_ATTRIBUTE = 60


class Tag(NamedTuple):
    names: css.Names
    defaults: tuple[Declaration, ...]
    presentation: tuple[str, ...]
    """The declarations that attributes such as `bgcolor` stand for."""
    inline: tuple[str, ...]


def read_tag(source: str, name: str) -> Tag:
    return (_read if len(source) <= LONGEST_CACHED else _read.__wrapped__)(source, name)


@functools.lru_cache(maxsize=4096)
def _read(source: str, name: str) -> Tag:
    # Many tags differ only in what has no bearing on style, such as where a link leads.
    heeded = attributes(source, name, _HEEDED)
    if "href" in heeded:
        heeded["href"] = ""
    is_short = len(source) <= LONGEST_CACHED or sum(map(len, heeded.values())) <= LONGEST_CACHED
    return (_tag_with if is_short else _tag_with.__wrapped__)(name, *heeded.items())


@functools.lru_cache(maxsize=2048)
def _tag_with(name: str, *heeded: tuple[str, str]) -> Tag:
    attribute = dict(heeded).get
    names = [name, "*", f"#{attribute('id', '')}"]
    if classes := attribute("class"):
        names += [f".{each}" for each in classes.split()]
    style = attribute("style")
    defaults = list(_DEFAULTS.get(name, ()))
    if style and name in _WITHOUT_OWN_BOX:
        defaults.append(Declaration("inline", True))
    if attribute("hidden") is not None:
        defaults.append(_REMOVED)
    if attribute("background"):
        defaults.append(Declaration("image", True))
    if name == "a" and attribute("href") is not None:
        defaults.append(_OWN_COLOUR)
    if name == "font" and attribute("size"):
        defaults.append(_USUAL_FONT)
    presentation = [
        as_declaration(css_name, value)
        for key, css_name in _STYLE_ATTRIBUTES.get(name, ())
        if (value := attribute(key))
    ]
    inline = css.split_declarations(resolve_references(style)) if style else ()
    return Tag(frozenset(names), tuple(defaults), tuple(presentation), inline)


def as_declaration(css_name: str, value: str) -> str:
    """The declaration that an attribute such as `bgcolor=ffffff` stands for."""
    value = value.strip().lower()[:_LONGEST_ATTRIBUTE]
    return f"{css_name}:{'#' if _BARE_HEX.fullmatch(value) else ''}{value}"


def attributes(source: str, name: str, wanted: frozenset[str]) -> dict[str, str]:
    """Of two with one name, the first counts."""
    return {
        key: double or single or bare
        for written, double, single, bare in reversed(_ATTRIBUTE.findall(source, len(name) + 1))
        if (key := written.lower()) in wanted
    }
