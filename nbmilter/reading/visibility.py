"""Which text of a parsed page is styled so that no reader sees it.

Spam hides innocent words to dilute its own. Few elements have a declaration that could hide
anything, so those are picked out first, and styles are worked out only for the text within them:
doing so for every element takes nearly twice as long. Where a style leaves doubt, the text counts
as seen, and so does all that lies beyond the budget.
"""

import functools
import re
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter

from selectolax.lexbor import LexborHTMLParser, SelectolaxError
from selectolax.lexbor import LexborNode as Node

from nbmilter.reading.css import MAX_DECLARATION, Block, Budget, Sheets, split_declarations
from nbmilter.reading.selectors import Compound, Extent, Selector
from nbmilter.reading.style import (
    INHERITED,
    TRANSPARENT,
    UNKNOWN,
    UNKNOWN_VALUE,
    WHITE,
    Colour,
    Declaration,
    Look,
    Style,
    could_hide,
    is_relative,
    may_blend_in,
    only_revealing,
    read_declaration,
    removes,
    style_of,
)

_USUAL_FONT, _OWN_COLOUR = "font-size:medium", f"color:{UNKNOWN_VALUE}"
_DEFAULTS: dict[str | None, tuple[str, ...]] = {
    # Some readers do not carry the font into a table.
    "table": (_USUAL_FONT, _OWN_COLOUR, "display:table"),
    **dict.fromkeys(
        ["a", "b", "em", "font", "i", "span", "strong", "td", "th", "u"], ("display:inline",)
    ),
    **dict.fromkeys(["tbody", "thead", "tfoot", "tr"], ("display:table-row",)),
    **dict.fromkeys(
        ["button", "select", "textarea", "mark", "svg"],
        (_USUAL_FONT, _OWN_COLOUR, f"background-color:{UNKNOWN_VALUE}"),
    ),
}
_SHOWING = {"display": "display:{}", "opacity": "opacity:{}"}
_BGCOLOR = {"bgcolor": "background-color:{}"}
_PRESENTATION: dict[str | None, dict[str, str]] = {
    "font": {"color": "color:{}", "size": _USUAL_FONT},
    "body": {"text": "color:{}", **_BGCOLOR},
    **dict.fromkeys(["table", "tbody", "thead", "tfoot", "tr", "td", "th", "marquee"], _BGCOLOR),
    **dict.fromkeys(["g", "text", "tspan"], _SHOWING),
}
"""For each tag, the attributes that stand for a declaration."""
_PRESENTING = frozenset({"background", "hidden", "href"}.union(*_PRESENTATION.values()))
_WITH_PRESENTATION = "[bgcolor],[color],[hidden],[text],[display],[opacity]"
STYLE_ATTRIBUTES = _PRESENTING | {"class", "id", "style"}
_VARIABLE = re.compile(r"(?i:var)\(\s*(--[\w-]+)\s*(?:,((?:[^()]|\([^()]*\))*))?\)")
_MOST_NESTED_VARIABLES = 5
_CLASS = re.compile(r"[^\t\n\f\r ]+")
_BARE_HEX = re.compile(r"[0-9a-f]{6}")
_LONGEST_ATTRIBUTE = 60


