"""Takes back what the filter taught itself about a sender, once people say that it was wrong.

A campaign that slips through is self-taught as ham. Each copy makes the next look safer, until the
model doubts the very reports that would end it. Tagged ham can feed on itself in the same way.
"""

from collections import defaultdict

from nbmilter.learning import voting
from nbmilter.store.journal import Journal
from nbmilter.store.records import Vote

_OVERRULED_SHARE = 0.1
"""Of a sender's self-taught lessons. Careless filing accounts for far fewer."""


class OverruledSenders:
    """The journal has no index by sender. This keeps one, and fills it only when it is needed."""

    def __init__(self) -> None:
        self._considered: int | None = None
        self._indexed = self._size = 0
        self._positions: defaultdict[tuple[str, bool | None], list[int]] = defaultdict(list)

    def consider(self, journal: Journal) -> int:
        """Act on the votes since the last call. Returns how many lessons were taken back."""
        head = journal.head().vote
        since = head if self._considered is None else self._considered
        with journal.reading():
            overruled = journal.votes.self_taught_overruled_since(since)
            senders = {_sender(journal, vote) for vote in overruled}
            if senders:
                self._extend_index(journal)
        withdrawn = self._withdraw(journal, senders) if senders else 0
        self._considered = head
        return withdrawn

    def _extend_index(self, journal: Journal) -> None:
        votes, head = journal.votes, journal.head().vote
        standing = votes.count_automatic(True) + votes.count_automatic(False)
        if self._size > 2 * standing or self._indexed > head:  # Mostly stale, or another journal's.
            self._positions.clear()
            self._indexed = self._size = 0
        for position, vote in votes.self_taught_since(self._indexed):
            self._positions[_sender(journal, vote)].append(position)
            self._indexed, self._size = position, self._size + 1

    def _withdraw(self, journal: Journal, senders: set[tuple[str, bool | None]]) -> int:
        with journal.writing():
            mistaken: list[Vote] = []
            for address, is_spam in senders:
                positions = self._positions[address, is_spam] if address else []
                standing, overruled = journal.votes.count_self_taught(positions)
                if overruled >= _OVERRULED_SHARE * standing:
                    mistaken += journal.votes.self_taught_unopposed(positions)
            if mistaken:
                version = journal.auto_version()
                voting.cast(journal, [vote.withdrawn(version) for vote in mistaken], version)
        return len(mistaken)


def _sender(journal: Journal, vote: Vote) -> tuple[str, bool | None]:
    return journal.text(vote).sender.address, vote.is_spam
