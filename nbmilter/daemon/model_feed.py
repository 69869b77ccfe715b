"""Reads what is new in a snapshot file, and checks it before any worker gets it."""

import contextlib
import dataclasses
import os
from pathlib import Path

from nbmilter.learning.recipe import is_servable
from nbmilter.scanner import ServedModel
from nbmilter.store.files import FileState, file_state
from nbmilter.store.patches import Patch
from nbmilter.store.snapshot import Snapshot, SnapshotError
from nbmilter.store.snapshot_file import SnapshotFollower


class ModelFeed:
    def __init__(self, path: Path) -> None:
        self._follower = SnapshotFollower(path)
        self._seen: FileState = None
        self._checked: Snapshot | None = None

    def read(self) -> Snapshot | list[Patch]:
        """A whole model or patches to the last one, without what only learning needs.

        A file that is refused is not read again until it changes.
        """
        state, previous = file_state(self._follower.path), self._seen
        self._seen = state
        if state is None or state == previous:
            return []
        checked, self._checked = self._checked, None
        if checked is None:
            self._follower.skip_to(None)
        try:
            news = self._follower.read()
        except SnapshotError:
            if checked is None and previous and state[0] == previous[0] and state[1] > previous[1]:
                self._alert_the_writer()
            raise
        if isinstance(news, Snapshot):
            # The arrays are views of one buffer, which would keep the others in memory too.
            arrays = {name: array.copy() for name, array in news.for_scoring().arrays.items()}
            news = checked = dataclasses.replace(news, arrays=arrays)
        else:
            assert checked
            news = [patch.without(checked.learning_only) for patch in news]
            checked = checked.patched(news)
        if not is_servable(checked.info.recipe):
            raise SnapshotError(
                f"{self._follower.path}: made by another version of nbmilter; it will be rebuilt"
            )
        ServedModel(checked)  # Whatever would fail in a worker fails here first.
        self._checked = checked
        return news

    def _alert_the_writer(self) -> None:
        """Someone is adding to a damaged file. A write that is no append makes them reread it."""
        with contextlib.suppress(OSError):
            os.utime(self._follower.path)
        self._seen = file_state(self._follower.path)

    def start_over(self) -> None:
        """Make the next read give the whole model."""
        self._seen = self._checked = None
