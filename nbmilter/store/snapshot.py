"""A model as one file: MAGIC, a base that holds every array, then patches that were appended.

Base and patches are the blocks of `blocks.py`. A snapshot is derived from the journal, so an append
is not synced, a torn last patch is ignored, and a file that cannot be read is rebuilt, never
migrated.
"""

import contextlib
import mmap
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from nbmilter.classifiers.protocol import Arrays
from nbmilter.store.blocks import (
    FRAME_BYTES,
    block_size,
    decode_appended,
    decode_block,
    encode_block,
)
from nbmilter.store.blocks import SnapshotError as SnapshotError
from nbmilter.store.files import give_to_owner, remove_leftovers, replacing
from nbmilter.store.model_info import ModelInfo as ModelInfo
from nbmilter.store.model_info import Recipe as Recipe
from nbmilter.store.model_info import info_from_json, info_to_json
from nbmilter.store.patches import Patch, decode_patch, patch_arrays

SNAPSHOT_NAME = "model.snapshot"
SHADOW_NAME = "shadow.snapshot"
MAGIC = b"nbmilter model 2"


@dataclass(frozen=True)
class Snapshot:
    info: ModelInfo
    arrays: Arrays
    learning_only: frozenset[str] = frozenset({"counts"})
    """The arrays that scoring does not read."""

    def for_scoring(self) -> "Snapshot":
        """Without the arrays that only learning needs."""
        kept = {name: each for name, each in self.arrays.items() if name not in self.learning_only}
        return Snapshot(self.info, kept, self.learning_only)

    def patched(self, patches: Iterable[Patch]) -> "Snapshot":
        """Cells are written in place, so this snapshot is not to be used afterwards."""
        info, arrays = self.info, self.arrays
        for patch in patches:
            info, arrays = patch.info, patch_arrays(arrays, patch)
        return Snapshot(info, arrays, self.learning_only)


class Bookmark(NamedTuple):
    """How far a file has been read, and the frames by which to know that file again."""

    base_frame: bytes
    last_frame: bytes
    end: int
    patches: int = 0

    @classmethod
    def after_base(cls, frame: bytes) -> "Bookmark":
        return cls(frame, frame, len(MAGIC) + block_size(frame))

    def after_patch(self, frame: bytes) -> "Bookmark":
        return Bookmark(self.base_frame, frame, self.end + block_size(frame), self.patches + 1)

    @property
    def patch_bytes(self) -> int:
        return self.end - Bookmark.after_base(self.base_frame).end

    def is_in(self, descriptor: int) -> bool:
        last_at = self.end - block_size(self.last_frame)
        return (
            os.fstat(descriptor).st_size >= self.end
            and os.pread(descriptor, FRAME_BYTES, len(MAGIC)) == self.base_frame
            and os.pread(descriptor, FRAME_BYTES, last_at) == self.last_frame
        )


def write_snapshot(snapshot: Snapshot, file: IO[bytes]) -> Bookmark:
    header = {
        "info": info_to_json(snapshot.info),
        "arrays": list(snapshot.arrays),
        "learning_only": sorted(snapshot.learning_only),
    }
    pieces = encode_block(header, list(snapshot.arrays.values()))
    file.writelines([MAGIC, *pieces])
    return Bookmark.after_base(pieces[0])


def publish_snapshot(snapshot: Snapshot, path: Path) -> Bookmark:
    """The caller holds the lock that makes it the only writer."""
    remove_leftovers(path)
    with replacing(path) as file:
        bookmark = write_snapshot(snapshot, file)
        give_to_owner(Path(file.name), path.parent)
    return bookmark


def read_whole(descriptor: int, *, private_copy: bool) -> tuple[Snapshot, Bookmark]:
    """The base with its patches. The arrays are writable, and writes never reach the file."""
    start = os.pread(descriptor, len(MAGIC) + FRAME_BYTES, 0)
    if len(start) < len(MAGIC) + FRAME_BYTES:
        raise SnapshotError("the file is truncated")
    if not start.startswith(MAGIC):
        raise SnapshotError("not a model of this version of nbmilter")
    bookmark = Bookmark.after_base(start[len(MAGIC) :])
    if os.fstat(descriptor).st_size < bookmark.end:
        raise SnapshotError("the file is truncated")
    if private_copy:
        content = np.zeros(bookmark.end, np.uint8).data
        os.preadv(descriptor, [content], 0)
    else:
        content = memoryview(mmap.mmap(descriptor, bookmark.end, access=mmap.ACCESS_COPY))
    header, arrays, _ = decode_block(content[len(MAGIC) :])
    named = dict(zip(header["arrays"], arrays, strict=True))
    base = Snapshot(info_from_json(header["info"]), named, frozenset(header["learning_only"]))
    patches, bookmark = read_patches(descriptor, bookmark)
    return base.patched(patches), bookmark


def read_patches(descriptor: int, bookmark: Bookmark) -> tuple[list[Patch], Bookmark]:
    """The patches after the bookmark."""
    unread = max(os.fstat(descriptor).st_size - bookmark.end, 0)
    patches = []
    for block in decode_appended(os.pread(descriptor, unread, bookmark.end)):
        patches.append(decode_patch(block))
        bookmark = bookmark.after_patch(block.frame)
    return patches, bookmark


@contextlib.contextmanager
def opened_snapshot(path: Path) -> Iterator[int]:
    """A descriptor to read from. A SnapshotError gains the file's name."""
    try:
        with path.open("rb", buffering=0) as file:
            yield file.fileno()
    except SnapshotError as error:
        raise SnapshotError(f"{path}: {error}") from None


def map_snapshot(descriptor: int) -> Snapshot:
    return _read_only(read_whole(descriptor, private_copy=False)[0])


def load_snapshot(path: Path, *, private_copy: bool = False) -> Snapshot:
    """Raises FileNotFoundError if there is none.

    A mapped file that someone truncates kills the process, so the daemon takes a private copy.
    """
    with opened_snapshot(path) as descriptor:
        return _read_only(read_whole(descriptor, private_copy=private_copy)[0])


def _read_only(snapshot: Snapshot) -> Snapshot:
    for array in snapshot.arrays.values():
        array.flags.writeable = False
    return snapshot
