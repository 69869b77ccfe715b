"""Lessons of format 1 as votes: in a journal, a backup or a cluster's stream.

Format 1 kept one word on each message, the latest. So among these votes a later one displaces
the others, and every label, at every version, stays what it was.
"""

import itertools
import json
import sqlite3
from collections.abc import Iterable, Iterator

from nbmilter.store.records import Lesson, Teacher, Version, Vote, voter_name

_MOST_SINGLES = 19

_NEW_SCHEMA = """
    CREATE TABLE votes (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        superseded_by INTEGER,
        is_shared INTEGER NOT NULL DEFAULT 0,
        identity BLOB NOT NULL, teacher TEXT NOT NULL, name TEXT NOT NULL,
        is_spam INTEGER, document BLOB, arrived REAL NOT NULL, taught REAL NOT NULL, user TEXT,
        batch TEXT NOT NULL, is_single INTEGER NOT NULL, stamp TEXT NOT NULL,
        expired INTEGER NOT NULL, is_format_1 INTEGER NOT NULL, version INTEGER NOT NULL,
        is_move INTEGER NOT NULL
    );
    CREATE INDEX votes_by_key ON votes (identity, teacher, name);
    CREATE INDEX votes_by_successor ON votes (superseded_by, is_shared);
    CREATE INDEX automatic_votes ON votes (superseded_by, is_spam, taught)
        WHERE teacher IN ('trap', 'auto');

    CREATE TABLE moves (
        position INTEGER, key INTEGER, move INTEGER NOT NULL, PRIMARY KEY (position, key)
    ) WITHOUT ROWID;
    CREATE INDEX moves_by_key ON moves (key);

    ALTER TABLE entries ADD COLUMN teacher TEXT;
    ALTER TABLE entries ADD COLUMN backers TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE entries ADD COLUMN is_single INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE entries ADD COLUMN is_move INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE entries ADD COLUMN is_doubted INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX by_teacher ON entries (user COLLATE NOCASE, taught)
        WHERE superseded_by IS NULL AND teacher IN ('admin', 'user');

    ALTER TABLE versions ADD COLUMN recorded REAL NOT NULL DEFAULT 0;
    UPDATE versions SET recorded = running.time FROM (
        SELECT number, max(min(time, CAST(strftime('%s') AS REAL))) OVER (ORDER BY number) AS time
        FROM versions
    ) AS running WHERE running.number = versions.number;

    CREATE TABLE tallies (
        teacher TEXT, is_spam INTEGER, lessons INTEGER NOT NULL, doubted INTEGER NOT NULL,
        PRIMARY KEY (teacher, is_spam)
    ) WITHOUT ROWID
"""

_LAST_STEPS = (
    """INSERT INTO tallies SELECT teacher, is_spam, count(*), 0 FROM entries
    WHERE superseded_by IS NULL AND is_spam IS NOT NULL GROUP BY 1, 2""",
    """CREATE TRIGGER count_lesson AFTER INSERT ON entries WHEN NEW.is_spam IS NOT NULL BEGIN
        INSERT INTO tallies VALUES (NEW.teacher, NEW.is_spam, 1, NEW.is_doubted)
        ON CONFLICT (teacher, is_spam)
        DO UPDATE SET lessons = lessons + 1, doubted = doubted + NEW.is_doubted;
    END""",
    """CREATE TRIGGER discount_lesson AFTER UPDATE OF superseded_by ON entries BEGIN
        UPDATE tallies SET lessons = lessons - 1, doubted = doubted - OLD.is_doubted
        WHERE teacher = OLD.teacher AND is_spam = OLD.is_spam;
    END""",
    """CREATE TRIGGER drop_move AFTER DELETE ON votes BEGIN
        DELETE FROM moves WHERE position = OLD.position;
    END""",
    # A daemon of 0.1.0 that still has the file open must not acknowledge a lesson with no vote.
    """CREATE TRIGGER refuse_format_1 BEFORE INSERT ON entries WHEN NEW.teacher IS NULL BEGIN
        SELECT RAISE(ABORT, 'the journal was upgraded; restart nbmilter');
    END""",
)


def as_vote(lesson: Lesson, taught_in: Version | None) -> Vote:
    """Format 1 only names who taught. An address, or a lesson through spamd, is a user's.

    It is no move, so that an upgrade settles no sender for anyone.
    """
    is_user = "@" in (lesson.user or "") or (taught_in is not None and taught_in.origin == "spamd")
    is_single = 0 < taught_in.spam + taught_in.ham <= _MOST_SINGLES if taught_in else is_user
    teacher: Teacher = "user" if is_user else "admin"
    return (
        lesson._replace(teacher=teacher, is_single=is_single).as_vote()._replace(is_format_1=True)
    )


def news_from(vote: Vote, current: Iterable[Vote]) -> list[Vote]:
    """What to append for a vote of format 1, given the current votes on its message."""
    current = list(current)
    rivals = [each for each in current if each.is_format_1]
    # Two servers can take one lesson for two teachers', so the teacher breaks a tie.
    if any((each.stamp, each.teacher) >= (vote.stamp, vote.teacher) for each in rivals):
        return []
    displaced = [
        vote._replace(
            teacher=each.teacher,
            name=each.name,
            is_spam=None,
            document=None,
            stamp=f"{each.stamp}0",  # It beats that vote, and no other.
            is_format_1=False,
        )
        for each in rivals
        if each.key != vote.key and each.is_spam is not None
    ]
    is_outdated = any(each.key == vote.key and each.stamp > vote.stamp for each in current)
    return displaced if is_outdated else [*displaced, vote]


def add_votes(sql: sqlite3.Connection) -> None:
    """The journal's migration to format 2. Its SQL is its own, so later formats cannot break it."""
    for statement in _NEW_SCHEMA.split(";"):
        sql.execute(statement)
    versions = {row[1]: Version(*row[:12]) for row in sql.execute("SELECT * FROM versions")}
    for past in _lessons_by_message(sql):
        current: dict[object, Vote] = {}
        for position, lesson in past:
            vote = as_vote(lesson, versions.get(lesson.batch))
            for news in news_from(vote, current.values()):
                current[news.key] = news
                _append(sql, news)
            backers = [voter_name("user", lesson.user)] if vote.teacher == "user" else []
            sql.execute(
                "UPDATE entries SET teacher = ?, backers = ?, is_single = ? WHERE position = ?",
                [vote.teacher, json.dumps(backers), vote.is_single, position],
            )
    for statement in _LAST_STEPS:
        sql.execute(statement)


def _lessons_by_message(sql: sqlite3.Connection) -> Iterator[list[tuple[int, Lesson]]]:
    rows = sql.execute(
        "SELECT position, identity, is_spam, document, arrived, taught, user, batch, NULL, stamp,"
        " revision, expired, version FROM entries ORDER BY identity, position"
    )
    for _, group in itertools.groupby(rows, key=lambda row: row[1]):
        yield [(row[0], Lesson(*row[1:])) for row in group]


def _append(sql: sqlite3.Connection, vote: Vote) -> None:
    position = sql.execute(
        f"INSERT INTO votes VALUES (NULL, NULL, 0{', ?' * 14}, 0)", vote[:14]
    ).lastrowid
    sql.execute(
        "UPDATE votes SET superseded_by = ?1 WHERE (identity, teacher, name) = (?2, ?3, ?4)"
        " AND +superseded_by IS NULL AND position < ?1",
        [position, *vote.key],
    )
