"""The journal's record of who has been erased, which keeps a backup or a cluster from undoing it.

It names nobody. It holds digests of the user's names, which can only confirm a guess.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from nbmilter.message.addresses import plain_address
from nbmilter.store.journal import Journal
from nbmilter.store.records import PEOPLE, Text, Vote

_ADDRESS = re.compile(r"(?<![\w.+=-])[\w.+=-]++@[\w-]++(?:\.[\w-]++)*+")


def name_digest(name: str) -> int:
    digest = hashlib.blake2b(name.casefold().encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


class Erasure(NamedTuple):
    time: float
    """What comes later under the same name is someone else's, or new."""
    names: frozenset[int]
    is_done: bool = False
    is_shared: bool = False
    """Whether the cluster's stream has it."""

    def covers(self, vote: Vote, packed: bytes | None) -> bool:
        """The user's own votes, and those that the filter cast on their mail by itself."""
        if vote.taught > self.time:
            return False
        if vote.teacher in PEOPLE:
            return vote.teacher == "user" and name_digest(vote.name) in self.names
        return packed is not None and self.is_named_in(Text(packed))

    def covers_stored(self, journal: Journal, vote: Vote) -> bool:
        has_text_to_read = vote.teacher not in PEOPLE and vote.document is not None
        return self.covers(vote, journal.packed_document(vote) if has_text_to_read else None)

    def is_named_in(self, text: Text) -> bool:
        header = f"{text.document.headers}\n{text.document.received}".lower()
        addresses = {
            form for each in _ADDRESS.findall(header) for form in (each, plain_address(each))
        }
        return not self.names.isdisjoint(map(name_digest, addresses))

    def to_json(self) -> list[Any]:
        return [self.time, sorted(self.names)]


def erasure_from_json(stored: Any) -> Erasure:
    """Raises ValueError or TypeError if it is malformed."""
    time, names = stored
    return Erasure(float(time), frozenset(map(int, names)))


def erasures(journal: Journal) -> list[Erasure]:
    return [
        erasure_from_json(order)._replace(is_done=is_done, is_shared=is_shared)
        for order, is_done, is_shared in json.loads(journal.fact("erasures", "[]"))
    ]


def note_erasures(journal: Journal, changed: Iterable[Erasure], **flags: Any) -> None:
    """Add those that are new, and set these flags on each. Call it inside `writing()`."""
    known = {each[:2]: each for each in erasures(journal)}
    for each in changed:
        known[each[:2]] = known.get(each[:2], each)._replace(**flags)
    stored = [(each.to_json(), each.is_done, each.is_shared) for each in known.values()]
    journal.set_fact("erasures", json.dumps(stored))


def spoil_stream(journal: Journal) -> None:
    """The cluster's stream holds something erased, and must be replaced."""
    journal.set_fact("stream_is_spoilt", 1)
