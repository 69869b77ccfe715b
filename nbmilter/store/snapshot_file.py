"""Follows a snapshot file as it grows, and adds to it."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nbmilter.store.blocks import FRAME_BYTES
from nbmilter.store.files import FileState, file_state
from nbmilter.store.patches import Patch, encode_patch
from nbmilter.store.snapshot import (
    Bookmark,
    Snapshot,
    opened_snapshot,
    publish_snapshot,
    read_patches,
    read_whole,
)

# Past either, a new base is written. They bound the time that a command takes to load the model.
MOST_PATCH_BYTES = 32 << 20
MOST_PATCHES = 1000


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
