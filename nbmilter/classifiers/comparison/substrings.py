"""Substrings as features: select them from training mail, and find them in a message.

Both selections start from the groups that occur from l to h times. `adaptation` (Onoe, Okabe,
Umemura and Abe) keeps those that tend to recur within a message. `conditional` (Zhang and Lee)
keeps those that their shorter parts do not predict.
"""

import re
from collections.abc import Sequence

import numpy as np
from ahocorasick_rs import AhoCorasick, Implementation
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.suffix_groups import Chosen, SuffixGroups
from nbmilter.config.schema import SubstringSettings
from nbmilter.message.document import Document

_CHARACTERS_READ = {
    "headers": 1000,
    "received": 300,
    "subject": 200,
    "text": 1800,
    "html": 300,
    "links": 200,
    "parts": 100,
}
_LETTERS_AND_DIGITS = re.compile(r"[^\W_]+")
_ASCII_TO_PLAIN = bytes(byte if chr(byte).isalnum() else ord(" ") for byte in range(256)).lower()


def plain(text: str) -> str:
    """Lower case, with one space for each run of punctuation and white space."""
    if text.isascii():
        return b" ".join(text.encode().translate(_ASCII_TO_PLAIN).split()).decode()
    return " ".join(_LETTERS_AND_DIGITS.findall(text.lower()))


def searchable_fields(document: Document) -> dict[str, str]:
    return {name: plain(getattr(document, name)[:cap]) for name, cap in _CHARACTERS_READ.items()}


def searchable_text(document: Document) -> str:
    return " ".join(filter(None, searchable_fields(document).values()))


def select(texts: Sequence[str], methods: Sequence[str], settings: SubstringSettings) -> list[str]:
    """The substrings that any of the methods keeps, the most frequent first."""
    least, limit = frequency_range(texts, settings)
    groups = SuffixGroups(texts, least)
    candidates = np.flatnonzero(groups.frequency < limit)
    is_kept = np.zeros(len(candidates), dtype=bool)
    if "adaptation" in methods:
        is_kept |= groups.adaptation(candidates) >= settings.min_adaptation
    if "conditional" in methods:
        is_kept |= passes_conditional(groups, candidates, settings)
    kept = candidates[is_kept]
    return groups.representatives(kept[np.argsort(-groups.frequency[kept], kind="stable")])


def frequency_range(texts: Sequence[str], settings: SubstringSettings) -> tuple[int, int]:
    """l and h. Left on auto, they keep the cost of matching about the same on any training set."""
    least = settings.min_frequency or max(5, sum(map(len, texts)) // 30_000)
    return least, settings.max_frequency or max(150, len(texts) // 3, 4 * least)


def passes_conditional(
    groups: SuffixGroups, chosen: Chosen, settings: SubstringSettings
) -> NDArray[np.bool_]:
    return (
        (groups.branching(chosen) >= settings.min_branching)
        & (groups.given_parent(chosen) < settings.max_right)
        & (groups.given_suffix(chosen) < settings.max_left)
    )


class SubstringMatcher:
    """Counts every occurrence, overlapping ones too, in one Aho-Corasick pass."""

    def __init__(self, substrings: Sequence[str]) -> None:
        self._number_of = {substring: number for number, substring in enumerate(substrings)}
        # With stored patterns a match allocates nothing, and there are thousands per message.
        self._automaton = AhoCorasick(
            substrings, store_patterns=True, implementation=Implementation.ContiguousNFA
        )

    def count(self, text: str) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The numbers of the substrings found, and how often each was."""
        found = self._automaton.find_matches_as_strings(text, overlapping=True)
        numbers = np.fromiter(map(self._number_of.__getitem__, found), np.intp, len(found))
        return np.unique(numbers, return_counts=True)
