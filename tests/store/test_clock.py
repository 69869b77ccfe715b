"""What is due for deletion, under clocks that go wrong. The age is 30 days throughout."""

import time

import pytest

from nbmilter.store.clock import FILE_NAME, Clock
from tests.support.clock import DAY, Machine


class Site(Machine):
    def __init__(self, monkeypatch, folder):
        super().__init__(monkeypatch)
        self.folder = folder

    def store(self):
        Clock.read(self.folder)
        self.run_for(0.001)
        return time.time()

    def is_due(self, stamp, is_asked=False):
        return Clock.read(self.folder).due(30 * DAY, is_asked=is_asked).covers(stamp)

    def days_until_due(self, stamp, each_day=lambda: None):
        for days in range(100):
            if self.is_due(stamp):
                return days
            self.run_for(1.001)
            Clock.read(self.folder)
            each_day()
        return None


@pytest.fixture
def site(monkeypatch, tmp_path):
    return Site(monkeypatch, tmp_path)


@pytest.mark.parametrize("days_fast", [0, 60, 20_000])
@pytest.mark.parametrize("reboots", [False, True])
def test_a_fast_clock_or_a_long_time_off_hastens_nothing(site, days_fast, reboots):
    stamp = site.store()
    site.reboot(days_fast) if reboots else site.move_clock(days_fast)
    assert not site.is_due(stamp, is_asked=True)
    assert site.days_until_due(stamp) == 30


def test_a_clock_that_is_fast_for_weeks_and_is_put_right(site):
    stamp = site.store()
    site.move_clock(60)
    for _ in range(20):
        assert not site.is_due(stamp)
        site.run_for(1.001)
    site.move_clock(-60)
    assert site.days_until_due(stamp) == 10


def test_what_a_slow_clock_stamped_is_kept_for_its_full_time_and_delays_nothing_else(site):
    earlier = site.store()
    site.run_for(20.01)
    Clock.read(site.folder)
    site.reboot(-9000)
    stamp = site.store()
    site.move_clock(9000)
    assert site.days_until_due(earlier) == 10
    assert site.days_until_due(stamp) == 20


def test_daily_reboots_with_a_dead_clock_battery_do_not_keep_things_for_ever(site):
    def reboot():
        site.reboot(-9000)
        Clock.read(site.folder)
        site.move_clock(9000)

    assert site.days_until_due(site.store(), reboot) == 30


def test_what_is_older_than_the_record_waits_a_week_unless_the_admin_asks(site):
    stamp = time.time() - 90 * DAY
    assert site.is_due(stamp, is_asked=True)
    assert site.days_until_due(stamp) == 7


def test_a_jump_does_not_age_what_is_older_than_the_record(site):
    stamp = site.store() - 5 * DAY
    site.run_for(10)
    Clock.read(site.folder)
    site.move_clock(60)
    assert not site.is_due(stamp) and not site.is_due(stamp, is_asked=True)


@pytest.mark.parametrize("damage", ["", "[]", '{"stretches": [[1]]}', '{"stretches": []}'])
def test_a_damaged_record_begins_anew(site, damage):
    stamp = site.store()
    site.run_for(31)
    (site.folder / FILE_NAME).write_text(damage)
    assert site.days_until_due(stamp) == 7
