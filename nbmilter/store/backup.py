"""A backup file: every current lesson with its text and weights, and every vote.

It is JSON lines: a header, one line per lesson, one per vote, and last the SHA-256 of all before
it. A vote has text only where that is not its lesson's. Format 1 has no votes.
"""

import contextlib
import hashlib
import json
import os
import re
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from nbmilter.errors import UserError
from nbmilter.store.database import StoreError
from nbmilter.store.files import file_state, locked, replacing, replacing_state
from nbmilter.store.journal import Journal
from nbmilter.store.migrations import format_1
from nbmilter.store.records import (
    Lesson,
    Vote,
    document_digest,
    lesson_from_json,
    record_to_json,
    vote_from_json,
)

FORMAT = 3
_KIND = "nbmilter backup"
_LIST_NAME = "backups.json"
_LONGEST_LINE = 2**22

# The number orders them. The date is for people, since a clock can be wrong.
_NAME = re.compile(r"nbmilter-(\d+)-[\d-]+\.jsonl")

# A file that is locked, full or forbidden is sound, and must stay where it is.
_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def write_backup(journal: Journal, path: Path) -> int:
    """Returns the number of lessons. Learning may go on meanwhile."""
    with replacing(path) as file:
        lessons = stream_backup(journal, file)
    paths = dict.fromkeys([*known_backups(journal.state_dir), path.absolute()])
    with contextlib.suppress(OSError), replacing_state(journal.state_dir / _LIST_NAME) as file:
        file.write(json.dumps(list(map(str, paths))).encode())
    return lessons


def known_backups(state_dir: Path) -> list[Path]:
    """Those that were written from this state folder, and are not known to be gone."""
    try:
        listed = list(map(Path, json.loads((state_dir / _LIST_NAME).read_bytes())))
    except (OSError, ValueError, TypeError):
        return []
    return [path for path in listed if file_state(path) or not os.access(path.parent, os.X_OK)]


def stream_backup(journal: Journal, file: IO[bytes]) -> int:
    checksum = hashlib.sha256()

    def write(record: object) -> None:
        line = json.dumps(record).encode() + b"\n"
        checksum.update(line)
        file.write(line)

    with journal.reading():
        lessons, votes = journal.lessons(), list(journal.votes.standing())
        write({"kind": _KIND, "format": FORMAT, "lessons": len(lessons), "votes": len(votes)})
        for lesson in lessons:
            write(record_to_json(lesson, journal.packed_document(lesson)))
        written = {lesson.document for lesson in lessons}
        for vote in votes:
            packed = None if vote.document in written else journal.packed_document(vote)
            write(record_to_json(vote, packed))
    write({"sha256": checksum.hexdigest()})
    return len(lessons)


def verify_backup(path: Path) -> int:
    """Returns the number of lessons, or raises UserError."""
    return sum(isinstance(record, Lesson) for record, _ in read_records(path))


def read_records(path: Path) -> Iterator[tuple[Lesson | Vote, bytes | None]]:
    """Damage may only show at the end, so act on nothing until this is exhausted."""
    checksum, texts = hashlib.sha256(), set()
    with path.open("rb") as file:

        def read_line() -> bytes:
            line = file.readline(_LONGEST_LINE)
            checksum.update(line)
            return line

        try:
            header = _read_header(read_line(), path)
            for _ in range(int(str(header.get("lessons")))):
                lesson, packed = lesson_from_json(json.loads(read_line()))
                if packed is None:
                    raise ValueError("a lesson has no text")
                texts.add(lesson.document)
                yield lesson, packed
                if header["format"] == 1:
                    yield format_1.as_vote(lesson, None), None
            for _ in range(int(str(header.get("votes", 0)))):
                vote, packed = vote_from_json(json.loads(read_line()))
                if packed is None and vote.document not in texts:
                    raise ValueError("a vote has no text")
                yield vote, packed
            if json.loads(file.read(_LONGEST_LINE)) != {"sha256": checksum.hexdigest()}:
                raise ValueError("the checksum does not match")
        except ValueError as error:
            raise UserError(f"{path} is damaged or incomplete; nothing was imported") from error


def _read_header(line: bytes, path: Path) -> dict[str, Any]:
    if not line.startswith(json.dumps({"kind": _KIND}).encode()[:-1]):
        raise UserError(f"{path} is not a backup made by `nbmilter model export`")
    header: dict[str, Any] = json.loads(line)
    if header.get("format") not in range(1, FORMAT + 1):
        raise UserError(f"{path} was made by a newer nbmilter; upgrade this one to import it")
    return header


@dataclass(frozen=True)
class Rotation:
    file: Path
    lessons: int
    deleted: list[Path]
    spared: list[Path]
    """Due, but more than twice the size of the new one: the journal may have lost its lessons."""


def add_backup(journal: Journal, folder: Path, keep: int) -> Rotation:
    """Keep the newest few. None is deleted until the new one has been read back whole."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(folder / ".lock"):
        for leftover in folder.glob(".nbmilter-*.jsonl.*.tmp"):
            leftover.unlink()
        matches = ((_NAME.fullmatch(path.name), path) for path in folder.iterdir())
        earlier = sorted((int(match[1]), path) for match, path in matches if match)
        number = earlier[-1][0] + 1 if earlier else 1
        file = folder / f"nbmilter-{number:05}-{time.strftime('%Y-%m-%d')}.jsonl"
        write_backup(journal, file)
        try:
            lessons = verify_backup(file)
        except UserError:
            file.unlink()
            raise UserError(f"{file} did not read back; the earlier backups stay") from None
        due = [path for _, path in earlier[::-1][keep - 1 :]]
        spared = [path for path in due if path.stat().st_size > 2 * file.stat().st_size]
        deleted = [path for path in due if path not in spared]
        for path in deleted:
            path.unlink()
    return Rotation(file, lessons, deleted, spared)


def set_aside_if_damaged(state_dir: Path) -> Path | None:
    """Move a damaged journal out of a backup's way, and return where it is. Nothing is deleted."""
    path = state_dir / Journal.FILE_NAME
    if not path.exists() or _is_sound(state_dir):
        return None
    aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    for suffix in ("-wal", "-shm", ""):
        if (part := path.with_name(path.name + suffix)).exists():
            part.rename(aside.with_name(aside.name + suffix))
    return aside


def _is_sound(state_dir: Path) -> bool:
    try:
        with Journal(state_dir) as journal, journal.reading():
            if journal.sql.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                return False
            # SQLite checks its own structure, and not what the rows hold.
            texts = journal.sql.execute("SELECT digest, packed FROM documents")
            whole = {digest for digest, packed in texts if document_digest(packed) == digest}
            records: list[Lesson | Vote] = [*journal.lessons(), *journal.votes.standing()]
            return all(record.document in whole for record in records)
    except (ValueError, TypeError):
        return False
    except StoreError as error:
        cause = error.__cause__
        code = getattr(cause, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
        if cause is None or code & 0xFF not in _SIGNS_OF_DAMAGE:
            raise
        return False
