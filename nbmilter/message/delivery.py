"""What transport and delivery add to a message, so that the reader can leave it out.

A model that learned these traces would look perfect on mailboxes and fail on the wire.
"""

import re

from nbmilter.message.document import Site
from nbmilter.message.text import normalise

_DELIVERY_FIELDS = frozenset(
    b"""apparently-to authentication-results bcc content-length delivered-to delivery-date
    envelope-to lines received-spf resent-bcc return-path status x-account-key
    x-delivered-to x-envelope-from x-envelope-to x-gm-labels x-gm-msgid x-gm-thrid x-imap
    x-imapbase x-keywords x-label x-mailbox-line x-original-to x-status""".split()
)
_DELIVERY_PREFIXES = (
    b"x-apple-content-length",
    b"x-evolution",
    b"x-gmail-labels",
    b"x-mozilla-",
    b"x-sieve",
    b"x-uid",
)
# A model that relied on an earlier filter's verdicts would miss spam once that filter is gone.
_FILTER_FIELD = re.compile(
    rb"""x[-_].*(?:
        spam | virus | scann(?:er|ed) | amavis | barracuda | bogosity | crm114 | ironport
        | mimecast | pmx- | proofpoint | organization-scl
    )""",
    re.VERBOSE,
)

_MAX_TAG = 1000
_HUGE = 2**19
_WRITER = re.compile(rb"by(?<!\Sby)\s+([^\s;]+)")
_LOCAL_NAMES = (b"localhost", b"localhost.localdomain")
_OWN_SOFTWARE = re.compile(rb" (?:\(postfix|\(dovecot|with lmtp)")
# Postfix breaks a line after so many bytes, and starts the next with a space.
_LONGEST_LINE = 998
_BROKEN_LINE = re.compile(rb"\n (?<=^[^\n]{%d}\n )" % _LONGEST_LINE, re.MULTILINE)
_QUOTED_FROM = re.compile(r"\n>+From ")


def is_delivery_field(name: bytes) -> bool:
    """Whether servers, filters or mail readers add fields of this lower-case name."""
    is_listed = name in _DELIVERY_FIELDS or name.startswith(_DELIVERY_PREFIXES)
    return is_listed or _FILTER_FIELD.match(name) is not None


def is_own_hop(received: bytes, site: Site) -> bool:
    """Whether a Received field may be this site's, given that all those above it are.

    Any Postfix or LMTP server counts, whatever its name. The milter does not see our Postfix's
    field and the proxy does; skipping the sender's Postfix too gives both the same message.
    """
    received = received.lower()
    if _OWN_SOFTWARE.search(received):
        return True
    writer = _WRITER.search(received)
    if writer is None:
        return False
    host = writer[1].decode("latin-1")
    is_listed = host in site.own_hosts or host.partition(".")[0] in site.own_hosts
    return is_listed or writer[1] in _LOCAL_NAMES


def restore_lines(content: bytes) -> bytes:
    """Lines ending in LF, and whole again where Postfix broke them."""
    if b"\r" in content:
        # Both beat replacing each pair. The second is the quicker unless lines are very short.
        is_huge = len(content) > _HUGE
        joined = content.translate(None, b"\r") if is_huge else content.replace(b"\r", b"")
        is_paired = len(content) - len(joined) == content.count(b"\r\n")
        content = joined if is_paired else content.replace(b"\r\n", b"\n").replace(b"\r", b" ")
    return _BROKEN_LINE.sub(b"", content) if _has_long_line(content) else content


def _has_long_line(content: bytes) -> bool:
    start = 0
    while start + _LONGEST_LINE < len(content):
        if not (start := content.rfind(b"\n", start, start + _LONGEST_LINE) + 1):
            return True
    return False


def unquote_mbox(text: str) -> str:
    """Mailboxes differ in how many `>` they put before "From ", so none are kept."""
    return _QUOTED_FROM.sub("\nFrom ", "\n" + text) if ">" in text and ">From " in text else text


def remove_subject_tag(subject: str, site: Site) -> str:
    """`subject` is normalised already."""
    tag = normalise(site.subject_tag, _MAX_TAG) if site.subject_tag else ""
    while tag and subject.startswith(tag):
        subject = subject[len(tag) :].lstrip()
    return subject
