"""A machine whose days pass at once, and whose clock can be set."""

import time

from nbmilter.store import clock

DAY = 86400


class Machine:
    def __init__(self, monkeypatch):
        self._offset = self._uptime = self._boots = 0
        wall, steady = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: wall() + self._offset)
        monkeypatch.setattr(clock, "_uptime", lambda: (str(self._boots), steady() + self._uptime))

    def run_for(self, days):
        self._offset += days * DAY
        self._uptime += days * DAY

    def move_clock(self, days):
        self._offset += days * DAY

    def reboot(self, days_off=0):
        self._boots += 1
        self.move_clock(days_off)
