"""Files that are private, whole after a crash, and owned by the owner of their folder."""

import contextlib
import fcntl
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

FileState = tuple[int, int, int, int] | None


def make_state_dir(state_dir: Path) -> None:
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)


def give_to_owner(path: Path, state_dir: Path) -> None:
    """Keep a file made under sudo usable by the daemon."""
    if os.geteuid() == 0:
        folder = state_dir.stat()
        os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


def create_private(path: Path) -> None:
    """Create an empty file in the state folder, unless it exists."""
    if path.exists():
        return
    make_state_dir(path.parent)
    with contextlib.suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
        give_to_owner(path, path.parent)


def file_state(path: Path) -> FileState:
    """Differs after any write to the file, or its replacement. Follows symbolic links."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path, drafts: Path | None = None) -> Iterator[IO[bytes]]:
    """Write a private file that appears durably and whole, or not at all."""
    with tempfile.NamedTemporaryFile(
        dir=drafts or path.parent, prefix=f".{path.name}.", suffix=".tmp", delete=False
    ) as file:
        temporary = Path(file.name)
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    _sync_folder(path.parent)


@contextlib.contextmanager
def replacing_state(path: Path) -> Iterator[IO[bytes]]:
    """The same for a file of the state folder, whose owner gets it."""
    with replacing(path) as file:
        give_to_owner(Path(file.name), path.parent)
        yield file


def remove_leftovers(path: Path) -> None:
    """Delete what a killed `replacing(path)` left. The caller must be the only writer."""
    for leftover in path.parent.glob(f".{path.name}.*.tmp"):
        leftover.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Exclude other processes and threads. The kernel releases the lock if its holder dies.

    Without `wait`, a lock that another holds raises BlockingIOError.
    """
    create_private(path)
    with _opened(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


@contextlib.contextmanager
def announcing_daemon(state_dir: Path) -> Iterator[None]:
    # The folder itself is locked, which works on a read-only disk too.
    with _opened(state_dir) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


def daemon_is_running(state_dir: Path) -> bool:
    try:
        with _opened(state_dir) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def deliver_to_maildir(maildir: Path, content: bytes) -> str:
    """The message is whole, or absent, after a crash.

    Returns the file's name in `new`, once it is on disk. Names sort by time of delivery.
    """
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
    with _opened(folder) as descriptor:
        os.fsync(descriptor)
