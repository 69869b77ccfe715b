"""Reads and replaces config files, byte for byte."""

import difflib
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from nbmilter.store.files import replacing


@dataclass(frozen=True)
class Edit:
    """None stands for a file that does not exist."""

    path: Path
    before: str | None
    after: str | None
    mode: int = 0o644
    """Of a new file."""

    def diff(self) -> list[str]:
        was, now = ((text or "").splitlines() for text in (self.before, self.after))
        return list(difflib.unified_diff(was, now, n=1, lineterm=""))[2:]


def read_text(path: Path) -> str | None:
    return path.read_bytes().decode(errors="surrogateescape") if path.exists() else None


def write_text(path: Path, text: str | None, mode: int = 0o644) -> None:
    """A file that exists keeps its owner and its mode, and a link stays a link."""
    if text is None:
        path.unlink(missing_ok=True)
        return
    path = path.resolve()
    with replacing(path) as file:
        file.write(text.encode(errors="surrogateescape"))
        file.flush()
        if path.exists():
            shutil.copymode(path, file.name)
            os.chown(file.name, path.stat().st_uid, path.stat().st_gid)
        else:
            Path(file.name).chmod(mode)
        # Postfix waits for a fresh file, and Dovecot distrusts a script as new as its binary.
        os.utime(file.name, (time.time() - 5,) * 2)


def make_folders(folder: Path) -> None:
    """Readable by all, whatever root's umask is."""
    if not folder.exists():
        make_folders(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)
