"""A model as one file: MAGIC, a base that holds every array, then patches that were appended.

A snapshot is derived from the journal, so an append is not synced, a torn last patch is ignored,
and a file that cannot be read is rebuilt, never migrated.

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
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from nbmilter.classifiers.protocol import Arrays
from nbmilter.store.database import StoreError
from nbmilter.store.files import FileState, file_state, give_to_owner, remove_leftovers, replacing
from nbmilter.store.model_info import ModelInfo, info_from_json, info_to_json

_FRAME = struct.Struct("<QQQ")
FRAME_BYTES = _FRAME.size
_WORD = 8
_DAMAGED = "the checksum does not match: the file is damaged"

SNAPSHOT_NAME = "model.snapshot"
SHADOW_NAME = "shadow.snapshot"
MAGIC = b"nbmilter model 2"

# Past either, a new base is written. They bound the time that a command takes to load the model.
MOST_PATCH_BYTES = 32 << 20
MOST_PATCHES = 1000


class SnapshotError(StoreError):
    pass


class Block(NamedTuple):
    header: dict[str, Any]
    arrays: list[NDArray[Any]]
    frame: bytes


def encode_block(header: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> list[Any]:
    """Pieces to write, the frame first. They share the arrays' memory."""
    layout = [(array.dtype.str, array.shape) for array in arrays]
    text = json.dumps([header, layout]).encode()
    pieces: list[Any] = [len(text).to_bytes(_WORD, "little"), text, _padding(len(text))]
    for array in arrays:
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        pieces += [flat.data, _padding(array.nbytes)]
    checksum = xxhash.xxh3_64()
    for piece in pieces:
        checksum.update(piece)
    return [_frame(sum(map(len, pieces)), checksum.intdigest()), *pieces]


def block_size(frame: bytes) -> int:
    """The size of the whole block that begins with this frame."""
    length, checksum, _ = _FRAME.unpack(frame)
    if frame != _frame(length, checksum):
        raise SnapshotError(_DAMAGED)
    return int(FRAME_BYTES + length)


def decode_block(content: memoryview) -> Block:
    """`content` is exactly one block. The arrays share its memory."""
    frame, body = bytes(content[:FRAME_BYTES]), content[FRAME_BYTES:]
    if frame != _frame(len(body), xxhash.xxh3_64_intdigest(body)):
        raise SnapshotError(_DAMAGED)
    offset = _WORD + int.from_bytes(body[:_WORD], "little")
    header, layout = json.loads(bytes(body[_WORD:offset]))
    arrays: list[NDArray[Any]] = []
    for dtype, shape in layout:
        offset += len(_padding(offset))
        arrays.append(np.ndarray(shape, dtype, body, offset))
        offset += arrays[-1].nbytes
    return Block(header, arrays, frame)


def decode_appended(content: bytes) -> Iterator[Block]:
    """The blocks of `content`, without a last one that is torn.

    A killed writer leaves a short block. A power cut can also leave zeros in place of the last
    bytes written.
    """
    rest = memoryview(content)
    while len(rest) >= FRAME_BYTES:
        size = FRAME_BYTES
        try:
            size = block_size(bytes(rest[:FRAME_BYTES]))
            block = decode_block(rest[:size])
        except SnapshotError:
            if bytes(rest[size:]).strip(b"\0"):
                raise
            return
        yield block
        rest = rest[size:]


def _frame(length: int, checksum: int) -> bytes:
    return _FRAME.pack(
        length, checksum, xxhash.xxh3_64_intdigest(struct.pack("<QQ", length, checksum))
    )


def _padding(length: int) -> bytes:
    return bytes(-length % _WORD)


class Patch(NamedTuple):
    info: ModelInfo
    """Describes the model after the change."""
    cells: Mapping[str, tuple[ArrayLike, ArrayLike]]
    """By array: indexes on axis 0, and the rows to write there."""
    members: Mapping[str, tuple[ArrayLike, ArrayLike]]
    """By sorted int64 array: values to add, and values to remove one occurrence of first."""

    def without(self, names: Collection[str]) -> "Patch":
        cells, members = (
            {name: change for name, change in changes.items() if name not in names}
            for changes in (self.cells, self.members)
        )
        return Patch(self.info, cells, members)


def patch_arrays(arrays: Arrays, patch: Patch) -> Arrays:
    """Cells are written in place. An array whose members change is replaced."""
    changed = dict(arrays)
    try:
        for name, (indexes, rows) in patch.cells.items():
            if len(places := np.asarray(indexes, np.intp)):
                changed[name][places] = rows
        for name, (added, removed) in patch.members.items():
            changed[name] = changed_members(changed[name], added, removed)
    except (LookupError, ValueError) as error:
        raise SnapshotError(f"a patch does not fit the model: {error!r}") from error
    return changed


def changed_members(
    members: NDArray[np.int64], added: ArrayLike, removed: ArrayLike
) -> NDArray[np.int64]:
    return _with(_without(members, _sorted(removed)), _sorted(added))


