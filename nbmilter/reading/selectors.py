"""What a CSS selector asks of an element, how much it weighs, and what asking may cost.

lexbor accepts tests that no browser knows, and can take exponential time. So it is given only tests
that are known here. Any other, such as `:hover`, is left out. The selector then takes in more
elements than it should, and is no longer *sure*: it may show text, but not hide it.
"""

import functools
import re
from typing import Literal, NamedTuple

_LONGEST_CACHED = 300
_MOST_SEARCHES = 20
_ID, _CLASS, _TAG = 10_000, 100, 1

# CSS Syntax 4.3. `|(?!)` is for Python before 3.11.5: see docs/architecture.md.
_ESCAPE = r"\\(?:[0-9a-fA-F]{1,6}\s?|[^\n])"
_NAME = (
    rf"(?=--|-?(?:[^\0-@\[-^`{{-\x7f]|{_ESCAPE}))(?:[^\0-,./:-@\[-^`{{-\x7f]++|{_ESCAPE}|(?!))++"
)
_STRING = r""""(?:[^"\\\n]++|\\.|(?!))*+"|'(?:[^'\\\n]++|\\.|(?!))*+'"""
_UNNESTED = rf"""[^()"'\\]++|{_STRING}|\\."""
_ARGUMENTS = rf"(?:{_UNNESTED}|\((?:{_UNNESTED}|\((?:{_UNNESTED}|(?!))*+\)|(?!))*+\)|(?!))*+"
_TOKEN = re.compile(
    rf"""\s*+(?P<combinator>[>+~,])\s*+ | (?P<space>\s++)
    | (?P<tag>\*|{_NAME}) | (?P<named>[.\#]{_NAME})
    | (?P<attribute>\[\s*+{_NAME}\s*+(?:[~|^$*]?=\s*+(?:{_NAME}|{_STRING})\s*+(?:[iI]\s*+)?)?\])
    | (?P<pseudo>(?P<name>::?{_NAME})(?:\((?P<arguments>{_ARGUMENTS})\))?)
    | (?P<invalid>\[[^\[\]]*+\]|.)""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_PLACE = re.compile(r":(?:(?:first|last|only)-(?:child|of-type)|root|empty|link|any-link)")
_NTH = re.compile(
    r":nth-(?:last-)?(?:child|of-type)\(\s*(?:odd|even|[+-]?\d+|[+-]?\d*n(?:\s*[+-]\s*\d+)?)\s*\)",
    re.ASCII,
)
_COUNTING = re.compile(r":(?:nth-|\w+-of-type)", re.IGNORECASE)
_STATE = re.compile(
    r":(?:hover|active|focus(?:-within|-visible)?|visited|target|checked|disabled|enabled"
    r"|(?:lang|dir)\([a-z-]+\))"
)
_PSEUDO_ELEMENT = re.compile(
    r"::?(?:(?P<added>before|after)|(?P<own>first-line|first-letter))"
    r"|::(?P<other>selection|placeholder|marker|backdrop|-webkit-[\w-]+)"
)

Target = Literal["own", "added", "other"]
"""What is styled: the element's own text, a box that is added to it, or something else."""


class Extent(NamedTuple):
    """Of a page."""

    elements: int
    markup: bytes


class Compound(NamedTuple):
    """Of `div.a > p`, one is `p` with the combinator `>`, and the other is `div.a`."""

    text: str
    combinator: str
    tests: int
    searches: int
    """How many searches of the page lie within each other, as in `:has()` or `:is(a b)`."""

    def worst_case(self, extent: Extent) -> float:
        """In microseconds."""
        elements, size = extent.elements, len(extent.markup)
        one_pass = self.tests * (elements / 30 + size / 1000)
        if countings := ":" in self.text and len(_COUNTING.findall(self.text)):
            one_pass += countings * elements * (elements + extent.markup.count(b"<")) / 150
        if "*=" in self.text:
            one_pass += len(self.text) * size / 300
        return 5 + one_pass * float(elements) ** min(self.searches, _MOST_SEARCHES)


class Selector(NamedTuple):
    key: str
    """A tag, `.class` or `#id` that all the elements it selects have, or `*`."""
    compounds: tuple[Compound, ...]
    """From the selected element outwards."""
    specificity: int
    is_valid: bool
    is_sure: bool
    target: Target

    @property
    def is_only_its_key(self) -> bool:
        return len(self.compounds) == 1 and self.compounds[0].text == self.key


class _Test(NamedTuple):
    text: str
    """Empty if it is not one that we can make."""
    specificity: int
    is_valid: bool = True
    target: Target | None = None
    """Of a pseudo-element."""
    within: tuple[Compound, ...] = ()
    searches: int = 0


_Steps = list[tuple[str, list[_Test]]]
"""A selector as it is written: each compound's tests, after its combinator."""
_INVALID = _Test("", _CLASS, is_valid=False)


def read_selectors(written: str) -> list[Selector]:
    return (_cached if len(written) <= _LONGEST_CACHED else _selectors)(written)


def _selectors(written: str) -> list[Selector]:
    """A browser drops the whole list for one test that it does not know."""
    listed: list[_Steps] = [[("", [])]]
    for token in _TOKEN.finditer(written.strip(" \t\n\f\r")):
        if token["combinator"] == ",":
            listed.append([("", [])])
        elif token["combinator"] or token["space"]:
            listed[-1].append((token["combinator"] or " ", []))
        else:
            tests = listed[-1][-1][1]
            tests.append(_INVALID if tests and token["tag"] else _test(token))
    is_valid = all(map(_is_valid, listed))
    return [_selector(steps, is_valid) for steps in listed if steps != [("", [])]]


_cached = functools.lru_cache(maxsize=2048)(_selectors)


def _is_valid(steps: _Steps) -> bool:
    """Nothing may follow a pseudo-element."""
    every = [each for _, tests in steps for each in tests or [_INVALID]]
    return all(each.is_valid for each in every) and not any(each.target for each in every[:-1])


def _selector(steps: _Steps, is_valid: bool) -> Selector:
    every, subject = [each for _, tests in steps for each in tests], steps[-1][1]
    names = [each.text for each in subject if each.text[:1] not in "[:" and "\\" not in each.text]
    return Selector(
        names[-1] if names else "*",
        tuple([_compound(*each) for each in reversed(steps)]),
        sum([each.specificity for each in every]),
        is_valid,
        is_valid and all(each.text for each in every),
        next((each.target for each in subject if each.target), "own"),
    )


def _compound(combinator: str, tests: list[_Test]) -> Compound:
    return Compound(
        "".join([each.text for each in tests]) or "*",
        combinator,
        len(tests) + sum([inner.tests for each in tests for inner in each.within]),
        max([each.searches for each in tests], default=0),
    )


def _test(token: re.Match[str]) -> _Test:
    text = token[0]
    if token["tag"]:
        return _Test(text.lower(), 0 if text == "*" else _TAG)
    if token["named"] or token["attribute"]:
        return _Test(text, _ID if text[0] == "#" else _CLASS)
    if not token["pseudo"]:
        return _INVALID
    name, lowered = token["name"].lower(), text.lower()
    if name in (":is", ":not", ":where", ":has") and token["arguments"]:
        return _function(text, name, token["arguments"])
    if _PLACE.fullmatch(lowered) or _NTH.fullmatch(lowered):
        return _Test(text, _CLASS)
    if found := _PSEUDO_ELEMENT.fullmatch(lowered):
        target: Target = "added" if found["added"] else "own" if found["own"] else "other"
        return _Test("", _TAG, target=target)
    return _Test("", _CLASS) if _STATE.fullmatch(lowered) else _INVALID


def _function(text: str, name: str, arguments: str) -> _Test:
    is_search = name == ":has"
    inner = _selectors(re.sub(r"(^|,)\s*[>+~]", r"\1", arguments) if is_search else arguments)
    specificity = 0 if name == ":where" else max([each.specificity for each in inner], default=0)
    is_nested_search = is_search and ":has(" in arguments.lower()
    if is_nested_search or not (inner and inner[0].is_valid):
        return _INVALID._replace(specificity=specificity)
    if not all(each.is_sure for each in inner):
        return _Test("", specificity)
    searches = max(
        sum([step.searches + bool(step.combinator) for step in each.compounds]) for each in inner
    )
    within = tuple([step for each in inner for step in each.compounds])
    return _Test(text, specificity, within=within, searches=searches + is_search)
