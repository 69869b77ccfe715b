"""The way that a message took: its true envelope sender, its forwarder and its last outside hop.

The copy on the wire has an envelope. A stored one has Return-Path and our own Received field
instead, and the two must give the same answers.
"""

import ipaddress
import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from nbmilter.message.addresses import domain_of, organisation

_TAGGED = re.compile(r"(?:ms)?prvs1?=[^=@]++=|btv1==[^=@]++==")
_SRS = re.compile(r"srs0[=+-][^=]++=[^=]++=([^=@]++)=(.+)@")
_SRS_AGAIN = re.compile(r"srs1[=+-][^=]++=([^=@]++)=(.+)@")
_REWRITTEN = re.compile(r"^srs[01][=+_-]|\+(?:srs|caf_)[=_]")
"""By SRS, and as Microsoft and Google do it."""
_HOP = re.compile(
    rb"\s*+from\s++(?P<greeting>\S++)\s++(?:\((?:\S*@)?(?P<name>[\w.-]*+)\s*+)?"
    rb"[\[(]?(?:ipv6:)?(?P<address>[\da-f]*+[.:][\da-f.:]++)[\])]"
)
_HOST_NAME = re.compile(r"[\w-]*+\.[\w.-]*+")
_MOST_HOPS = 12
_INSIDE = re.compile(r"(?:10|127|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01]))\.|f[cde]..:|::")


class SmtpFacts(NamedTuple):
    """What SMTP told of a message that is on the wire."""

    sender: str
    recipients: tuple[str, ...]
    client: str | None
    client_name: str | None = None
    """As Postfix verified it. None if it is in a Received field instead."""


def original_sender(address: str, ours: Container[str]) -> str:
    """An envelope sender without the site's own SRS, and without a tag against backscatter.

    `ours` holds the site's organisations.
    """
    address = address.lower()
    if address.startswith("srs") and organisation(domain_of(address)) in ours:
        if first := _SRS.match(address):
            address = f"{first[2]}@{first[1]}"
        elif later := _SRS_AGAIN.match(address):
            address = f"srs0{later[2]}@{later[1]}"
    tag = _TAGGED.match(address)
    return address[tag.end() :] if tag else address


def forwarder(envelope_sender: str, addressees: Iterable[str], ours: Container[str]) -> str:
    """The organisation that passed it on: one that rewrote its envelope, or that it was sent to."""
    owner = organisation(domain_of(envelope_sender))
    if not owner or owner in ours:
        return ""
    was_theirs = any(organisation(domain_of(each)) == owner for each in addressees)
    return owner if was_theirs or _REWRITTEN.search(envelope_sender) else ""


def last_outside_hop(
    connection: SmtpFacts, received: list[bytes], ours: Container[str]
) -> list[str]:
    """Its network and, if our server found its name, its organisation. Either may change."""
    hops = [(connection.client, connection.client_name)] if connection.client else []
    for found in filter(None, map(_HOP.match, received[:_MOST_HOPS])):
        hops.append((found["address"].decode(), (found["name"] or b"").decode()))
    for address, _ in hops:
        if network := _outside_network(address):
            # Only the first name is our server's word: the client wrote the fields below it.
            name = next((name for at, name in hops if at == address and name is not None), "")
            owner = organisation(name.lower()) if _HOST_NAME.fullmatch(name) else ""
            if owner not in ours:  # Else it is our gateway.
                return [network, owner] if owner else [network]
    return []


def _outside_network(address: str) -> str:
    address = address.lower().removeprefix("::ffff:")
    if _INSIDE.match(address):
        return ""
    if ":" not in address:
        return "{}.{}.0.0/16".format(*address.split(".")) if address.count(".") == 3 else ""
    try:
        return str(ipaddress.ip_network((address, 32), strict=False))
    except ValueError:
        return ""