def encode_patch(patch: Patch) -> bytes:
    arrays: list[NDArray[Any]] = []
    for indexes, rows in patch.cells.values():
        arrays += [np.asarray(indexes, np.int32), np.asarray(rows)]
    for added, removed in patch.members.values():
        arrays += [_sorted(added), _sorted(removed)]
    header = {
        "info": info_to_json(patch.info),
        "cells": [*patch.cells],
        "members": [*patch.members],
    }
    return b"".join(encode_block(header, arrays))


def decode_patch(block: Block) -> Patch:
    pairs = zip(block.arrays[::2], block.arrays[1::2], strict=True)
    cells = {name: next(pairs) for name in block.header["cells"]}
    members = {name: next(pairs) for name in block.header["members"]}
    return Patch(_info_in(block.header), cells, members)


def _info_in(header: dict[str, Any]) -> ModelInfo:
    try:
        return info_from_json(header["info"])
    except (KeyError, TypeError) as error:
        raise SnapshotError("made by another version of nbmilter; it will be rebuilt") from error


def _sorted(values: ArrayLike) -> NDArray[np.int64]:
    return np.sort(np.asarray(values, np.int64))


def _with(members: NDArray[np.int64], added: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.insert(members, members.searchsorted(added), added) if len(added) else members


def _without(members: NDArray[np.int64], removed: NDArray[np.int64]) -> NDArray[np.int64]:
    if not len(removed):
        return members
    earlier_repeats = np.arange(len(removed)) - removed.searchsorted(removed)
    places = members.searchsorted(removed) + earlier_repeats
    return np.delete(members, places[places < members.searchsorted(removed, "right")])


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
    base = Snapshot(_info_in(header), named, frozenset(header["learning_only"]))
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


class SnapshotFollower:
    """Says what is new in the file. It keeps no model, and nothing that it returns is mapped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.bookmark: Bookmark | None = None
        self._state: FileState = None

    def read(self, before_whole: Callable[[], None] = lambda: None) -> Snapshot | list[Patch]:
        """The patches since the last call, or the whole model if they cannot be told."""
        state, before = file_state(self.path), self._state
        if self.bookmark and state and state == before:
            return []
        bookmark, self.bookmark, self._state = self.bookmark, None, state
        # The same inode with another size. Any other write was not an append.
        may_have_grown = state and before and state[0] == before[0] and state[1] != before[1]
        with opened_snapshot(self.path) as descriptor:
            if bookmark and may_have_grown and bookmark.is_in(descriptor):
                patches, self.bookmark = read_patches(descriptor, bookmark)
                return patches
            before_whole()
            snapshot, self.bookmark = read_whole(descriptor, private_copy=True)
            return snapshot

    def is_up_to_date(self) -> bool:
        return file_state(self.path) == self._state

    def skip_to(self, bookmark: Bookmark | None) -> None:
        """The caller has just written up to here. With None, the next read is whole."""
        self.bookmark, self._state = bookmark, file_state(self.path)


class SnapshotFile:
    """The file's model in private, writable arrays. For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._follower = SnapshotFollower(path)
        self._held: Snapshot | None = None

    def refresh(self) -> Snapshot:
        """Raises FileNotFoundError or SnapshotError."""
        held = [self._take()]
        news = self._follower.read(before_whole=held.clear)  # Never two models in memory.
        if isinstance(news, Snapshot):
            self._held = news
        else:
            assert held[0]
            self._held = held[0].patched(news)
        return self._held

    def append(self, patch: Patch) -> Snapshot:
        """The caller holds the model lock and has refreshed. It may have written the cells."""
        held, bookmark = self._take(), self._follower.bookmark
        assert held and bookmark, "refresh() comes first"
        snapshot, block = held.patched([patch]), encode_patch(patch)
        bookmark_after = bookmark.after_patch(block[:FRAME_BYTES])
        if bookmark_after.patch_bytes > MOST_PATCH_BYTES or bookmark_after.patches > MOST_PATCHES:
            return self.publish(snapshot)
        try:
            with self.path.open("r+b") as file:
                # A write since the refresh is damage, which this one would hide for good.
                if not (self._follower.is_up_to_date() and bookmark.is_in(file.fileno())):
                    return self.publish(snapshot)
                if file.seek(0, os.SEEK_END) > bookmark.end:
                    file.truncate(file.seek(bookmark.end))  # A torn patch.
                file.write(block)
        except FileNotFoundError:
            return self.publish(snapshot)
        self._follower.skip_to(bookmark_after)
        self._held = snapshot
        return snapshot

    def publish(self, snapshot: Snapshot) -> Snapshot:
        """Write a new base. The caller holds the model lock. Read-only arrays are copied."""
        self.forget()
        self._follower.skip_to(publish_snapshot(snapshot, self.path))
        arrays = {
            name: np.require(each, None, ["C", "W"]) for name, each in snapshot.arrays.items()
        }
        self._held = dataclasses.replace(snapshot, arrays=arrays)
        return self._held

    def forget(self) -> None:
        """Drop the copy in memory, which the caller has spoilt."""
        self._held = None

    def _take(self) -> Snapshot | None:
        """The model is put back only by a step that succeeds, so no failure leaves half of one."""
        held, self._held = self._held, None
        if held is None:
            self._follower.skip_to(None)
        return held
