"""The style of each element: its attributes, the rules that select it, and which of them win.

A rule that applies only on some screens or in some states can show an element, but never hide it.
"""

import functools
import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from nbmilter.mail import css
from nbmilter.mail.css_values import UNKNOWN, USUAL_FONT_SIZE, Declaration, read_declaration
from nbmilter.mail.references import resolve_references

Style = dict[str, Any]
"""A value for each aspect that is set: see `css_values.PROPERTIES`."""
Names = frozenset[str]
"""What selectors know an element by: `p`, `.class`, `#id` and `*`."""

_ATTRIBUTE = re.compile(
    r"""[\s/]*+([^\s/>=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s>]*+)))?"""
)
_BARE_HEX = re.compile(r"[0-9a-f]{6}")
_USUAL_FONT = Declaration("font size", (USUAL_FONT_SIZE, 0))
_OWN_COLOUR = Declaration("colour", UNKNOWN)
_CONTROL = (_USUAL_FONT, _OWN_COLOUR, Declaration("background", UNKNOWN))
_DEFAULTS = {
    # Some readers do not carry the font into a table.
    "table": (_USUAL_FONT, _OWN_COLOUR),
    "template": (Declaration("removed", True),),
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
_REVEALING = {"colour": UNKNOWN, "background": UNKNOWN, "font size": _USUAL_FONT.value}
_REVEALING_WHEN_SET = ("image", "outlined", "inline")

_LONGEST_ATTRIBUTE = 60
_LONGEST_CACHED_TAG = 1000
_LONGEST_CACHED_SHEETS = 30_000
# The work of each step, in about a microsecond.
_TAG_COST, _SELECTOR_COST, _DECLARATION_COST = 15, 5, 15


class TooMuchWork(Exception):
    pass


class _Rule(NamedTuple):
    rank: tuple[int, int]
    selector: css.Selector
    declarations: tuple[str, ...]
    is_sure: bool


class _Tag(NamedTuple):
    names: Names
    defaults: tuple[Declaration, ...]
    presentation: tuple[str, ...]
    inline: tuple[str, ...]


class Element(NamedTuple):
    """All that bears on a start tag, wherever it stands."""

    tag: _Tag
    rules: list[_Rule]
    nested_rules: list[_Rule]
    """Those that also depend on its ancestors."""
    styles: dict[tuple[int, ...], Style]
    """Its style under each set of nested rules that has been met."""


class Cascade:
    """Raises TooMuchWork once about `work` microseconds are spent.

    A step costs the same whether or not it is cached, so that earlier mail changes no result.
    """

    def __init__(self, style_elements: list[str], work: int) -> None:
        self._work_left = work
        self._declarations_seen: set[str] = set()
        sheets = "".join(style_elements)
        self.spend(len(sheets) // 4 + _SELECTOR_COST * sum(map(sheets.count, "{},<")))
        index = _index_rules if len(sheets) <= _LONGEST_CACHED_SHEETS else _index_rules.__wrapped__
        self._rules = index(tuple(style_elements))

    def spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise TooMuchWork

    def element(self, source: str, name: str) -> Element:
        self.spend(_TAG_COST + len(source) // 4)
        tag = (_read_tag if len(source) <= _LONGEST_CACHED_TAG else _read_tag.__wrapped__)(
            source, name
        )
        element = Element(tag, [], [], {})
        for key in self._rules.keys() & tag.names:
            self.spend(len(self._rules[key]))
            for rule in self._rules[key]:
                compounds = rule.selector.compounds
                if compounds[0][0] <= tag.names:
                    (element.nested_rules if compounds[1:] else element.rules).append(rule)
        return element

    def style(self, element: Element, ancestors: Sequence[Names], around: Names) -> Style:
        """`ancestors` are the names of each, from the root down, and `around` is all of them."""
        tag, rules, nested_rules, styles = element
        nested: tuple[int, ...] = ()
        if nested_rules:
            self.spend(len(nested_rules))
            nested = tuple(
                [
                    number
                    for number, rule in enumerate(nested_rules)
                    if rule.selector.compounds[1][0] <= around
                    and self._is_within(rule.selector, 1, ancestors)
                ]
            )
        if not (nested or rules or tag.defaults or tag.presentation or tag.inline):
            return {}
        if nested not in styles:
            declarations = [*tag.defaults, *self._read(tag.presentation)]
            for rule in sorted(rules + [nested_rules[n] for n in nested], key=attrgetter("rank")):
                block = self._read(rule.declarations)
                declarations += block if rule.is_sure else filter(None, map(_revealing, block))
            declarations += self._read(tag.inline)
            declarations.sort(key=attrgetter("is_important"))
            styles[nested] = {aspect: value for aspect, value, _ in declarations}
        return styles[nested]

    def _is_within(self, selector: css.Selector, step: int, ancestors: Sequence[Names]) -> bool:
        """Whether the ancestors match the compounds from `step` on."""
        if step == len(selector.compounds):
            return True
        names, must_be_parent = selector.compounds[step][0], selector.compounds[step - 1][1]
        depths = range(len(ancestors))[::-1][: 1 if must_be_parent else None]
        self.spend(2 + len(ancestors) // 8)
        return any(
            self._is_within(selector, step + 1, ancestors[:depth])
            for depth in depths
            if names <= ancestors[depth]
        )

    def _read(self, texts: tuple[str, ...]) -> list[Declaration]:
        declarations: list[Declaration] = []
        self._work_left -= len(texts)
        for text in texts:
            if text not in self._declarations_seen:
                self._declarations_seen.add(text)
                self.spend(_DECLARATION_COST + 2 * len(text))
            declarations += read_declaration(text)
        return declarations


@functools.lru_cache(maxsize=64)
def _index_rules(style_elements: tuple[str, ...]) -> dict[str, list[_Rule]]:
    """Each rule that matters, under one of the names that its subject must have."""
    rules: list[css.Rule] = []
    for element in style_elements:
        tag, _, sheet = element.partition(">")
        rules += css.read_rules(sheet, _attributes(tag, "style").get("media", ""))
    index: dict[str, list[_Rule]] = {}
    for number, rule in enumerate(rules):
        declarations = css.split_declarations(rule.declarations)
        for selector in css.read_selectors(rule.selectors) if declarations else ():
            is_sure = rule.is_sure and selector.is_sure
            index.setdefault(min(selector.compounds[0][0], default="*"), []).append(
                _Rule((selector.specificity, number), selector, declarations, is_sure)
            )
    return index


@functools.lru_cache(maxsize=4096)
def _read_tag(source: str, name: str) -> _Tag:
    attribute = _attributes(source, name).get
    names = [
        name,
        "*",
        f"#{attribute('id', '')}",
        *[f".{c}" for c in attribute("class", "").split()],
    ]
    style = resolve_references(attribute("style", ""))
    defaults = list(_DEFAULTS.get(name, ()))
    if style and name in _WITHOUT_OWN_BOX:
        defaults.append(Declaration("inline", True))
    if attribute("hidden") is not None:
        defaults.append(Declaration("removed", True))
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
    return _Tag(
        frozenset(names), tuple(defaults), tuple(presentation), css.split_declarations(style)
    )


def as_declaration(css_name: str, value: str) -> str:
    """The declaration that an attribute such as `bgcolor=ffffff` stands for."""
    value = value.strip().lower()[:_LONGEST_ATTRIBUTE]
    return f"{css_name}:{'#' if _BARE_HEX.fullmatch(value) else ''}{value}"


def _attributes(tag: str, name: str) -> dict[str, str]:
    """Of two with one name, the first counts."""
    found = _ATTRIBUTE.findall(tag, len(name) + 1)
    return {key.lower(): double or single or bare for key, double, single, bare in reversed(found)}


def _revealing(declaration: Declaration) -> Declaration | None:
    """What is left of a declaration that may or may not apply."""
    aspect, value, is_important = declaration
    if aspect in _REVEALING:
        return Declaration(aspect, _REVEALING[aspect], is_important)
    return declaration if bool(value) == (aspect in _REVEALING_WHEN_SET) else None
