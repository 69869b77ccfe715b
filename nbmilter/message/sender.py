"""Who wrote a message, what proves it, and by which route it came. This is the one parser of From.

An address alone is no sender. The bank's statement, a phish with the bank's From, the statement
through a forwarder, and a scam that a relay passes on with the bank's signature are four.
"""

import re
from collections.abc import Callable, Sequence

from nbmilter.message import route
from nbmilter.message.addresses import addresses_in, display_name, domain_of, organisation
from nbmilter.message.authentication import Authentication, authentication_of
from nbmilter.message.document import Sender
from nbmilter.message.header import Header, fields_pattern
from nbmilter.message.route import SmtpFacts

DIRECT = "direct"

_MAX_VALUE = 2000
_MOST_FIELDS = 200
_MAX_TO = 300
_MOST_REFERENCES = 10
_MOST_RECIPIENTS = 20
_FORWARDING = frozenset(
    b"resent-from x-forwarded-for x-forwarded-to x-sieve-redirected-from".split()
)
_ROBOTS = frozenset([b"x-autoreply", b"x-autorespond"])
_NAMES = b"""to reply-to in-reply-to references list-id list-post list-unsubscribe mailing-list
    precedence auto-submitted content-type authentication-results return-path delivered-to received
    arc-seal x-beenthere x-mailing-list""".split()
_FIELDS = fields_pattern([*_NAMES, *_FORWARDING, *_ROBOTS])
_IN_BRACKETS = re.compile(r"<([^<>\s]{1,250}+)>")
_SEALER = re.compile(rb"\bd\s*+=\s*+([\w.-]++)")


def read_sender(
    header: Header,
    trusted: tuple[str, ...] = (),
    own: frozenset[str] = frozenset(),
    connection: SmtpFacts | None = None,
) -> Sender:
    """`trusted` are the ids of the site's verifiers, and `own` its organisations."""
    found = [(name, value[:_MAX_VALUE]) for name, value in header.find_all(_FIELDS)[:_MOST_FIELDS]]
    first, written = dict(reversed(found)).get, header.get(b"from")

    def every(wanted: bytes) -> list[bytes]:
        return [value for name, value in found if name == wanted]

    authors = addresses_in(written)
    address, checked = "".join(authors[:1]), Authentication()
    if trusted:
        checked = authentication_of(address, every(b"authentication-results"), trusted)
    # With two authors, the verifier may have checked one while the reader is shown the other.
    if checked.proof == "passed" and (len(authors) > 1 or header.count(b"from") > 1):
        checked = checked._replace(proof="unproven")

    if connection is None:
        envelope_sender = _first_address(first(b"return-path")) or checked.envelope_sender
        connection = SmtpFacts(envelope_sender, (_first_address(first(b"delivered-to")),), None)
    readers = filter(None, connection.recipients[:_MOST_RECIPIENTS])
    ours = own.union(organisation(domain_of(each)) for each in readers)
    envelope_sender = route.original_sender(connection.sender, ours)
    addressees = tuple(addresses_in(first(b"to", b"")[:_MAX_TO]))
    list_id = "".join(_identifiers(first(b"list-id"))[-1:])
    owner, envelope_owner = (organisation(domain_of(each)) for each in (address, envelope_sender))
    list_address = _list_address(first, list_id, addressees, owner)
    is_own_envelope = envelope_owner == owner
    forwarder = "" if is_own_envelope else route.forwarder(envelope_sender, addressees, ours)

    if checked.proof == "passed":
        marks = [DIRECT if list_address else forwarder or DIRECT]
    else:
        marks = route.last_outside_hop(connection, every(b"received"), own)
        if checked.proof != "unknown":
            marks += checked.signers
        elif envelope_owner and not (marks and is_own_envelope):  # Whoever forges From can, too.
            marks.append(envelope_owner)
        if not marks and (connection.client or first(b"received")):
            marks = ["inside"]

    sealers = {
        organisation(each.decode()) for each in _SEALER.findall(b";".join(every(b"arc-seal")))
    }
    # A plain alias keeps the envelope sender, but the message comes from where it was sent to.
    aliases = {organisation(domain_of(each)) for each in addressees}.intersection(marks) - {owner}
    precedence = first(b"precedence", b"").strip()
    return Sender(
        address,
        display_name(written[-_MAX_VALUE:]),
        checked.proof,
        checked.is_failure_expected,
        route=tuple(dict.fromkeys(marks)),
        is_forwarded=bool(forwarder or (sealers | aliases) - ours or any(map(first, _FORWARDING))),
        signers=checked.signers,
        reply_to=_first_address(first(b"reply-to")),
        list_id=list_id or list_address,
        list_address=list_address,
        is_bulk=bool(list_id or first(b"list-unsubscribe")) or precedence in (b"bulk", b"list"),
        is_automatic=not first(b"auto-submitted", b"no").lstrip().startswith(b"no")
        or precedence in (b"junk", b"auto_reply")
        or any(map(first, _ROBOTS))
        or b"multipart/report" in first(b"content-type", b""),
        addressees=addressees,
        answers=_answers(first(b"in-reply-to"), first(b"references")),
    )


def identifiers_in(value: str) -> list[str]:
    """Message-IDs or a List-Id, in lower case and without brackets, which some leave out."""
    value = value.lower()
    return _IN_BRACKETS.findall(value) or [word[:250] for word in value.split()[-1:]]


def _identifiers(value: bytes | None) -> list[str]:
    return identifiers_in(value.decode(errors="replace")) if value else []


def _list_address(
    first: Callable[[bytes], bytes | None], list_id: str, addressees: Sequence[str], owner: str
) -> str:
    """Some lists have no List-Post. They differ from newsletters in that outsiders write there."""
    if stated := first(b"list-post") or first(b"mailing-list"):
        return _first_address(stated)
    address = _first_address(first(b"x-mailing-list") or first(b"x-beenthere")) or next(
        (each for each in addressees if each.replace("@", ".") == list_id), ""
    )
    return address if address and organisation(domain_of(address)) != owner else ""


def _first_address(value: bytes | None) -> str:
    return "".join(addresses_in(value)[:1]).partition("?")[0] if value else ""


def _answers(in_reply_to: bytes | None, references: bytes | None) -> tuple[str, ...]:
    if not (in_reply_to or references):
        return ()
    nearest_first = [*_identifiers(in_reply_to)[:1], *reversed(_identifiers(references))]
    return tuple(dict.fromkeys(nearest_first))[:_MOST_REFERENCES]
