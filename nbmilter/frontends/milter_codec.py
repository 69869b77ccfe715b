"""The milter protocol, version 6, as bytes. No sockets.

A packet is a 4-byte length, a command letter and a payload. Strings in it end in NUL. The
constants keep the names they have in libmilter's mfdef.h, less their prefixes.
"""

import functools
import struct
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

# Postfix sends the body in 64 KB pieces, and a header field of up to header_size_limit in one.
MAX_PACKET = 2**20

ABORT, BODY, CONNECT, MACRO, BODYEOB, HELO, QUIT_NC, HEADER = b"ABCDEHKL"
MAIL, EOH, OPTNEG, QUIT, RCPT, DATA, UNKNOWN = b"MNOQRTU"

_VERSION = 6
_ADDHDRS, _DELRCPT, _CHGHDRS, _QUARANTINE, _SETSYMLIST = 0x1, 0x8, 0x10, 0x20, 0x100
_NOEOH, _NOUNKNOWN, _HDR_LEADSPC = 0x40, 0x100, 0x100000
# DATA is missing on purpose: unless we reply to something before the content, TCP stalls 40 ms.
_NO_REPLY_FLAGS = {
    CONNECT: 0x1000,
    HELO: 0x2000,
    MAIL: 0x4000,
    RCPT: 0x8000,
    HEADER: 0x80,
    BODY: 0x80000,
}
_WANTED_ACTIONS = _ADDHDRS | _DELRCPT | _CHGHDRS | _QUARANTINE | _SETSYMLIST
_WANTED_FLAGS = _NOEOH | _NOUNKNOWN | _HDR_LEADSPC | sum(_NO_REPLY_FLAGS.values())
_STAGE_CONNECT, _STAGE_ENVFROM, _STAGE_EOM = 0, 2, 5
_WANTED_MACROS = {_STAGE_CONNECT: b"j", _STAGE_ENVFROM: b"{auth_authen}", _STAGE_EOM: b"i"}
MACRO_STAGES = (b"C", b"M", b"E")
"""A MACRO payload starts with the command that it is for. Only these hold any that we use."""

_NUMBER = struct.Struct("!I")
_read_number = _NUMBER.unpack_from
_OPTIONS = struct.Struct("!III")


class BadPacket(Exception):
    pass


class PacketReader:
    def __init__(self, macro_stages: Iterable[bytes] | None = None) -> None:
        """Other stages' macros are dropped. Postfix repeats them before each header field."""
        self._stages = None if macro_stages is None else b"".join(macro_stages)
        self._unfinished = bytearray()
        self._needed = 0

    def feed(self, chunk: bytes) -> list[tuple[int, bytes]]:
        """The command and payload of each packet that this chunk completes. Raises BadPacket."""
        if self._unfinished:
            self._unfinished += chunk
            if len(self._unfinished) < self._needed:
                return []
            chunk = bytes(self._unfinished)
        packets, start, size, stages = [], 0, len(chunk), self._stages
        while (end := start + 4) <= size:
            (length,) = _read_number(chunk, start)
            if not 0 < length <= MAX_PACKET:
                raise BadPacket(f"a packet of {length} bytes; the limit is {MAX_PACKET}")
            end += length
            if end > size:
                break
            command = chunk[start + 4]
            if command != MACRO or stages is None or (length > 1 and chunk[start + 5] in stages):
                packets.append((command, chunk[start + 5 : end]))
            start = end
        self._unfinished, self._needed = bytearray(chunk[start:]), end - start
        return packets


def packet(command: bytes, payload: bytes = b"") -> bytes:
    return _NUMBER.pack(len(payload) + 1) + command + payload


CONTINUE = packet(b"c")
DISCARD = packet(b"d")


class Options(NamedTuple):
    """What both sides have agreed on."""

    unanswered: frozenset[int]
    """The commands that must get no reply."""
    has_leading_space: bool
    """A field's value includes the space after the colon, in both directions."""


