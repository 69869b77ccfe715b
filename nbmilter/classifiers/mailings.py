"""Who has reported a mailing, so that its further copies are known whatever their score.

Reports are one sorted array, with a number for each hash of each report's sketch. From the top,
its bits hold the hash, the report, the size of its sketch, the teacher, and what they said.
"""

import zlib
from collections import Counter
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from nbmilter.features.sketch import Sketch

Saying = Literal["ham", "spam", "the admin's spam"]

_SAYINGS: tuple[Saying, ...] = get_args(Saying)
_TEACHER_AT, _SIZE_AT, _REPORT_AT, _HASH_AT = 2, 17, 23, 37
_HASH_MASK = 2 ** (63 - _HASH_AT) - 1
_SHARED_BY_COPIES = 0.75
_MOST_REPORTS_READ = 200
"""For each hash. One that more reports have is from a footer, and tells no mailing apart."""
ENOUGH_REPORTERS = 3


class Reporters(NamedTuple):
    """The teachers who reported copies, each as a number."""

    spam: frozenset[int] = frozenset()
    ham: frozenset[int] = frozenset()
    has_admin: bool = False

    @property
    def are_enough(self) -> bool:
        """Whether they outweigh a model that is sure of ham."""
        return self.has_admin or len(self.spam) >= ENOUGH_REPORTERS


def teacher_number(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace")) % (1 << _SIZE_AT - _TEACHER_AT)


def report_numbers(sketch: Sketch, identity: bytes, name: str, saying: Saying) -> list[int]:
    report = int.from_bytes(identity[:2]) % 2 ** (_HASH_AT - _REPORT_AT)
    tag = report << _REPORT_AT | len(sketch) << _SIZE_AT | teacher_number(name) << _TEACHER_AT
    tag |= _SAYINGS.index(saying)
    return [(each & _HASH_MASK) << _HASH_AT | tag for each in sketch.tolist()]


def reporters_of(sketch: Sketch, reports: NDArray[np.int64]) -> Reporters:
    lowest = (sketch & _HASH_MASK).astype(np.int64) << _HASH_AT
    starts, ends = reports.searchsorted(lowest), reports.searchsorted(lowest + (2**_HASH_AT - 1))
    if np.count_nonzero(ends - starts) <= _SHARED_BY_COPIES * len(sketch) - 1:
        return Reporters()
    shared: Counter[int] = Counter()
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        shared.update((reports[start:end][:_MOST_REPORTS_READ] % 2**_HASH_AT).tolist())
    teachers: dict[Saying, set[int]] = {saying: set() for saying in _SAYINGS}
    for tag, count in shared.items():
        size = tag % 2**_REPORT_AT >> _SIZE_AT
        if count >= _SHARED_BY_COPIES * max(size, len(sketch)):
            teachers[_SAYINGS[tag % 2**_TEACHER_AT]].add(tag % 2**_SIZE_AT >> _TEACHER_AT)
    admin = teachers["the admin's spam"]
    return Reporters(frozenset(teachers["spam"] | admin), frozenset(teachers["ham"]), bool(admin))
