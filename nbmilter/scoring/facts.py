"""What a model remembers of senders, messages and users: how often each fact was noted.

A fact is a subject and a detail, both text, and is kept as one number made of their hashes. So no
address can be read from a model, and taking a lesson back is exact.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from nbmilter.scoring.tally import BITS, Tally

Fact = tuple[str, str]

_DETAIL_BITS = 22


class Facts(Tally):
    def note(self, facts: Iterable[Fact], by: int) -> None:
        self.add([_number(*each) for each in facts], by)

    def times(self, subject: str, detail: str = "") -> int:
        return self.count(_number(subject, detail))

    def replace(self, subject: str, details: Iterable[str]) -> None:
        """These become all that is known of the subject."""
        low = _hash(subject, BITS - _DETAIL_BITS) << _DETAIL_BITS
        self.add(self.between(low, low + 2**_DETAIL_BITS), -1)
        self.note(((subject, each) for each in details), +1)

    def likely(self, subjects: Sequence[str]) -> list[str]:
        """Those of many subjects of which something may be known."""
        hashes = np.array([_hash(each, BITS - _DETAIL_BITS) for each in subjects], np.int64)
        return [subjects[at] for at in self.occupied(hashes << _DETAIL_BITS, 2**_DETAIL_BITS)]


def _number(subject: str, detail: str) -> int:
    return _hash(subject, BITS - _DETAIL_BITS) << _DETAIL_BITS | _hash(detail, _DETAIL_BITS)


def _hash(text: str, bits: int) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace")) >> 64 - bits
