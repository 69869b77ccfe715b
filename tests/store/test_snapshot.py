import sqlite3

import numpy as np
import pytest

from nbmilter.errors import UserError
from nbmilter.learning.recipe import starter_recipe
from nbmilter.store.journal import Head, Journal
from nbmilter.store.model_info import ModelInfo
from nbmilter.store.snapshot import (
    SNAPSHOT_NAME,
    Snapshot,
    SnapshotError,
    load_snapshot,
    publish_snapshot,
)
from tests.support.site import LocalSite, both_classes, lessons

ARRAYS = {
    "table": np.arange(6, dtype=np.int16).reshape(2, 3),
    "nothing": np.zeros(0),
    "scalar": np.array(1.5),
}


@pytest.fixture
def path(tmp_path):
    info = ModelInfo(starter_recipe(), Head(3, "mark", 2), created=1.0)
    publish_snapshot(Snapshot(info, ARRAYS), tmp_path / SNAPSHOT_NAME)
    return tmp_path / SNAPSHOT_NAME


def test_a_snapshot_reads_back_the_same_and_read_only(path):
    snapshot = load_snapshot(path)
    assert snapshot.info == ModelInfo(starter_recipe(), Head(3, "mark", 2), created=1.0)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(snapshot.arrays[name], array, strict=True)
        assert not snapshot.arrays[name].flags.writeable


def test_every_flipped_bit_and_every_cut_is_noticed(path):
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            path.write_bytes(damaged)
            with pytest.raises(SnapshotError):
                load_snapshot(path)


def test_a_snapshot_of_another_journal_is_not_carried_on(tmp_path):
    ours, theirs = LocalSite(tmp_path / "ours"), LocalSite(tmp_path / "theirs")
    ours.learn(both_classes(range(20)))
    theirs.learn(both_classes(range(20, 40)))
    ours.learn(lessons([50], True))
    before = ours.scores()
    (tmp_path / "theirs" / SNAPSHOT_NAME).replace(tmp_path / "ours" / SNAPSHOT_NAME)
    assert ours.scores() == before


def test_a_newer_or_broken_journal_is_refused_and_left_alone(tmp_path):
    Journal(tmp_path).close()
    path = tmp_path / Journal.FILE_NAME
    newer = sqlite3.connect(path)
    newer.execute(f"PRAGMA user_version = {Journal.FORMAT + 1}")
    newer.close()
    with pytest.raises(UserError, match="newer nbmilter"):
        Journal(tmp_path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match="not a database"):
        Journal(tmp_path)
    assert path.read_bytes() == b"not a database" * 100
