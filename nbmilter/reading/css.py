"""Style sheets and style attributes, cut into the rules and declarations that bear on what is seen.

tinycss2 takes a microsecond for each character, and a newsletter has tens of thousands. So CSS is
first cut at its braces and semicolons, and only the declarations that matter are tokenized.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from nbmilter.reading.selectors import Selector, read_selectors
from nbmilter.reading.style import PROPERTIES, UNKNOWN_VALUE, USUAL_FONT_SIZE

MAX_DECLARATION = 300
MAX_WORK = 180_000
"""For the HTML of one message, in microseconds of the worst case."""

_LONGEST_CACHED_BLOCK, _LONGEST_CACHED_SHEETS = 1000, 30_000
_NEVER, _SOMETIMES, _ALWAYS = range(3)
_NARROWEST_SCREEN, _WIDEST_SCREEN = 280, 2000
_IN_A_LAYER = -(10**7)
"""Such a rule yields to any that is in none, whatever their selectors."""
_NESTED = 10**9
"""What the outer rule's selector adds to such a rule is not worked out, so it may beat any."""

# CSS Syntax 4: within these tokens, a brace or a semicolon is only text.
_STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_OPAQUE = rf"""{_STRING}|\((?:[^)"']++|{_STRING})*+\)?|\\.?"""
_COMMENT = re.compile(rf"({_STRING}|url\([^)]*+|\\.)|/\*.*?(?:\*/|\Z)([.#\[:])?", re.DOTALL)
_DECLARATIONS = re.compile(rf"""(?:[^;"'(\\]++|{_OPAQUE})++""", re.DOTALL)
_UP_TO_BRACE = re.compile(rf"""((?:[^{{}}"'(\\]++|{_OPAQUE})*+)([{{}}]|\Z)""", re.DOTALL)
_SIZE = re.compile(
    r"\((?:(min|max)-(?:device-)?(?:width|height):|(?:width|height)([<>])=?)"
    r"(\d{1,9})(?:px|(r?em))?\)"
)


class StyleRule(NamedTuple):
    selector: Selector
    declarations: tuple[str, ...]
    specificity: int
    is_sure: bool
    """False if it applies only on some screens, or in a state such as `:hover`."""


class Block(NamedTuple):
    """Declarations, and what the braces around them say of where they apply."""

    selectors: str = ""
    applies: int = _ALWAYS
    rank: int = 0
    """It is added to the specificity."""
    declarations: tuple[str, ...] = ()

    def rules(self) -> Iterator[StyleRule]:
        # A box that is added to an element may lie behind its text.
        backgrounds = tuple([each for each in self.declarations if "background" in each.lower()])
        by_target = {"own": self.declarations, "added": backgrounds, "other": ()}
        for selector in read_selectors(self.selectors):
            if declarations := by_target[selector.target]:
                is_sure = selector.is_sure and self.applies == _ALWAYS
                yield StyleRule(selector, declarations, selector.specificity + self.rank, is_sure)


class TooMuchWork(Exception):
    pass


class Budget:
    """The work that is left for a message's HTML, in microseconds.

    A step is charged its worst case, cached or not, so that earlier mail changes no result.
    """

    def __init__(self, thrift: int = 1) -> None:
        self.left: float = MAX_WORK / thrift
        self.is_spent = False
        self._declarations: set[str] = set()

    def spend(self, work: float) -> None:
        if work > self.left:
            self.is_spent = True
            raise TooMuchWork
        self.left -= work

    def spend_on_declarations(self, declarations: set[str]) -> None:
        unseen = declarations - self._declarations
        self.spend(3 * len(declarations) + 15 * len(unseen) + 3 * len("".join(unseen)))
        self._declarations |= unseen


class Sheets:
    """A page's style sheets, each given as its text and its `media`.

    Selectors are read only when they are needed, but `work` is charged for them all.
    """

    def __init__(self, sheets: tuple[tuple[str, str], ...]) -> None:
        self.blocks = [block for sheet, media in sheets for block in _blocks(sheet, media)]
        self.sure_blocks = [block for block in self.blocks if block.applies == _ALWAYS]
        """Those that always apply, which alone may hide text."""
        self.sure_declarations = frozenset().union(*[e.declarations for e in self.sure_blocks])
        self.work = sum([8 * len(block.selectors) for block in self.blocks])

    @functools.cached_property
    def rules(self) -> list[StyleRule]:
        """The weakest first."""
        rules = [rule for block in self.blocks for rule in block.rules()]
        return sorted(rules, key=lambda rule: rule.specificity)

    @functools.cached_property
    def by_key(self) -> dict[str, list[int]]:
        """The places in `rules`."""
        by_key: dict[str, list[int]] = {}
        for number, rule in enumerate(self.rules):
            by_key.setdefault(rule.selector.key, []).append(number)
        return by_key

    @functools.cached_property
    def painted(self) -> set[str]:
        """The keys of the rules that set a background."""
        blocks = [e for e in self.blocks if "background" in "".join(e.declarations).lower()]
        return {rule.selector.key for block in blocks for rule in block.rules()}


