"""SpamAssassin's spamd protocol, as bytes. No sockets.

A request is a line such as `CHECK SPAMC/1.5`, fields, an empty line and a message. A connection
carries one. The status of a response is an exit code from sysexits.h.
"""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

MAX_HEAD = 8 * 1024
PONG = b"SPAMD/1.5 0 PONG\r\n"
EX_DATAERR, EX_TEMPFAIL, EX_PROTOCOL, EX_NOPERM = 65, 75, 76, 77

_COMMANDS = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "HEADERS", "PROCESS", "TELL")
_WITHOUT_MESSAGE = ("PING", "SKIP")
_REQUEST_LINE = re.compile(r"([A-Z_]+) SPAMC/(\d\.\d)")
_EMPTY_LINE = re.compile(rb"\n\r?\n")
_SPAMC_HEADER_END = re.compile(rb"\n\n|\r\n\r\n")
_INFLATED_AT_ONCE = 2**20


class BadRequest(Exception):
    """The text goes to the client, so it never quotes the request."""

    def __init__(self, problem: str, status: int = EX_PROTOCOL) -> None:
        super().__init__(problem)
        self.status = status


@dataclass(frozen=True)
class Request:
    command: str
    version: float
    fields: dict[str, str]
    """By lower-case name."""
    length: int | None
    """Of the message as sent. None: it runs until the client stops sending."""

    @property
    def is_compressed(self) -> bool:
        return "compress" in self.fields


class RequestReader:
    def __init__(self) -> None:
        self.request: Request | None = None
        self.body = bytearray()
        self._head = b""

    @property
    def is_complete(self) -> bool:
        return self.request is not None and self.request.length == len(self.body)

    def feed(self, chunk: bytes) -> None:
        """Raises BadRequest. What follows the stated length is ignored."""
        if self.request is None:
            self._head += chunk
            end = _EMPTY_LINE.search(self._head, 0, MAX_HEAD)
            if end is None:
                self._check_unfinished_head()
                return
            self.request = _read_head(self._head[: end.start()])
            chunk, self._head = self._head[end.end() :], b""
        length = self.request.length
        self.body += chunk if length is None else chunk[: length - len(self.body)]

    def feed_end(self) -> None:
        """The client has stopped sending. Raises BadRequest if that cuts the request short."""
        if self.request is None or self.request.length not in (None, len(self.body)):
            raise BadRequest("the request is cut short")

    def _check_unfinished_head(self) -> None:
        first_line, line_end, _ = self._head[:MAX_HEAD].partition(b"\n")
        # Some monitors send PING without an empty line.
        if line_end and (request := _read_head(first_line)).command in _WITHOUT_MESSAGE:
            self.request = request
        elif len(self._head) >= MAX_HEAD:
            raise BadRequest(f"the request's fields are longer than {MAX_HEAD} bytes")


def _read_head(head: bytes) -> Request:
    first_line, *lines = head.decode(errors="replace").split("\n")
    start = _REQUEST_LINE.fullmatch(first_line.strip())
    if start is None or start[1] not in _COMMANDS + _WITHOUT_MESSAGE:
        raise BadRequest("the first line is not a known command, such as CHECK SPAMC/1.5")
    if start[1] in _WITHOUT_MESSAGE:
        return Request(start[1], float(start[2]), {}, 0)
    pairs = (line.partition(":") for line in lines)
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    length = fields.get("content-length")
    if length is not None and not re.fullmatch(r"[0-9]{1,18}", length):
        raise BadRequest("Content-length is not a number")
    return Request(start[1], float(start[2]), fields, None if length is None else int(length))


def inflate(compressed: bytes) -> Iterable[bytes]:
    """What `spamc -z` sent, in pieces, so that the caller can stop at a limit."""
    stream = zlib.decompressobj()
    try:
        while piece := stream.decompress(compressed, _INFLATED_AT_ONCE):
            yield piece
            compressed = stream.unconsumed_tail
    except zlib.error:
        raise BadRequest("the message is not valid zlib data", EX_DATAERR) from None
    if not stream.eof:
        raise BadRequest("the compressed message is cut short", EX_DATAERR)


def replaced_by_headers(raw: bytes) -> bytes:
    """The part of its own copy for which `spamc --headers` puts our answer.

    It sees no empty line in LF CRLF, so where line ends are mixed this runs on into the body.
    """
    end = _SPAMC_HEADER_END.search(raw)
    return raw[: end.end()] if end else raw


def read_lesson(request: Request) -> bool | None:
    """What TELL teaches: True for spam, False for ham, None to forget."""
    sets, removes = ("local" in request.fields.get(name, "").lower() for name in ("set", "remove"))
    label = request.fields.get("message-class", "").lower()
    if removes and not sets:
        return None
    if sets and not removes and label in ("spam", "ham"):
        return label == "spam"
    raise BadRequest("TELL needs Set: local with Message-class: spam or ham, or Remove: local")


def success(fields: Iterable[str] = (), body: bytes = b"") -> bytes:
    return "\r\n".join(["SPAMD/1.1 0 EX_OK", *fields, "\r\n"]).encode("ascii") + body


def failure(status: int, problem: str) -> bytes:
    """No empty line follows: `spamc -L` ignores the status, and would take that for success."""
    return f"SPAMD/1.1 {status} {problem}\r\n".encode("ascii")


def verdict_response(
    request: Request, is_spam: bool, score: float, required: float, body: bytes | None
) -> bytes:
    fields = [f"Spam: {is_spam} ; {score:.1f} / {required:.1f}"]
    # Exim asks for a REPORT in version 1.2, and can parse no field but Spam.
    if body is not None and (request.version >= 1.3 or request.command in ("PROCESS", "HEADERS")):
        fields.insert(0, f"Content-length: {len(body)}")
    return success(fields, body or b"")
