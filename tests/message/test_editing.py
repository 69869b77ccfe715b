import email
import email.policy

import pytest

from nbmilter.message.document import Site
from nbmilter.message.editing import replace_verdict, split_mbox_line
from nbmilter.reading.reader import read_message


@pytest.mark.parametrize(
    "field",
    [
        b"X-Spam: Yes",
        b"x-sPaM-fLaG:YES",
        b"X-Spam-Flag \t: YES",
        b"X-Spam-Flag\r\n : YES",
        b"X-Spam-Report:\r\n\t* one\r\n \r\n * two",
        b"X-Spam-: a\rb",
    ],
)
def test_verdict_is_removed_wherever_it_is_in_the_header(field):
    message = b"%s\r\nA: 1\r\nno colon\r\n%s\r\n\r\n%s\r\n" % (field, field, field)
    assert replace_verdict(message, []) == b"A: 1\r\nno colon\r\n\r\n%s\r\n" % field


@pytest.mark.parametrize(
    "field", [b"X-Spammer: 1", b"X-Spamd-Bar: +", b"Old-X-Spam-Flag: YES", b"A:\r\n X-Spam: 1"]
)
def test_similar_field_stays(field):
    assert replace_verdict(field + b"\r\n\r\n", []) == field + b"\r\n\r\n"


@pytest.mark.parametrize("tag", ["[SPAM]", "***SPAM***", "[迷惑メール] 迷惑メールの疑いがあります"])
@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (b" offer", "offer"),
        (b"offer", "offer"),
        (b"\r\n big\r\n offer", "big offer"),
        (b" =?iso-8859-1?Q?caf=E9?= =?utf-8?B?4oKs?=", "café€"),
        (b" " + b"x" * 989, "x" * 989),
        (b"", ""),
    ],
)
def test_subject_is_tagged_once_and_the_tag_is_never_learned(tag, value, shown):
    message = b"From: a@x\r\nSubject:" + value + b"\r\nTo: u@x\r\n\r\nbody\r\n"
    tagged = replace_verdict(message, [], tag)
    subject = email.message_from_bytes(tagged, policy=email.policy.default)["Subject"]
    assert subject == f"{tag} {shown}".strip()
    assert tagged.isascii() and max(map(len, tagged.split(b"\r\n"))) <= 998
    assert replace_verdict(tagged, [], tag) == tagged
    site = Site(subject_tag=tag)
    assert read_message(tagged, site) == read_message(message, site)


def test_tag_inside_an_encoded_word_counts():
    message = b"Subject: =?utf-8?Q?=5BSPAM=5D_caf=C3=A9?=\r\n\r\n"
    assert replace_verdict(message, [], "[SPAM]") == message


def test_encoded_line_break_in_a_subject_stays_encoded():
    value = b"=?utf-8?Q?a=0D=0AX-Spam-Flag:_NO?=\n\n"
    assert replace_verdict(b"Subject: " + value, [], "[S]", b"\n") == b"Subject: [S] " + value


def test_missing_subject_is_added():
    assert replace_verdict(b"A: 1\n\nSubject: b\n", [("X-Spam", "1")], "[S]", b"\n") == (
        b"X-Spam: 1\nSubject: [S]\nA: 1\n\nSubject: b\n"
    )


def test_from_field_is_not_an_mbox_line():
    assert split_mbox_line(b"From a@x Mon\nA: 1\n") == (b"From a@x Mon\n", b"A: 1\n")
    assert split_mbox_line(b"From : a@x\nA: 1\n")[0] == b""
