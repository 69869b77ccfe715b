import json
import re
import select

from hypothesis import given
from hypothesis import strategies as st

from nbmilter.config.schema import LogSettings
from nbmilter.daemon.logs import Log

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
