"""The style of each element: which rules select it, and in what order they and its tag apply."""

import functools
from operator import attrgetter
from typing import NamedTuple

from nbmilter.mail import css
from nbmilter.mail.style import Block, Style, style_of
from nbmilter.mail.tags import LONGEST_CACHED, Tag, attributes, read_tag

Lineage = tuple[css.Names, "Lineage"] | None
"""The names of an element, and the lineage of its parent."""

_MEDIA = frozenset(["media"])
_LONGEST_CACHED_SHEETS = 30_000
_COSTLIEST_KEPT = 60
_MOST_KEPT_ELEMENTS = 300
_MOST_KEPT_STYLES = 8
# The work of each step, in about a microsecond.
_TAG_COST, _SELECTOR_COST, _DECLARATION_COST = 15, 5, 15


class TooMuchWork(Exception):
    pass


class _Rule(NamedTuple):
    rank: tuple[int, int]
    selector: css.Selector
    block: Block


class Element(NamedTuple):
    """All that bears on a start tag, wherever it stands."""

    tag: Tag
    asked_names: css.Names
    """Those of its names that rules for its descendants ask about."""
    rules: list[_Rule]
    nested_rules: list[_Rule]
    """Those that also depend on its ancestors."""
    declarations: frozenset[str]
    cost: int
    styles: dict[tuple[int, ...], Style | None]
    """Its style under each choice of nested rules that has been met."""


class _Sheets:
    """A page's style sheets. Mail from one template has the same, and shares their elements."""

    def __init__(self, style_elements: tuple[str, ...]) -> None:
        self._index: dict[str, list[_Rule]] = {}
        self._outer_names: set[str] = set()
        self._elements: dict[Tag, Element] = {}
        rules: list[css.Rule] = []
        for element in style_elements:
            tag, _, sheet = element.partition(">")
            rules += css.read_rules(sheet, attributes(tag, "style", _MEDIA).get("media", ""))
        for number, rule in enumerate(rules):
            declarations = css.split_declarations(rule.declarations)
            for selector in css.read_selectors(rule.selectors) if declarations else ():
                block = declarations, rule.is_sure and selector.is_sure
                self._index.setdefault(min(selector.compounds[0][0], default="*"), []).append(
                    _Rule((selector.specificity, number), selector, block)
                )
                self._outer_names |= selector.outer_names

    def element(self, source: str, name: str) -> Element:
        tag = read_tag(source, name)
        if (element := self._elements.get(tag)) is None:
            element = self._with_rules(tag)
            if len(self._elements) == _MOST_KEPT_ELEMENTS:
                self._elements.clear()
            if len(source) <= LONGEST_CACHED and element.cost <= _COSTLIEST_KEPT:
                self._elements[tag] = element
        return element

    def _with_rules(self, tag: Tag) -> Element:
        rules: list[_Rule] = []
        nested_rules: list[_Rule] = []
        texts, cost = [*tag.presentation, *tag.inline], 0
        for key in self._index.keys() & tag.names:
            cost += len(self._index[key])
            for rule in self._index[key]:
                compounds = rule.selector.compounds
                if compounds[0][0] <= tag.names:
                    (nested_rules if compounds[1:] else rules).append(rule)
                    texts += rule.block[0]
        asked_names = tag.names & self._outer_names
        return Element(
            tag, asked_names, rules, nested_rules, frozenset(texts), cost + len(texts), {}
        )


_cached_sheets = functools.lru_cache(maxsize=32)(_Sheets)


class Cascade:
    """Raises TooMuchWork once about `work` microseconds are spent.

    A step costs the same whether or not it is cached, so that earlier mail changes no result.
    """

    def __init__(self, style_elements: list[str], work: int) -> None:
        self._work_left = work
        self._declarations_seen: set[str] = set()
        sheets = "".join(style_elements)
        self.spend(len(sheets) // 4 + _SELECTOR_COST * sum(map(sheets.count, "{},<")))
        read = _cached_sheets if len(sheets) <= _LONGEST_CACHED_SHEETS else _Sheets
        self._sheets = read(tuple(style_elements))

    def spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise TooMuchWork

    def element(self, source: str, name: str) -> Element:
        self.spend(_TAG_COST + len(source) // 4)
        element = self._sheets.element(source, name)
        self._work_left -= element.cost
        if unseen := element.declarations - self._declarations_seen:
            self._declarations_seen |= unseen
            self.spend(_DECLARATION_COST * len(unseen) + 2 * len("".join(unseen)))
        return element

    def style(self, element: Element, lineage: Lineage, around: css.Names) -> Style | None:
        """`lineage` is the parent's, and `around` has the asked names of all the ancestors."""
        tag, _, rules, nested_rules, _, cost, styles = element
        chosen: tuple[int, ...] = ()
        if nested_rules:
            self.spend(len(nested_rules))
            for number, (_, selector, _) in enumerate(nested_rules):
                if selector.outer_names <= around and (
                    selector.is_orderless or self._is_within(selector, 1, lineage)
                ):
                    chosen += (number,)
            self._work_left -= cost // 2 if chosen else 0
        if chosen in styles:
            return styles[chosen]
        ranked = sorted(rules + [nested_rules[n] for n in chosen], key=attrgetter("rank"))
        blocks = (tag.presentation, True), *[rule.block for rule in ranked], (tag.inline, True)
        read = style_of if cost <= _COSTLIEST_KEPT else style_of.__wrapped__
        style = read(tag.defaults, blocks)
        if not chosen or len(styles) < _MOST_KEPT_STYLES:
            styles[chosen] = style
        return style

    def _is_within(self, selector: css.Selector, step: int, lineage: Lineage) -> bool:
        """Whether the ancestors match the compounds from `step` on."""
        if step == len(selector.compounds):
            return True
        names, must_be_parent = selector.compounds[step][0], selector.compounds[step - 1][1]
        is_within, climbed = False, 0
        while lineage and not is_within and not (must_be_parent and climbed):
            own, lineage = lineage
            is_within = names <= own and self._is_within(selector, step + 1, lineage)
            climbed += 1
        self.spend(2 + climbed // 8)
        return is_within
