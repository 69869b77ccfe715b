"""`scan` and `explain` read a stored message as `learn` does."""

import json

import pytest
from click.testing import CliRunner

from nbmilter.cli.scan import explain_command, scan_command

ORIGINAL = b"Subject: Prize\n\nClaim it at https://guard.example/?url=https%3A%2F%2Fprize.example\n"
REPORT = (
    b'Subject: Prize\nContent-Type: multipart/mixed; boundary="sa"\n\n'
    b"--sa\n\nSpam detection software has identified this\n"
    b"--sa\nContent-Type: message/rfc822; x-spam-type=original\n\n%b\n--sa--\n" % ORIGINAL
)


@pytest.fixture
def run(tmp_path):
    config, message = tmp_path / "nbmilter.yaml", tmp_path / "message.eml"
    config.write_text(f"state_dir: {tmp_path}/state\n")

    def run(command, raw):
        message.write_bytes(raw)
        result = CliRunner().invoke(command, ["--json", "--config", str(config), str(message)])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


@pytest.mark.parametrize("command", [scan_command, explain_command])
def test_a_report_of_spamassassin_is_scored_as_its_original(run, command):
    assert run(command, REPORT) == run(command, ORIGINAL)


def test_explain_lists_the_hosts_of_links(run):
    assert run(explain_command, ORIGINAL)["links"] == ["prize.example", "guard.example"]