class Cascade:
    """The styles of a tree.

    If the tree is a piece of a page, `doubted` has the signs, such as `+`, by which a selector asks
    about what the piece lacks. A space among them means that some ancestors are missing.

    Nodes are known by `mem_id`, since comparing two would write them out.
    """

    def __init__(
        self, tree: LexborHTMLParser, extent: Extent, sheets: Sheets, budget: Budget, doubted: str
    ) -> None:
        self._tree, self._extent = tree, extent
        self._sheets, self._budget, self._doubted = sheets, budget, doubted
        self._inline: dict[int, tuple[str, ...]] = {}
        self._presented: dict[int, tuple[str, ...]] = {}
        self._selected: dict[str, dict[int, Node]] = {}
        self._has_variables = False
        self._styles: dict[tuple[int, bool], Style] = {}
        self._backgrounds: dict[int, Colour] = {}
        self._looks: dict[int, Look | None] = {}
        self._children: dict[int, list[Node]] = {}
        self._searched: set[tuple[int, Declaration]] = set()

    def hidden(self) -> Iterator[Node]:
        """The elements and texts that are not seen."""
        found, inheriting = set(), []
        for element, suspect in self._suspects():
            if suspect.aspect in INHERITED:
                inheriting.append((element, suspect))
            elif element.mem_id not in found and removes(self._style(element)):
                found.add(element.mem_id)
                yield element
        if " " in self._doubted:
            return
        for element, suspect in inheriting:
            for text in self._texts_inheriting(element, suspect, found):
                if text.mem_id not in found and self._is_unseen(text, suspect):
                    found.add(text.mem_id)
                    yield text

    def _suspects(self) -> Iterator[tuple[Node, Declaration]]:
        """Each declaration that could hide text, with each element that it may apply to."""
        blocks: dict[str, list[Node]] = {}
        for element in self._tree.css("[style]"):
            blocks.setdefault(element.attrs.sget("style"), []).append(element)
        self._budget.spend(5 * len(blocks) + sum(map(len, blocks)) / 5)
        styled: dict[tuple[str, ...], list[Node]] = {}
        for block, elements in blocks.items():
            if texts := split_declarations(block):
                styled.setdefault(texts, []).extend(elements)
        self._inline = {each.mem_id: texts for texts in styled for each in styled[texts]}
        for element in self._tree.css(_WITH_PRESENTATION):
            self._budget.spend(4)
            texts = self._presented[element.mem_id] = _presentation(element.tag, element.attributes)
            styled.setdefault(texts, []).append(element)

        declarations = set(self._sheets.sure_declarations).union(*styled)
        self._budget.spend_on_declarations(declarations)
        self._has_variables = " " not in self._doubted and "--" in "".join(declarations)
        suspects = could_hide(declarations)
        selected = (
            (block.declarations, self._selected_by(block))
            for block in self._sheets.sure_blocks
            if not suspects.keys().isdisjoint(block.declarations)
        )
        for texts, elements in chain(styled.items(), selected):
            for suspect in filter(None, map(suspects.get, texts)):
                self._budget.spend(1 + 2 * len(elements))
                for element in elements:
                    yield element, suspect

    def _texts_inheriting(
        self, element: Node, suspect: Declaration, removed: set[int]
    ) -> Iterator[Node]:
        """The texts within the element, but for those under a tag that sets the aspect anew."""
        aspect, waiting = suspect.aspect, [element]
        while waiting:
            element = waiting.pop()
            if element.mem_id in removed or (element.mem_id, suspect) in self._searched:
                continue
            self._searched.add((element.mem_id, suspect))
            if (children := self._children.get(element.mem_id)) is None:
                children = self._children[element.mem_id] = _children_but_blanks(element)
            self._budget.spend(2 + len(children))
            for child in children:
                if child.is_text_node:
                    yield child
                elif not _sets_anew(self._inline.get(child.mem_id, ()), aspect):
                    waiting.append(child)

    def _background(self, node: Node | None) -> Colour:
        """The nearest one, as it is written. Quicker to find than a whole look."""
        painted, passed, background = self._sheets.painted, [], None
        while background is None:
            if not (node := node and node.parent) or not node.is_element_node:
                background = WHITE
            elif (background := self._backgrounds.get(at := node.mem_id)) is None:
                passed.append(at)
                if self._has_variables or (painted and not painted.isdisjoint(self._keys(node))):
                    style = self._style(node)
                else:
                    style = _own_style(self._presented.get(at, ()) + self._inline.get(at, ()))
                if style.get("image"):
                    background = UNKNOWN
                elif style.get("background") != TRANSPARENT:
                    background = style.get("background")
        self._backgrounds.update(dict.fromkeys(passed, background))
        self._budget.spend(2 + 2 * len(passed))
        return background

    def _is_unseen(self, text: Node, suspect: Declaration) -> bool:
        """False within a removed element, which is found for itself."""
        if suspect.aspect == "colour" and not may_blend_in(suspect.value, self._background(text)):
            return False
        unknown, element = [], text.parent
        while element and element.is_element_node and element.mem_id not in self._looks:
            unknown.append(element)
            element = element.parent
        look = self._looks.get(element.mem_id, Look()) if element else Look()
        for element in reversed(unknown):
            style = self._style(element)
            look = look.under(style) if look and not removes(style) else None
            self._looks[element.mem_id] = look
        return look is not None and look.hides_text()

    def _style(self, element: Node, *, as_written: bool = False) -> Style:
        """Values `as_written` still have their variables in them."""
        if (style := self._styles.get((element.mem_id, as_written))) is not None:
            return style
        tag, attributes = element.tag, element.attributes
        self._budget.spend(12 + len(attributes))
        blocks = [(_DEFAULTS.get(tag, ()) + _presentation(tag, attributes), True)]
        blocks += self._blocks(element) if self._sheets.blocks else ()
        blocks.append((self._inline.get(element.mem_id, ()), True))
        declarations: list[Declaration] = []
        for texts, is_sure in blocks:
            if texts:
                self._budget.spend(len(texts))
                is_filled_in = is_sure and self._has_variables and not as_written
                if is_filled_in:
                    texts = tuple([self._filled_in(text, element) for text in texts])
                if is_filled_in or not is_sure:
                    self._budget.spend_on_declarations(set(texts))
                read = chain.from_iterable(map(read_declaration, texts))
                declarations += read if is_sure else only_revealing(read)
        style = self._styles[element.mem_id, as_written] = style_of(declarations)
        return style

    def _filled_in(self, text: str, element: Node, depth: int = 0) -> str:
        """With the value that the element has or inherits in place of each `var()`."""

        def value_of(variable: re.Match[str]) -> str:
            owner: Node | None = element
            while owner and owner.is_element_node:
                self._budget.spend(5)
                if (value := self._style(owner, as_written=True).get(variable[1])) is not None:
                    return f" {self._filled_in(value, owner, depth + 1)} "
                owner = owner.parent
            return f" {self._filled_in(variable[2] or UNKNOWN_VALUE, element, depth + 1)} "

        self._budget.spend(2 + len(text) / 5)
        filled = _VARIABLE.sub(value_of, text) if depth < _MOST_NESTED_VARIABLES else text
        return filled if len(filled) <= MAX_DECLARATION else text

    def _keys(self, element: Node) -> set[str]:
        classes = _CLASS.findall(element.attrs.sget("class"))
        self._budget.spend(3 + len(classes) / 3)
        return {"*", f"{element.tag}".lower(), f"#{element.id}", *[f".{each}" for each in classes]}

    def _blocks(self, element: Node) -> Iterator[tuple[tuple[str, ...], bool]]:
        """The declarations of each rule for the element, weakest first, and whether it is sure."""
        keys = self._keys(element)
        numbers = [number for key in keys for number in self._sheets.by_key.get(key, ())]
        self._budget.spend(len(numbers))
        for number in sorted(numbers):
            selector, declarations, _, is_sure = self._sheets.rules[number]
            if self._doubted and self._is_doubted(selector):
                yield declarations, False
            elif selector.is_only_its_key or self._matches(element, selector):
                yield declarations, is_sure

    def _is_doubted(self, selector: Selector) -> bool:
        self._budget.spend(len(selector.compounds))
        signs = [each.combinator for each in selector.compounds[:-1]]
        signs += [":" for each in selector.compounds if ":" in each.text.replace("\\:", "")]
        return any(sign in self._doubted for sign in signs)

    def _selected_by(self, block: Block) -> list[Node]:
        """The elements that it may apply to. Their ancestors are looked at later."""
        selected: dict[int, Node] = {}
        for selector, _, _, is_sure in block.rules():
            if is_sure and all(map(self._select, reversed(selector.compounds))):
                selected |= (subjects := self._select(selector.compounds[0]))
                self._budget.spend(len(subjects) / 10)
        self._budget.spend(len(block.selectors) * 4 + len(block.declarations))
        return list(selected.values())

    def _matches(self, element: Node, selector: Selector) -> bool:
        """The combinators are followed here, since lexbor would take exponential time over them."""
        compounds = selector.compounds
        self._budget.spend(len(compounds) / 4)
        if not all(map(self._select, reversed(compounds))):
            return False
        reached = [element]
        for compound in compounds:
            selected = self._select(compound)
            reached = [each for each in reached if each.mem_id in selected]
            if compound.combinator:
                reached = _related(reached, compound.combinator)
            self._budget.spend(2 + len(reached))
        return bool(reached)

    def _select(self, compound: Compound) -> dict[int, Node]:
        if (selected := self._selected.get(compound.text)) is None:
            self._budget.spend(compound.worst_case(self._extent))
            try:
                elements = self._tree.css(compound.text)
            except SelectolaxError:
                elements = []
            self._budget.spend(len(elements) / 4)
            selected = self._selected[compound.text] = {each.mem_id: each for each in elements}
        return selected


