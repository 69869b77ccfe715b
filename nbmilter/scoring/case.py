"""What a step of scoring is given, and what it gives back."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from nbmilter.message.document import Message, Sender
from nbmilter.scoring.facts import Facts, Multiset

Recall = Callable[[Sequence[str]], Mapping[str, float]]
"""Those of some facts of outbound mail that are on record, each with its age in seconds."""


def no_recall(_facts: Sequence[str]) -> Mapping[str, float]:
    return {}


class Recipient(NamedTuple):
    """For whom a message is scored. With no logins, that is the site."""

    logins: tuple[str, ...] = ()
    """Those who read this mailbox, and whose votes count."""
    addresses: tuple[str, ...] = ()
    """Those whose outbound mail vouches for a sender."""


class Case(NamedTuple):
    message: Message
    facts: Facts
    reports: Multiset
    recipient: Recipient = Recipient()
    own: frozenset[str] = frozenset()
    """The organisations of `authentication.own_domains`."""
    checks_identity: bool = False
    """False for outbound mail, and at a site without `authentication`."""
    recall: Recall = no_recall

    @property
    def sender(self) -> Sender:
        return self.message.sender


class Finding(NamedTuple):
    name: str
    sentence: str
    strength: Literal["sign", "proof", "order"]
    weight: float
    """In log-odds, and positive for spam. That of proof or an order is as large as it must be."""
    is_warning: bool = False
    """The sender may not be who they seem. Such mail is at least unsure."""


Step = Callable[[Case], Iterable[Finding]]


def sign(name: str, sentence: str, weight: float, *, is_warning: bool = False) -> Finding:
    return Finding(name, sentence, "sign", weight, is_warning)


def proof(name: str, sentence: str, *, is_spam: bool, is_warning: bool = False) -> Finding:
    return Finding(name, sentence, "proof", math.inf if is_spam else -math.inf, is_warning)


def order(name: str, sentence: str, *, is_spam: bool) -> Finding:
    return Finding(name, sentence, "order", math.inf if is_spam else -math.inf)


def label(is_spam: bool | None) -> str:
    return "spam" if is_spam else "ham"
