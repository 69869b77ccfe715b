"""`setup service` and `monitoring`. A script stands in for systemctl, and runs a real daemon."""

import subprocess
import sys

from nbmilter.reading.reader import GTUBE
from nbmilter.setup import daemon, service, systemd
from tests.support.daemon import free_port
from tests.support.mail import make_message
from tests.support.requirements import need_program
from tests.support.smtp import send


def test_from_nothing_to_filtered_mail_and_back(site, monkeypatch):
    monkeypatch.setattr(service, "_HIDDEN_FROM_THE_UNIT", ())
    assert "systemd does not run here" in site.setup("service", status=1)
    site.boot()
    before = site.files(site.folder / "units")
    site.setup("service")
    unit = (site.folder / "units/nbmilter.service").read_text()
    assert f"ExecStart={sys.executable} -m nbmilter serve" in unit and str(site.config_path) in unit
    assert "Nothing to change" in site.setup("service")

    site.setup("postfix")
    site.postfix.start()
    send(site.postfix.port, make_message(1, True, GTUBE))
    assert b"X-Spam-Flag: YES" in site.sink.wait_for(1)[0].data

    assert "setup postfix --undo" in site.setup("service", "--undo", status=1)
    site.setup("postfix", "--undo")
    site.setup("service", "--undo")
    assert site.files(site.folder / "units") == before
    assert not systemd.unit_is("active") and not systemd.unit_is("enabled")


def test_a_daemon_that_does_not_come_up_leaves_postfix_alone(site, monkeypatch):
    monkeypatch.setattr(daemon, "START_SECONDS", 0.1)
    site.boot()
    (site.folder / "units").mkdir()
    (site.folder / "units/nbmilter.service").touch()
    (site.folder / "broken").touch()
    site.edit_config("milter:\n  listen: off", f"milter:\n  listen: 127.0.0.1:{free_port()}")
    before = site.files()
    assert "journalctl" in site.setup("postfix", status=1)
    assert site.files() == before


def test_monitoring_writes_files_that_prometheus_accepts(site):
    before, folder = site.files(), site.config_path.with_name("monitoring")
    site.setup("monitoring")
    job = folder / "nbmilter-prometheus.yml"
    assert str(site.config.metrics.listen[0]) in job.read_text()
    subprocess.run([need_program("promtool"), "check", "config", job], check=True)
    assert (folder / "nbmilter.json").exists()
    site.setup("monitoring", "--undo")
    assert site.files() == before
