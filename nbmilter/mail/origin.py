"""Who a message says it is from, how it came, and what proves it."""

import re
from collections.abc import Collection

from nbmilter.mail.addresses import addresses_in, display_name
from nbmilter.mail.authentication import Authentication, authentication_of
from nbmilter.mail.document import Origin
from nbmilter.mail.header import Header, fields_pattern

_MAX_VALUE = 2000
_MOST_FIELDS = 200
_MAX_TO = 300
_MOST_REFERENCES = 10
_FORWARDING = frozenset([b"resent-from", b"x-forwarded-for", b"x-forwarded-to"])
_ROBOTS = frozenset([b"x-autoreply", b"x-autorespond"])
_NAMES = b"""to reply-to in-reply-to references list-id list-post list-unsubscribe mailing-list
    precedence auto-submitted content-type authentication-results""".split()
_FIELDS = fields_pattern([*_NAMES, *_FORWARDING, *_ROBOTS])
_UNCHECKED = Authentication()
_IN_BRACKETS = re.compile(r"<([^<>\s]{1,250}+)>")


def read_origin(header: Header, trusted: Collection[str] = ()) -> Origin:
    found = header.find_all(_FIELDS)[:_MOST_FIELDS]
    fields = {name: value[:_MAX_VALUE] for name, value in reversed(found)}
    first, written = fields.get, header.get(b"from")[:_MAX_VALUE]
    authors = addresses_in(written)
    author, (proof, signers) = authors[0] if authors else "", _UNCHECKED
    if trusted:
        results = [value[:_MAX_VALUE] for name, value in found if name == b"authentication-results"]
        proof, signers = authentication_of(author, results, trusted)
        # With two authors, the verifier may have checked one while the reader is shown the other.
        if proof == "passed" and (len(authors) > 1 or header.count(b"from") > 1):
            proof = "unproven"
    list_address = _first_address(first(b"list-post") or first(b"mailing-list"))
    list_id = "".join(_identifiers(first(b"list-id"))[-1:])
    precedence = first(b"precedence", b"").strip()
    return Origin(
        author,
        display_name(written),
        proof,
        signers,
        reply_to=_first_address(first(b"reply-to")),
        list_id=list_id or list_address,
        list_address=list_address,
        is_bulk=bool(list_id) or b"list-unsubscribe" in fields or precedence in (b"bulk", b"list"),
        is_forwarded=not _FORWARDING.isdisjoint(fields),
        is_automatic=not first(b"auto-submitted", b"no").lstrip().startswith(b"no")
        or precedence in (b"junk", b"auto_reply")
        or not _ROBOTS.isdisjoint(fields)
        or b"multipart/report" in first(b"content-type", b""),
        recipients=tuple(addresses_in(first(b"to", b"")[:_MAX_TO])),
        answers=_answers(first(b"in-reply-to"), first(b"references")),
    )


def identifiers_in(value: str) -> list[str]:
    """Message-IDs or a List-Id, in lower case and without brackets, which some leave out."""
    value = value.lower()
    return _IN_BRACKETS.findall(value) or [word[:250] for word in value.split()[-1:]]


def _identifiers(value: bytes | None) -> list[str]:
    return identifiers_in(value.decode(errors="replace")) if value else []


def _first_address(value: bytes | None) -> str:
    return "".join(addresses_in(value)[:1]).partition("?")[0] if value else ""


def _answers(in_reply_to: bytes | None, references: bytes | None) -> tuple[str, ...]:
    if not (in_reply_to or references):
        return ()
    nearest_first = [*_identifiers(in_reply_to)[:1], *reversed(_identifiers(references))]
    return tuple(dict.fromkeys(nearest_first))[:_MOST_REFERENCES]
