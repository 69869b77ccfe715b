"""A document's features in the forms that the weighted classifier scores and counts.

None of it depends on the model, so other cores can do it ahead of the one that learns.
"""

import numpy as np

from nbmilter.classifiers.groups import (
    PASSAGE_BITS,
    PASSAGE_STARTS,
    SLOT_BITS,
    Features,
    Keys,
    first_of_each,
)
from nbmilter.classifiers.words import Positions
from nbmilter.message.document import Document

_SLOT_BITS = np.uint32(SLOT_BITS)
_END_OF_PASSAGES = PASSAGE_STARTS[-1]


class HashedDocument(Document):
    kinds: tuple[str, ...]
    keys: Keys
    """As from `distinct`."""
    slots: Keys
    """Each once and in order, above the first passage that has it."""


def hashed(document: Document, kinds: tuple[str, ...]) -> HashedDocument:
    if isinstance(document, HashedDocument) and document.kinds == kinds:
        return document
    result = HashedDocument(*document)
    result.kinds, (result.keys, _) = kinds, distinct(Features(document, kinds).keys)
    slots = result.keys << PASSAGE_BITS | result.keys >> _SLOT_BITS
    slots.sort()
    result.slots = slots.take(first_of_each(slots >> PASSAGE_BITS))
    return result


def distinct(keys: Keys) -> tuple[Keys, Positions]:
    """Each passage's features once, in order, and where in the sorted keys each comes first."""
    ordered = keys.copy()
    ordered.sort()
    firsts = first_of_each(ordered[: ordered.searchsorted(_END_OF_PASSAGES)])
    return ordered.take(firsts), firsts
