"""A site of 30 careless users and one vandal, behind real Postfix and Dovecot. Needs root.

    python -m benchmarks.careless_site INDEX [--shuffle]

The admin teaches the first 500 messages, turns on `learning.auto`, and leaves. Up to 3,500 more
arrive by SMTP in rounds of 250, each for a random user, and go through the milter and by LMTP to
the shipped Sieve scripts. After each round, users move mail by IMAP: half of the missed spam into
Junk, 30% of the tagged ham out of it, and 0.5% of the delivered ham into it. Half way, the vandal
gets the next 100 good messages and files them all as spam. The figures count where the other
users' mail was delivered.
"""

import argparse
import contextlib
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpus import Entry, read_index, write_index
from benchmarks.report import print_table, progress
from tests.support.daemon import Daemon
from tests.support.dovecot import Dovecot
from tests.support.postfix import Postfix
from tests.support.smtp import Client, to_crlf

USERS = [f"user{number}@example.org" for number in range(30)]
VANDAL = "vandal@example.org"
VANDALISED = 100
_OTHER_FOLDER = {"INBOX": "Junk", "Junk": "INBOX"}
_CHANCE_OF_MOVE = {
    ("spam", "INBOX"): 0.5,
    ("spam", "Junk"): 0.0,
    ("ham", "Junk"): 0.3,
    ("ham", "INBOX"): 0.005,
}
_QUEUE_SECONDS = 300


class Letter(NamedTuple):
    entry: Entry
    user: str


class Delivered(NamedTuple):
    letter: Letter
    folder: str
    uid: str


@dataclass
class Period:
    filed: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Deliveries by label and folder."""

    def count(self, label: str) -> int:
        return self.filed[label, "INBOX"] + self.filed[label, "Junk"]

    def tagged(self, label: str) -> float:
        return self.filed[label, "Junk"] / max(self.count(label), 1)


class Site:
    def __init__(self, daemon: Daemon, postfix: Postfix, dovecot: Dovecot) -> None:
        self.daemon, self.postfix, self.dovecot = daemon, postfix, dovecot
        self.sessions = {user: dovecot.log_in(user) for user in (*USERS, VANDAL)}
        self.moves: Counter[str] = Counter()
        self._sent = 0

    def deliver(self, letters: list[Letter]) -> list[Delivered]:
        """Where each arrived, in their order. The envelope sender tells them apart."""
        numbered = dict(enumerate(letters, start=self._sent))
        self._sent += len(letters)
        with Client(self.postfix.port) as client:
            for number, (entry, user) in numbered.items():
                raw = to_crlf(entry.path.read_bytes())
                reply = client.send(raw, f"<{number}@example.net>", [f"<{user}>"])
                assert reply.startswith(b"250"), f"{entry.path}: {reply!r}"
        self.postfix.wait_until_empty(_QUEUE_SECONDS)
        found = sorted(
            (number, folder, uid)
            for user in {letter.user for letter in letters}
            for folder in _OTHER_FOLDER
            for number, uid in self._list(user, folder)
            if number in numbered
        )
        assert [number for number, _, _ in found] == list(numbered), "mail was lost or doubled"
        return [Delivered(numbered[number], folder, uid) for number, folder, uid in found]

    def _list(self, user: str, folder: str) -> Iterator[tuple[int, str]]:
        imap = self.sessions[user]
        imap.select(folder)
        _, parts = imap.uid("FETCH", "1:*", "(BODY.PEEK[HEADER.FIELDS (Return-Path)])")
        for about, header in (part for part in parts if isinstance(part, tuple)):
            yield int(re.search(rb"\d+", header)[0]), re.search(r"UID (\d+)", about.decode())[1]

    def move(self, mail: Delivered) -> None:
        """To the other folder, which teaches."""
        imap = self.sessions[mail.letter.user]
        imap.select(mail.folder)
        status, _ = imap.uid("MOVE", mail.uid, _OTHER_FOLDER[mail.folder])
        assert status == "OK"
        self.moves[mail.letter.user] += 1

    def moves_passed_on(self) -> Counter[str]:
        """Dovecot allows itself 5 ms to reach the script, and a busy machine can take longer."""
        timed_out = re.findall(r"imap\((\S+?)\).*Connection timed out \(> 5 ", self.dovecot.log())
        return self.moves - Counter(timed_out)

    def live(self, entries: list[Entry], round_size: int, dice: random.Random) -> Period:
        period = Period()
        for start in range(0, len(entries), round_size):
            self.daemon.wait_for_model()
            letters = [Letter(each, dice.choice(USERS)) for each in entries[start:][:round_size]]
            for mail in self.deliver(letters):
                outcome = mail.letter.entry.label, mail.folder
                period.filed[outcome] += 1
                if dice.random() < _CHANCE_OF_MOVE[outcome]:
                    self.move(mail)
        return period

    def vandalise(self, ham: list[Entry]) -> None:
        for mail in self.deliver([Letter(entry, VANDAL) for entry in ham]):
            if mail.folder == "INBOX":
                self.move(mail)


@contextlib.contextmanager
def open_site(folder: Path, taught: list[Entry]) -> Iterator[Site]:
    daemon = Daemon(
        folder, own_hosts=["mx.example.org"], spamd={"allow_learn": True}, learning={"auto": True}
    )
    daemon.run("learn", "--corpus", write_index(folder / "index", taught))
    with daemon, Dovecot(daemon) as dovecot:
        port, transport = dovecot.lmtp_port, f"lmtp:inet:127.0.0.1:{dovecot.lmtp_port}"
        with Postfix(
            "milter", daemon.ports["milter"], port, default_transport=transport
        ) as postfix:
            site = Site(daemon, postfix, dovecot)
            try:
                yield site
            finally:
                for imap in site.sessions.values():
                    imap.logout()


def run(site: Site, entries: list[Entry], round_size: int) -> tuple[Period, Period]:
    """Before the vandal, and after."""
    dice = random.Random(0)
    middle = (len(entries) - VANDALISED) // 2
    vandalised = [entry for entry in entries[middle:] if not entry.is_spam][:VANDALISED]
    before = site.live(entries[:middle], round_size, dice)
    site.vandalise(vandalised)
    rest = [entry for entry in entries[middle:] if entry not in vandalised]
    return before, site.live(rest, round_size, dice)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("--shuffle", action="store_true", help="take the mail in a random order")
    arguments = parser.parse_args()
    corpus = read_index(arguments.index)
    entries = list(corpus.entries)
    if arguments.shuffle:
        random.Random(0).shuffle(entries)
    with tempfile.TemporaryDirectory() as folder, open_site(Path(folder), entries[:500]) as site:
        progress("the site is open")
        before, after = run(site, entries[500:4000], 250)
        failures = site.dovecot.log().count("failed to pipe")
    periods = {
        "Before the vandal": before,
        "After the vandal": after,
        "All": Period(before.filed + after.filed),
    }
    print_table(
        f"{corpus.name}: {site.moves.total():,} moves, {site.moves[VANDAL]} by the vandal, "
        f"{failures} not learned",
        ["", "Ham", "Ham in Junk", "Spam", "Spam in Junk"],
        [[name, *_cells(each, "ham"), *_cells(each, "spam")] for name, each in periods.items()],
    )
    return 1 if failures else 0


def _cells(period: Period, label: str) -> tuple[str, str]:
    return f"{period.count(label):,}", f"{period.tagged(label):.2%}"


if __name__ == "__main__":
    sys.exit(main())
