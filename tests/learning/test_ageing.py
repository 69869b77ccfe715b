import pytest

from nbmilter.config.schema import RetentionSettings
from nbmilter.errors import UserError
from nbmilter.learning import undo
from nbmilter.learning.ageing import apply_retention
from nbmilter.learning.status import read_status
from tests.support.clock import DAY, Machine
from tests.support.site import ADMIN, LocalSite, both_classes, lessons


def stored_texts(site):
    return site.journal.sql.execute("SELECT count(*) FROM documents").fetchone()[0]


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    return Machine(monkeypatch)


def test_beyond_the_count_each_class_loses_its_oldest(tmp_path):
    site = LocalSite(tmp_path / "aged", retention=RetentionSettings(max_messages=60))
    site.learn(lessons(range(40), False))
    site.learn(lessons(range(80), True))
    assert apply_retention(site.builder, ADMIN) == 60
    fresh = LocalSite(tmp_path / "fresh")
    fresh.learn(lessons(range(20, 40), False) + lessons(range(40, 80), True))
    assert site.scores() == fresh.scores()


@pytest.fixture
def aged(tmp_path, machine):
    """Half of its lessons are due."""
    site = LocalSite(tmp_path, retention=RetentionSettings(max_age=10 * DAY))
    site.learn(both_classes(range(20)))
    apply_retention(site.builder)
    machine.run_for(6)
    site.learn(both_classes(range(20, 40)))
    machine.run_for(6)
    return site


def test_a_large_expiry_waits_for_the_admin_and_says_so(aged):
    assert apply_retention(aged.builder) == 0
    assert (aged.journal.counts(), read_status(aged.config).expiry_waiting) == ((40, 40), 40)
    assert apply_retention(aged.builder, ADMIN) == 40
    assert (aged.journal.counts(), read_status(aged.config).expiry_waiting) == ((20, 20), 0)
    assert aged.drift == 0


def test_expiry_can_be_rolled_back_until_the_history_ends(aged, machine):
    before = aged.scores()
    apply_retention(aged.builder, ADMIN)
    undo.roll_back(aged.builder, None, ADMIN)
    assert aged.scores() == before
    apply_retention(aged.builder, ADMIN)
    machine.run_for(31)
    apply_retention(aged.builder)
    assert stored_texts(aged) == 40
    with pytest.raises(UserError, match="not on record"):
        undo.roll_back(aged.builder, 2, ADMIN)


def test_small_expiries_go_ahead_until_they_add_up_within_a_day(trained):
    def expired_at(most):
        retention = RetentionSettings(max_messages=most)
        return apply_retention(LocalSite(trained.config.state_dir, retention=retention).builder)

    assert [expired_at(most) for most in (72, 66, 60)] == [8, 6, 0]


def test_forgotten_text_goes_when_the_history_does(trained, machine):
    trained.forget(lessons([1, 2], True))
    before = trained.scores()
    apply_retention(trained.builder)
    assert stored_texts(trained) == 80
    machine.run_for(31)
    apply_retention(trained.builder)
    assert (stored_texts(trained), trained.scores()) == (78, before)
    with pytest.raises(UserError, match="not on record"):
        undo.roll_back(trained.builder, 1, ADMIN)


def test_a_fast_clock_takes_neither_lessons_nor_history(aged, machine):
    machine.move_clock(60)
    assert apply_retention(aged.builder, ADMIN) == 40
    undo.roll_back(aged.builder, 1, ADMIN)
    assert aged.journal.counts() == (20, 20)


def test_history_is_not_cut_at_a_version_that_a_slow_clock_stamped(trained, machine):
    apply_retention(trained.builder)
    machine.run_for(8)
    machine.move_clock(-400)
    trained.forget(lessons([1, 2], True))
    machine.move_clock(400)
    apply_retention(trained.builder)
    undo.roll_back(trained.builder, 1, ADMIN)
    assert trained.journal.counts() == (40, 40)
