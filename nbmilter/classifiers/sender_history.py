"""How much spam and ham has come from a From address, and from its domain.

The counts are one sorted array with a number for each lesson and name, so no two senders share a
count as two features can share a slot.
"""

import re
from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from nbmilter.classifiers.protocol import Evidence
from nbmilter.classifiers.searching import for_bisect
from nbmilter.mail.document import Document
from nbmilter.mail.domains import is_mailbox_provider, organisation

_MOST_LOG_ODDS = (4.5, 1.5)
"""Of the address, and of its domain."""
_IMAGINED_LESSONS = 0.5
_ADDRESS = re.compile(r"[^\s<>()\",;:@]+@[\w.-]+")


class Record(NamedTuple):
    name: str
    ham: int
    spam: int
    log_odds: float

    def as_evidence(self) -> Evidence:
        sentence = f"{self.name} is known from {self.ham} ham and {self.spam} spam"
        return Evidence("sender", sentence, self.log_odds)


def sender_names(document: Document) -> list[str]:
    """The address, and then its domain, unless strangers share that."""
    _, found, rest = f"\n{document.headers.lower()}".partition("\nfrom:")
    # A display name may hold another address, as a decoy.
    address = _ADDRESS.search(rest.partition("\n")[0].rpartition("<")[2]) if found else None
    if address is None:
        return []
    domain = address[0].partition("@")[2]
    return [address[0]] if is_mailbox_provider(domain) else [address[0], organisation(domain)]


class SenderHistory:
    def __init__(self, numbers: NDArray[np.int64]) -> None:
        """`numbers` is never written to."""
        self._numbers = numbers
        self._searched = for_bisect(numbers)
        self._changes: Counter[int] = Counter()

    def records(self, names: list[str]) -> list[Record]:
        """Of the names that have any."""
        found = []
        for name, most in zip(names, _MOST_LOG_ODDS, strict=False):
            key = _key(name)
            first = bisect_left(self._searched, key)
            middle = bisect_left(self._searched, key + 1, first)
            last = bisect_left(self._searched, key + 2, middle)
            ham = middle - first + self._changes.get(key, 0)
            spam = last - middle + self._changes.get(key + 1, 0)
            if ham or spam:
                log_odds = most * (spam - ham) / (spam + ham + _IMAGINED_LESSONS)
                found.append(Record(name, ham, spam, log_odds))
        return found

    def count(self, names: list[str], is_spam: bool, by: int) -> None:
        for name in names:
            self._changes[_key(name) + is_spam] += by

    def changes(self) -> tuple[list[int], list[int]]:
        """The numbers added, and those removed."""
        return list(self._changes.elements()), list((-self._changes).elements())

    def array(self) -> NDArray[np.int64]:
        if not self._changes:
            return self._numbers
        counts = Counter(self._numbers.tolist())
        counts.update(self._changes)
        return np.sort(np.fromiter(counts.elements(), np.int64))


def _key(name: str) -> int:
    """For ham. The next number is for spam."""
    return xxhash.xxh3_64_intdigest(name.encode(errors="replace")) >> 3 << 1
