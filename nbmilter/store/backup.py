"""A backup file: every current lesson with its text and weights, and every vote.

It is JSON lines: a header, one line per lesson, one per vote, and last the SHA-256 of all before
it. A vote has text only where that is not its lesson's. Format 1 has no votes.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from nbmilter.errors import UserError
from nbmilter.store.files import replacing
from nbmilter.store.journal import Journal
from nbmilter.store.migrations import format_1
from nbmilter.store.records import Lesson, Vote, lesson_from_json, lesson_to_json, vote_from_json

FORMAT = 3
_KIND = "nbmilter backup"
_LONGEST_LINE = 2**22


def write_backup(journal: Journal, path: Path) -> int:
    """Returns the number of lessons. Learning may go on meanwhile."""
    with replacing(path) as file:
        return stream_backup(journal, file)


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
            write(lesson_to_json(lesson, journal.packed_document(lesson)))
        written = {lesson.document for lesson in lessons}
        for vote in votes:
            packed = None if vote.document in written else journal.packed_document(vote)
            write(lesson_to_json(vote, packed))
    write({"sha256": checksum.hexdigest()})
    return len(lessons)


def verify_backup(path: Path) -> int:
    """Returns the number of lessons, or raises UserError."""
    return sum(1 for _ in read_backup(path))


def read_backup(path: Path) -> Iterator[tuple[Lesson, bytes]]:
    """The lessons among `read_records`."""
    for record, packed in read_records(path):
        if isinstance(record, Lesson) and packed is not None:
            yield record, packed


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
