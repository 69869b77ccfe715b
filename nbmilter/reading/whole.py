"""What rules see: whole header fields, and every attachment and link, whatever the scan budget.

Nothing here is parsed as a page, so a link counts whether or not a reader is shown it. The bounds
lie far beyond ordinary mail, and a field that meets one is reported as incomplete.
"""

import re
from collections.abc import Collection
from itertools import islice

from nbmilter.config.rules import HEADER
from nbmilter.message import delivery
from nbmilter.message.addresses import MAX_DOMAIN_LENGTH, addresses_in, spellings
from nbmilter.message.decoding import (
    decode_header,
    decode_labelled,
    decode_marked,
    decode_shown_header,
    decode_transfer,
    resolve_references,
)
from nbmilter.message.document import Message, Site
from nbmilter.message.header import MAX_HEADER_BYTES, Header, message_header
from nbmilter.message.text import normalise
from nbmilter.reading import formats
from nbmilter.reading.links import host_of, wrapped_in
from nbmilter.reading.mime import Part, file_names, find_parts

MAX_FIELD_BYTES = 2**17
"""Of all header fields of one name. Postfix cuts a field at 100 KB."""
MAX_PARTS = 20_000
MAX_DEPTH = 20
"""Of messages attached to messages."""
MAX_OPENED_BYTES = 32 * 2**20
"""Of text and markup, and as much again of attached messages."""
MAX_ADDRESSES = 50_000
MAX_INTERNATIONAL_HOSTS = 1000
"""Normalising and Punycode are slow."""
MAX_ESCAPES = 500_000
"""Character references and `_ESCAPES`, in all addresses together."""

_MAX_NAME_BYTES = 2**21
_MAX_DETECTIONS = 50
"""Of a charset, which is slow. The ASCII in later values is still read."""
_MAX_REFERENCES = 8000
_MAX_ADDRESS = 2000
_UNWRAPPED_AT_ONCE = 16
"""So few that the bounds of `wrapped_in` leave none out."""
_ESCAPES = ("%", "aHR0c")
"""The second is how an address begins in Base64."""
_OF_BODY = frozenset({"link", "attachment"})

_ADDRESS = re.compile("://[/\\\\]*+([^\0- \"'<>\xa0\u3000]++)")
_WWW = re.compile(r"www\.(?<![\w./@-]....)[\w.-]++")
# A browser also follows a target with references, line breaks or backslashes, or with no scheme.
_ODD_TARGET = re.compile(
    r"""=(?<=[fFnNcC\s]=)\s*+(?=["']?[\0- ]*+[hH&/\\])(?!["']?https?://[\w.-]++[/"'>])"""
    r"""("[^"]*+|'[^']*+|[^\s>]++)"""
)
_AFTER_AUTHORITY = re.compile(r"[?#\\]")
_TARGET_HOST = re.compile(r"""["']?[\0- ]*+(?:https?:[/\\]*+|[/\\]{2,}+)(.+)""", re.IGNORECASE)
_IGNORED_IN_TARGET = str.maketrans({"\t": None, "\n": None, "\r": None, "\u3002": "."})


