"""The web addresses in a text, and those that are wrapped inside them. None is ever fetched."""

import re
from collections.abc import Iterable
from itertools import islice
from urllib.parse import unquote

from nbmilter.mail.decoding import decode_transfer
from nbmilter.mail.references import resolve_references
from nbmilter.mail.text import first_and_last, normalise

_MAX_ADDRESSES = 200
_MAX_ADDRESS = 120
_MAX_HOST = 253
_MAX_WRAPPINGS = 3
_MAX_UNWRAPPED_TEXT = 2**15

_ADDRESS = re.compile("://([^\0- \"'<>\xa0\u3000]{1,2000})")
# What a browser also follows: references in the scheme, backslashes, or no scheme at all.
_ODD_TARGET = re.compile(
    r"""=(?<=[fFnNcC]=)["']?((?:[htpsHTPS]{0,5}&[#c]|(?i:https?):\\|//)[^"'\s<>]{1,300})"""
)
_WRAPPED = re.compile(
    r"(?:https?:/{1,2}|/amp/s/|[?&;](?:url|u|q|domain|target|redirect\w{0,4})=(?=[\w-]+\.[\w.-]*[a-z]{2}(?:[/&\n]|$)))"
    r"(?=([\w-][^\s&*]{3,}))",
    re.IGNORECASE,
)
_MAY_WRAP = ("http", "HTTP", "aHR0c", "/amp/s/", "url=", "domain=", "%68")
_BASE64_ADDRESS = re.compile(r"aHR0c[\w+/-]{10,}")
_FROM_URL_SAFE = str.maketrans("-_", "+/")
# Proofpoint writes - for %, and _ for /.
_PROOFPOINT = re.compile(r"https?-3A__[^&\s]+")
_FROM_PROOFPOINT = str.maketrans("-_", "%/")
_AUTHORITY = re.compile(r"(?:[^/?#\\]*@)?(\[[\da-fA-F:.]+\]|[\w.%-]*?(?=__;)|[\w.%-]*)")


def find_addresses(text: str, is_markup: bool) -> list[str]:
    """Without their schemes."""
    addresses = _ADDRESS.findall(text)
    if is_markup:
        targets = resolve_references(" ".join(_ODD_TARGET.findall(text)[: _MAX_ADDRESSES // 10]))
        addresses += _ADDRESS.findall(f" {targets}".replace("\\", "/").replace(" //", " ://"))
    return addresses


def list_addresses(addresses: Iterable[str], limit: int) -> str:
    """Each once, in `limit` characters. If not all fit, one for each host comes first."""
    outer = first_and_last(list(dict.fromkeys(addresses)), _MAX_ADDRESSES)
    distinct = dict.fromkeys([_shortened(address) for address in _wrapped_in(outer) + outer])
    listed = " ".join(distinct)
    if len(listed) > limit:
        by_host = {host_of(address): address for address in reversed(distinct)}
        firsts = list(by_host.values())[::-1]
        if sum(map(len, firsts)) + len(firsts) > limit:
            firsts = list(by_host)[::-1]
        listed = " ".join(dict.fromkeys([*firsts, *distinct]))[: limit + 1].rpartition(" ")[0]
    return normalise(listed, limit)


def _shortened(address: str) -> str:
    """A long name or password must not push out the host."""
    if len(address) <= _MAX_ADDRESS:
        return address
    authority = _AUTHORITY.match(address)
    assert authority
    if authority.end() <= _MAX_ADDRESS:
        return address[:_MAX_ADDRESS]
    return authority[1][-_MAX_HOST:]


def _wrapped_in(addresses: list[str]) -> list[str]:
    """Redirectors and link checkers carry the real address in their path or query."""
    text = "\n".join(addresses)
    hints = [hint for hint in _MAY_WRAP if hint in text]
    if not hints:
        return []
    wrappers = dict.fromkeys([each for hint in hints for each in addresses if hint in each])
    text = "\n".join(wrappers)[:_MAX_UNWRAPPED_TEXT]
    for _ in range(_MAX_WRAPPINGS):
        text = _PROOFPOINT.sub(lambda found: found[0].translate(_FROM_PROOFPOINT), text)
        text = _BASE64_ADDRESS.sub(_from_base64, unquote(text))
    return [found[1][:_MAX_HOST] for found in islice(_WRAPPED.finditer(text), _MAX_ADDRESSES)]


def _from_base64(found: re.Match[str]) -> str:
    encoded = found[0].translate(_FROM_URL_SAFE).encode()
    return decode_transfer(encoded, b"base64").decode(errors="replace")


def host_of(address: str) -> str:
    authority = _AUTHORITY.match(address)
    return unquote(authority[1]).lower().strip(".") if authority else ""


def hosts(links: str) -> list[str]:
    """The hosts in a document's `links`, each once."""
    return list(filter(None, dict.fromkeys(map(host_of, links.split()))))