def _children_but_blanks(element: Node) -> list[Node]:
    children = element.iter(include_text=True, skip_empty=True)
    return [each for each in children if not each.is_text_node or (each.text_content or "").strip()]


def _related(elements: list[Node], combinator: str) -> list[Node]:
    """The ancestors, parents, earlier siblings or previous siblings of the elements."""
    related: dict[int, Node] = {}
    step = attrgetter("prev" if combinator in ("+", "~") else "parent")
    for element in elements:
        node = step(element)
        while node and node.mem_id not in related:
            related[node.mem_id] = node
            if node.is_element_node and combinator in (">", "+"):
                break
            node = step(node)
    return list(related.values())


@functools.lru_cache(maxsize=2048)
def _own_style(texts: tuple[str, ...]) -> Style:
    return style_of(chain.from_iterable(map(read_declaration, texts)))


def _sets_anew(texts: tuple[str, ...], aspect: str) -> bool:
    return bool(texts) and not is_relative(aspect, _own_style(texts).get(aspect))


def _presentation(tag: str | None, attributes: dict[str, str | None]) -> tuple[str, ...]:
    """The declarations that attributes such as `bgcolor=ffffff` stand for."""
    declarations = ["display:none"] if "hidden" in attributes else []
    if attributes.get("background"):
        declarations.append("background-image:url()")
    if tag == "a" and "href" in attributes:
        declarations.append(_OWN_COLOUR)
    for attribute, declaration in _PRESENTATION.get(tag, {}).items():
        if value := (attributes.get(attribute) or "").strip().lower()[:_LONGEST_ATTRIBUTE]:
            declarations.append(declaration.format("#" * bool(_BARE_HEX.fullmatch(value)) + value))
    return tuple(declarations)