def read_whole(
    raw: bytes, message: Message, parts: list[Part], site: Site, fields: Collection[str]
) -> tuple[dict[str, list[str]], frozenset[str]]:
    """The values of these fields of a rule's conditions, and which fields may have more.

    `parts` are those that were found within the scan budget, which are usually all.
    """
    header, reading = parts[0].header or message_header(raw), _WholeMessage(fields)
    values = reading.values
    for field in fields:
        if field.startswith(HEADER):
            values[field] = list(
                map(reading.shown, reading.written(header, field, field[len(HEADER) :]))
            )
    if "subject" in fields:
        whole = map(reading.shown, reading.written(header, "subject", "subject"))
        untagged = [delivery.remove_subject_tag(each, site) for each in whole]
        values["subject"] = list(dict.fromkeys([*untagged, message.document.subject]))
    if "from" in fields:
        written = reading.written(header, "from", "from")
        values["from"] = [address for each in written for address in addresses_in(each)]
    if "sender" in fields and (path := header.get(b"return-path")):
        values["sender"] = addresses_in(path) or [""]
    if "list" in fields and message.sender.list_id:
        values["list"] = [message.sender.list_id]
    if not _OF_BODY.isdisjoint(fields):
        are_all = len(parts) < MAX_PARTS and all(each.header and not each.is_cut for each in parts)
        reading.read_parts(raw, parts if are_all else reading.find_parts(raw, header))
    if "attachment" in fields:
        values["attachment"] = list(dict.fromkeys(reading.names))
    if "link" in fields:
        values["link"] = reading.hosts()
    return values, frozenset(reading.incomplete)


def bare_hosts(text: str) -> list[str]:
    """The `www.` names that a mail program makes links of, and that rules therefore count."""
    return list(filter(None, map(host_of, _WWW.findall(text)))) if "www." in text else []


