"""Writes a worker's lessons to the journal, off the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from nbmilter.daemon.link import Parent
from nbmilter.learning.teaching import (
    Lesson,
    lesson_identity,
    record_corrections,
    record_forgetting,
)
from nbmilter.policy import Envelope
from nbmilter.scanner import Scan, Scanner
from nbmilter.store.database import KeptOpen
from nbmilter.store.journal import Author, Journal


class Teacher:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._journal = KeptOpen(Journal, parent.config.state_dir)

    async def close(self) -> None:
        self._thread.shutdown()
        self._journal.close()

    def notice(self, scan: Scan, envelope: Envelope) -> None:
        """Called on the event loop for each message, after its reply has gone."""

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
        author = Author("spamd", user)
        with self._journal as journal:
            if is_spam is None:
                summary = record_forgetting(journal, [lesson_identity(raw, scanner.site)], author)
            else:
                summary = record_corrections(journal, scanner, [Lesson(raw, is_spam)], author)
        return summary.changed > 0
