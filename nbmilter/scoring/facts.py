"""What a model remembers of senders, messages and users: how often each fact was noted.

A fact is a subject and a detail, both text, and is kept as one number made of their hashes. So no
address can be read from a model, and taking a lesson back is exact.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from nbmilter.scoring.tally import BITS, Tally

Fact = tuple[str, str]

_DETAILS = 2**22
_SUBJECT = 2**BITS - _DETAILS
"""The bits of a number that its subject gives."""


class Facts(Tally):
    def note(self, facts: Iterable[Fact], by: int) -> None:
        self.add([_number(*each) for each in facts], by)

    def times(self, subject: str, detail: str = "") -> int:
        return self.count(_number(subject, detail))

    def replace(self, subject: str, details: Iterable[str]) -> None:
        """These become all that is known of the subject."""
        low = _number(subject, "")
        self.add(self.between(low, low + _DETAILS), -1)
        self.note(((subject, each) for each in details), +1)

    def likely(self, subjects: Sequence[str]) -> list[str]:
        """Those of many subjects, none with a line break, of which something may be known."""
        lines = "\n".join(subjects).encode(errors="replace").splitlines()
        lows = np.fromiter(map(xxh3_64_intdigest, lines), np.uint64).view(np.int64) & _SUBJECT
        return [subjects[at] for at in self.occupied(lows, _DETAILS)]


def _number(subject: str, detail: str) -> int:
    low: int = xxh3_64_intdigest(subject.encode(errors="replace")) & _SUBJECT
    return low + xxh3_64_intdigest(detail.encode(errors="replace")) % _DETAILS if detail else low
