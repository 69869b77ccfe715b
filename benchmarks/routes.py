"""Gives a corpus what real sites have and it lacks: verifiers' results, forwarders and forgeries.

Each domain gets a lasting way to authenticate, and each message the result that follows from it
and from the route. The shares are guesses at a present-day site, and were not measured.
"""

import random
import re
import zlib
from email.utils import parseaddr
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpus import Entry
from nbmilter.message.header import message_header

AUTHENTICATION = {"trusted": ["mx.example.org"], "own_domains": ["example.org"]}

_FORWARDED = 0.1
_FORGED = 0.1
_FROM = re.compile(rb"(?im)^From:.*(?:\n[ \t].*)*")


class _Habit(NamedTuple):
    has_spf: bool
    has_dkim: bool
    policy: str | None


_HABITS = [
    *[_Habit(True, True, "reject")] * 8,
    *[_Habit(True, True, "none")] * 5,
    *[_Habit(True, False, "none")] * 3,
    _Habit(True, False, "quarantine"),
    *[_Habit(False, False, None)] * 3,
]


class Routes(NamedTuple):
    verifier: bool = False
    """Mail has the results of SPF, DKIM and DMARC. Lists break the first two."""
    forwarded: bool = False
    """A tenth comes through a forwarder: half of that with SRS, and half with no mark at all."""
    forged: bool = False
    """A tenth of the spam has the From of an earlier ham, and half of that its envelope too."""

    def applied(self, entries: list[Entry], folder: Path, seed: int) -> list[Entry]:
        if not any(self):
            return entries
        chance, known, changed = random.Random(f"routes {seed}"), [], []
        for number, entry in enumerate(entries):
            path = folder / f"{number}.eml"
            path.write_bytes(self._delivered(entry, known, chance))
            changed.append(Entry(path, entry.is_spam))
        return changed

    def _delivered(self, entry: Entry, known: list[bytes], chance: random.Random) -> bytes:
        raw = entry.path.read_bytes()
        raw = raw.partition(b"\n")[2] if raw.startswith(b"From ") else raw
        header = message_header(raw)
        written, envelope = header.get(b"from"), _address(header.get(b"return-path"))
        forgery, forwarding, victim, luck = (chance.random() for _ in range(4))
        is_forged = self.forged and entry.is_spam and bool(known and written) and forgery < _FORGED
        if is_forged:
            written = known[int(victim * len(known))]
            raw = _FROM.sub(lambda _: b"From:" + written, raw, count=1)
            envelope = _address(written) if forgery < _FORGED / 2 else envelope
        elif written and not entry.is_spam:
            known.append(written)
        if not (domain := _address(written).rpartition("@")[2]):
            return raw
        is_listed = bool(header.get(b"list-id") or header.get(b"mailing-list"))
        is_owners = not is_forged and (not entry.is_spam or luck < 0.5)
        habit = _HABITS[zlib.crc32(domain.encode()) % len(_HABITS)]
        spf = domain if is_owners and habit.has_spf else None
        dkim = domain if is_owners and habit.has_dkim else None
        if is_listed:
            spf, dkim = envelope.rpartition("@")[2], None
        hop = []
        if self.forwarded and forwarding < _FORWARDED:
            spf = "alumni.example" if forwarding < _FORWARDED / 2 else None
            if spf:
                envelope = "SRS0=Hx=QA={2}={0}@alumni.example".format(*envelope.rpartition("@"))
            hop = ["Received: from mx.alumni.example (mx.alumni.example [198.51.100.7])"]
            hop.append("\tby mx.example.org (Postfix) with ESMTPS")
        fields = [f"Return-Path: <{envelope}>"] * bool(envelope) + hop
        if self.verifier:
            fields.append(_results(domain, habit, spf, dkim))
        return "".join(f"{field}\n" for field in fields).encode() + raw


def _results(domain: str, habit: _Habit, spf: str | None, dkim: str | None) -> str:
    dmarc = "none" if not habit.policy else "pass" if domain in (spf, dkim) else "fail"
    results = (
        f"spf=pass smtp.mailfrom={spf}" if spf else "spf=fail",
        f"dkim=pass header.d={dkim}" if dkim else "dkim=none",
        f"dmarc={dmarc} (p={habit.policy or 'none'} dis=none) header.from={domain}",
    )
    return f"Authentication-Results: mx.example.org; {'; '.join(results)}"


def _address(value: bytes) -> str:
    return parseaddr(value.decode("ascii", "ignore"))[1].lower()
