"""The model that serves until a site has taught its own: hashed counts, and no text."""

from pathlib import Path

import numpy as np

from nbmilter.classifiers.protocol import Arrays

STARTER_REVISION = 1
STARTER_PATH = Path(__file__).with_name("starter.npz")


def load_starter() -> Arrays:
    """Fresh, writable arrays for `WeightedBayes.restore(DEFAULT_FEATURES, ...)`."""
    with np.load(STARTER_PATH) as stored:
        return {name: stored[name] for name in stored.files}
