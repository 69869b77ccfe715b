"""The web addresses in a text, and those that are wrapped inside them. None is ever fetched."""

import re
from collections.abc import Iterable
from itertools import islice
from urllib.parse import unquote

from nbmilter.message.decoding import decode_transfer, resolve_references
from nbmilter.message.text import first_and_last, normalise

_MAX_ADDRESSES = 200
_MAX_ODD_TARGETS = 20
_MAX_ADDRESS = 120
_MAX_HOST = 253
_MAX_WRAPPINGS = 3
_MAX_UNWRAPPED_TEXT = 2**15

_ADDRESS = re.compile("://([^\0- \"'<>\xa0\u3000]{1,2000}+)")
# What a browser also follows: references in the scheme, backslashes, or no scheme at all.
_ODD_TARGET = re.compile(
    r"""=(?<=[fFnNcC]=)["']?((?:[htpsHTPS]{0,5}&[#c]|(?i:https?):\\|//)[^"'\s<>]{1,300})"""
)
_WRAPPED = re.compile(
    r"(?:https?:/{1,2}|/amp/s/|=//"
    r"|[?&;](?:url|domain|redirect)=(?=[\w-]+\.[\w.-]*[a-z]{2}(?:[/&\n]|$)))"
    r"(?=([\w-][^\s&*]{3,300}))",
    re.IGNORECASE,
)
_MAY_WRAP = (
    "http",
    "HTTP",
    "%68",
    "aHR0c",
    "/amp/s/",
    "=//",
    "=%2",
    "url=",
    "domain=",
    "redirect=",
)
_BASE64_ADDRESS = re.compile(r"aHR0c[\w+/-]{10,}")
_FROM_URL_SAFE = str.maketrans("-_", "+/")
# Proofpoint writes - for %, and _ for /.
_PROOFPOINT = re.compile(r"https?-3A__[^&\s]+")
_FROM_PROOFPOINT = str.maketrans("-_", "%/")
_AUTHORITY = re.compile(r"(?:[^/?#\\]*@)?(\[[\da-fA-F:.]+\]|[\w.%-]*?(?=__;)|[\w.%-]*)")


def find_addresses(text: str) -> list[str]:
    """Without their schemes."""
    return _ADDRESS.findall(text) if "/" in text else []


def find_addresses_in_markup(markup: str, pages: int) -> list[str]:
    """`pages` is how many share the message's budget."""
    addresses = find_addresses(markup)
    if "&#" in (joined := " ".join(addresses)):
        addresses = resolve_references(joined, pages).split()
    if odd_targets := _ODD_TARGET.findall(markup)[:_MAX_ODD_TARGETS]:
        targets = resolve_references(" " + " ".join(odd_targets), pages)
        addresses += find_addresses(targets.replace("\\", "/").replace(" //", " ://"))
    return addresses


def list_addresses(addresses: Iterable[str], limit: int) -> str:
    """Each once, in `limit` characters. If not all fit, one for each host comes first."""
    outer = list(dict.fromkeys(addresses))
    if len(outer) > _MAX_ADDRESSES:
        outer = first_and_last(_one_for_each_host(outer), _MAX_ADDRESSES)
    found = wrapped_in(outer) + outer
    distinct = [each if len(each) <= _MAX_ADDRESS else _shortened(each) for each in found]
    listed = " ".join(dict.fromkeys(distinct))
    if len(listed) > limit:
        firsts = _one_for_each_host(distinct)
        if len(" ".join(firsts)) > limit:
            firsts = list(map(host_of, firsts))
        listed = " ".join(dict.fromkeys(firsts + distinct))[: limit + 1].rpartition(" ")[0]
    return normalise(listed, limit)


def may_lack_hosts(listed: list[str], limit: int) -> bool:
    """Whether `list_addresses` may have had no room for a host besides these."""
    return len(" ".join(listed)) + _MAX_HOST >= limit


def _one_for_each_host(addresses: list[str]) -> list[str]:
    return list({address.partition("/")[0]: address for address in addresses}.values())


def _shortened(address: str) -> str:
    """A long name or password must not push out the host."""
    start = address[:_MAX_ADDRESS]
    return start if "/" in start or "?" in start else host_of(address)[-_MAX_HOST:]


def wrapped_in(addresses: list[str]) -> list[str]:
    """Redirectors and link checkers carry the real address in their path or query."""
    joined = "\n".join(addresses)
    wrappers = [each for hint in _MAY_WRAP if hint in joined for each in addresses if hint in each]
    if not wrappers:
        return []
    text = "\n".join(dict.fromkeys(wrappers))[:_MAX_UNWRAPPED_TEXT]
    for _ in range(_MAX_WRAPPINGS):
        text = _PROOFPOINT.sub(lambda found: found[0].translate(_FROM_PROOFPOINT), text)
        text = _BASE64_ADDRESS.sub(_from_base64, unquote(text))
    return [found[1] for found in islice(_WRAPPED.finditer(text), _MAX_ADDRESSES)]


def _from_base64(found: re.Match[str]) -> str:
    encoded = found[0].translate(_FROM_URL_SAFE).encode()
    return decode_transfer(encoded, b"base64").decode(errors="replace")


def host_of(address: str) -> str:
    authority = _AUTHORITY.match(address)
    return unquote(authority[1]).lower().strip(".") if authority else ""


def hosts(links: str) -> list[str]:
    """The hosts in a document's `links`, each once."""
    return list(filter(None, dict.fromkeys(map(host_of, links.split()))))
