"""Whom each login writes to, and the alarms on accounts that seem stolen.

A *stranger* is a recipient whom an account has not written to before. A thief gives themselves
away by sending spam, or by the number of strangers. A newsletter is large and can look like spam,
so a mailing that mostly goes to known recipients counts as one message.

Recipients and mailings are kept as hashes, keyed by a secret of each account.
"""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from nbmilter.store.clock import Clock
from nbmilter.store.database import Database
from nbmilter.store.erasures import name_digest

_DAY = 86400
_SPAM_FOR_ALARM, _LATEST_JUDGED = 5, 10
"""So many spam among the day's latest messages."""
_LATEST_READ = 200
_FEWEST_STRANGERS = 200
"""In a day. So many raise no alarm, whatever the habit."""
_FEWEST_STRANGERS_WITHOUT_HABIT = 500
"""At first everyone is a stranger."""
_TIMES_THE_HABIT = 3
_HABIT_FORMS_IN = 7 * _DAY
_HABIT_LASTS = 100 * _DAY
"""Long enough for a quarterly mailing."""
_KNOWN_FOR = 400 * _DAY
_MOST_KNOWN = 2_000_000

Reason = Literal["spam", "recipients"]


class Sent(NamedTuple):
    """A message that an account has submitted."""

    account: str
    outsiders: Collection[str]
    colleagues: Collection[str]
    """Their number is no sign, since any user may write to all staff."""
    mailing: str
    """The same for the copies of one mailing."""
    is_spam: bool
    is_forward: bool = False
    client: str | None = None
    queue_id: str | None = None
    is_queued: bool = False
    """Then it may have been seen before, and is too late to defer."""


class Alarm(NamedTuple):
    account: str
    time: float
    reason: Reason
    detail: str
    client: str | None
    """That of the message which raised it."""
    can_stop: bool
    """False if its mail was seen only after Postfix had queued it."""
    messages_since: int = 0


_ALARMS = f"SELECT {', '.join(Alarm._fields)} FROM alarms"


