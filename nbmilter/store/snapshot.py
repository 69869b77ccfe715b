"""A model as one file: MAGIC, a base that holds every array, then patches that were appended.

A snapshot is derived from the journal, so an append is not synced, a torn last patch is ignored,
and a file that cannot be read is rebuilt, never migrated. A patch is encoded once, by its writer.
Those same bytes go from the file to the daemon's shared memory, and `Snapshot.patched` applies them
wherever a model is held.

Base and patches are *blocks*, each a frame and a body. The frame holds the body's length, the
body's XXH3-64, and an XXH3-64 of those two, so that a damaged length cannot pass for a block that
is still being written. The body holds the length of a JSON header, the header, and the arrays, each
on an 8-byte boundary. Numbers in the frame, and the header's length, take 8 bytes and are
little-endian.
"""

import contextlib
import dataclasses
import json
import mmap
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from nbmilter.classifiers.protocol import Arrays
from nbmilter.store.database import StoreError
from nbmilter.store.files import (
    FileState,
    file_state,
    remove_leftovers,
    replacing_state,
)
from nbmilter.store.model_info import ModelInfo, info_from_json, info_to_json

SNAPSHOT_NAME = "model.snapshot"
SHADOW_NAME = "shadow.snapshot"
MAGIC = b"nbmilter model 2"

# Past either, a new base is written. They bound the time that a command takes to load the model.
MOST_PATCH_BYTES = 32 << 20
MOST_PATCHES = 1000

_FRAME = struct.Struct("<QQQ")
_FRAME_BYTES = _FRAME.size
_WORD = 8
_DAMAGED = "the checksum does not match: the file is damaged"


class SnapshotError(StoreError):
    pass


class OutdatedSnapshot(SnapshotError):
    """Another release wrote it. After an upgrade that is expected, and no fault."""


class Patch(NamedTuple):
    """A small change to a model, which costs what it holds and not what the model holds."""

    info: ModelInfo
    """Describes the model after the change."""
    cells: Mapping[str, tuple[ArrayLike, ArrayLike]]
    """By array: indexes on axis 0, and the rows to write there."""
    members: Mapping[str, tuple[ArrayLike, ArrayLike]]
    """By sorted int64 array: values to add, and values to remove one occurrence of first."""

    def encoded(self) -> bytes:
        arrays: list[NDArray[Any]] = []
        for indexes, rows in self.cells.values():
            arrays += [np.asarray(indexes, np.int32), np.asarray(rows)]
        for added, removed in self.members.values():
            arrays += [_sorted(added), _sorted(removed)]
        names = {"cells": [*self.cells], "members": [*self.members]}
        return b"".join(_encode_block(self.info, names, arrays))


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

    def patched(self, patches: bytes) -> "Snapshot":
        """Cells are written in place, so this snapshot is not to be used afterwards."""
        info, arrays, rest = self.info, dict(self.arrays), memoryview(patches)
        left_out = self.learning_only - arrays.keys()
        while rest:
            size = _block_size(rest)
            info, names, parts = _decode_block(rest[:size])
            pairs, rest = zip(parts[::2], parts[1::2], strict=True), rest[size:]
            try:
                for name, (indexes, rows) in zip(names["cells"], pairs, strict=False):
                    if len(indexes) and name not in left_out:
                        arrays[name][indexes] = rows
                for name, (added, removed) in zip(names["members"], pairs, strict=True):
                    if name not in left_out:
                        arrays[name] = changed_members(arrays[name], added, removed)
            except (LookupError, ValueError) as error:
                raise SnapshotError(f"a patch does not fit the model: {error!r}") from error
        return Snapshot(info, arrays, self.learning_only)


def changed_members(
    members: NDArray[np.int64], added: ArrayLike, removed: ArrayLike
) -> NDArray[np.int64]:
    if len(removed := _sorted(removed)):
        earlier_repeats = np.arange(len(removed)) - removed.searchsorted(removed)
        places = members.searchsorted(removed) + earlier_repeats
        members = np.delete(members, places[places < members.searchsorted(removed, "right")])
    if len(added := _sorted(added)):
        members = np.insert(members, members.searchsorted(added), added)
    return members


def _sorted(values: ArrayLike) -> NDArray[np.int64]:
    return np.sort(np.asarray(values, np.int64))


