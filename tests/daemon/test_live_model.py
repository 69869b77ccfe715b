"""From the snapshot file to a worker's model, in one process."""

import dataclasses
import os
import sys
import threading

import numpy as np
import pytest

from nbmilter.daemon.link import LiveModel, Update
from nbmilter.daemon.reloading import ModelFeed
from nbmilter.learning.recipe import starter_snapshot
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message
from nbmilter.scoring.model import ServedModel
from nbmilter.store.snapshot import Patch, SnapshotError, SnapshotFile, load_snapshot
from tests.support.mail import make_message

MESSAGE = read_message(make_message(1, True), Site((), None))
STARTER = starter_snapshot()


def setting_ratios(slots, value):
    info = dataclasses.replace(STARTER.info, created=value)
    cells = {"log_ratios": (slots, np.int16(value)), "counts": ([0], [[1, 1]])}
    return Patch(info, cells, {})


@pytest.fixture
def file(tmp_path):
    file = SnapshotFile(tmp_path / "model.snapshot")
    file.publish(starter_snapshot())
    return file


@pytest.fixture
def feed(file):
    return ModelFeed(file.path)


@pytest.fixture
def update(feed):
    update = Update.holding(1, "model", feed.read().snapshot)
    yield update
    os.close(update.descriptor)


def test_old_and_new_workers_get_a_patch_without_a_new_copy(file, feed, update):
    old, size = LiveModel(update.descriptor), os.fstat(update.descriptor).st_size
    before = old.site_score(MESSAGE).log_odds
    file.append(setting_ratios(np.arange(0, 2**22, 100), 3000))
    snapshot, patches = feed.read()
    assert "counts" not in snapshot.arrays and feed.read() is None
    assert file.path.read_bytes().endswith(patches)
    update.extended(2, patches)
    assert os.fstat(update.descriptor).st_size - size < 200_000
    assert old.follow(update.descriptor)
    wanted = ServedModel(load_snapshot(file.path)).site_score(MESSAGE).log_odds
    for model in (old, LiveModel(update.descriptor)):
        assert model.site_score(MESSAGE).log_odds == wanted != before
        assert model.info.created == 3000


def test_another_thread_never_scores_with_half_a_change(update):
    model, scores, finished = LiveModel(update.descriptor), set(), threading.Event()
    before, ratios = model.site_score(MESSAGE).log_odds, STARTER.arrays["log_ratios"]
    slots = np.arange(0, 2**22, 20)
    there_and_back = (
        setting_ratios(slots, 3000).encoded()
        + Patch(STARTER.info, {"log_ratios": (slots, ratios[slots])}, {}).encoded()
    )

    def score():
        while not finished.is_set():
            scores.add(model.site_score(MESSAGE).log_odds)

    thread, interval = threading.Thread(target=score), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        for number in range(20):
            assert model.follow(update.extended(number, there_and_back).descriptor)
    finally:
        finished.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert scores == {before}


def test_a_damaged_file_is_refused_once_and_its_successor_comes_whole(file, feed):
    feed.read()
    os.truncate(file.path, 5000)
    with pytest.raises(SnapshotError):
        feed.read()
    assert feed.read() is None
    file.append(setting_ratios([1], 7))
    snapshot, patches = feed.read()
    assert (snapshot.arrays["log_ratios"][1], patches) == (7, None)
