"""The manual's YAML is valid, its commands exist, and they print what it shows."""

import re
import shlex
import textwrap

import click
import pytest

from nbmilter.cli import nbmilter
from nbmilter.config.loader import parse_config
from tests.manual.examples import PAGES, SESSION, with_real_output
from tests.manual.scene import set_the_scene


def blocks(language):
    pattern = rf"(?ms)^ *```{language}\n(.*?)^ *```"
    return [
        pytest.param(textwrap.dedent(block), id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(re.findall(pattern, page.read_text(encoding="utf-8")))
    ]


@pytest.mark.parametrize("text", blocks("yaml"))
def test_each_yaml_example_is_a_valid_config(text, tmp_path):
    assert parse_config(text, tmp_path / "nbmilter.yaml").doubts == ()


@pytest.mark.parametrize("text", [each for each in blocks("sh") if "nbmilter " in each.values[0]])
def test_commands_that_need_a_mail_server_have_the_options_shown(text):
    """`tests/setup` runs these, beside real servers."""
    for line in re.findall(r"(?m)^nbmilter (.*)", text):
        command, words = nbmilter, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        options = {name for each in command.params for name in each.opts}
        if command.name == "timers":
            options |= {n for each in nbmilter.get_command(None, "learn").params for n in each.opts}
        assert {each for each in words if each.startswith("--")} <= options, line


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    set_the_scene(folder := tmp_path_factory.mktemp("scene"))
    return folder


def without_what_varies(text):
    """Times, ids that are made from them, the user who runs the tests, and so columns' widths."""
    text = re.sub(r"\d{4}-\d\d-\d\d( [\d:]+)?( [+-]\d{4})?|\b\d{10}\.\w+", "", text)
    text = re.sub(r"(?m)\bcli@\S+ +[^@\s]+$", "", text)
    text = re.sub(r"(?m)^  /var/backups/.*\n", "", text)  # `erase` lists the machine's own.
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize(
    "page",
    [each for each in PAGES if SESSION.search(each.read_text(encoding="utf-8"))],
    ids=lambda page: page.stem,
)
def test_commands_print_what_the_manual_shows(page, scene, tmp_path):
    """If a change is meant, run `python -m tests.manual.examples`, and read the diff."""
    shown, real = page.read_text(encoding="utf-8"), with_real_output(page, scene, tmp_path)
    assert without_what_varies(real) == without_what_varies(shown)
