"""The users' votes that were undone, rolled back or forgotten.

Their mail still lies where it was filed, and the ledger knows only what a run has taught, not what
came through Sieve or `spamc`. Without this, the next run would cast such votes again.
"""

import functools
from collections import defaultdict

from nbmilter.config.schema import Config
from nbmilter.learning.teaching import lesson_identities
from nbmilter.policy import user_key
from nbmilter.scanner import site_of
from nbmilter.store.journal import Journal
from nbmilter.store.records import Vote, voter_name

_TAKING_BACK = ("undo", "rollback", "forget")


class TakenBack:
    def __init__(self, config: Config, journal: Journal) -> None:
        self._config = config
        self._journal = journal

    def includes(self, user: str, raw: bytes, is_spam: bool) -> bool:
        """The other label for the same message is a new vote, and counts."""
        theirs = self._by_voter.get(voter_name("user", user_key(self._config, user)))
        if not theirs:
            return False
        identities = lesson_identities(raw, site_of(self._config))
        vote = next((theirs[each] for each in identities if each in theirs), None)
        if vote is None or vote.is_spam == is_spam:
            return False
        earlier = {past.is_spam for past in self._journal.votes.past(vote.key)[1:]}
        return is_spam in earlier or not earlier  # Pruning drops the vote that was taken back.

    @functools.cached_property
    def _by_voter(self) -> dict[str, dict[bytes, Vote]]:
        kinds = {version.number: version.kind for version in self._journal.versions()}
        by_voter: dict[str, dict[bytes, Vote]] = defaultdict(dict)
        for vote in self._journal.votes.current():
            # Once its version is pruned, a vote shows only that it was withdrawn.
            kind = kinds.get(vote.version, "undo" if vote.is_spam is None else "learn")
            if vote.teacher == "user" and kind in _TAKING_BACK and not vote.expired:
                by_voter[vote.name][vote.identity] = vote
        return by_voter
