"""A few hashes that the copies of a mailing share, whoever they were sent to."""

import numpy as np
from numpy.typing import NDArray

from nbmilter.features.hashing import hash_words
from nbmilter.mail.document import Document

SKETCH_SIZE = 32
_FEWEST_PAIRS = 6
_CHARACTERS_READ = 2000
_IS_DIGIT = bytes(byte in b"0123456789" for byte in range(256))
_MIXER = np.uint32(0x9E3779B1)

Sketch = NDArray[np.uint32]


def sketch_of(document: Document) -> Sketch:
    """The least hashes of pairs of words (Broder, 1997). Empty if there is too little to tell.

    Words with a digit are left out: they are reference numbers, dates and tracking codes.
    """
    content = f"{document.subject}\n{document.text[:_CHARACTERS_READ]}".encode()
    starts, words = hash_words(content)
    if len(words) <= _FEWEST_PAIRS:
        return words[:0]
    is_digit = np.frombuffer(content.translate(_IS_DIGIT), np.bool_)
    words = words[~np.logical_or.reduceat(is_digit, starts)]
    pairs: Sketch = (words[:-1] * _MIXER + words[1:]) * _MIXER
    pairs.sort()
    distinct: Sketch = pairs[:-1][pairs[:-1] != pairs[1:]][:SKETCH_SIZE]
    return distinct if len(distinct) >= _FEWEST_PAIRS else distinct[:0]
