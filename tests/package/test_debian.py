"""What can be checked of the package without building it. scripts/check_deb.sh does the rest."""

import dataclasses
import subprocess
import sys
import tomllib

from nbmilter.config.loader import load_config, parse_config, schema_keys
from nbmilter.config.schema import Config
from tests.support.requirements import PROJECT

SAMPLE = PROJECT / "conf/nbmilter.yaml"


def test_the_package_has_the_projects_version():
    version = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["version"]
    assert (PROJECT / "debian/changelog").read_text().startswith(f"nbmilter ({version}) ")


def test_its_config_is_the_sample_with_the_milter_for_the_proxy():
    edit = ["sed", "-f", PROJECT / "debian/milter-only.sed", SAMPLE]
    config = parse_config(subprocess.check_output(edit, text=True), SAMPLE)
    sample = load_config(SAMPLE)
    assert (config.proxy.listen, *map(str, config.milter.listen)) == ((), "127.0.0.1:10027")
    assert dataclasses.replace(config, proxy=sample.proxy, milter=sample.milter) == sample


def test_the_manual_pages_have_the_commands_and_every_key(tmp_path):
    subprocess.run([sys.executable, PROJECT / "scripts/manual_pages.py", tmp_path], check=True)
    commands = (tmp_path / "nbmilter.1").read_text()
    assert ".SS nbmilter quarantine release" in commands and r"\-\-dry\-run" in commands
    keys = (tmp_path / "nbmilter.yaml.5").read_text()
    assert [name for name, _, _ in schema_keys(Config()) if rf"\fB{name}\fR" not in keys] == []


def test_completion_falls_back_to_file_names(tmp_path):
    subprocess.run([sys.executable, PROJECT / "scripts/shell_completions.py", tmp_path], check=True)
    assert "complete -o default" in (tmp_path / "bash/nbmilter").read_text()
    assert "--no-files" not in (tmp_path / "fish/nbmilter.fish").read_text()
    assert "|| _files" in (tmp_path / "zsh/_nbmilter").read_text()
