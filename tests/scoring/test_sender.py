import json
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmilter.message.document import Site
from nbmilter.policy import Envelope
from nbmilter.reading.reader import read_message
from nbmilter.scoring.copies import phrases_of
from nbmilter.store.records import Text, pack_text
from tests.scoring.conftest import Office

SITE = Site(trusted=("mx.example.org",))


def message(*results, author="Dana <dana@news.shop.co.uk>"):
    fields = [f"Authentication-Results: {each}\r\n" for each in results]
    return read_message(f"{''.join(fields)}From: {author}\r\n\r\nHello\r\n".encode(), SITE)


@pytest.mark.parametrize(
    ("results", "proof"),
    [
        ("dmarc=pass header.from=news.shop.co.uk", "passed"),
        ('\r\n\tDKIM = Pass (2048-bit key; unprotected) header.d="Shop.co.uk"', "passed"),
        ("dkim=fail header.d=shop.co.uk; dkim=pass header.i=@mail.shop.co.uk", "passed"),
        ("spf=pass smtp.mailfrom=SRS0=a=b@bounce.shop.co.uk; dkim=none", "passed"),
        ("dkim=pass header.d=other.co.uk", "unproven"),
        ("dkim=pass header.d=co.uk", "unproven"),
        ("dmarc=pass header.from=other.example", "unproven"),
        ("spf=pass smtp.helo=shop.co.uk", "unproven"),
        ("spf=none (a (b); dkim=pass header.d=shop.co.uk )", "unproven"),
        ('spf=pass smtp.mailfrom="a;dkim=pass header.d=shop.co.uk "@evil.example', "unproven"),
        ("dmarc=fail header.from=news.shop.co.uk; dkim=pass header.d=evil.example", "failed"),
        ("dkim=temperror header.d=shop.co.uk", "unknown"),
        ("none", "unknown"),
    ],
)
def test_a_pass_counts_only_for_the_authors_organisation(results, proof):
    assert message(f"mx.example.org; {results}").sender.proof == proof


@pytest.mark.parametrize(
    ("writer", "is_believed"),
    [
        ("MX.example.org 1", True),
        ('(ours) "mx.example.org"', True),
        ("mx.example.org/4F1A2B", True),
        ("mx.example.org.evil.example", False),
        ("evil.example (mx.example.org)", False),
        # The border looks for the id as it is spelt, and would let these through.
        ('mx.exa""mple.org', False),
        (" " * (998 - len("Authentication-Results: mx.exa")) + "mx.exa\r\n mple.org", False),
    ],
)
def test_only_trusted_ids_are_believed(writer, is_believed):
    assert (message(f"{writer}; dmarc=pass").sender.proof == "passed") == is_believed


@pytest.mark.parametrize(
    ("results", "proof"),
    [
        ("dkim=pass header.d=shop.co.uk; dmarc=fail", "passed"),
        ("dkim=none; dmarc=fail", "unproven"),
        ("dkim=none; dmarc=pass", "unknown"),
        ("dkim=none; spf=pass smtp.mailfrom=shop.co.uk", "unknown"),
    ],
)
def test_an_id_can_be_trusted_for_one_method(results, proof):
    raw = f"Authentication-Results: mx.example.org; {results}\r\nFrom: a@shop.co.uk\r\n\r\n"
    sender = read_message(raw.encode(), Site(trusted=("mx.example.org/dkim",))).sender
    assert (sender.proof, sender.signers) == (proof, ())


def test_a_pass_in_another_field_does_not_cancel_a_failure_of_dmarc():
    results = "mx.example.org; dmarc=fail", "mx.example.org; dkim=pass header.d=shop.co.uk"
    assert message(*results).sender.proof == "failed"


@pytest.mark.parametrize(
    "author", ["a@shop.co.uk, b@x.example", "a@shop.co.uk\r\nFrom: b@x.example"]
)
def test_two_authors_are_never_authenticated(author):
    assert message("mx.example.org; dmarc=pass", author=author).sender.proof == "unproven"


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ('"Reyes, Dana" <Dana@Shop.example>', "Reyes, Dana"),
        ('"Boss <boss@example.org>" <dana@shop.example>', "Boss <boss@example.org>"),
        ("boss@example.org <dana@shop.example>", "boss@example.org"),
        ("dana@shop.example (Dana)", "Dana"),
        ("=?utf-8?q?D=C3=A1na?=\r\n <dana@shop.example>", "Dána"),
    ],
)
def test_the_author_is_the_address_and_not_the_name(written, name):
    assert message(author=written).sender[:2] == ("dana@shop.example", name)


def test_a_lesson_keeps_the_sender_and_an_old_one_still_has_its_author():
    read = message("mx.example.org; dmarc=pass; spf=pass smtp.mailfrom=esp.example")
    text = Text(pack_text(read))
    assert (text.document, text.sender) == (read.document, read.sender)
    document_alone = zlib.compress(json.dumps(read.document._asdict()).encode())
    assert Text(document_alone).sender[:3] == (*read.sender[:2], "unknown")


FIELDS = "From To Reply-To Return-Path Received ARC-Seal List-Id Subject Authentication-Results"
WORDS = "from SRS0= SRS1= prvs= xn-- ü ß \udcff 1.2 192.0.2.1 ipv6: 2001:db8:: a.example"
PIECES = [
    *'<>()[]@.=;:," \\',
    *WORDS.split(),
    "mx.example.org; dmarc=fail ",
    "\r\n ",
]


@pytest.fixture(scope="module")
def scanner(taught_state):
    return Office(taught_state).scanner()


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(FIELDS.split()), st.lists(st.sampled_from(PIECES))))
def test_any_header_is_scored_and_can_be_stored(scanner, fields):
    lines = [f"{name}: {''.join(pieces)}\r\n" for name, pieces in fields.items()]
    raw = "".join(lines).encode(errors="surrogateescape") + b"\r\n"
    message = scanner.scan(raw, Envelope(user="ann")).message
    assert Text(pack_text(message)).sender.address == message.sender.address
    assert len(set(map(len, phrases_of(message.document)))) == 1
