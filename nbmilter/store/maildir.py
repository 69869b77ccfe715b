"""Write a message into a Maildir so that it is whole, or absent, after a crash."""

import os
import secrets
import time
from pathlib import Path


def deliver(maildir: Path, content: bytes) -> str:
    """Returns the file's name in `new`, once it is on disk. Names sort by time of delivery."""
    for part in ("tmp", "new", "cur"):
        _make_folder(maildir / part)
    name = f"{time.time():.6f}{secrets.token_hex(4)}"
    draft = maildir / "tmp" / name
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(maildir / "new" / name)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    _sync_folder(maildir / "new")
    return name


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
