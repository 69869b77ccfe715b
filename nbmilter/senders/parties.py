"""Whose reputation a message draws on."""

import re

from nbmilter.mail.addresses import domain_of
from nbmilter.mail.disguise import unmask
from nbmilter.mail.document import Origin
from nbmilter.mail.domains import is_mailbox_provider, organisation

_EXTENSION = re.compile(r"(?<=.)\+[^@]*")
_WORD = re.compile(r"[^\W\d_]{2,}")


def plain_address(address: str) -> str:
    return _EXTENSION.sub("", address) if "+" in address else address


def party_of(address: str) -> str:
    """Its organisation, or at a mailbox provider the address itself."""
    domain = domain_of(address)
    return plain_address(address) if is_mailbox_provider(domain) else organisation(domain)


def personal_name(name: str) -> str:
    """One spelling for "Dana Reyes" and "REYES, Dana". Empty if many people could go by it."""
    words = _WORD.findall((name if name.isascii() else unmask(name).text).casefold())
    is_full = len(words) > 1 or any(word >= "\u2e80" for word in words)  # CJK has no spaces.
    return " ".join(sorted(words)) if is_full else ""


def relay_of(origin: Origin) -> str:
    """The list or forwarder that it claims to have come through. Either can break a signature."""
    return origin.list_id or ("a forwarder" if origin.is_forwarded else "")
