import json
import os
import re
import select
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.config.schema import LogSettings
from nbmilter.daemon.logs import Log
from tests.support.daemon import NBMILTER, Daemon, wait_until

PAIR = re.compile(r' (\w+)=("(?:[^"\\]|\\.)*"|\S+)')


@given(st.text(st.characters(codec=None) | st.sampled_from(' "=\\\r\n\x1b'), max_size=30))
def test_no_text_can_forge_a_line_or_a_field(capfd, text):
    Log(LogSettings()).info("message", message_id=text, action="pass")
    line = capfd.readouterr().err
    assert line[:-1].isascii() and line[:-1].isprintable()
    (name, value), action = PAIR.findall(line)
    assert (name, action) == ("message_id", ("action", "pass"))
    assert value in (text, json.dumps(text))


def test_a_line_fits_one_write_to_a_pipe(capfd):
    Log(LogSettings(format="json")).info("message", message_id="\U0001f600" * 5000, action="pass")
    line = capfd.readouterr().err
    assert len(line) <= select.PIPE_BUF
    assert json.loads(line)["action"] == "pass"


def test_the_level_filters(capfd):
    log = Log(LogSettings(level="warning"))
    log.info("quiet")
    log.warning("loud")
    assert capfd.readouterr().err.split()[1:] == ["warning", "loud"]


def as_under_systemd(stream):
    found = stream.stat()
    return os.environ | {"JOURNAL_STREAM": f"{found.st_dev}:{found.st_ino}"}


@pytest.mark.parametrize("form", ["text", "json"])
def test_lines_for_the_journal_have_priorities(tmp_path, form):
    daemon = Daemon(tmp_path, log={"format": form})
    (tmp_path / "log").touch()
    daemon.start(env=as_under_systemd(tmp_path / "log"))
    try:
        daemon.configure(workers=2)
        daemon.write_config(workers="many")
        wait_until(lambda: "reload_failed" in daemon.log())
    finally:
        daemon.stop()
    for priority, event in [(6, "started"), (4, "restart_needed"), (3, "reload_failed")]:
        assert re.search(rf"(?m)^<{priority}>.*\b{event}\b", daemon.log())


@pytest.mark.parametrize("command", ["serve", "check-config"])
@pytest.mark.parametrize(("stream", "start"), [("log", "<3>Error: "), (".", "Error: ")])
def test_a_broken_config_is_an_error_to_the_journal_alone(tmp_path, command, stream, start):
    daemon = Daemon(tmp_path, workers="many")
    with (tmp_path / "log").open("wb") as log:
        arguments = [*NBMILTER, command, "-c", daemon.config_path]
        subprocess.run(arguments, stderr=log, env=as_under_systemd(tmp_path / stream), timeout=60)
    assert daemon.log().startswith(start)
