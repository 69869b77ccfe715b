"""Writes a worker's lessons to the journal, off the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from nbmilter.daemon.link import Parent
from nbmilter.daemon.writers import CorrespondentWriter, DeferredWriter
from nbmilter.learning.automatic import AutomaticVote, automatic_vote, record_automatic
from nbmilter.learning.teaching import (
    Submission,
    as_voter,
    lesson_identities,
    record_corrections,
    record_forgetting,
)
from nbmilter.policy import Envelope
from nbmilter.scanner import Scan, Scanner
from nbmilter.store.database import KeptOpen
from nbmilter.store.journal import Author, Journal

_FLUSH_SECONDS = 1.0
_MOST_WAITING = 300
"""So many a second at most. The rest is not learned."""
_MOST_UNPUBLISHED = 200
"""Further behind, the trainer is short of CPU. Self-teaching would only delay people's lessons."""


class Teacher:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._journal = KeptOpen(Journal, parent.config.state_dir)
        self._writer = DeferredWriter(
            self._write, self._report, _FLUSH_SECONDS, _MOST_WAITING, self._thread
        )
        self._correspondents = CorrespondentWriter(parent)

    async def close(self) -> None:
        await self._correspondents.close()
        await self._writer.finish()
        self._thread.shutdown()
        self._journal.close()

    def notice(self, scan: Scan, envelope: Envelope) -> None:
        """Called on the event loop for each message, after its reply has gone."""
        self._correspondents.notice(scan, envelope)
        if lesson := automatic_vote(self._parent.config, scan, envelope):
            self._writer.add([lesson])

    def _report(self, error: Exception) -> None:
        self._parent.report_error("store", f"automatic lessons are not kept: {error}")

    def _write(self, batch: list[AutomaticVote]) -> None:
        served = self._parent.models["model"].info.head
        with self._journal as journal:
            if journal.head().position - served.position > _MOST_UNPUBLISHED:
                batch = [lesson for lesson in batch if lesson.teacher == "trap"]
            record_automatic(journal, batch)

    async def teach(
        self, scanner: Scanner, raw: bytes, is_spam: bool | None, user: str | None
    ) -> bool:
        changed = await asyncio.get_running_loop().run_in_executor(
            self._thread, self._commit, scanner, raw, is_spam, user
        )
        label = {True: "spam", False: "ham", None: "forget"}[is_spam]
        self._parent.log.info("lesson", label=label, user=user, changed=changed)
        return changed

    def _commit(self, scanner: Scanner, raw: bytes, is_spam: bool | None, user: str | None) -> bool:
        author = as_voter(scanner.config, Author("spamd", user))
        with self._journal as journal:
            if is_spam is None:
                summary = record_forgetting(journal, [lesson_identities(raw, scanner.site)], author)
            else:
                summary = record_corrections(journal, scanner, [Submission(raw, is_spam)], author)
        return summary.changed > 0