_cached_sheets = functools.lru_cache(maxsize=64)(Sheets)


def read_sheets(sheets: Sequence[tuple[str, str]], budget: Budget) -> Sheets | None:
    """None if they are too long to read. Any of them might show what a tag hides."""
    written = "".join(chain.from_iterable(sheets))
    try:
        budget.spend(80 * len(sheets) + len(written) / 3 + 12 * sum(map(written.count, "{,")))
        # Mail from one template has the same sheets.
        read = (_cached_sheets if len(written) <= _LONGEST_CACHED_SHEETS else Sheets)(tuple(sheets))
        budget.spend(read.work)
    except TooMuchWork:
        return None
    return read


def split_declarations(block: str) -> tuple[str, ...]:
    """Those that may matter. One that is too long gets a value that is unknown."""
    return (_split if len(block) <= _LONGEST_CACHED_BLOCK else _split.__wrapped__)(block)


@functools.lru_cache(maxsize=2048)
def _split(block: str) -> tuple[str, ...]:
    block = _without_comments(block if "--" in block else block.lower())  # Variables have case.
    has_opaque = "(" in block or "'" in block or '"' in block or "\\" in block
    pieces = _DECLARATIONS.findall(block) if has_opaque else block.split(";")
    relevant = []
    for piece in pieces:
        name = piece.partition(":")[0].strip()
        if name.lower() in PROPERTIES or "\\" in name or "--" in name:
            if len(piece) > MAX_DECLARATION:
                piece = " ".join(piece.split())
            if len(piece) > MAX_DECLARATION:
                piece = f"{name[:MAX_DECLARATION]}:{UNKNOWN_VALUE}"
            relevant.append(piece.strip())
    return tuple(relevant)


def _blocks(sheet: str, media: str) -> Iterator[Block]:
    """Those that can apply and may matter, in the order written. `media` is the style element's."""
    sheet = _without_comments(sheet).replace("<!--", " ").replace("-->", " ")
    within = [Block(applies=_applies(f"@media {media}"))]
    for text, brace in _UP_TO_BRACE.findall(sheet):
        outer = within[-1]
        if brace == "{":
            *statements, prelude = _DECLARATIONS.findall(f"{text} ") if ";" in text else [text]
            is_stray = prelude.strip() != text.strip() and not text.lstrip().startswith("@")
            within.append(_opened(outer, prelude.strip(), is_stray))
            text = ";".join(statements)
        elif len(within) > 1:
            within.pop()
        is_wanted = text and outer.selectors and outer.applies != _NEVER
        if is_wanted and (declarations := split_declarations(text)):
            yield Block(*outer[:3], declarations)


def _opened(outer: Block, prelude: str, follows_stray_semicolon: bool) -> Block:
    selectors, applies, rank, _ = outer
    if prelude.startswith("@"):
        is_layer = prelude.lower().startswith("@layer")
        return Block(selectors, min(applies, _applies(prelude)), rank + _IN_A_LAYER * is_layer)
    if selectors:
        return Block(prelude, min(applies, _SOMETIMES), _NESTED)
    return Block(prelude, min(applies, _SOMETIMES) if follows_stray_semicolon else applies, rank)


def _applies(at_rule: str) -> int:
    """On how many of the screens that mail is read on."""
    at_rule = at_rule.lower()
    if at_rule.startswith("@layer"):
        return _ALWAYS
    if not at_rule.startswith("@media"):
        return _NEVER if at_rule.startswith(("@keyframes", "@-")) else _SOMETIMES
    return max(map(_query_holds, at_rule.removeprefix("@media").split(",")))


def _query_holds(query: str) -> int:
    query = " ".join(query.split()).removeprefix("only ")
    holds = min(map(_condition_holds, query.removeprefix("not ").split(" and ")))
    return _ALWAYS - holds if query.startswith("not ") else holds


def _condition_holds(condition: str) -> int:
    condition = "".join(condition.split())
    if size := _SIZE.fullmatch(condition):
        pixels = int(size[3]) * (USUAL_FONT_SIZE if size[4] else 1)
        is_wider = _ALWAYS - (pixels > _NARROWEST_SCREEN) - (pixels >= _WIDEST_SCREEN)
        return is_wider if size[1] == "min" or size[2] == ">" else _ALWAYS - is_wider
    return {"": _ALWAYS, "all": _ALWAYS, "screen": _ALWAYS, "print": _NEVER}.get(
        condition, _SOMETIMES
    )


def _without_comments(css: str) -> str:
    return _COMMENT.sub(lambda token: token[1] or token[2] or " ", css) if "/*" in css else css
