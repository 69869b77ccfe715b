"""Recent verdicts with their evidence, for `explain`. It keeps a few phrases, never a body."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from nbmilter.store.database import Database


class PastVerdict(NamedTuple):
    queue_id: str | None
    next_queue_id: str | None
    message_id: str | None
    details: dict[str, Any]


class Lookback(Database):
    FILE_NAME = "lookback.sqlite3"
    FORMAT = 1
    # A power cut may lose the last moments, which is not worth a sync per message.
    SYNCHRONOUS = "NORMAL"
    SCHEMA = """
        CREATE TABLE verdicts (
            number INTEGER PRIMARY KEY,
            queue_id TEXT, next_queue_id TEXT, message_id TEXT, details TEXT NOT NULL
        )
    """

    def add(self, verdicts: Sequence[PastVerdict], keep: int) -> None:
        rows = [(*verdict[:2], _bare(verdict[2]), json.dumps(verdict[3])) for verdict in verdicts]
        with self.writing():
            self.sql.executemany("INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?)", rows)
            self.sql.execute(
                "DELETE FROM verdicts WHERE number <= (SELECT max(number) FROM verdicts) - ?",
                [keep],
            )

    def find(self, identifier: str) -> list[dict[str, Any]]:
        """Newest first. Look-ups are too rare to make every message pay for an index."""
        with self.reading():
            rows = self.sql.execute(
                "SELECT details FROM verdicts WHERE ? IN (queue_id, next_queue_id, message_id) "
                "ORDER BY number DESC",
                [_bare(identifier)],
            )
            return [json.loads(details) for (details,) in rows]


def _bare(identifier: str | None) -> str | None:
    """As it is pasted from a log, `<id@host>` or `4F1A2B:`, or without the punctuation."""
    return identifier and identifier.strip("<>: \t").encode(errors="replace").decode()