def negotiate(payload: bytes) -> tuple[Options, bytes]:
    """Our options, a subset of those offered, and the packet that says so."""
    if len(payload) < _OPTIONS.size:
        raise BadPacket("the negotiation is cut short")
    return _answer_to(*_OPTIONS.unpack_from(payload))


@functools.lru_cache(maxsize=4)
def _answer_to(version: int, actions: int, flags: int) -> tuple[Options, bytes]:
    actions, flags = actions & _WANTED_ACTIONS, flags & _WANTED_FLAGS
    answer = _OPTIONS.pack(min(version, _VERSION), actions, flags)
    if actions & _SETSYMLIST:
        for stage, names in _WANTED_MACROS.items():
            answer += _NUMBER.pack(stage) + names + b"\0"
    unanswered = frozenset(command for command, flag in _NO_REPLY_FLAGS.items() if flags & flag)
    return Options(unanswered, bool(flags & _HDR_LEADSPC)), packet(b"O", answer)


def read_strings(payload: bytes) -> list[bytes]:
    return payload.removesuffix(b"\0").split(b"\0")


def read_macros(payload: bytes) -> dict[bytes, bytes]:
    """Names lose their braces, which are optional."""
    strings = iter(read_strings(payload[1:]))
    return {name.strip(b"{}"): value for name, value in zip(strings, strings, strict=False)}


def read_name(payload: bytes) -> str:
    """The host name with which CONNECT and HELO start."""
    return payload.partition(b"\0")[0].decode(errors="replace")


def read_client_address(payload: bytes) -> str | None:
    """CONNECT holds a host name, a letter for the family, a 2-byte port and the address."""
    rest = payload.partition(b"\0")[2]
    if rest[:1] not in (b"4", b"6"):
        return None
    return read_strings(rest[3:])[0].decode(errors="replace")


def has_client_port(payload: bytes) -> bool:
    """Postfix makes up a CONNECT from port 0 for mail that has not come by SMTP."""
    return payload.partition(b"\0")[2][1:3] != b"\0\0"


def read_field(payload: bytes, options: Options) -> bytes:
    """A HEADER packet as the field was written, but folded with LF."""
    return payload[:-1].replace(b"\0", b":" if options.has_leading_space else b": ", 1) + b"\r\n"


def delete_fields(names: Iterable[bytes]) -> bytes:
    """Indices count from 1 for each name, and shift as fields go, so the last goes first."""
    return b"".join(
        _field_packet(b"m", index, name, b"")
        for name, count in Counter(names).items()
        for index in range(count, 0, -1)
    )


def change_field(name: bytes, value: bytes, options: Options) -> bytes:
    """Replaces the first field of this name. `value` is all that follows the colon."""
    return _field_packet(b"m", 1, name, _as_agreed(value, options))


def prepend_field(name: bytes, value: bytes, options: Options) -> bytes:
    return _field_packet(b"i", 0, name, _as_agreed(value, options))


def delete_recipient(address: str) -> bytes:
    """Postfix wants the address in the client's spelling, but without a source route."""
    return packet(b"-", b"<%s>\0" % address.encode(errors="surrogateescape"))


def hold(reason: bytes) -> bytes:
    """Not a final reply: one must follow."""
    return packet(b"q", reason + b"\0")


def smtp_reply(reply: bytes) -> bytes:
    """The reply needs an enhanced status code. The MTA reads its text as a printf format."""
    return packet(b"y", reply.replace(b"%", b"%%") + b"\0")


def _as_agreed(value: bytes, options: Options) -> bytes:
    value = value.replace(b"\r\n", b"\n").replace(b"\r", b" ").replace(b"\0", b" ")
    return value if options.has_leading_space else value.removeprefix(b" ")


def _field_packet(command: bytes, index: int, name: bytes, value: bytes) -> bytes:
    return packet(command, _NUMBER.pack(index) + name + b"\0" + value + b"\0")