class Bookmark(NamedTuple):
    """How far a file has been read, and the frames by which to know that file again."""

    base_frame: bytes
    last_frame: bytes
    end: int
    patches: int = 0

    @classmethod
    def after_base(cls, frame: bytes) -> "Bookmark":
        return cls(frame, frame, len(MAGIC) + _block_size(frame))

    def after_patch(self, block: bytes | memoryview) -> "Bookmark":
        frame = bytes(block[:_FRAME_BYTES])
        return Bookmark(self.base_frame, frame, self.end + len(block), self.patches + 1)

    @property
    def has_too_many_patches(self) -> bool:
        patch_bytes = self.end - Bookmark.after_base(self.base_frame).end
        return patch_bytes > MOST_PATCH_BYTES or self.patches > MOST_PATCHES

    def is_in(self, descriptor: int) -> bool:
        last_at = self.end - _block_size(self.last_frame)
        return (
            os.fstat(descriptor).st_size >= self.end
            and os.pread(descriptor, _FRAME_BYTES, len(MAGIC)) == self.base_frame
            and os.pread(descriptor, _FRAME_BYTES, last_at) == self.last_frame
        )


class SnapshotFile:
    """Follows a file as it grows, and adds to it. For one thread at a time.

    It holds the model in private, writable arrays, since a mapped file that someone truncates kills
    the process. A step that fails leaves no model held, and never half of one.
    """

    def __init__(self, path: Path, *, for_scoring: bool = False) -> None:
        self.path = path
        self._for_scoring = for_scoring
        self._held: tuple[Snapshot, Bookmark] | None = None
        self._state: FileState = None

    def refresh(self) -> Snapshot:
        """Raises FileNotFoundError or SnapshotError."""
        return self.follow()[0]

    def follow(self) -> tuple[Snapshot, bytes | None]:
        """The same, with the patches that led to it since the last call. None if it is all new."""
        state, before = file_state(self.path), self._state
        if self._held and state and state == before:
            return self._held[0], b""
        held, self._held, self._state = self._held, None, state
        # The same inode with another size. Any other write was not an append.
        may_have_grown = state and before and state[0] == before[0] and state[1] != before[1]
        with _opened(self.path) as descriptor:
            if held and may_have_grown and held[1].is_in(descriptor):
                patches, bookmark = read_patches(descriptor, held[1])
                self._held = held[0].patched(patches), bookmark
                return self._held[0], patches
            del held  # Never two models in memory.
            snapshot, bookmark = read_whole(descriptor, private_copy=True)
        if self._for_scoring:
            # The arrays are views of one buffer, which would keep the others in memory too.
            arrays = {name: each.copy() for name, each in snapshot.for_scoring().arrays.items()}
            snapshot = dataclasses.replace(snapshot, arrays=arrays)
        self._held = snapshot, bookmark
        return snapshot, None

    def append(self, patch: Patch) -> Snapshot:
        """The caller holds the model lock and has refreshed. It may have written the cells."""
        assert self._held, "refresh() comes first"
        (snapshot, bookmark), self._held = self._held, None
        block = patch.encoded()
        snapshot, after = snapshot.patched(block), bookmark.after_patch(block)
        if after.has_too_many_patches:
            return self.publish(snapshot)
        try:
            with self.path.open("r+b") as file:
                # A write since the refresh is damage, which this one would hide for good.
                if file_state(self.path) != self._state or not bookmark.is_in(file.fileno()):
                    return self.publish(snapshot)
                if file.seek(0, os.SEEK_END) > bookmark.end:
                    file.truncate(file.seek(bookmark.end))  # A torn patch.
                file.write(block)
        except FileNotFoundError:
            return self.publish(snapshot)
        self._held, self._state = (snapshot, after), file_state(self.path)
        return snapshot

    def publish(self, snapshot: Snapshot) -> Snapshot:
        """Write a new base. The caller holds the model lock. Read-only arrays are copied."""
        self.forget()
        bookmark, self._state = publish_snapshot(snapshot, self.path), file_state(self.path)
        arrays = {
            name: np.require(each, None, ["C", "W"]) for name, each in snapshot.arrays.items()
        }
        self._held = dataclasses.replace(snapshot, arrays=arrays), bookmark
        return self._held[0]

    def forget(self) -> None:
        """Drop the copy in memory, so that the next read is whole."""
        self._held = None


def load_snapshot(path: Path) -> Snapshot:
    """Mapped and read-only, for a process that soon ends. Raises as `SnapshotFile.refresh`."""
    with _opened(path) as descriptor:
        snapshot, _ = read_whole(descriptor, private_copy=False)
    for array in snapshot.arrays.values():
        array.flags.writeable = False
    return snapshot


def publish_snapshot(snapshot: Snapshot, path: Path) -> Bookmark:
    """The caller holds the lock that makes it the only writer."""
    remove_leftovers(path)
    with replacing_state(path) as file:
        return write_snapshot(snapshot, file)


def write_snapshot(snapshot: Snapshot, file: IO[bytes]) -> Bookmark:
    names = {"arrays": list(snapshot.arrays), "learning_only": sorted(snapshot.learning_only)}
    pieces = _encode_block(snapshot.info, names, list(snapshot.arrays.values()))
    file.writelines([MAGIC, *pieces])
    return Bookmark.after_base(pieces[0])


