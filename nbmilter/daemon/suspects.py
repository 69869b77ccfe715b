"""Remembers the messages that workers died of, so that their retries are delivered unscored."""

import re

import xxhash

_MOST_REMEMBERED = 1000
_header_end = re.compile(rb"\n\r?\n").search
_STABLE_FIELDS = (b"\nFrom:", b"\nSubject:")


def fingerprint(raw: bytes) -> int:
    """The same on every retry, though each has new trace fields. Never 0, and exact as a float."""
    body_at = found.end() if (found := _header_end(raw)) else len(raw)
    digest = xxhash.xxh3_64(memoryview(raw)[body_at:])
    for name in _STABLE_FIELDS:
        if (start := raw.find(name, 0, body_at)) >= 0:
            digest.update(raw[start : raw.find(b"\n", start + 1)])
    return digest.intdigest() >> 12 | 1


class Suspects:
    def __init__(self) -> None:
        self._is_harmful: dict[int, bool] = {}

    def accuse(self, message: int, *, may_be_chance: bool) -> None:
        """What may be chance must happen twice, or any `kill -9` would let a spam through."""
        is_repeat = self._is_harmful.pop(message, None) is not None
        self._is_harmful[message] = is_repeat or not may_be_chance
        if len(self._is_harmful) > _MOST_REMEMBERED:
            del self._is_harmful[next(iter(self._is_harmful))]

    @property
    def harmful(self) -> frozenset[int]:
        return frozenset(message for message, is_harmful in self._is_harmful.items() if is_harmful)
