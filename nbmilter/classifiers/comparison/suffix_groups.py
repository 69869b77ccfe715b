"""The frequent substrings of a set of texts, in groups, from one suffix array.

Substrings that start at the same places form a group: one node of the suffix tree, or one LCP
interval of the suffix array. No substring crosses from one text into the next. The array is over
characters, not bytes, so none is ever split.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydivsufsort import divsufsort, kasai

Integers = NDArray[np.int64]
Chosen = NDArray[np.intp]
"""Positions in the list of groups."""

_END = "\0"


class SuffixGroups:
    """Every group that occurs `min_frequency` (at least 2) times or more. Texts hold no NUL."""

    def __init__(self, texts: Sequence[str], min_frequency: int) -> None:
        self._text = _END.join(texts) + _END
        self._lengths = np.array([len(text) + 1 for text in texts] or [1], dtype=np.int32)
        self._characters = len(self._text) - len(self._lengths)
        symbols = _dense_symbols(self._text)
        self._suffixes = divsufsort(symbols)
        text_ends = np.repeat(np.cumsum(self._lengths, dtype=np.int32) - 1, self._lengths)
        self._room = text_ends[self._suffixes] - self._suffixes
        """For each suffix, the characters left in its text."""
        self._shared = np.minimum(kasai(symbols, self._suffixes), self._room)
        """For each suffix, the characters that it has in common with the next one."""

        nodes = _frequent_nodes(self._shared, min_frequency)
        self._first: Integers = nodes[:, 0]
        self.frequency: Integers = nodes[:, 1]
        self._longest: Integers = nodes[:, 2]
        self._parent: Integers = nodes[:, 3]

    def representatives(self, chosen: Chosen) -> list[str]:
        """The shortest member of each group."""
        starts = self._suffixes[self._first[chosen]]
        ends = starts + self._of_parent(self._longest, chosen, root=0) + 1
        return [self._text[start:end] for start, end in zip(starts, ends, strict=True)]

    def adaptation(self, chosen: Chosen) -> NDArray[np.float64]:
        """df2 / df: of the texts that hold the group, the share that hold it twice."""
        previous = self._previous_in_same_text()
        before_previous = np.where(previous < 0, -1, previous[previous])
        shares = []
        groups = zip(self._first[chosen].tolist(), self.frequency[chosen].tolist(), strict=True)
        for first, frequency in groups:
            # A text with n occurrences has n - 1 that are not its first, n - 2 not its second.
            past_first = np.count_nonzero(previous[first : first + frequency] >= first)
            past_second = np.count_nonzero(before_previous[first : first + frequency] >= first)
            shares.append((past_first - past_second) / (frequency - past_first))
        return np.array(shares, dtype=np.float64)

    def branching(self, chosen: Chosen) -> Integers:
        """How many different characters follow the group's longest member."""
        first, longest = self._first[chosen], self._longest[chosen]
        last = first + self.frequency[chosen] - 1
        # Where two neighbours part and the later one goes on, a new next character begins.
        partings = np.flatnonzero(self._room[1:] > self._shared[:-1])
        keys = self._key(self._shared[partings], partings)
        keys.sort()
        later = keys.searchsorted(self._key(longest, last))
        later -= keys.searchsorted(self._key(longest, first))
        return np.asarray(later + (self._room[first] > longest))

    def given_parent(self, chosen: Chosen) -> NDArray[np.float64]:
        """P(group | S), where S is the longest string that the group extends to the right."""
        parents = self._of_parent(self.frequency, chosen, root=self._characters)
        return self.frequency[chosen] / parents

    def given_suffix(self, chosen: Chosen) -> NDArray[np.float64]:
        """P(group | S), where S is the longest member less its first character."""
        rank = np.empty_like(self._suffixes)
        rank[self._suffixes] = np.arange(len(rank), dtype=rank.dtype)
        inside_link = rank[self._suffixes[self._first[chosen]] + 1]
        link_length = self._longest[chosen] - 1
        keys = self._key(self._longest, self._first)
        order = keys.argsort()
        links = order[keys[order].searchsorted(self._key(link_length, inside_link), "right") - 1]
        link_frequency = np.where(link_length == 0, self._characters, self.frequency[links])
        return self.frequency[chosen] / link_frequency

    def _key(self, length: NDArray[np.integer], rank: NDArray[np.integer]) -> Integers:
        """Sorts by length, then by place in the suffix array."""
        return length.astype(np.int64) * len(self._suffixes) + rank

    def _of_parent(self, values: Integers, chosen: Chosen, root: int) -> Integers:
        parents = self._parent[chosen]
        return np.where(parents < 0, root, values[parents])

    def _previous_in_same_text(self) -> NDArray[np.int32]:
        """For each suffix, the rank of the nearest earlier one from its text, or -1."""
        count = len(self._lengths)
        numbers = np.arange(count, dtype=np.min_scalar_type(count))
        by_text = np.repeat(numbers, self._lengths)[self._suffixes].argsort(kind="stable")
        previous = np.empty(len(by_text), dtype=np.int32)
        previous[by_text[1:]] = by_text[:-1]
        previous[by_text[np.cumsum(self._lengths) - self._lengths]] = -1
        return previous


def _dense_symbols(text: str) -> NDArray[np.unsignedinteger]:
    """The characters, renumbered in order into the narrowest type: sorting costs per byte."""
    points = np.frombuffer(text.encode("utf-32-le"), dtype="<u4")
    is_used = np.zeros(points.max() + 1, dtype=bool)
    is_used[points] = True
    numbers = np.cumsum(is_used) - 1
    symbols: NDArray[np.unsignedinteger] = numbers.astype(np.min_scalar_type(numbers[-1]))[points]
    return symbols


def _frequent_nodes(shared: NDArray[np.int32], min_frequency: int) -> Integers:
    """Rows of (first suffix, frequency, longest member, parent's row or -1)."""
    # What `min_frequency` suffixes in a row have in common changes only at the edge of a frequent
    # node, so the loop takes about one step per such node instead of one per character.
    depths = _window_minima(shared, min_frequency - 1)
    edges = np.flatnonzero(np.diff(depths, prepend=0))
    nodes: list[list[int]] = []
    path: list[int] = []
    for edge, depth in zip(edges.tolist(), depths[edges].tolist(), strict=True):
        first, child = edge, None
        while path and nodes[path[-1]][2] > depth:
            child = nodes[path.pop()]
            first = child[0]
            child[1] = edge - first + min_frequency - 1
        if depth > (nodes[path[-1]][2] if path else 0):
            if child:
                child[3] = len(nodes)
            nodes.append([first, 0, depth, path[-1] if path else -1])
            path.append(len(nodes) - 1)
    return np.array(nodes, dtype=np.int64).reshape(-1, 4)


def _window_minima(values: NDArray[np.int32], width: int) -> NDArray[np.int32]:
    covered = 1
    while covered < width and len(values):
        step = min(covered, width - covered)
        values = np.minimum(values[:-step], values[step:])
        covered += step
    return values
