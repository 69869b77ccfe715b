"""What release 0.2.0 stored: a journal of format 2, the texts in it, and the ledger beside it."""

import json
import sqlite3
from collections.abc import Mapping
from typing import Any

from nbmilter.config.values import in_ascii
from nbmilter.message.addresses import organisation


def replace_moves_table(sql: sqlite3.Connection) -> None:
    """The journal then fills the new table from its votes."""
    for statement in (
        "DROP TRIGGER drop_move",
        "DROP TABLE moves",
        """CREATE TABLE filings (
            position INTEGER PRIMARY KEY, pile INTEGER NOT NULL, is_move INTEGER NOT NULL
        )""",
        "CREATE INDEX filings_by_pile ON filings (pile, is_move)",
        """CREATE TRIGGER drop_filing AFTER DELETE ON votes BEGIN
            DELETE FROM filings WHERE position = OLD.position;
        END""",
    ):
        sql.execute(statement)


def sender_fields(origin: Mapping[str, Any]) -> dict[str, Any]:
    """A text noted no route, so its lesson speaks for any, unless others signed for a failure."""
    fields = dict(origin)
    fields["address"] = in_ascii(fields.pop("author", ""))
    fields["signers"] = list(map(organisation, fields.get("signers", ())))
    if fields.get("proof") == "failed":
        fields["route"] = fields["signers"]
    return fields


def look_at_tags_again(sql: sqlite3.Connection) -> None:
    """The ledger, then in its format 1, did not tell our tag from another filter's."""
    for owner, folders in sql.execute("SELECT * FROM pages").fetchall():
        page: dict[str, object] = {
            name: (is_spam, None, done, over_limit, [], tagged)
            for name, (is_spam, _, done, over_limit, tagged) in json.loads(folders).items()
        }
        sql.execute("UPDATE pages SET folders = ? WHERE owner = ?", [json.dumps(page), owner])
