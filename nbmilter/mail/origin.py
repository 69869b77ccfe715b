"""Who a message says it is from, how it came, and what proves it."""

import re
from collections.abc import Collection

from nbmilter.mail.addresses import addresses_in, display_name
from nbmilter.mail.authentication import Authentication, authentication_of
from nbmilter.mail.document import Origin
from nbmilter.mail.header import Header

_MAX_SEARCHED = 2**18
_MAX_VALUE = 2000
_MOST_FIELDS = 200
_MOST_RECIPIENTS = 5
_MOST_REFERENCES = 10
_FORWARDING = (b"resent-from", b"x-forwarded-for", b"x-forwarded-to")
_ROBOTS = (b"x-autoreply", b"x-autorespond")
_NAMES = b"""from to reply-to in-reply-to references list-id list-post list-unsubscribe mailing-list
    precedence auto-submitted authentication-results""".split()
_FIELD = re.compile(
    rb"\n(%b):([^\n]*+(?:\n[ \t][^\n]*+)*+)" % b"|".join([*_NAMES, *_FORWARDING, *_ROBOTS]),
    re.IGNORECASE,
)
_IN_BRACKETS = re.compile(r"<([^<>\s]{1,250}+)>")


def read_origin(header: Header, trusted: Collection[str] = ()) -> Origin:
    fields: dict[bytes, list[bytes]] = {}
    for name, value in _FIELD.findall(b"\n" + header.block[:_MAX_SEARCHED])[:_MOST_FIELDS]:
        fields.setdefault(name.lower(), []).append(value[:_MAX_VALUE])
    first = {name: values[0] for name, values in fields.items()}.get
    written = first(b"from") or header.get(b"from")[:_MAX_VALUE]
    authors = addresses_in(written)
    author, (proof, signers) = "".join(authors[:1]), Authentication()
    if trusted:
        results = fields.get(b"authentication-results", [])
        proof, signers = authentication_of(author, results, trusted)
        if proof == "passed" and not _has_one_author(header, authors):
            proof = "unproven"
    list_address = _first_address(first(b"list-post") or first(b"mailing-list", b""))
    list_id = "".join(identifiers_in(first(b"list-id", b"").decode(errors="replace"))[-1:])
    precedence = first(b"precedence", b"").strip().lower()
    return Origin(
        author,
        display_name(written),
        proof,
        signers,
        reply_to=_first_address(first(b"reply-to", b"")),
        list_id=list_id.lower() or list_address,
        list_address=list_address,
        is_bulk=bool(list_id) or b"list-unsubscribe" in fields or precedence in (b"bulk", b"list"),
        is_forwarded=not fields.keys().isdisjoint(_FORWARDING),
        is_automatic=not first(b"auto-submitted", b"no").lstrip().lower().startswith(b"no")
        or precedence in (b"junk", b"auto_reply")
        or not fields.keys().isdisjoint(_ROBOTS)
        or b"multipart/report" in header.get(b"content-type").lower(),
        recipients=tuple(addresses_in(first(b"to", b"")[: 60 * _MOST_RECIPIENTS])),
        answers=_answers(first(b"in-reply-to", b""), first(b"references", b"")),
    )


def identifiers_in(value: str) -> list[str]:
    """Message-IDs or a List-Id, without their brackets, which some programs leave out."""
    return _IN_BRACKETS.findall(value) or [word[:250] for word in value.split()[-1:]]


def _has_one_author(header: Header, authors: list[str]) -> bool:
    """With two, the verifier may have checked one while the reader is shown the other."""
    return len(authors) == 1 and (b"\n" + header.block.lower()).count(b"\nfrom:") == 1


def _first_address(value: bytes) -> str:
    return "".join(addresses_in(value)[:1]).partition("?")[0]


def _answers(in_reply_to: bytes, references: bytes) -> tuple[str, ...]:
    if not (in_reply_to or references):
        return ()
    direct, thread = (
        identifiers_in(each.decode(errors="replace")) for each in (in_reply_to, references)
    )
    return tuple(dict.fromkeys([*direct[:1], *reversed(thread)]))[:_MOST_REFERENCES]
