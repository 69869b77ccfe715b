"""`setup console`."""

import re

import pytest

from nbmilter.console import passwords
from nbmilter.setup import console, service
from tests.support.daemon import free_port


@pytest.fixture
def site(site, monkeypatch):
    monkeypatch.setattr(service, "_HIDDEN_FROM_THE_UNIT", ())
    monkeypatch.setattr(console, "_PORT", free_port())
    site.boot()
    site.setup("service")
    return site


def has_password(site, password):
    return passwords.fits(passwords.stored_hash(site.config.state_dir), password)


def test_unasked_it_keeps_no_text_makes_a_password_and_is_undone_whole(site):
    before = site.files()
    output = site.setup("console", "--url", "https://mail.example.org/spam/")
    assert has_password(site, re.search(r"password is (\S+)", output)[1])
    assert "location /spam/ {" in output
    assert f"proxy_pass http://{site.config.console.listen[0]};" in output
    assert "own_domains" in output
    assert "Users get notices" not in output
    assert not site.config.lookback.text
    assert "password is" not in site.setup("console")
    site.setup("console", "--undo")
    assert site.files() == before


def test_it_takes_its_answers_as_options(site):
    imap = f"127.0.0.1:{free_port()}"
    arguments = "--keep-text", "--imap", imap, "--password-stdin", "--yes"
    site.setup("console", *arguments, input="pässword with spaces\r\n")
    assert (site.config.lookback.text, str(site.config.console.imap)) == ("doubtful", imap)
    assert has_password(site, "pässword with spaces")


def test_a_bad_password_or_a_dry_run_changes_nothing(site):
    before = site.files()
    site.setup("console", "--password-stdin", "--yes", input="short\n", status=1)
    assert "lookback.text" in site.setup("console", "--dry-run")
    assert site.files() == before
    assert passwords.stored_hash(site.config.state_dir) is None


def test_removal_takes_it_out_with_the_rest(site):
    site.setup("console", "--url", "https://mail.example.org")
    site.setup("remove")
    assert not (site.config.console.listen or site.config.console.url)
