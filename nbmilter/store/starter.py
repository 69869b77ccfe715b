"""The model that serves until a site has taught its own: hashed counts, and no text.

scripts/build_starter.py makes the file. It lists only the slots in use, so it loads quickly.
"""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.protocol import Arrays
from nbmilter.classifiers.weighted import arrays_of, influence_steps

STARTER_REVISION = 2
"""Raise it whenever the file is rebuilt."""
STARTER_PATH = Path(__file__).with_name("starter.npy")

_RECORD = np.dtype([("slot", "<u4"), ("counts", "<u2", 2)])
_SPAM_PER_HAM = 2
_CAUTION = 1.15
_LEAN = -0.3
"""Log-odds. Mail of which the starter knows nothing is ham."""
_INFLUENCE = {"subject": 0.4}
"""Subjects have changed most since its mail was written."""
MAX_COUNT = 2**16 - 1
MAX_SLOTS = 2_000_000 // _RECORD.itemsize - 100


def load_starter() -> Arrays:
    """Fresh, writable arrays for `WeightedBayes.restore(DEFAULT_FEATURES, ...)`."""
    records = np.load(STARTER_PATH)
    arrays = arrays_of(records["slot"].astype(np.intp), records["counts"].astype(np.int32))
    return arrays | {"lean": np.array([_LEAN]), "influence_steps": influence_steps(_INFLUENCE)}


def caution(spam_lessons: int, ham_lessons: int) -> float:
    """The log-odds to take off every score while the starter serves.

    Spam taught without ham makes all that the site's mail shares look like spam, its language for
    one. That error grows as the logarithm of the imbalance.
    """
    return _CAUTION * math.log(max(1, spam_lessons / (_SPAM_PER_HAM * ham_lessons + 1)))


def save_starter(slots: NDArray[np.intp], pairs: NDArray[np.int32]) -> None:
    """At most MAX_SLOTS slots, each with its ham and spam counts of at most MAX_COUNT."""
    records = np.empty(len(slots), _RECORD)
    records["slot"], records["counts"] = slots, pairs
    np.save(STARTER_PATH, records)
