"""A backup file: every current lesson with its text and weights.

It is JSON lines: a header, one line per lesson, and last the SHA-256 of all before it.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from nbmilter.errors import UserError
from nbmilter.store.files import replacing
from nbmilter.store.journal import Journal
from nbmilter.store.records import Entry, entry_from_json, entry_to_json

FORMAT = 1
_KIND = "nbmilter backup"
_LONGEST_LINE = 2**22


def write_backup(journal: Journal, path: Path) -> int:
    """Returns the number of lessons. Learning may go on meanwhile."""
    checksum = hashlib.sha256()
    with replacing(path) as file, journal.reading():

        def write(record: object) -> None:
            line = json.dumps(record).encode() + b"\n"
            checksum.update(line)
            file.write(line)

        lessons = journal.lessons()
        write({"kind": _KIND, "format": FORMAT, "lessons": len(lessons)})
        for lesson in lessons:
            write(entry_to_json(lesson, journal.packed_document(lesson)))
        write({"sha256": checksum.hexdigest()})
    return len(lessons)


def verify_backup(path: Path) -> int:
    """Returns the number of lessons, or raises UserError."""
    return sum(1 for _ in read_backup(path))


def read_backup(path: Path) -> Iterator[tuple[Entry, bytes]]:
    """Damage may only show at the end, so act on nothing until this is exhausted."""
    checksum = hashlib.sha256()
    with path.open("rb") as file:

        def read_line() -> bytes:
            line = file.readline(_LONGEST_LINE)
            checksum.update(line)
            return line

        try:
            for _ in range(_lessons_announced(read_line(), path)):
                lesson, packed = entry_from_json(json.loads(read_line()))
                if packed is None:
                    raise ValueError("a lesson has no text")
                yield lesson, packed
            if json.loads(file.read(_LONGEST_LINE)) != {"sha256": checksum.hexdigest()}:
                raise ValueError("the checksum does not match")
        except ValueError as error:
            raise UserError(f"{path} is damaged or incomplete; nothing was imported") from error


def _lessons_announced(line: bytes, path: Path) -> int:
    if not line.startswith(json.dumps({"kind": _KIND}).encode()[:-1]):
        raise UserError(f"{path} is not a backup made by `nbmilter model export`")
    header = json.loads(line)
    if header.get("format") != FORMAT:
        raise UserError(f"{path} was made by a newer nbmilter; upgrade this one to import it")
    return int(str(header.get("lessons")))
