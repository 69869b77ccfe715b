import random
import time
from collections import Counter

import numpy as np
import pytest

from nbmilter.daemon.reloading import ModelFeed
from nbmilter.learning.recipe import starter_recipe
from nbmilter.store import snapshot
from nbmilter.store.files import file_state
from nbmilter.store.journal import Head
from nbmilter.store.model_info import ModelInfo
from nbmilter.store.snapshot import Patch, Snapshot, SnapshotError, SnapshotFile, load_snapshot


def info(version):
    return ModelInfo(starter_recipe(), Head(version, "mark", version), created=1.0)


def base(version=0):
    arrays = {"table": np.zeros((50, 2), np.int32), "keys": np.zeros(0, np.int64)}
    return Snapshot(info(version), arrays, frozenset({"table"}))


def patch(version):
    return Patch(info(version), {"table": ([version], [[version, 1]])}, {"keys": ([version], [])})


def content(snapshot):
    arrays = {name: array.tolist() for name, array in snapshot.arrays.items()}
    return snapshot.info, arrays, snapshot.learning_only


@pytest.fixture
def writer(tmp_path):
    file = SnapshotFile(tmp_path / "model.snapshot")
    file.publish(base())
    return file


def test_writers_and_readers_agree_through_patches_and_new_bases(writer, monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_PATCH_BYTES", 8000)
    chance, files = random.Random(1), [writer, SnapshotFile(writer.path)]
    table, keys = np.zeros((50, 2), int), Counter()
    for version in range(1, 100):
        rows = chance.sample(range(50), chance.randrange(4))
        table[rows] += version
        added, removed = (chance.choices(range(-3, 4), k=chance.randrange(4)) for _ in range(2))
        keys = keys - Counter(removed) + Counter(added)
        file = chance.choice(files)
        file.refresh()
        change = Patch(info(version), {"table": (rows, table[rows])}, {"keys": (added, removed)})
        wanted = (
            info(version),
            {"table": table.tolist(), "keys": sorted(keys.elements())},
            {"table"},
        )
        assert content(file.append(change)) == content(load_snapshot(file.path)) == wanted
        assert file.path.stat().st_size < 10_000


def test_a_reader_keeps_its_arrays_until_told_to_forget(writer):
    reader = SnapshotFile(writer.path)
    table = reader.refresh().arrays["table"]
    writer.append(patch(1))
    assert reader.refresh().arrays["table"] is table
    assert table[1].tolist() == [1, 1]
    table[7] = 7
    reader.forget()
    assert content(reader.refresh()) == content(writer.refresh())


@pytest.mark.parametrize("filler", [b"", b"\0" * 2000], ids=["killed", "power cut"])
def test_a_torn_tail_is_ignored_and_then_written_over(writer, filler):
    wanted = content(writer.append(patch(1)))
    intact = writer.path.stat().st_size
    writer.append(patch(2))
    whole = writer.path.read_bytes()
    for cut in range(intact, len(whole.rstrip(b"\0")), 7):
        writer.path.write_bytes(whole[:cut] + filler)
        successor = SnapshotFile(writer.path)
        assert content(successor.refresh()) == wanted
        successor.append(patch(2))
        assert writer.path.read_bytes() == whole


def test_damage_before_the_tail_is_an_error(writer):
    writer.append(patch(1))
    before_tail = writer.path.stat().st_size
    writer.append(patch(2))
    whole = writer.path.read_bytes()
    for place in range(0, before_tail, 3):
        writer.path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(SnapshotError):
            load_snapshot(writer.path)
    with pytest.raises(SnapshotError):
        writer.refresh()


def test_a_file_that_is_overwritten_cut_or_deleted_is_noticed(writer, tmp_path):
    other = SnapshotFile(tmp_path / "other")
    other.publish(base(5))
    wanted = content(other.append(patch(6)))
    writer.path.write_bytes(other.path.read_bytes())
    assert content(writer.refresh()) == wanted
    writer.path.write_bytes(b"")
    with pytest.raises(SnapshotError, match="truncated"):
        writer.refresh()
    writer.path.unlink()
    with pytest.raises(FileNotFoundError):
        writer.refresh()


def test_a_patch_that_does_not_fit_is_not_written(writer):
    with pytest.raises(SnapshotError, match="does not fit"):
        writer.append(Patch(info(1), {"table": ([1], [[1, 1]])}, {"other": ([1], [])}))
    assert content(writer.refresh()) == content(base())


def test_damage_between_a_refresh_and_an_append_is_not_built_upon(writer):
    time.sleep(0.02)  # File times are coarse.
    content = writer.path.read_bytes()
    writer.path.write_bytes(content.replace(bytes(400), b"\x10" + bytes(399), 1))
    writer.append(patch(1))
    assert load_snapshot(writer.path).info == info(1)


def test_the_supervisor_alerts_a_writer_that_adds_to_a_damaged_file(writer):
    writer.path.write_bytes(writer.path.read_bytes().replace(bytes(400), b"\x10" + bytes(399), 1))
    writer._state = file_state(writer.path)  # As if that fell within its own write.
    feed = ModelFeed(writer.path)
    for version in (1, 2):
        writer.append(patch(version))
        time.sleep(0.02)
        with pytest.raises(SnapshotError):
            feed.read()
    assert feed.read() is None
    with pytest.raises(SnapshotError):
        writer.refresh()