class Accounts(Database):
    FILE_NAME = "accounts.sqlite3"
    FORMAT = 1
    SYNCHRONOUS = "NORMAL"
    SCHEMA = """
        CREATE TABLE accounts (
            name TEXT PRIMARY KEY, secret BLOB NOT NULL, first_seen REAL NOT NULL,
            last_seen REAL NOT NULL, resumed REAL NOT NULL
        );
        CREATE TABLE alarms (
            account TEXT PRIMARY KEY, time REAL NOT NULL, reason TEXT NOT NULL,
            detail TEXT NOT NULL, client TEXT, can_stop INTEGER NOT NULL,
            messages_since INTEGER NOT NULL
        );
        CREATE TABLE messages (
            account TEXT NOT NULL, time REAL NOT NULL, queue_id TEXT, mailing INTEGER NOT NULL,
            is_spam INTEGER NOT NULL, is_to_strangers INTEGER NOT NULL,
            new_outsiders INTEGER NOT NULL
        );
        CREATE INDEX by_account ON messages (account, time);
        CREATE INDEX by_queue_id ON messages (queue_id);
        CREATE INDEX widening ON messages (account, time, new_outsiders) WHERE new_outsiders > 0;
        CREATE TABLE recipients (
            account TEXT, hash INTEGER, known_from REAL NOT NULL, time REAL NOT NULL,
            PRIMARY KEY (account, hash)
        ) WITHOUT ROWID
    """

    def alarms(self) -> list[Alarm]:
        """The oldest first."""
        with self.reading():
            rows = self.sql.execute(f"{_ALARMS} ORDER BY time").fetchall()
        return [each._replace(can_stop=bool(each.can_stop)) for each in map(Alarm._make, rows)]

    def has_alarm(self, account: str) -> bool:
        with self.reading():
            return bool(self.sql.execute(f"{_ALARMS} WHERE account = ?", [account]).fetchone())

    def note(self, messages: Sequence[Sent]) -> list[Alarm]:
        """Returns the alarms that they raise. An account that has one forms no habit."""
        with self.writing():
            return list(filter(None, map(self._note, messages)))

    def resume(self, account: str) -> None:
        """What it has sent so far becomes its habit, so a mailing that is tried again passes."""
        with self.writing():
            self.sql.execute("DELETE FROM alarms WHERE account = ?", [account])
            update = "UPDATE accounts SET resumed = ? WHERE name = ?"
            self.sql.execute(update, [time.time(), account])

    def erase(self, is_theirs: Callable[[str], bool], digests: Collection[int]) -> int:
        """Their own accounts, whose number is returned, and their place in those of others."""
        with self.writing():
            secrets = dict(self.sql.execute("SELECT name, secret FROM accounts"))
            theirs = [(name,) for name in secrets if is_theirs(name)]
            self.sql.executemany("DELETE FROM accounts WHERE name = ?", theirs)
            self._drop_orphans()
            self.sql.executemany(
                "DELETE FROM recipients WHERE account = ? AND hash = ?",
                [(name, _hashed(secrets[name], each)) for each in digests for name in secrets],
            )
        return len(theirs)

    def expire(self, clock: Clock) -> None:
        """An alarm never expires."""
        self.sql.create_function("is_past_day", 1, clock.due(_DAY).covers)
        self.sql.create_function("is_past_habit", 1, clock.due(_HABIT_LASTS).covers)
        self.sql.create_function("is_forgotten", 1, clock.due(_KNOWN_FOR).covers)
        now = time.time()
        with self.writing():
            self.sql.execute(
                "DELETE FROM messages WHERE time < ? AND is_past_habit(time)"
                " OR NOT new_outsiders AND is_past_day(time)",
                [now - _HABIT_LASTS],
            )
            self.sql.execute(
                "DELETE FROM recipients WHERE time < ? AND is_forgotten(time)", [now - _KNOWN_FOR]
            )
            if self.sql.execute(
                "DELETE FROM accounts"
                " WHERE is_forgotten(last_seen) AND name NOT IN (SELECT account FROM alarms)"
            ).rowcount:
                self._drop_orphans()
            (count,) = self.sql.execute("SELECT count(*) FROM recipients").fetchone()
            self.sql.execute(
                "DELETE FROM recipients WHERE (account, hash) IN"
                " (SELECT account, hash FROM recipients ORDER BY time LIMIT ?)",
                [max(count - _MOST_KNOWN, 0)],
            )

    def _drop_orphans(self) -> None:
        for table in ("alarms", "messages", "recipients"):
            orphans = "account NOT IN (SELECT name FROM accounts)"
            self.sql.execute(f"DELETE FROM {table} WHERE {orphans}")

    def _note(self, sent: Sent) -> Alarm | None:
        now, account = time.time(), sent.account
        if sent.is_queued and self._has_counted(sent.queue_id, now):
            return None
        if self.sql.execute(
            "UPDATE alarms SET messages_since = messages_since + 1 WHERE account = ?", [account]
        ).rowcount:
            return None
        [(secret, first_seen, resumed)] = self.sql.execute(
            "INSERT INTO accounts VALUES (?1, ?2, ?3, ?3, 0)"
            " ON CONFLICT DO UPDATE SET last_seen = ?3 RETURNING secret, first_seen, resumed",
            [account, os.urandom(16), now],
        ).fetchall()
        strangers = self._meet(secret, sent, now)
        # Users pass spam on to their admin, or to an abuse desk.
        is_spam = sent.is_spam and bool(strangers or not sent.is_forward)
        mailing, outsiders = (
            _hashed(secret, name_digest(sent.mailing)),
            strangers.intersection(sent.outsiders),
        )
        self.sql.execute(
            "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?)",
            [account, now, sent.queue_id, mailing, is_spam, bool(strangers), len(outsiders)],
        )
        since = max(now - _DAY, resumed if resumed <= now else 0)
        found = self._sends_spam(account, since, now) if is_spam else None
        if outsiders and not found:
            found = self._outgrows_habit(account, since, now, now - first_seen > _HABIT_FORMS_IN)
        if not found:
            return None
        alarm = Alarm(account, now, *found, sent.client, not sent.is_queued)
        self.sql.execute("INSERT INTO alarms VALUES (?, ?, ?, ?, ?, ?, ?)", alarm)
        return alarm

    def _has_counted(self, queue_id: str | None, now: float) -> bool:
        query = "SELECT 1 FROM messages WHERE queue_id = ? AND time > ?"
        return bool(self.sql.execute(query, [queue_id, now - _DAY]).fetchone())

    def _meet(self, secret: bytes, sent: Sent, now: float) -> set[str]:
        """Note the recipients, and return the strangers among them.

        One who gets spam stays a stranger for a day, unless it was forwarded.
        """
        known_from = now + _DAY * (sent.is_spam and not sent.is_forward)
        strangers = set()
        for recipient in {*sent.outsiders, *sent.colleagues}:
            key = sent.account, _hashed(secret, name_digest(recipient))
            query = "SELECT 1 FROM recipients WHERE account = ? AND hash = ? AND known_from <= ?"
            if not self.sql.execute(query, [*key, now]).fetchone():
                strangers.add(recipient)
            self.sql.execute(
                "INSERT INTO recipients VALUES (?1, ?2, ?3, ?4)"
                " ON CONFLICT DO UPDATE SET known_from = min(known_from, ?3), time = ?4",
                [*key, known_from, now],
            )
        return strangers

    def _sends_spam(self, account: str, since: float, now: float) -> tuple[Reason, str] | None:
        latest = self.sql.execute(
            "SELECT mailing, is_spam, is_to_strangers FROM messages"
            " WHERE account = ? AND time BETWEEN ? AND ? ORDER BY time DESC LIMIT ?",
            [account, since, now, _LATEST_READ],
        ).fetchall()
        labels = list(islice(_labels_that_count(latest), _LATEST_JUDGED))
        if sum(labels) < _SPAM_FOR_ALARM:
            return None
        return "spam", f"{sum(labels)} of its last {len(labels)} messages were spam"

    def _outgrows_habit(
        self, account: str, since: float, now: float, has_habit: bool
    ) -> tuple[Reason, str] | None:
        theirs = "FROM messages WHERE account = ?1 AND new_outsiders > 0"
        (strangers,) = self.sql.execute(
            f"SELECT sum(new_outsiders) {theirs} AND time BETWEEN ?2 AND ?3", [account, since, now]
        ).fetchone()
        if strangers <= (_FEWEST_STRANGERS if has_habit else _FEWEST_STRANGERS_WITHOUT_HABIT):
            return None
        days = self.sql.execute(
            f"SELECT sum(new_outsiders) {theirs} AND time < ?2"
            " GROUP BY CAST((?2 - time) / ?3 AS INT)",
            [account, since, _DAY],
        )
        busiest = max((count for (count,) in days), default=0)
        if strangers <= _TIMES_THE_HABIT * busiest:
            return None
        detail = f"{strangers} new recipients within a day; its busiest day had {busiest}"
        return "recipients", detail


def _labels_that_count(messages: Sequence[tuple[int, bool, bool]]) -> Iterator[bool]:
    """Given each message's mailing, whether it is spam, and whether it went to a stranger."""
    lead_of_strangers: Counter[tuple[int, bool]] = Counter()
    for mailing, is_spam, is_to_strangers in messages:
        lead_of_strangers[mailing, is_spam] += 1 if is_to_strangers else -1
    seen = set()
    for mailing, is_spam, _ in messages:
        if lead_of_strangers[mailing, is_spam] > 0 or (mailing, is_spam) not in seen:
            seen.add((mailing, is_spam))
            yield is_spam


def _hashed(secret: bytes, digest: int) -> int:
    """Of a `name_digest`, which is all that another server is told of an erased user."""
    keyed = hashlib.blake2b(digest.to_bytes(8, signed=True), digest_size=8, key=secret)
    return int.from_bytes(keyed.digest(), signed=True)
