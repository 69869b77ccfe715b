"""A folder of backups, of which the newest few are kept."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from nbmilter.errors import UserError
from nbmilter.store.backup import verify_backup, write_backup
from nbmilter.store.files import locked
from nbmilter.store.journal import Journal

# The number orders them. The date is for people, since a clock can be wrong.
_NAME = re.compile(r"nbmilter-(\d+)-[\d-]+\.jsonl")


@dataclass(frozen=True)
class Rotation:
    file: Path
    lessons: int
    deleted: list[Path]
    spared: list[Path]
    """Due, but more than twice the size of the new one: the journal may have lost its lessons."""


def add_backup(journal: Journal, folder: Path, keep: int) -> Rotation:
    """Nothing is deleted until the new backup has been read back whole."""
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
