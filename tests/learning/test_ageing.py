import time

import pytest

from nbmilter.config.schema import RetentionSettings
from nbmilter.errors import UserError
from nbmilter.learning import undo
from nbmilter.learning.ageing import apply_retention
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
    fresh = LocalSite(tmp_path / "fresh")
    fresh.learn(lessons(range(20, 40), False) + lessons(range(40, 80), True))
    assert site.scores() == fresh.scores()
    assert stored_texts(site) == 60


def test_old_lessons_expire_with_their_text_and_rollback_does_not_revive_them(
    tmp_path, monkeypatch
):
    site = LocalSite(tmp_path, retention=RetentionSettings(max_age=10 * DAY))
    site.learn(both_classes(range(20)))
    let_days_pass(monkeypatch, 6)
    site.learn(both_classes(range(20, 40)))
    before_expiry = site.version
    let_days_pass(monkeypatch, 6)
    assert apply_retention(site.keeper) == 40
    assert (site.journal.counts(), stored_texts(site)) == ((20, 20), 40)
    assert site.keeper.drift() == 0
    undo.roll_back(site.keeper, before_expiry, ADMIN)
    assert site.journal.counts() == (20, 20)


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
