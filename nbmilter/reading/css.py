"""Style sheets and style attributes, cut into the rules and declarations that bear on what is seen.

tinycss2 takes a microsecond for each character, and a newsletter has tens of thousands. So CSS is
first cut at its braces and semicolons, and only the declarations that matter are tokenized.
"""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, SelectolaxError

from nbmilter.reading.style import PROPERTIES, UNKNOWN_VALUE

MAX_DECLARATION = 300
MAX_WORK = 180_000
"""For the HTML of one message, in microseconds of the worst case."""

_LONGEST_CACHED_BLOCK, _LONGEST_CACHED_SHEETS = 1000, 30_000
_MAX_SELECTOR = 300
_MAX_FUNCTIONS = 12
_EMPTY_PAGE = LexborHTMLParser("")
_NEVER, _SOMETIMES, _ALWAYS = range(3)
_NARROWEST_SCREEN, _WIDEST_SCREEN = 280, 2000

# CSS Syntax 4: within these tokens, a brace or a semicolon is only text.
_STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_OPAQUE = rf"""{_STRING}|\((?:[^)"']++|{_STRING})*+\)?|\\.?"""
_COMMENT = re.compile(rf"/\*.*?(?:\*/|\Z)|({_STRING}|url\([^)]*+|\\.)", re.DOTALL)
_DECLARATIONS = re.compile(rf"""(?:[^;"'(\\]++|{_OPAQUE})++""", re.DOTALL)
_UP_TO_BRACE = re.compile(rf"""((?:[^{{}}"'(\\]++|{_OPAQUE})*+)([{{}}]|\Z)""", re.DOTALL)

_ATTRIBUTE_TEST = rf"\[(?:[^\]\"']++|{_STRING})*+\]?"
_ARGUMENTS = r"\((?:[^()]++|\((?:[^()]++|\([^()]*+\)?)*+\)?)*+\)?"
_BRACKETED = rf"{_ATTRIBUTE_TEST}|{_ARGUMENTS}|\\[0-9a-fA-F]{{1,6}} ?|\\.?"
_SELECTOR = re.compile(rf"(?:[^,\[(\\]++|{_BRACKETED})++")
_STEP = re.compile(rf"([>+~]?)\s*+((?:[^\s>+~\[(\\]++|{_BRACKETED})++)")
_BRACKETS = re.compile(f"{_ATTRIBUTE_TEST}|{_ARGUMENTS}")
_NAME = re.compile(r"(?:^|[.#])[^\0-,./:-@\[-^`{-\x7f]+")
_UNCOUNTED = re.compile(rf":where{_ARGUMENTS}|:(?:not|is|has)\b|(?<=\[)[^\]]*|\([\dn +-]*\)")
_SIMPLE_SELECTOR = re.compile(r"[.#:]?[\w-]+|\[")
_ADDED_CONTENT = re.compile(r":(?:before|after)$")
_STATE = re.compile(r"::|:(?:hover|active|focus|visited|target|checked|first-l)", re.IGNORECASE)
_WIDTH = re.compile(r"\((?:(min|max)-(?:device-)?width:|width([<>])=?)(\d{1,9})(?:px)?\)")


class SelectorStep(NamedTuple):
    """Of `div.a > p`, one step is `p` with the combinator `>`, and the next is `div.a`."""

    compound: str
    combinator: str


class StyleRule(NamedTuple):
    key: str
    """A tag, `.class` or `#id` that all the elements it selects have, or `*`."""
    steps: tuple[SelectorStep, ...]
    """From the selected element outwards. None are given where the key says all that we know."""
    specificity: int
    is_sure: bool
    """False if it applies only on some screens, or in a state such as `:hover`."""
    declarations: tuple[str, ...] = ()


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
    """A page's style sheets, each given as its text and its `media`."""

    def __init__(self, sheets: tuple[tuple[str, str], ...]) -> None:
        rules = [rule for sheet, media in sheets for rule in _rules(sheet, media)]
        self.rules = sorted(rules, key=attrgetter("specificity"))
        """The weakest first."""
        self.by_key: dict[str, list[int]] = {}
        self.by_declaration: dict[str, list[StyleRule]] = {}
        """The rules that always apply, which alone may hide text."""
        self.painted = {r.key for r in rules if "background" in "".join(r.declarations).lower()}
        """The keys of the rules that set a background."""
        for number, rule in enumerate(self.rules):
            self.by_key.setdefault(rule.key, []).append(number)
            for text in rule.declarations if rule.is_sure else ():
                self.by_declaration.setdefault(text, []).append(rule)


_cached_sheets = functools.lru_cache(maxsize=64)(Sheets)


