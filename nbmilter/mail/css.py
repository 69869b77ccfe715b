"""Style sheets and style attributes, reduced to the declarations that bear on what is seen.

tinycss2 takes a microsecond for each character, and a newsletter has tens of thousands. So CSS is
first cut at its braces and semicolons, and only the declarations that matter are tokenized.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from nbmilter.mail.css_values import PROPERTIES

Names = frozenset[str]
"""What selectors know an element by: `p`, `.class`, `#id` and `*`."""

_LONGEST_CACHED_BLOCK = 1000
_MAX_DECLARATION = 300
_MAX_SELECTOR = 300

# CSS Syntax 4: within these tokens, a brace or a semicolon is only text.
_STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_OPAQUE = rf"""{_STRING}|\((?:[^)"']++|{_STRING})*+\)?|\\.?"""
_COMMENT = re.compile(rf"/\*.*?(?:\*/|\Z)|({_STRING}|url\([^)]*+|\\.)", re.DOTALL)
_DECLARATIONS = re.compile(rf"""(?:[^;"'(\\]++|{_OPAQUE})++""", re.DOTALL)
_UP_TO_BRACE = re.compile(rf"""((?:[^{{}}"'(\\]++|{_OPAQUE})*+)([{{}}]|\Z)""", re.DOTALL)
_ARGUMENTS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_COMPOUND = re.compile(r"([>+~]?)\s*([^\s>+~]+)")
_SIMPLE_SELECTOR = re.compile(r"[.#]?[\w-]+|::?[\w-]+|[^*]")
_EVERY_SCREEN = re.compile(r"^$|(?:^|,)\s?(?:only )?(?:screen|all)\s?(?:,|$)")
_PSEUDO_ELEMENT = re.compile(r"::|:before|:after")


class Selector(NamedTuple):
    compounds: tuple[tuple[Names, bool], ...]
    """From the subject outwards: `p`, `.class` and `#id`, and whether the next is its parent."""
    specificity: int
    is_sure: bool
    """False if it also asks for something that we do not check, such as `:hover`."""
    outer_names: Names
    """All that it asks of ancestors."""
    is_orderless: bool
    """Whether it is enough that each of those is the name of some ancestor."""


class Rule(NamedTuple):
    selectors: str
    declarations: str
    is_sure: bool
    """False under a condition, such as the width of the screen."""


def split_declarations(block: str) -> tuple[str, ...]:
    """Those that may matter, in lower case. One that is too long gets a value that is unknown."""
    return (_split if len(block) <= _LONGEST_CACHED_BLOCK else _split.__wrapped__)(block)


@functools.lru_cache(maxsize=2048)
def _split(block: str) -> tuple[str, ...]:
    block = _without_comments(block.lower())
    has_opaque = "(" in block or "'" in block or '"' in block or "\\" in block
    pieces = _DECLARATIONS.findall(block) if has_opaque else block.split(";")
    relevant = [
        piece.strip() if len(piece) <= _MAX_DECLARATION else f"{name[:_MAX_DECLARATION]}:unknown()"
        for piece in pieces
        if (name := piece.partition(":")[0].strip()) in PROPERTIES or "\\" in name
    ]
    return tuple(relevant)


def read_rules(sheet: str, media: str = "") -> Iterator[Rule]:
    sheet = _without_comments(sheet).replace("<!--", " ").replace("-->", " ")
    # For each open block, its prelude and whether it surely applies: None if it never does.
    blocks = [("@", _applies(f"@media {media}"))]
    for text, brace in _UP_TO_BRACE.findall(sheet):
        if brace == "{":
            prelude = text.rpartition(";")[2].strip()
            outer, applies = blocks[-1]
            if applies is not None and (prelude.startswith("@") or not outer.startswith("@")):
                applies = _applies(prelude) and applies
            blocks.append((prelude, applies))
        elif len(blocks) > 1:
            prelude, applies = blocks.pop()
            if applies is not None and not prelude.startswith("@"):
                yield Rule(prelude, text, applies)


def _applies(at_rule: str) -> bool | None:
    media = at_rule.lower().removeprefix("@media").strip()
    return None if media == "print" else bool(_EVERY_SCREEN.search(media))


def _without_comments(css: str) -> str:
    return _COMMENT.sub(lambda token: token[1] or " ", css) if "/*" in css else css


def read_selectors(group: str) -> list[Selector]:
    if "(" in group or "[" in group:
        group = _ARGUMENTS.sub("?", group)
    short = [text.strip() for text in group.split(",") if len(text) <= _MAX_SELECTOR]
    return list(filter(None, map(_selector, short)))


@functools.lru_cache(maxsize=4096)
def _selector(text: str) -> Selector | None:
    if not text or _PSEUDO_ELEMENT.search(text):
        return None
    compounds: list[tuple[Names, bool]] = []
    specificity, is_sure = 0, True
    for combinator, compound in reversed(_COMPOUND.findall(text)):
        simples = [s if s[0] in ".#" else s.lower() for s in _SIMPLE_SELECTOR.findall(compound)]
        names = frozenset([each for each in simples if each[0] != ":" and each[-1] not in "?\\"])
        specificity += sum(
            [100 if each[0] == "#" else 1 if each[0].isalpha() else 10 for each in simples]
        )
        is_sure = is_sure and len(names) == len(set(simples))
        compounds.append((names, combinator == ">"))
        if combinator in ("+", "~"):
            is_sure = False
            break
    if not compounds:
        return None
    outer = frozenset([name for names, _ in compounds[1:] for name in names])
    is_orderless = len(compounds) == 1 or (
        len(compounds) == 2 and len(outer) == 1 and not compounds[0][1]
    )
    return Selector(tuple(compounds), specificity, is_sure, outer, is_orderless)
