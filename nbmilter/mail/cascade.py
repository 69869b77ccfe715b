"""The style of each element: its attributes, the rules that select it, and which of them win.

A rule that applies only on some screens or in some states can show an element, but never hide it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from html import unescape
from typing import Any, NamedTuple

from nbmilter.mail import css
from nbmilter.mail.css_values import UNKNOWN, USUAL_FONT_SIZE, Declaration, read_declaration

Style = dict[str, Any]
"""A value for each aspect that is set: see `css_values.PROPERTIES`."""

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
_COLOUR_ATTRIBUTES = {
    "font": [("color", "color")],
    "body": [("text", "color"), ("bgcolor", "background-color")],
    **{
        name: [("bgcolor", "background-color")]
        for name in ["table", "tbody", "thead", "tfoot", "tr", "td", "th", "marquee"]
    },
}
_REVEALING = {"colour": UNKNOWN, "background": UNKNOWN, "font size": _USUAL_FONT.value}
_REVEALING_WHEN_SET = ("image", "outlined", "inline")

# The work of each step, in about a microsecond.
_TAG_COST, _SELECTOR_COST, _DECLARATION_COST = 10, 4, 10


class TooMuchWork(Exception):
    pass


class _Rule(NamedTuple):
    rank: tuple[int, int]
    selector: css.Selector
    declarations: str
    is_sure: bool


class Element:
    """All that a start tag says, wherever it stands."""

    __slots__ = ("defaults", "inline", "names", "nested_rules", "rules", "styles")

    def __init__(
        self, names: set[str], defaults: list[Declaration], inline: list[Declaration]
    ) -> None:
        self.names = names
        self.defaults = defaults
        self.inline = inline
        self.rules: list[_Rule] = []
        self.nested_rules: list[_Rule] = []
        """Those that also depend on its ancestors."""
        self.styles: dict[tuple[_Rule, ...], Style] = {}


class Cascade:
    """Each method raises TooMuchWork once about `work` microseconds are spent."""

    def __init__(self, work: int) -> None:
        self._work_left = work
        self._rules: defaultdict[str, list[_Rule]] = defaultdict(list)
        self._rule_count = 0
        self._blocks: dict[str, list[Declaration]] = {}
        self._declarations_seen: set[str] = set()

    def spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise TooMuchWork

    def add_sheet(self, style_element: str) -> None:
        tag, _, sheet = style_element.lower().removesuffix("</style>").partition(">")
        self.spend(_TAG_COST + len(style_element) // 8 + 2 * sheet.count("{"))
        for rule in css.read_rules(sheet, _attributes(tag, "style").get("media", "")):
            self.spend(_SELECTOR_COST * (1 + rule.selectors.count(",")) + len(rule.selectors) // 2)
            self._rule_count += 1
            for selector in css.read_selectors(rule.selectors):
                rank = selector.specificity, self._rule_count
                is_sure = rule.is_sure and selector.is_sure
                key = min(selector.compounds[0][0], default="*")
                self._rules[key].append(_Rule(rank, selector, rule.declarations, is_sure))

    def element(self, tag: str, name: str) -> Element:
        self.spend(_TAG_COST + len(tag) // 8)
        attributes = _attributes(tag.lower(), name)
        names = {name, "*"}
        if self._rules:
            names.update(["." + each for each in attributes.get("class", "").split()])
            names.add("#" + attributes.get("id", ""))
        style = attributes.get("style", "")
        inline = self._block(unescape(style) if "&" in style else style) if style else []
        element = Element(names, self._defaults(name, attributes), inline)
        for key in self._rules.keys() & names:
            self.spend(len(self._rules[key]))
            for rule in self._rules[key]:
                compounds = rule.selector.compounds
                if compounds[0][0] <= names and self._block(rule.declarations):
                    (element.nested_rules if compounds[1:] else element.rules).append(rule)
        return element

    def style(self, element: Element, ancestors: Sequence[Element]) -> Style:
        nested: tuple[_Rule, ...] = ()
        for rule in element.nested_rules:
            if self._is_within(rule.selector, 1, ancestors, len(ancestors)):
                nested += (rule,)
        if nested not in element.styles:
            declarations = list(element.defaults)
            for rule in sorted([*element.rules, *nested], key=lambda rule: rule.rank):
                block = self._block(rule.declarations)
                self.spend(len(block))
                declarations += block if rule.is_sure else filter(None, map(_revealing, block))
            declarations += element.inline
            style = {aspect: value for aspect, value, _ in declarations}
            style.update(
                [(aspect, value) for aspect, value, important in declarations if important]
            )
            element.styles[nested] = style
        return element.styles[nested]

    def _is_within(
        self, selector: css.Selector, step: int, ancestors: Sequence[Element], depth: int
    ) -> bool:
        """Whether `ancestors[:depth]` match the compounds from `step` on."""
        if step == len(selector.compounds):
            return True
        names, must_be_parent = selector.compounds[step][0], selector.compounds[step - 1][1]
        depths = range(depth - 1, max(0, depth - 1) - 1 if must_be_parent else -1, -1)
        self.spend(2 + len(depths) // 8)
        for at in depths:
            if names <= ancestors[at].names and self._is_within(selector, step + 1, ancestors, at):
                return True
        return False

    def _block(self, text: str) -> list[Declaration]:
        if (block := self._blocks.get(text)) is None:
            self.spend(text.count(";"))
            block = self._blocks[text] = []
            for piece in css.split_declarations(text):
                # Charged whether or not it is cached, so that earlier mail changes no result.
                if piece not in self._declarations_seen:
                    self._declarations_seen.add(piece)
                    self.spend(_DECLARATION_COST + 2 * len(piece))
                block += read_declaration(piece)
        return block

    def _defaults(self, name: str, attributes: dict[str, str]) -> list[Declaration]:
        defaults = list(_DEFAULTS.get(name, ()))
        if not attributes:
            return defaults
        for attribute, css_name in _COLOUR_ATTRIBUTES.get(name, ()):
            if value := attributes.get(attribute):
                defaults += self._block(colour_attribute(css_name, value))
        if name in _WITHOUT_OWN_BOX and "style" in attributes:
            defaults.append(Declaration("inline", True))
        if "hidden" in attributes:
            defaults.append(Declaration("removed", True))
        if attributes.get("background"):
            defaults.append(Declaration("image", True))
        if name == "a" and "href" in attributes:
            defaults.append(_OWN_COLOUR)
        if name == "font" and "size" in attributes:
            defaults.append(_USUAL_FONT)
        return defaults


def colour_attribute(css_name: str, value: str) -> str:
    """The declaration that an attribute such as `bgcolor=ffffff` stands for."""
    value = value.strip().replace(";", "")
    return f"{css_name}:{'#' if _BARE_HEX.fullmatch(value) else ''}{value}"


def _attributes(tag: str, name: str) -> dict[str, str]:
    """Of two with one name, the first counts."""
    found = _ATTRIBUTE.findall(tag, len(name) + 1)
    return {key: double or single or bare for key, double, single, bare in reversed(found)}


def _revealing(declaration: Declaration) -> Declaration | None:
    """What is left of a declaration that may or may not apply."""
    aspect, value, is_important = declaration
    if aspect in _REVEALING:
        return Declaration(aspect, _REVEALING[aspect], is_important)
    return declaration if bool(value) == (aspect in _REVEALING_WHEN_SET) else None