def read_sheets(sheets: Sequence[tuple[str, str]], budget: Budget) -> Sheets | None:
    """None if they are too long to read. Any of them might show what a tag hides."""
    written = "".join(chain.from_iterable(sheets))
    try:
        budget.spend(80 * len(sheets) + len(written) / 3 + 12 * sum(map(written.count, "{,")))
        # Mail from one template has the same sheets.
        return (_cached_sheets if len(written) <= _LONGEST_CACHED_SHEETS else Sheets)(tuple(sheets))
    except TooMuchWork:
        return None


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
                piece = f"{name[:MAX_DECLARATION]}:{UNKNOWN_VALUE}"
            relevant.append(piece.strip())
    return tuple(relevant)


def _rules(sheet: str, media: str) -> Iterator[StyleRule]:
    """A rule for each selector, in the order written. `media` is that of the style element."""
    for selectors, block, applies in _blocks(sheet, media):
        if declarations := split_declarations(block):
            read = _selectors if len(selectors) <= _MAX_SELECTOR else _selectors.__wrapped__
            for key, steps, specificity, is_sure, _ in read(selectors):
                yield StyleRule(key, steps, specificity, is_sure and applies, declarations)


def _blocks(sheet: str, media: str) -> Iterator[tuple[str, str, bool]]:
    """The selectors and declarations of each rule that can apply, and whether it always does."""
    sheet = _without_comments(sheet).replace("<!--", " ").replace("-->", " ")
    blocks = [("@", _applies(f"@media {media}"))]
    for text, brace in _UP_TO_BRACE.findall(sheet):
        if brace == "{":
            prelude = text.rpartition(";")[2].strip()
            outer, applies = blocks[-1]
            if prelude.startswith("@") or not outer.startswith("@"):
                applies = min(applies, _applies(prelude))
            blocks.append((prelude, applies))
        elif len(blocks) > 1:
            prelude, applies = blocks.pop()
            if applies != _NEVER and not prelude.startswith("@"):
                yield prelude, text, applies == _ALWAYS


def _applies(at_rule: str) -> int:
    """On how many of the screens that mail is read on."""
    at_rule = at_rule.lower()
    if at_rule.startswith("@layer"):
        return _ALWAYS
    if not at_rule.startswith("@media"):
        return _SOMETIMES
    return max(map(_query_holds, at_rule.removeprefix("@media").split(",")))


def _query_holds(query: str) -> int:
    query = query.strip().removeprefix("only ")
    holds = min(map(_condition_holds, query.removeprefix("not ").split(" and ")))
    return _ALWAYS - holds if query.startswith("not ") else holds


def _condition_holds(condition: str) -> int:
    condition = "".join(condition.split())
    if width := _WIDTH.fullmatch(condition):
        pixels = int(width[3])
        is_wider = _ALWAYS - (pixels > _NARROWEST_SCREEN) - (pixels >= _WIDEST_SCREEN)
        return is_wider if width[1] == "min" or width[2] == ">" else _ALWAYS - is_wider
    return {"": _ALWAYS, "all": _ALWAYS, "screen": _ALWAYS, "print": _NEVER}.get(
        condition, _SOMETIMES
    )


def _without_comments(css: str) -> str:
    return _COMMENT.sub(lambda token: token[1] or " ", css) if "/*" in css else css


@functools.lru_cache(maxsize=2048)
def _selectors(written: str) -> list[StyleRule]:
    """Rules with no declarations. A browser drops all for one selector that it does not know."""
    texts = filter(None, map(str.strip, _SELECTOR.findall(written)))
    rules = [_selector(text) for text in texts if not _ADDED_CONTENT.search(text)]
    with contextlib.suppress(SelectolaxError):
        if written.count("(") <= _MAX_FUNCTIONS:
            _EMPTY_PAGE.css_matches(written)
            return rules
    return [rule._replace(steps=(), is_sure=False) for rule in rules]


def _selector(text: str) -> StyleRule:
    if len(text) > _MAX_SELECTOR:
        return StyleRule("*", (), 10**9, False)
    steps = [SelectorStep(compound, combinator) for combinator, compound in _STEP.findall(text)]
    subject = _BRACKETS.sub("[]", steps[-1].compound) if steps else ""
    names = [] if "\\" in subject or "|" in subject else _NAME.findall(subject)
    key = names[-1] if names else "*"
    key = key if key[0] in ".#" else key.lower()
    specificity = sum(
        10_000 if each[0] == "#" else 100 if each[0] in ".:[" else 1
        for each in _SIMPLE_SELECTOR.findall(_UNCOUNTED.sub(" ", text))
    )
    if not steps or _STATE.search(text):
        return StyleRule(key, (), specificity, False)
    return StyleRule(key, () if text == key else tuple(reversed(steps)), specificity, True)
