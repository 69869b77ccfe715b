"""The snippets in conf/postfix say what the blueprint says."""

import re

import pytest

from nbmilter.doctor.blueprint import BLUEPRINTS
from tests.support.postfix import SNIPPETS


def shipped_lines(name):
    path = SNIPPETS / name
    return re.findall(r"(?m)^[^#\n].*", path.read_text()) if path.exists() else []


@pytest.mark.parametrize("mode", BLUEPRINTS)
def test_the_snippets_agree_with_the_blueprint(mode):
    main, master = BLUEPRINTS[mode].main, []
    for entry in BLUEPRINTS[mode].master:
        master += [entry.line, *(f"    -o {each.name}={each.value}" for each in entry.options)]
    assert shipped_lines(f"{mode}.master.cf") == master
    assert shipped_lines(f"{mode}.main.cf") == [f"{s.name} = {s.value}".strip() for s in main]
