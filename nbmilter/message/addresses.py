"""The addresses and the display name in a header field."""

import itertools
import re

from nbmilter.config.values import in_ascii
from nbmilter.message.decoding import decode_header
from nbmilter.message.domains import is_mailbox_provider, organisation
from nbmilter.message.text import normalise

MAX_NAME = 100

_MOST_ADDRESSES = 10
_EXTENSION = re.compile(r"(?<=.)\+[^@]*")
_DELIMITER = re.compile(r'\\.|["()]')
_SYNTAX = re.compile(r"[\s;,=<>]")
_ADDRESS = r"[^\s<>,;:@]{1,200}+@[^\s<>,;:@]{1,253}+"
_BRACKETED = re.compile(rf"<\s*+(?:mailto:)?({_ADDRESS})[^<>]{{0,200}}+>")
_BARE = re.compile(rf"(?<![^\s<,;:]){_ADDRESS}")
_PLAIN = r"[\w.+=-]{1,200}+@[\w.-]{1,253}+"
_USUAL = re.compile(rf'\s*+(?:({_PLAIN})|(?:"[^"\\]*+"\s*+|[^"<>(),\\]*+)<({_PLAIN})>)\s*+')


def without_asides(value: str) -> str:
    """Comments go, and what a quoted string holds can no longer pass for syntax (RFC 5322 3.2)."""
    pieces, start, depth, is_quoted = [], 0, 0, False
    for found in _DELIMITER.finditer(value):
        mark, before = found[0], value[start : found.start()]
        if mark == '"' and not depth:
            pieces.append(_SYNTAX.sub("_", before) if is_quoted else before)
            is_quoted = not is_quoted
        elif mark == "(" and not is_quoted:
            pieces.append("" if depth else f"{before} ")
            depth += 1
        elif mark == ")" and depth:
            depth -= 1
        else:
            continue
        start = found.end()
    return "".join(pieces) + ("" if depth else value[start:])


def addresses_in(value: bytes) -> list[str]:
    """In lower case, with domains in ASCII. An address in a display name is none of them."""
    if not value:
        return []
    text = value.decode(errors="replace").lower()
    if usual := _USUAL.fullmatch(text):
        return [in_ascii((usual[1] or usual[2]).rstrip("."))]
    text = without_asides(text)
    found = (_BRACKETED.findall(each) or _BARE.findall(each) for each in text.split(","))
    addresses = itertools.islice(itertools.chain.from_iterable(found), _MOST_ADDRESSES)
    return [in_ascii(address.rstrip(".")) for address in addresses]


def display_name(value: bytes) -> str:
    name = value.rpartition(b"<")[0] if b"<" in value else value.partition(b"(")[2]
    return normalise(decode_header(name), MAX_NAME).strip("\"') ")


def domain_of(address: str) -> str:
    return address.rpartition("@")[2]


def plain_address(address: str) -> str:
    return _EXTENSION.sub("", address) if "+" in address else address


def party_of(address: str) -> str:
    """Whose reputation it draws on: its organisation, or at a mailbox provider the address."""
    domain = domain_of(address)
    return plain_address(address) if is_mailbox_provider(domain) else organisation(domain)