class _WholeMessage:
    def __init__(self, fields: Collection[str]) -> None:
        self.values: dict[str, list[str]] = {}
        self.incomplete: set[str] = set()
        self.names: list[str] = []
        self.addresses: dict[str, None] = {}
        self._wants_links, self._wants_names = "link" in fields, "attachment" in fields
        self._left = {
            "parts": MAX_PARTS,
            "names": _MAX_NAME_BYTES,
            "messages": MAX_OPENED_BYTES,
            "text": MAX_OPENED_BYTES,
            "addresses": MAX_ADDRESSES,
            "wrapped": MAX_ADDRESSES,
            "international": MAX_INTERNATIONAL_HOSTS,
            "escapes": MAX_ESCAPES,
            "detections": _MAX_DETECTIONS,
        }

    def written(self, header: Header, field: str, name: str) -> list[bytes]:
        found, is_whole = header.get_all(name.encode(), MAX_FIELD_BYTES)
        if not is_whole or len(header.block) > MAX_HEADER_BYTES // 2:
            self.incomplete.add(field)
        return found

    def shown(self, value: bytes) -> str:
        text = decode_header(value)
        if ("\ufffd" in text or "\x1b" in text) and self._left["detections"]:
            self._left["detections"] -= 1
            text = decode_shown_header(value)
        return normalise(text, 18 * MAX_FIELD_BYTES)  # A character's normal form has at most 18.

    def find_parts(self, raw: bytes, header: Header) -> list[Part]:
        return find_parts(raw, header, self._left["parts"], opens_messages=False)

    def read_parts(self, raw: bytes, parts: list[Part], depth: int = 0) -> None:
        self._left["parts"] -= len(parts)
        for part in parts:
            if part.is_cut:
                self.incomplete |= _OF_BODY
            if part.header and self._wants_names and self._left["names"] > 0:
                self._read_names(part.header)
            format_ = _format_of(raw, part)
            if format_ == "message":
                if depth == MAX_DEPTH or self._left["parts"] <= 0:
                    self.incomplete |= _OF_BODY
                elif inner := self._content(raw, part, "messages", _OF_BODY):
                    self.read_parts(inner, self.find_parts(inner, message_header(inner)), depth + 1)
            elif format_ and self._wants_links:
                self._read_links(self._content(raw, part, "text", {"link"}), part, format_)

    def _read_names(self, header: Header) -> None:
        for described in ("content-disposition", "content-type"):
            for value in self.written(header, "attachment", described):
                if b"name" in value.lower():
                    self._left["names"] -= len(value)
                    for name in map(self.shown, file_names(value)):
                        # Windows drops the dots and spaces at the end of a name.
                        self.names += filter(None, (name, name.rstrip(". ")))
        if self._left["names"] <= 0:
            self.incomplete.add("attachment")

    def _content(self, raw: bytes, part: Part, budget: str, fields: Collection[str]) -> bytes:
        end = min(part.end, part.start + self._left[budget])
        self._left[budget] -= end - part.start
        if end < part.end:
            self.incomplete.update(fields)
        return _decoded(raw[part.start : end], part)

    def _read_links(self, content: bytes, part: Part, format_: formats.Format) -> None:
        text = decode_marked(content) or decode_labelled(content, part.charset)
        if format_ == "calendar":
            text = " ".join(formats.calendar_wording(text))
        elif part.is_flowed:
            text = formats.join_flowed(text)
        found = self._find(_ADDRESS, text) + (self._find(_WWW, text) if "www." in text else [])
        if format_ != "plain":
            found = [self._resolved(each) if _may_hide_host(each) else each for each in found]
            for target in self._find(_ODD_TARGET, text):
                if odd := _TARGET_HOST.match(self._resolved(target).translate(_IGNORED_IN_TARGET)):
                    found.append(odd[1])
        self.addresses |= dict.fromkeys(found)

    def _find(self, pattern: re.Pattern[str], text: str) -> list[str]:
        left = self._left["addresses"]
        if len(text) <= left:
            found = pattern.findall(text)
        else:
            found = [each[pattern.groups] for each in islice(pattern.finditer(text), left + 1)]
        if len(found) > left:
            self.incomplete.add("link")
        self._left["addresses"] = max(left - len(found), 0)
        return found

    def _resolved(self, text: str) -> str:
        if (references := text.count("&")) > _MAX_REFERENCES:
            self.incomplete.add("link")
        if not self._affords("escapes", references):
            return text
        return resolve_references(text.replace("&amp;", "&"))

    def hosts(self) -> list[str]:
        addresses, wrapped = list(self.addresses), []
        for at in range(0, len(addresses), _UNWRAPPED_AT_ONCE):
            batch = [each[:_MAX_ADDRESS] for each in addresses[at : at + _UNWRAPPED_AT_ONCE]]
            if self._affords("escapes", sum(map("".join(batch).count, _ESCAPES))):
                wrapped += (found := wrapped_in(batch))
                if not self._affords("wrapped", len(found)):
                    break
        hosts = dict.fromkeys(
            host_of(_normal(each))[-MAX_DOMAIN_LENGTH:]
            for each in dict.fromkeys(map(_authority, addresses + wrapped))
            if _is_plain(each) or self._affords("international", 1)
        )
        return [each for host in hosts if host for each in spellings(host)]

    def _affords(self, budget: str, cost: int) -> bool:
        """Of the budgets for links."""
        self._left[budget] -= cost
        if self._left[budget] < 0:
            self.incomplete.add("link")
        return self._left[budget] >= 0


def _may_hide_host(address: str) -> bool:
    """In references. Most that seem to be there are only the ampersands of a query."""
    return "&" in address and ("&#" in address or "&" in address.partition("/")[0])


def _decoded(content: bytes, part: Part) -> bytes:
    return decode_transfer(delivery.restore_lines(content), part.encoding)


def _format_of(raw: bytes, part: Part) -> formats.Format | None:
    if part.end == part.start:
        return None
    if declared := formats.declared_format(part):
        return declared
    opening = raw[part.start : min(part.end, part.start + formats.OPENING_BYTES)]
    return formats.attachment_format(part, _decoded(opening, part))


def _authority(address: str) -> str:
    """The end of a long one has the host."""
    return _AFTER_AUTHORITY.split(address.partition("/")[0], 1)[0][-_MAX_ADDRESS:]


def _is_plain(authority: str) -> bool:
    return authority.isascii() and "%" not in authority and "xn--" not in authority.lower()


def _normal(authority: str) -> str:
    if authority.isascii():
        return authority
    return normalise(authority, _MAX_ADDRESS).translate(_IGNORED_IN_TARGET)
