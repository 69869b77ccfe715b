"""What earlier runs over the mailboxes saw, so that the next reads only changes and knows moves.

The file is disposable. It holds for one journal alone, and counts as empty beside any other.
"""

import json
import secrets
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

from nbmilter.store.database import Database, Migration
from nbmilter.store.journal import Journal
from nbmilter.store.migrations import format_2

_RUN = "mailboxes_run"
"""The journal's fact that names the latest run which it has the lessons of."""


class FolderRecord(NamedTuple):
    """One folder as a run left it. The lists hold the messages' keys."""

    is_spam: bool
    state: str | None
    done: list[str]
    over_limit: list[str]
    tagged: list[str]
    """No votes, because of a filter's tag."""
    waiting: list[str]
    """No votes while their flags stay as they are."""

    @property
    def listed(self) -> list[str]:
        return self.done + self.over_limit + self.tagged + self.waiting


LedgerPage = dict[str, FolderRecord]
"""A mailbox's folders, by name."""
Owner = tuple[str, str]
"""A mailbox's user and location."""


class Ledger(Database):
    FILE_NAME = "mailboxes.sqlite3"
    FORMAT = 2
    MIGRATIONS: ClassVar[dict[int, Migration]] = {2: format_2.look_at_tags_again}
    SYNCHRONOUS = "NORMAL"
    SCHEMA = """
        CREATE TABLE latest_run (name TEXT NOT NULL, version INTEGER NOT NULL);
        CREATE TABLE pages (owner TEXT PRIMARY KEY, folders TEXT NOT NULL)
    """

    def pages(self, journal: Journal) -> dict[Owner, LedgerPage]:
        with self.reading():
            rows = self.sql.execute("SELECT * FROM pages") if self._holds_for(journal) else ()
            return {
                tuple(json.loads(owner)): {
                    name: FolderRecord(*record) for name, record in json.loads(folders).items()
                }
                for owner, folders in rows
            }

    def record(self, pages: Mapping[Owner, LedgerPage], journal: Journal) -> None:
        """Call this once the lessons are in the journal."""
        run = secrets.token_hex(8)
        with self.writing():
            rows = ((json.dumps(owner), json.dumps(page)) for owner, page in pages.items())
            self.sql.executemany("REPLACE INTO pages VALUES (?, ?)", rows)
            self.sql.execute("DELETE FROM latest_run")
            self.sql.execute("INSERT INTO latest_run VALUES (?, ?)", [run, journal.head().version])
            with journal.writing():
                journal.set_fact(_RUN, run)

    def erase(self, is_theirs: Callable[[str], bool]) -> None:
        with self.writing():
            owners = self.sql.execute("SELECT owner FROM pages").fetchall()
            theirs = [row for row in owners if is_theirs(json.loads(row[0])[0])]
            self.sql.executemany("DELETE FROM pages WHERE owner = ?", theirs)

    def _holds_for(self, journal: Journal) -> bool:
        """Not for a new journal, an older copy, or one whose lessons a backup has replaced."""
        run, version = self.sql.execute("SELECT * FROM latest_run").fetchone() or (None, 0)
        is_imported = any(v.kind == "import" and v.number > version for v in journal.versions())
        return run == journal.fact(_RUN, "") and not is_imported
