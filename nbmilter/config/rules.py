"""A rule as the admin writes it, and the index that finds the few that may hold among many."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

from nbmilter.config import values
from nbmilter.config.keys import Networks
from nbmilter.config.patterns import PatternSet, has_wildcard

Then = Literal["ham", "spam", "quarantine", "reject"]

HEADER = "header:"
"""With a lower-case name after it, the field of a condition on that header."""
OWN_RULES = ("allowed", "authenticated", "blocked", "gtube", "outbound", "released")
"""What `rule=` says where no rule of the admin's decided."""
LONGEST_PATTERN = 500

_DECISIONS = ("ham", "spam", "quarantine", "reject")
_MOST_POINTS = 100


class Condition(NamedTuple):
    field: str
    patterns: tuple[Any, ...]
    """Any may match. They are networks for `client`, and otherwise text."""


@dataclass(frozen=True)
class Rule:
    name: str
    conditions: tuple[Condition, ...]
    """All must hold."""
    then: Then | None
    """None if it only adds points."""
    points: float = 0.0

    @property
    def passes(self) -> bool:
        """Whether it works in a message's favour."""
        return self.then == "ham" or self.points < 0

    @property
    def withholds(self) -> bool:
        return self.then in ("quarantine", "reject")


class FieldIndex(NamedTuple):
    matching: Callable[[Iterable[str]], set[Any]]
    """From a message's values to the patterns that they match."""
    places: dict[Any, list[int]]
    """Of the rules that are worth trying once a pattern has matched."""


class Rules(tuple[Rule, ...]):
    def __reduce__(self) -> tuple[Any, ...]:
        return Rules, (tuple(self),)  # Each process builds its own index.

    @cached_property
    def fields(self) -> frozenset[str]:
        return frozenset(each.field for rule in self for each in rule.conditions)

    @cached_property
    def by_field(self) -> dict[str, FieldIndex]:
        """Each rule is listed under one condition: that which the fewest others share."""
        conditions = [each for rule in self for each in rule.conditions]
        sharing = Counter((field, each) for field, patterns in conditions for each in patterns)
        patterns = defaultdict(list)
        for field, pattern in sharing:
            patterns[field].append(pattern)
        index = {
            field: FieldIndex((Networks if field == "client" else PatternSet)(own).matching, {})
            for field, own in patterns.items()
        }
        for place, rule in enumerate(self):
            field, rarest = min(
                rule.conditions, key=lambda own: max(sharing[own.field, p] for p in own.patterns)
            )
            for pattern in rarest:
                index[field].places.setdefault(pattern, []).append(place)
        return index


def name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text):
        raise ValueError(
            f"{text!r} cannot stand in a header; write up to 64 of a-z, 0-9, dot, dash and _"
        )
    if text.lower() in OWN_RULES:
        raise ValueError(f"nbmilter writes rule={text.lower()} itself; choose another name")
    if "yes" in text.lower():
        raise ValueError('Sieve takes an X-Spam-Status with "yes" in it for spam; rename the rule')
    return text


def outcome(text: str) -> tuple[Then | None, float]:
    if text.lower() in _DECISIONS:
        return cast(Then, text.lower()), 0.0
    found = re.fullmatch(r"([+-]?) ?(\d*[.,]?\d+)(?: points?)?", text.replace("\u2212", "-"))
    points = float(found[1] + found[2].replace(",", ".")) if found else 0.0
    if not 0 < abs(points) <= _MOST_POINTS:
        raise ValueError(
            f"{text!r} is not known; write {', '.join(_DECISIONS)}, "
            f"or up to {_MOST_POINTS} points, such as +3 or -1.5"
        )
    return None, points


def header_field(text: str) -> str:
    if not re.fullmatch(r"[!-9;-~]{1,200}:?", text) or has_wildcard(text):
        raise ValueError(f"{text!r} is not the name of a header; write X-Mailer, say")
    return HEADER + text.lower().removesuffix(":")


def text_patterns(text: str) -> list[str]:
    if not text:
        raise ValueError('the pattern is missing; give one, such as "*parcel*"')
    if len(text) > LONGEST_PATTERN:
        raise ValueError(f"a pattern has at most {LONGEST_PATTERN} characters; shorten it with *")
    return [text]


def _words(text: str) -> list[str]:
    """Hosts and addresses hold no space or comma, so those part several."""
    words = re.findall(r"[^\s,;]+", text) or [""]
    return [each for word in words for each in text_patterns(word)]


def _attachments(text: str) -> list[str]:
    if re.fullmatch(r"\.\w+", text):
        raise ValueError(f'{text!r} must match the whole name; write "*{text}"')
    is_list = re.fullmatch(r"\*\.[\w.*?]+([\s,;]+\*\.[\w.*?]+)+", text)
    return _words(text) if is_list else text_patterns(text)


def _hosts(text: str) -> list[str]:
    if "/" in text or "@" in text:
        raise ValueError(f'{text!r} is more than a host; write example.org or "*.example.org"')
    return _words(text)


def _lists(text: str) -> list[str]:
    in_brackets = re.search(r"<([^<>]+)>$", text)
    return _words(in_brackets[1] if in_brackets else text)


def _addresses(text: str, *, has_subdomains: bool = False) -> list[str]:
    """A domain stands for its addresses, as in the allow and block lists."""
    patterns = []
    for word in _words(text):
        if has_wildcard(word) and (len(_words(text)) == 1 or re.search("[@.]", word)):
            patterns.append(f"*{word}" if word.startswith("@") else word.strip("<>"))
        elif word == "<>":
            patterns.append("")
        elif not re.search("[@.]", word):
            raise ValueError(
                f"{text!r} is not an address or a domain; "
                'to match a name, write header: {From: "*name*"}'
            )
        elif "@" in (listed := values.address_or_domain(word)):
            patterns.append(listed)
        else:
            patterns += [f"*@{listed}", *[f"*@*.{listed}"] * has_subdomains]
    return patterns


READERS: dict[str, Callable[[str], list[Any]]] = {
    "from": lambda text: _addresses(text, has_subdomains=True),
    "sender": _addresses,
    "recipient": _addresses,
    "client": lambda text: list(map(values.network, _words(text))),
    "list": _lists,
    "subject": text_patterns,
    "link": _hosts,
    "attachment": _attachments,
}
"""Each condition but `header`, and how an entry of it becomes patterns."""
