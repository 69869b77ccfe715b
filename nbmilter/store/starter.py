"""The model that serves until a site has taught its own: hashed counts, and no text.

scripts/build_starter.py makes the file. It lists only the slots in use, so it loads quickly.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.protocol import Arrays
from nbmilter.classifiers.weighted import arrays_of

STARTER_REVISION = 2
"""Raise it whenever the file is rebuilt."""
STARTER_PATH = Path(__file__).with_name("starter.npy")

_RECORD = np.dtype([("slot", "<u4"), ("counts", "<u2", 2)])
MAX_COUNT = 2**16 - 1
MAX_SLOTS = 2_000_000 // _RECORD.itemsize - 100


def load_starter(share: float = 1) -> Arrays:
    """Fresh, writable arrays for `WeightedBayes.restore(DEFAULT_FEATURES, ...)`."""
    records = np.load(STARTER_PATH)
    return arrays_of(records["slot"].astype(np.intp), records["counts"].astype(np.int32), share)


def save_starter(slots: NDArray[np.intp], pairs: NDArray[np.int32]) -> None:
    """At most MAX_SLOTS slots, each with its ham and spam counts of at most MAX_COUNT."""
    records = np.empty(len(slots), _RECORD)
    records["slot"], records["counts"] = slots, pairs
    np.save(STARTER_PATH, records)
