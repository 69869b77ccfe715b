"""SMTP as bytes: message data, envelope arguments and replies. No sockets."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

MAX_COMMAND = 16 * 1024
MAX_REPLY = 64 * 1024
XFORWARD_ATTRIBUTES = (b"NAME", b"ADDR", b"PORT", b"PROTO", b"HELO", b"IDENT", b"SOURCE")

_END_OF_DATA = b"\r\n.\r\n"
_MAX_XFORWARD_COMMAND = 510
_UNKNOWN_VALUES = (b"", b"[UNAVAILABLE]", b"[TEMPUNAVAIL]")
# The last quote is optional, or a run of unclosed ones would take quadratic time.
_QUOTED = rb'"(?:[^"\\]|\\.)*+"?'
_PATH = re.compile(rb"\s*(?:<((?:" + _QUOTED + rb"|[^>])*+)>|((?:" + _QUOTED + rb"|\S)++))")
_SOURCE_ROUTE = re.compile(rb"^@[^:]*:")
_PARAMETERS_OF = {
    b"DSN": re.compile(rb"(?i)\s(?:RET|ENVID|NOTIFY|ORCPT)=\S*"),
    b"SIZE": re.compile(rb"(?i)\sSIZE=\S*"),
    b"8BITMIME": re.compile(rb"(?i)\sBODY=\S*"),
    b"SMTPUTF8": re.compile(rb"(?i)\sSMTPUTF8\b"),
}
_REPLY_LINE = re.compile(rb"([2-5]\d\d)(?:([ -]).*)?\r?", re.DOTALL)
_WITHOUT_CONTROLS = bytes.maketrans(bytes([*range(32), 127]), b"?" * 33)


class DataReader:
    """Finds the end of DATA in any chunking. Only CRLF.CRLF ends it (RFC 5321 4.1.1.4)."""

    def __init__(self) -> None:
        self.size = 0
        """Bytes of message so far, as SIZE counts them (RFC 1870 4)."""
        self._chunks: list[bytes] | None = []
        self._tail = b"\r\n"

    def feed(self, chunk: bytes) -> bytes | None:
        """None until the message ends, and then the bytes that follow it."""
        window = self._tail + chunk
        end = window.find(_END_OF_DATA)
        rest = None
        if end >= 0:
            window, rest = window[: end + 5], window[end + 5 :]
            chunk = window[len(self._tail) :]
            self.size -= 2
        dots = window.count(b"\r\n.", max(len(self._tail) - 2, 0))
        self.size += len(chunk) - dots
        self._tail = window[-4:]
        if self._chunks is not None:
            self._keep(self._chunks, chunk)
        return rest

    def discard(self) -> None:
        """Keep nothing more, and go on looking for the end."""
        self._chunks = None

    def take_message(self) -> bytes:
        """The message with its dots restored, and every line ending in CRLF."""
        assert self._chunks is not None
        data = b"".join(self._chunks)
        self._chunks = None
        data = data[1 if data.startswith(b".") else 0 : -3]
        return with_crlf(data.replace(b"\r\n.", b"\r\n"))

    @staticmethod
    def _keep(chunks: list[bytes], chunk: bytes) -> None:
        # A client that sends a byte at a time must not cost an object for each.
        if chunks and len(chunks[-1]) < 1024:
            chunks[-1] += chunk
        else:
            chunks.append(chunk)


def with_crlf(data: bytes) -> bytes:
    """Postfix may end DATA at LF.LF, so a bare LF could smuggle a second message. A CR stays."""
    if data.count(b"\n") == data.count(b"\r\n"):
        return data
    return data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def encode_data(message: bytes) -> tuple[bytes, ...]:
    """What to send after DATA, for a message whose every line ends in CRLF."""
    first_dot = (b".",) if message.startswith(b".") else ()
    return (*first_dot, message.replace(b"\n.", b"\n.."), b".\r\n")


class SmtpPath(NamedTuple):
    """What follows `MAIL FROM:` or `RCPT TO:`, read for our own use. It is relayed as typed."""

    address: str
    parameters: tuple[str, ...]

    @property
    def declared_size(self) -> int:
        for parameter in self.parameters:
            if size := re.fullmatch(r"(?ai)SIZE=(\d{1,20})", parameter):
                return int(size[1])
        return 0


def read_path(argument: bytes) -> SmtpPath:
    """As lenient as Postfix, which has accepted the address already."""
    path = _PATH.match(argument)
    if path is None:
        return SmtpPath("", ())
    address = _SOURCE_ROUTE.sub(b"", (path[1] or path[2] or b"").strip())
    parameters = argument[path.end() :].decode(errors="surrogateescape").split()
    return SmtpPath(address.decode(errors="surrogateescape"), tuple(parameters))


def with_offered_parameters(command: bytes, extensions: Collection[bytes]) -> bytes:
    """MAIL or RCPT without the parameters of other extensions."""
    path = _PATH.match(command, command.find(b":") + 1)
    end = path.end() if path else len(command)
    parameters = command[end:]
    for extension in _PARAMETERS_OF.keys() - extensions:
        parameters = _PARAMETERS_OF[extension].sub(b"", parameters)
    return command[:end] + parameters


def read_xforward(argument: bytes) -> dict[bytes, bytes]:
    """The attributes that we know, with their values still in xtext."""
    pairs = (attribute.partition(b"=") for attribute in argument.split())
    return {name.upper(): value for name, _, value in pairs if name.upper() in XFORWARD_ATTRIBUTES}


def forwarded_value(attributes: Mapping[bytes, bytes], name: bytes) -> str | None:
    value = attributes.get(name, b"")
    return None if value.upper() in _UNKNOWN_VALUES else value.decode(errors="replace")


def bare_ip_address(text: str) -> str:
    return text[5:] if text[:5].lower() == "ipv6:" else text


def xforward_commands(
    attributes: Mapping[bytes, bytes], offered: Collection[bytes]
) -> Iterator[bytes]:
    """The attributes that the next hop offers to take, in as few commands as they fit."""
    pending = b""
    for name, value in attributes.items():
        if name not in offered:
            continue
        attribute = b" %s=%s" % (name, value)
        if pending and len(b"XFORWARD" + pending + attribute) > _MAX_XFORWARD_COMMAND:
            yield b"XFORWARD" + pending
            pending = b""
        pending += attribute
    if pending:
        yield b"XFORWARD" + pending


class Reply(NamedTuple):
    code: int
    text: bytes
    """Every line with its code, joined by CRLF."""

    @property
    def is_positive(self) -> bool:
        return self.code // 100 == 2

    def as_temporary(self) -> "Reply":
        """A 5xx as the 451 that keeps a message in the client's queue. Any other as it is."""
        if self.code < 500:
            return self
        return Reply(451, b"451 4.3.5 The filter's next hop answered: " + str(self).encode()[:400])

    def __str__(self) -> str:
        return self.text.replace(b"\r\n", b" ").decode(errors="replace")


class BadReply(Exception):
    pass


class ReplyReader:
    def __init__(self) -> None:
        self._unfinished = b""
        self._lines: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[Reply]:
        """The replies that this chunk completes. Raises BadReply."""
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        replies = []
        for line in lines:
            parsed = _REPLY_LINE.fullmatch(line)
            if parsed is None:
                raise BadReply(f"this is not an SMTP reply: {line[:100]!r}")
            self._size += len(line)
            self._lines.append(one_line(line.removesuffix(b"\r")))
            if parsed[2] != b"-":
                replies.append(Reply(int(parsed[1]), b"\r\n".join(self._lines)))
                self._lines, self._size = [], 0
        if self._size + len(self._unfinished) > MAX_REPLY:
            raise BadReply(f"a reply is longer than {MAX_REPLY} bytes")
        return replies


def one_line(text: bytes) -> bytes:
    return text.translate(_WITHOUT_CONTROLS)


def read_extensions(ehlo_reply: Reply) -> dict[bytes, list[bytes]]:
    lines = (line[4:].upper().split() for line in ehlo_reply.text.split(b"\r\n")[1:])
    return {words[0]: words[1:] for words in lines if words}
