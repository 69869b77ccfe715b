"""Sorted arrays of numbers, searched for one number at a time. `bisect` beats NumPy at that."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def for_bisect(numbers: NDArray[np.int64]) -> Sequence[int]:
    """A view whose items are plain integers."""
    return numbers.data.cast("B").cast("q") if len(numbers) else ()