def read_whole(descriptor: int, *, private_copy: bool) -> tuple[Snapshot, Bookmark]:
    """The base with its patches. The arrays are writable, and writes never reach the file."""
    start = os.pread(descriptor, len(MAGIC) + _FRAME_BYTES, 0)
    if len(start) < len(MAGIC) + _FRAME_BYTES:
        raise SnapshotError("the file is truncated")
    if not start.startswith(MAGIC):
        raise OutdatedSnapshot("not a model of this version of nbmilter")
    bookmark = Bookmark.after_base(start[len(MAGIC) :])
    if os.fstat(descriptor).st_size < bookmark.end:
        raise SnapshotError("the file is truncated")
    if private_copy:
        content = np.zeros(bookmark.end, np.uint8).data
        os.preadv(descriptor, [content], 0)
    else:
        content = memoryview(mmap.mmap(descriptor, bookmark.end, access=mmap.ACCESS_COPY))
    _verify(content[len(MAGIC) :])
    info, names, arrays = _decode_block(content[len(MAGIC) :])
    named = dict(zip(names["arrays"], arrays, strict=True))
    patches, bookmark = read_patches(descriptor, bookmark)
    return Snapshot(info, named, frozenset(names["learning_only"])).patched(patches), bookmark


def read_patches(descriptor: int, bookmark: Bookmark) -> tuple[bytes, Bookmark]:
    """Those after the bookmark, verified, and without a last one that is torn.

    A killed writer leaves a short block. A power cut can also leave zeros in place of the last
    bytes written.
    """
    start = bookmark.end
    content = os.pread(descriptor, max(os.fstat(descriptor).st_size - start, 0), start)
    rest = memoryview(content)
    while len(rest) >= _FRAME_BYTES:
        size = _FRAME_BYTES
        try:
            size = _block_size(rest)
            _verify(rest[:size])
        except SnapshotError:
            if bytes(rest[size:]).strip(b"\0"):
                raise
            break
        bookmark, rest = bookmark.after_patch(rest[:size]), rest[size:]
    return content[: bookmark.end - start], bookmark


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    """A descriptor to read from. A SnapshotError gains the file's name."""
    try:
        with path.open("rb", buffering=0) as file:
            yield file.fileno()
    except SnapshotError as error:
        raise type(error)(f"{path}: {error}") from None


def _encode_block(
    info: ModelInfo, names: dict[str, list[str]], arrays: Sequence[NDArray[Any]]
) -> list[Any]:
    """Pieces to write, the frame first. They share the arrays' memory."""
    layout = [(array.dtype.str, array.shape) for array in arrays]
    text = json.dumps([{"info": info_to_json(info), **names}, layout]).encode()
    pieces: list[Any] = [len(text).to_bytes(_WORD, "little"), text, _padding(len(text))]
    for array in arrays:
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        pieces += [flat.data, _padding(array.nbytes)]
    checksum = xxhash.xxh3_64()
    for piece in pieces:
        checksum.update(piece)
    return [_frame(sum(map(len, pieces)), checksum.intdigest()), *pieces]


def _decode_block(block: memoryview) -> tuple[ModelInfo, dict[str, list[str]], list[NDArray[Any]]]:
    """Of a block that is verified. The arrays share its memory."""
    body = block[_FRAME_BYTES:]
    offset = _WORD + int.from_bytes(body[:_WORD], "little")
    header, layout = json.loads(bytes(body[_WORD:offset]))
    arrays: list[NDArray[Any]] = []
    for dtype, shape in layout:
        offset += len(_padding(offset))
        arrays.append(np.ndarray(shape, dtype, body, offset))
        offset += arrays[-1].nbytes
    try:
        return info_from_json(header.pop("info")), header, arrays
    except (KeyError, TypeError) as error:
        raise OutdatedSnapshot("made by another version of nbmilter") from error


def _verify(block: memoryview) -> None:
    body = block[_FRAME_BYTES:]
    if block[:_FRAME_BYTES] != _frame(len(body), xxhash.xxh3_64_intdigest(body)):
        raise SnapshotError(_DAMAGED)


def _block_size(content: bytes | memoryview) -> int:
    """The size of the whole block whose frame begins the content."""
    length, checksum, _ = _FRAME.unpack_from(content)
    if content[:_FRAME_BYTES] != _frame(length, checksum):
        raise SnapshotError(_DAMAGED)
    return int(_FRAME_BYTES + length)


def _frame(length: int, checksum: int) -> bytes:
    return _FRAME.pack(
        length, checksum, xxhash.xxh3_64_intdigest(struct.pack("<QQ", length, checksum))
    )


def _padding(length: int) -> bytes:
    return bytes(-length % _WORD)
