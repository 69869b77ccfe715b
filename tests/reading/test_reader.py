import base64
import quopri

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.message.document import Site
from nbmilter.reading.body import GTUBE
from nbmilter.reading.reader import arrival_time, read_message
from nbmilter.store.records import Text, pack_text


def read(raw):
    return read_message(raw, Site()).document


def test_header_fields_keep_their_names_order_and_case():
    document = read(b"To: a@example.org\nX-Mailer:  Mutt\n 2.2\nFrom: =?utf-8?q?J=C3=B6rg?=\n\nHi")
    assert document.headers == "To: a@example.org\nX-Mailer: Mutt 2.2\nFrom: Jörg"


def test_long_signatures_leave_room_for_the_sender():
    signatures = b"".join(b"ARC-Seal: i=%d; b=%b\n" % (n, b"x" * 700) for n in range(30))
    assert "From: dana@example.net" in read(signatures + b"From: dana@example.net\n\n").headers


def test_a_line_that_is_no_field_starts_the_body():
    document = read(b"Subject: Hi\nDear friend, see this\nTo: you\n\nBye")
    assert (document.headers, document.text) == ("", "Dear friend, see this To: you Bye")


def test_links_come_from_text_and_markup():
    plain = read(b"\nSee https://a.example/x and https://a.example/x again")
    html = read(b'Content-Type: text/html\n\n<a href="http://b.example/y?z">here</a>')
    assert (plain.links, html.links, html.text) == ("a.example/x", "b.example/y?z", "here")


@pytest.mark.parametrize(
    "parameter",
    [
        b'filename="Geb\xc3\xbchr.exe"',
        b'filename="=?iso-8859-1?Q?Geb=FChr.exe?="',
        b"filename*=iso-8859-1'de'Geb%FChr.exe",
        b"filename*0*=utf-8''Geb%C3;\n filename*1*=%BChr.exe",
    ],
)
def test_attachments_give_their_type_and_name_but_no_text(parameter):
    document = read(
        b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nPay now\n--b\n"
        b"Content-Type: Application/X-Dosexec\nContent-Disposition: attachment; %b\n\nMZ\n--b--\n"
        % parameter
    )
    assert document.text == "Pay now"
    assert document.parts == "multipart/mixed text/plain application/x-dosexec Gebühr.exe"


def test_a_forwarded_message_gives_its_subject_and_text():
    document = read(b"Content-Type: message/rfc822\n\nSubject: You won\n\nSend the fee")
    assert "You won" in document.parts
    assert document.text == "Send the fee"


def test_preamble_and_epilogue_are_not_text():
    raw = b"Content-Type: multipart/mixed; boundary=b\n\nbefore\n--b\n\n--bb\nin\n--b--\nafter\n"
    assert read(raw).text == "--bb in"


@pytest.mark.parametrize(
    "raw",
    [
        b"\n" + GTUBE.encode(),
        b"\n" + b"padding " * 9000 + GTUBE.encode() + b" padding" * 9000,
        b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(GTUBE.encode()),
        b"Content-Transfer-Encoding: base64\n\n"
        + base64.encodebytes(b"padding " * 9000 + GTUBE.encode() + b" padding" * 9000),
        b"Content-Transfer-Encoding: quoted-printable\n\n"
        + quopri.encodestring(b"a few words first " + GTUBE.encode()),
    ],
    ids=["plain", "amid padding", "base64", "base64 amid padding", "quoted-printable"],
)
def test_gtube_is_found(raw):
    assert read_message(raw, Site()).is_gtube


def test_gtube_in_a_header_does_not_count():
    assert not read_message(b"X-Note: %b\n\nHello" % GTUBE.encode(), Site()).is_gtube


def test_message_id_is_one_printable_line():
    raw = b"Message-ID: <a\x1b[0m\r\n b@example.net>\r\n\r\n"
    assert read_message(raw, Site()).message_id == "<a[0m b@example.net>"


@pytest.mark.parametrize(
    ("raw", "seconds"),
    [
        (b"Received: by a;\n 1 Jan 1971 01:00 +0100\nReceived: by b; 1 Jan 1970 00:00\n", 31536000),
        (b"Received: by a\nDate: Thu, 1 Jan 1970 00:01:00 +0000\n", 60),
        (b"Date: 1 Jan 99999999999999999999 00:00 +0000\n", None),
        (b"Date: soon\n", None),
        (b"", None),
    ],
)
def test_arrival_time(raw, seconds):
    assert arrival_time(raw) == seconds


FRAGMENTS = [
    *b"""Subject: Received: Date: From: --b --b-- =?utf-7?q? =?utf-16?b? ?= +2AA- = =C3 QQ==
    < > <!-- --> <style> </style> <p </p> hidden>
    &# &#xD800; &#99999999999; " ' ; name*= %FF""".split(),
    b"Content-Type: multipart/mixed; boundary=b\n",
    b"Content-Type: message/rfc822\n",
    b"Content-Type: text/html; charset=",
    b"Content-Transfer-Encoding: base64\n",
    b"Content-Transfer-Encoding: quoted-printable\n",
    *(
        b"utf-7",
        b"utf-16",
        b"iso-2022-jp",
        b"hz-gb-2312",
        b"iso-2022-kr",
        b"\x1b$B",
        b"\x1b.J\x1bN",
    ),
    *(b"\n", b"\n\n", b"\r\n", b"\r", b" ", b"\0", b"\xff", b"From "),
]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=4), max_size=60).map(b"".join))
def test_any_bytes_give_a_document_that_can_be_stored(raw):
    arrival_time(raw)
    message = read_message(raw, Site())
    assert Text(pack_text(message)).document == message.document
