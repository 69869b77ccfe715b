"""A message reads the same on the wire, in the milter and in a mailbox."""

import hashlib

import pytest

from nbmilter.message.document import Site
from nbmilter.message.route import SmtpFacts
from nbmilter.reading.reader import read_message

SITE = Site(own_hosts=("mx.example.org",), subject_tag="[SPAM]")
SENT = (
    b"Received: from laptop by out.example.net (Postfix) with ESMTPSA id 1; 5 Jan 2026\n"
    b"Received: from app by relay.example.net with esmtp (Exim 4.96); 5 Jan 2026\n"
    b"From: Dana <dana@example.net>\n"
    b"Subject: Keys for the shed\n"
    b"Date: Mon, 5 Jan 2026 10:00:00 +0000\n"
    b"Message-ID: <1@example.net>\n"
    b"References: " + b" ".join(b"<%d@example.net>" % n for n in range(90)) + b"\n"
    b"\n"
    b"From Monday the code changes.\n"
    b">From the last mail.\n" + b"straddling " * 300 + b"\n"
    b" An indented line.\n"
)
POSTFIX = b"Received: from out.example.net ([192.0.2.1])\n\tby %b (Postfix) with ESMTP id 2; date\n"
LMTP = b"Received: from mail.example.org\n\tby imap.example.org with LMTP id x; date\n"


def break_long_lines(raw):
    lines = []
    for line in raw.split(b"\n"):
        while len(line) > 998:
            lines.append(line[:998])
            line = b" " + line[998:]
        lines.append(line)
    return b"\n".join(lines)


COPIES = {
    "CRLF": SENT.replace(b"\n", b"\r\n"),
    "after our Postfix": POSTFIX % b"mx.example.org" + SENT,
    "after a Postfix missing from own_hosts": POSTFIX % b"unlisted.example.org" + SENT,
    "after another own server": b"Received: from a by MX.example.org with esmtp; date\n" + SENT,
    "after a local filter": b"Received: from a by localhost (amavis); date\n" + SENT,
    "delivered by Dovecot": b"Return-Path: <dana@example.net>\nDelivered-To: robin@example.org\n"
    + LMTP
    + POSTFIX % b"mail.example.org"
    + b"X-Spam-Flag: YES\nX-Spam-Status: Yes,\n\tscore=9\n"
    + POSTFIX % b"mail.example.org"
    + SENT,
    "in an mbox": b"From dana@example.net Mon Jan  5 10:00:00 2026\n"
    + SENT.replace(b"\n\n", b"\nStatus: RO\nX-UID: 7\nContent-Length: 9\n\n")
    .replace(b"\n>From ", b"\n>>From ")
    .replace(b"\nFrom ", b"\n>From ")
    + b"\n",
    "behind other filters": b"X-Barracuda-Spam-Status: Yes\nX-Barracuda-BRTS-Status: 1\n"
    + b"X-Example-MailScanner-SpamCheck: spam\nX-Forefront-Antispam-Report: SCL:9\n"
    + SENT,
    "with forged verdicts": b"x-SPAM : no\nX-Spam-Flag\t: NO\nX_Spam_Score: 0\n" + SENT,
    "with Bcc": SENT.replace(b"Date:", b"Bcc: secret@example.org\nDate:"),
    "tagged": SENT.replace(b"Subject: ", b"Subject: [SPAM] "),
    "tagged in an encoded word": SENT.replace(b"Subject: ", b"Subject: =?utf-8?q?[SPAM]?= "),
    "refolded": SENT.replace(b"Dana <", b"Dana\n\t<").replace(b"for the", b"for\n the"),
    "with long lines broken": break_long_lines(SENT).replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("copy", COPIES)
def test_copy_reads_like_the_original(copy):
    assert COPIES[copy] != SENT
    # The milter is told the client's address. A stored copy has it in our Postfix's field.
    on_the_wire = SmtpFacts("dana@example.net", ("robin@example.org",), "192.0.2.1")
    connection = on_the_wire if b"[192.0.2.1]" in COPIES[copy] else None
    assert read_message(COPIES[copy], SITE) == read_message(SENT, SITE, connection)


def test_hops_before_the_site_are_kept():
    assert "relay.example.net" in read_message(SENT, SITE).document.received


def test_an_own_host_below_a_foreign_hop_is_kept_since_it_may_be_forged():
    raw = b"Received: by far.example.net; date\nReceived: by mx.example.org; date\n\n"
    assert "mx.example.org" in read_message(raw, SITE).document.received


def test_a_tag_added_to_a_message_without_subject_is_ignored():
    raw = b"From: dana@example.net\n\nHello\n"
    assert read_message(b"Subject: [SPAM]\n" + raw, SITE) == read_message(raw, SITE)


@pytest.mark.parametrize("changed", [b"Dana", b"Keys", b"10:00", b"<1@", b"code changes"])
def test_another_sender_subject_date_id_or_body_is_another_message(changed):
    other = SENT.replace(changed, changed + b"2", 1)
    assert read_message(other, SITE).identity != read_message(SENT, SITE).identity


@pytest.mark.parametrize("spaces", [b" \t>\r\n", b""])
def test_a_large_body_is_digested_like_a_small_one(spaces):
    body = (b"a" * 200 + b"\n" + (b"b" + spaces) * 100) * 4000
    digested = b"\n" * 4 + body.translate(None, b" \t>\r\n")
    assert read_message(b"\n" + body, SITE).identity == hashlib.sha256(digested).digest()[:16]
