"""Real mail, prepared for timing: split into learned and unseen, and made fit for SMTP."""

import random
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.corpus import Corpus, Entry
from nbmilter.sources.files import read_source
from tests.support.smtp import to_crlf

_MOST_LEARNED = 2000
_MOST_UNSEEN = 5000
_FROM_DOMAIN = re.compile(rb"(?im)^from:.*@([\w.-]+)")

VERIFIER = "mx.example.org"


@dataclass(frozen=True)
class Split:
    learned: list[Entry]
    unseen: list[Entry]


def distinct_and_shuffled(entries: list[Entry]) -> list[Entry]:
    distinct = list({hash(entry.path.read_bytes()): entry for entry in entries}.values())
    random.Random(0).shuffle(distinct)
    return distinct


def split(entries: list[Entry]) -> Split:
    """A third to learn, and the rest to time."""
    distinct = distinct_and_shuffled(entries)
    cut = min(len(distinct) // 3, _MOST_LEARNED)
    return Split(distinct[:cut], distinct[cut : cut + _MOST_UNSEEN])


def split_beside(corpus: Corpus, first: Corpus) -> Split:
    """A corpus of one class cannot teach. All of it is timed, after lessons from the first."""
    if corpus.has_both_classes:
        return split(corpus.entries)
    unseen = distinct_and_shuffled(corpus.entries)[:_MOST_UNSEEN]
    return Split(split(first.entries).learned, unseen)


def copy_into(folder: Path, entries: list[Entry]) -> list[Path]:
    """A file that is an mbox of several is left out, since the peers would take it for one."""
    folder.mkdir()
    return [
        shutil.copyfile(entry.path, folder / f"{number:06}.eml")
        for number, entry in enumerate(entries)
        if len(list(read_source(str(entry.path)))) == 1
    ]


def for_smtp(entry: Entry) -> bytes:
    """As a mail server would send it: no mbox separator, and no line end but CRLF."""
    raw = re.sub(rb"\AFrom .*\n", b"", entry.path.read_bytes())
    return to_crlf(re.sub(rb"\r(?!\n)", b" ", raw))


def authenticated(message: bytes) -> bytes:
    """As a verifier would pass it on, if its sender had DKIM and DMARC."""
    found = _FROM_DOMAIN.search(message)
    domain = found[1].decode() if found else "example.net"
    results = f"dkim=pass header.d={domain};\r\n\tdmarc=pass header.from={domain}"
    return f"Authentication-Results: {VERIFIER}; {results}\r\n".encode() + message
