"""The reader on all public corpora: against Python's email package, and against release 0.1.0."""

import email
import hashlib
from pathlib import Path

import pytest

from nbmilter.message.decoding import decode_transfer
from nbmilter.message.delivery import restore_lines
from nbmilter.message.document import Site
from nbmilter.message.header import message_header
from nbmilter.reading.mime import find_parts
from nbmilter.reading.reader import read_message
from tests.support.requirements import need_corpus

# A digest of the identities that 0.1.0 gave to every case, and to every tenth message of a corpus.
IDENTITIES = {
    "cases": "770969cd347d87b4",
    "reading_cases": "5e5108660f680d5d",
    "spamassassin": "f4bc98e43202877b",
    "csdmc": "6995e1941cc92460",
    "chinese": "480c5079a45854f3",
    "list-2020": "4b1ca32a4569c67f",
    "enron1": "c10a25393af3b40b",
    "wanted-bulk": "5abe2fe1a0f93788",
}
REPORTS = ("message/delivery-status", "message/feedback-report", "message/external-body")
# The email package cannot read a Content-Type that lacks its semicolon.
KNOWN_DIFFERENCES = {"spamassassin": ["172"]}
CORPORA = [name for name in IDENTITIES if name not in ("cases", "reading_cases")]


def messages(name, step=1):
    if name in CORPORA:
        paths = (need_corpus(name).parent / "data").iterdir()
    else:
        paths = Path(__file__).with_name(name).glob("*.eml")
    return {path.name: path.read_bytes() for path in sorted(paths)[::step]}


@pytest.mark.parametrize("name", IDENTITIES)
def test_identities_are_those_of_the_first_release(name):
    sample = messages(name, step=10 if name in CORPORA else 1)
    identities = [read_message(raw, Site()).identity for raw in sample.values()]
    assert hashlib.sha256(b"".join(identities)).hexdigest()[:16] == IDENTITIES[name]


def our_texts(raw):
    return [
        (
            part.media_type.decode(),
            part.charset.decode("latin-1").lower(),
            b"".join(content.split()),
        )
        for part in find_parts(raw, message_header(raw))
        if part.media_type in (b"text/plain", b"text/html")
        for content in [decode_transfer(restore_lines(raw[part.start : part.end]), part.encoding)]
        if content.strip()
    ]


def pythons_texts(message):
    return [
        (part.get_content_type(), part.get_content_charset(""), b"".join(content.split()))
        for part in message.walk()
        if part.get_content_type() in ("text/plain", "text/html")
        for content in [part.get_payload(decode=True)]
        if content.strip()
    ]


@pytest.mark.parametrize("name", CORPORA)
def test_text_parts_are_those_that_the_email_package_finds(name):
    compared, different = 0, []
    for file_name, raw in messages(name).items():
        message = email.message_from_bytes(raw)
        expected = pythons_texts(message)
        # Where it finds a defect, or takes a delivery report's fields for text, it is no guide.
        if not any(p.defects or p.get_content_type() in REPORTS for p in message.walk()):
            compared += 1
            different += [file_name] if our_texts(raw) != expected else []
    assert compared > 300
    assert different == KNOWN_DIFFERENCES.get(name, [])
