"""A message finds its lesson under another subject tag, and under another Python."""

import hashlib
import unicodedata

import pytest

from nbmilter.message import text
from nbmilter.message.identity import other_identities
from tests.support.learner import Learner

HEADER = "From: a@example.net\nDate: Mon, 5 Jan 2026 10:00:00 +0000\nMessage-ID: <1@example.net>\n"
TAGS = ["[SPAM]", "*** SPAM ***", "Junk:", "SPAM", "【垃圾邮件】", "[Probably spam - take care!]"]


def message(subject, header=HEADER, body="Buy now."):
    raw = subject if isinstance(subject, bytes) else subject.encode()
    return b"%bSubject: %b\n\n%b\n" % (header.encode(), raw, body.encode())


def site_with(folder, tag):
    return Learner(folder, f'policy: {{subject_tag: "{tag}"}}' if tag else "")


def assert_is_found(site, raw):
    site.run("learn", "--spam", "-", input=raw)
    assert site.counts() == (1, 0)
    site.run("learn", "--ham", "-", input=raw)
    assert site.counts() == (0, 1)
    assert "Forgot 1;" in site.run("forget", "-", input=raw)
    assert site.counts() == (0, 0)


@pytest.mark.parametrize(
    ("then", "now", "subject"),
    [
        *((tag, None, f"{tag} Offer") for tag in TAGS),
        (None, "[SPAM]", "[SPAM] Offer"),
        ("[SPAM]", "[JUNK]", "[SPAM] [SPAM][list] " + "long " * 150),
        ("[SPAM]", "[JUNK]", "[SPAM]"),
        ("[SPAM]", "[JUNK]", "[SPAM] =?utf-8?q?=EF=BC=A6r=D0=B5e?="),
        ("[SPAM]", "[JUNK]", "[SPAM] 代开发票".encode("gbk")),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_after_the_subject_tag_has_changed(tmp_path, then, now, subject):
    site_with(tmp_path, then).run("learn", "--spam", "-", input=message(subject))
    assert_is_found(site_with(tmp_path, now), message(subject))


def test_after_python_has_learned_new_characters(tmp_path, monkeypatch):
    raw = message("[SPAM] \U0001f132\U0001f130sh \u2c7c \uff46or you")
    with monkeypatch.context() as older_python:
        older_python.setattr(text, "_nfkc", lambda s: unicodedata.ucd_3_2_0.normalize("NFKC", s))
        site_with(tmp_path, "[SPAM]").run("learn", "--spam", "-", input=raw)
    assert_is_found(site_with(tmp_path, None), raw)


@pytest.mark.parametrize("read", ["\U0001ccd6\U0001e030", "\U0001ccd6\u0430", "A\u0430"])
def test_every_python_knows_how_unicode_14_15_and_16_read_a_subject(read):
    stored = hashlib.sha256(f"\n\n\n{read}\nBuynow.".encode()).digest()[:16]
    assert stored in other_identities(message("\U0001ccd6\U0001e030", header=""))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (message("Invoice 1"), message("Invoice 2")),
        (message("Offer"), message("[SPAM] Offer", body="Buy later.")),
        (message("Offer"), message("[SPAM] Offer", HEADER.replace("<1", "<2"))),
        (message("lunch", header=""), message("Re: lunch", header="")),
        (message("", header="", body=""), message("- free laptop !", header="", body="")),
    ],
    ids=["subject", "body", "id", "only a subject", "no subject"],
)
def test_a_similar_message_is_another_lesson(tmp_path, first, second):
    site = Learner(tmp_path)
    site.run("learn", "--ham", "-", input=first)
    site.run("learn", "--spam", "-", input=second)
    assert site.counts() == (1, 1)
    site.run("forget", "-", input=second)
    assert site.counts() == (0, 1)
