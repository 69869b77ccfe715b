"""Editing the config file, however it was typed."""

from pathlib import Path

import pytest

from nbmilter.errors import UserError
from nbmilter.setup.plan import Edit
from nbmilter.setup.record import reverted
from nbmilter.setup.yaml_text import config_of, with_values

PATH = Path("nbmilter.yaml")
VALUES = {"milter.listen": "[::1]:27", "proxy.relay": "a:26", "own_hosts": ["mx.example.org"]}
FILES = [
    "",
    "# Only a comment",
    "{}\n",
    "{workers: 1, milter: {quarantine: hold}}\n",
    "---\nworkers: 1 # one\n...\n",
    "\N{BOM}Milter:\r\n    Listen:\tOFF  # for now\r\nown-hosts: old\r\n",
    "milter: off # for now\nproxy: off\n",
    "milter:\nproxy:\n  # later\nown_hosts:\n",
    "own_hosts:\n- old  # ours\n- older\n\n# next\nmilter:\n  quarantine: hold",
    "own_hosts: [\n  old, # ours\n]\nmilter: {listen: 'off'}\n",
    "own_hosts: [\n  old # ours\n]\n",
    "own_hosts: old, older # ours\n",
    "own_hosts: 'old older'\n",
    "  workers: 1\n  proxy:\n    listen:\n      - a:1\n",
]


@pytest.mark.parametrize("text", FILES)
def test_values_are_set_and_the_rest_stays(text):
    edited = with_values(text, PATH, VALUES)
    was, now = config_of(text, PATH), config_of(edited, PATH)
    assert (*map(str, now.milter.listen), str(now.proxy.relay)) == ("[::1]:27", "a:26")
    assert now.own_hosts[-1] == "mx.example.org" and now.proxy.listen == was.proxy.listen
    assert " old" not in text or now.own_hosts[:-1] == was.own_hosts
    assert all(line.partition("#")[2] in edited for line in text.splitlines())
    assert "\r" not in text or "\n" not in edited.replace("\r\n", "")


@pytest.mark.parametrize("text", FILES)
def test_an_edit_is_taken_back_from_under_a_later_one(text):
    edit, later = Edit(PATH, text, with_values(text, PATH, VALUES)), {"log.format": "json"}
    undone = reverted(edit, with_values(edit.after, PATH, later), is_our_config=True)
    assert config_of(undone, PATH) == config_of(with_values(text, PATH, later), PATH)
    assert all(line.partition("#")[2] in undone for line in text.splitlines())


def test_a_value_that_is_shared_by_an_anchor_is_refused():
    with pytest.raises(UserError, match="by hand"):
        with_values(
            "milter: &both {socket_mode: 0600}\nspamd: *both\n", PATH, {"milter.socket_group": "a"}
        )
