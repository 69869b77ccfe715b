"""What a real daemon deletes, and what it must not."""

import os
import signal
import time

import pytest

from nbmilter.store.quarantine import Quarantine, StoredEnvelope
from tests.support.daemon import Daemon, wait_until
from tests.support.mail import make_message
from tests.support.smtp import send

ENVELOPE = StoredEnvelope("a@example.net", ("b@example.org",), None, None, 0.99)


def hold(daemon, seconds_ago):
    quarantine = Quarantine(daemon.state_dir)
    name = quarantine.store(make_message(1, True), ENVELOPE)
    os.utime(quarantine.find(name).path, (time.time() - seconds_ago,) * 2)
    return name


def held(daemon):
    return [each.id for each in Quarantine(daemon.state_dir).held()[0]]


def reload_until(daemon, text):
    """Each reload makes the daemon keep house."""

    def is_logged():
        daemon.process.send_signal(signal.SIGHUP)
        time.sleep(0.3)
        return text in daemon.log()

    wait_until(is_logged, text)


def test_minutes_or_months_delete_nothing_until_the_file_is_mended(tmp_path):
    daemon = Daemon(tmp_path, quarantine={"keep": "0.001m"})
    name = hold(daemon, 400 * 86400)
    assert "write 0.001mo or 0.001min" in daemon.run("check-config", check=False).stderr
    with daemon:
        assert send(daemon.ports["proxy"], make_message(2, False)).startswith(b"250")
        wait_until(lambda: "deletion_paused" in daemon.log())
        assert held(daemon) == [name]
        assert daemon.metric("nbmilter_last_reload_successful", what="config") == 0
        assert "quarantine.keep" in daemon.run("status").stderr

        daemon.configure(quarantine={"keep": "1s"})
        reload_until(daemon, f"deleted what=quarantine id={name}")
        assert held(daemon) == []

        daemon.write_config(retention={"history": "6m"})
        wait_until(lambda: daemon.reloads("config", "error"), "the refusal")


def test_one_start_deletes_nothing_that_only_the_clock_calls_old(tmp_path):
    daemon = Daemon(tmp_path, lookback="off")
    name = hold(daemon, 60 * 86400)
    (daemon.state_dir / "lookback.sqlite3").touch()
    with daemon:
        wait_until(lambda: "deleted what=lookback" in daemon.log(), "the housekeeping")
    assert held(daemon) == [name]


@pytest.mark.parametrize(
    ("text", "is_good"), [("", False), ("# {}\n", False), ("log:\n", False), ("{} # all\n", True)]
)
def test_check_config_refuses_an_empty_file_as_a_reload_does(tmp_path, text, is_good):
    daemon = Daemon(tmp_path)
    daemon.config_path.write_text(text)
    result = daemon.run("check-config", check=False)
    assert (result.returncode == 0, "is empty" not in result.stderr) == (is_good, is_good)
