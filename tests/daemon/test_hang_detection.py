import itertools

import pytest

from nbmilter.daemon import children


@pytest.mark.parametrize(
    ("state", "cpu_share", "gap", "seconds"),
    [
        pytest.param("S", 0, 0.5, 10.5, id="deadlocked"),
        pytest.param("R", 1, 0.5, 10.5, id="in an endless loop"),
        pytest.param("R", 0.02, 0.5, 60.5, id="waiting for a CPU"),
        pytest.param("S", 0, 100, 1100, id="paused together with the supervisor"),
    ],
)
def test_how_long_a_worker_may_be_silent(monkeypatch, state, cpu_share, gap, seconds):
    now = 0
    monkeypatch.setattr(children.time, "monotonic", lambda: now)
    monkeypatch.setattr(children, "_activity", lambda _: (state, now * cpu_share))
    watch = children.HangDetector()
    for now in itertools.count(0, gap):  # noqa: B007
        if watch.is_hung(pid=1, beat=1.0, limit=10):
            break
    assert now == seconds
