import time

import pytest

from nbmilter.config.schema import RetentionSettings
from nbmilter.errors import UserError
from nbmilter.learning import undo
from nbmilter.learning.ageing import apply_retention
from nbmilter.learning.status import read_status
from tests.support.site import ADMIN, LocalSite, both_classes, lessons

DAY = 86400


def stored_texts(site):
    return site.journal.sql.execute("SELECT count(*) FROM documents").fetchone()[0]


def let_days_pass(monkeypatch, days):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + days * DAY)


def test_beyond_the_count_each_class_loses_its_oldest(tmp_path):
    site = LocalSite(tmp_path / "aged", retention=RetentionSettings(max_messages=60))
    site.learn(lessons(range(40), False))
    site.learn(lessons(range(80), True))
    assert apply_retention(site.keeper, ADMIN) == 60
    fresh = LocalSite(tmp_path / "fresh")
    fresh.learn(lessons(range(20, 40), False) + lessons(range(40, 80), True))
    assert site.scores() == fresh.scores()


@pytest.fixture
def aged(tmp_path, monkeypatch):
    """Half of its lessons are due."""
    site = LocalSite(tmp_path, retention=RetentionSettings(max_age=10 * DAY))
    site.learn(both_classes(range(20)))
    let_days_pass(monkeypatch, 6)
    site.learn(both_classes(range(20, 40)))
    let_days_pass(monkeypatch, 6)
    return site


def test_a_large_expiry_waits_for_the_admin_and_says_so(aged):
    assert apply_retention(aged.keeper) == 0
    assert (aged.journal.counts(), read_status(aged.config).expiry_waiting) == ((40, 40), 40)
    assert apply_retention(aged.keeper, ADMIN) == 40
    assert (aged.journal.counts(), read_status(aged.config).expiry_waiting) == ((20, 20), 0)
    assert aged.keeper.drift() == 0


def test_expiry_can_be_rolled_back_until_the_history_ends(aged, monkeypatch):
    before = aged.scores()
    apply_retention(aged.keeper, ADMIN)
    undo.roll_back(aged.keeper, None, ADMIN)
    assert aged.scores() == before
    apply_retention(aged.keeper, ADMIN)
    let_days_pass(monkeypatch, 31)
    apply_retention(aged.keeper)
    assert stored_texts(aged) == 40
    with pytest.raises(UserError, match="not on record"):
        undo.roll_back(aged.keeper, 2, ADMIN)


def test_small_expiries_go_ahead_until_they_add_up_within_a_day(trained):
    def expired_at(most):
        retention = RetentionSettings(max_messages=most)
        return apply_retention(LocalSite(trained.config.state_dir, retention=retention).keeper)

    assert [expired_at(most) for most in (72, 66, 60)] == [8, 6, 0]


def test_forgotten_text_goes_when_the_history_does(trained, monkeypatch):
    trained.forget(lessons([1, 2], True))
    before = trained.scores()
    apply_retention(trained.keeper)
    assert stored_texts(trained) == 80
    let_days_pass(monkeypatch, 31)
    apply_retention(trained.keeper)
    assert (stored_texts(trained), trained.scores()) == (78, before)
    with pytest.raises(UserError, match="not on record"):
        undo.roll_back(trained.keeper, 1, ADMIN)
