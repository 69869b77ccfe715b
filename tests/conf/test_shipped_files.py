import re
import subprocess
import sys
from pathlib import Path

import pytest

from nbmilter.config.loader import load_config, parse_config
from nbmilter.config.schema import Config, PolicySettings
from tests.support.requirements import PROJECT, need_program

SAMPLE = PROJECT / "conf" / "nbmilter.yaml"
SYSTEMD = PROJECT / "systemd"


def test_the_sample_config_states_the_defaults_but_spares_outbound_mail():
    policy = PolicySettings(skip_authenticated=True)
    assert load_config(SAMPLE) == Config(state_dir=Path("/var/lib/nbmilter"), policy=policy)


def test_the_examples_in_the_sample_config_are_valid_once_uncommented():
    config = parse_config(re.sub(r"(?m)^#(?=\w|  )", "", SAMPLE.read_text()), SAMPLE)
    assert config.own_hosts == ("mx.example.org",)
    assert config.recipients["example.org"].thresholds.quarantine == 0.99
    assert config.cluster.url


@pytest.fixture(params=["alone", "with the drop-in"])
def unit(request, tmp_path):
    """The shipped unit, with a program that exists on this machine."""
    path = tmp_path / "nbmilter.service"
    text = (SYSTEMD / path.name).read_text()
    path.write_text(text.replace("/usr/local/bin/nbmilter", sys.executable))
    if request.param != "alone":
        (drop_ins := tmp_path / "nbmilter.service.d").mkdir()
        (drop_ins / "spamd-port.conf").write_text((SYSTEMD / "spamd-port.conf").read_text())
    return path


def analyze(*arguments):
    command = [need_program("systemd-analyze"), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_unit_verifies(unit):
    result = analyze("verify", unit)
    # A misspelt key is only a warning that names the file.
    assert result.returncode == 0 and "nbmilter" not in result.stderr, result.stderr


def test_the_unit_is_hardened(unit):
    result = analyze("security", "--offline=true", "--threshold=20", unit)
    assert result.returncode == 0, result.stdout


def test_the_sysusers_file_makes_the_user_of_the_unit(tmp_path):
    (tmp_path / "etc").mkdir()
    command = [need_program("systemd-sysusers"), "--dry-run", f"--root={tmp_path}"]
    result = subprocess.run([*command, SYSTEMD / "nbmilter.sysusers"], capture_output=True)
    assert b"Creating user 'nbmilter'" in result.stderr
    assert "\nUser=nbmilter\n" in (SYSTEMD / "nbmilter.service").read_text()
