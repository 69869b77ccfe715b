"""The spamd server, for `spamc`, procmail recipes and Exim's `spam` condition.

The client keeps the message and acts on the score, so nothing is rejected or quarantined here.
"""

import asyncio
import dataclasses
import math

from nbmilter.frontends import actions
from nbmilter.frontends import spamd_codec as codec
from nbmilter.frontends.capacity import LimitReached
from nbmilter.frontends.listener import Connection, Listener, is_within
from nbmilter.mail import editing
from nbmilter.policy import Envelope, Verdict
from nbmilter.scanner import Scan


class SpamdFrontend(Listener):
    name = "spamd"
    denied = codec.failure(codec.EX_NOPERM, "this client is not in allowed_clients")
    busy = codec.failure(codec.EX_TEMPFAIL, "too many connections")

    def open_session(self, connection: Connection) -> asyncio.Protocol:
        return _Session(self, connection)


class _Session(asyncio.Protocol):
    def __init__(self, frontend: SpamdFrontend, connection: Connection) -> None:
        self._service = frontend.service
        self._capacity = frontend.capacity
        self._connection = connection
        self._reader = codec.RequestReader()
        self._teaching: asyncio.Task[None] | None = None

    def data_received(self, data: bytes) -> None:
        if self._teaching is not None:
            return
        self._connection.heard()
        self._connection.in_flight = True
        try:
            self._reader.feed(data)
            if request := self._reader.request:
                self._capacity.check_size(request.length or len(self._reader.body))
                self._connection.hold(len(data))
            if self._reader.is_complete:
                self._serve()
        except Exception as error:
            self._connection.refuse(self._failure(error))

    def eof_received(self) -> bool:
        if self._connection.in_flight and self._teaching is None:
            try:
                self._reader.feed_end()
                self._serve()
            except Exception as error:
                self._respond(self._failure(error))
        return self._teaching is not None

    def connection_lost(self, error: Exception | None) -> None:
        self._connection.closed()

    def _serve(self) -> None:
        request = self._reader.request
        assert request is not None
        if request.command == "PING":
            self._respond(codec.PONG)
        elif request.command == "SKIP":
            self._respond(b"")
        elif request.command == "TELL":
            self._begin_teaching(request)
        else:
            self._judge(request)

    def _take_message(self, request: codec.Request) -> bytes:
        sent = bytes(self._reader.body)
        self._reader.body.clear()
        if not request.is_compressed:
            return sent
        message = bytearray()
        for piece in codec.inflate(sent):
            message += piece
            self._capacity.check_size(len(message))
            self._connection.hold(len(piece))
        return bytes(message)

    def _judge(self, request: codec.Request) -> None:
        raw, user = self._take_message(request), request.fields.get("user", "")
        envelope = Envelope(recipients=(user,) if "@" in user else ())
        scan = _tag_at_most(self._service.scan(raw, envelope))
        verdict = scan.verdict
        body = self._response_body(request.command, verdict, raw)
        is_spam = verdict.category == "spam"
        self._respond(
            codec.verdict_response(request, is_spam, verdict.score, verdict.required, body)
        )
        self._service.record("spamd", scan, envelope)

    def _response_body(self, command: str, verdict: Verdict, raw: bytes) -> bytes | None:
        if command == "CHECK":
            return None
        if command == "SYMBOLS":
            return ",".join(_symbols(verdict)).encode()
        if command == "REPORT_IFSPAM" and verdict.category != "spam":
            return b""
        if command in ("REPORT", "REPORT_IFSPAM"):
            return _report(verdict).encode()
        mbox_line, message = editing.split_mbox_line(raw)
        if command == "HEADERS":
            # spamc joins our answer to all that follows the first empty line of its own copy.
            message = message[: message.find(b"\n", editing.header_end(message)) + 1 or None]
        first_line = message[: message.find(b"\n") + 1]
        newline = b"\r\n" if first_line.endswith(b"\r\n") else b"\n"
        return mbox_line + actions.stamp(self._service.config, verdict, message, newline)

    def _begin_teaching(self, request: codec.Request) -> None:
        settings, peer = self._service.config.spamd, self._connection.peer
        if not settings.allow_learn:
            raise codec.BadRequest("learning is off; see spamd.allow_learn", codec.EX_NOPERM)
        if not is_within(peer, settings.learn_clients):
            raise codec.BadRequest(f"{peer} is not in spamd.learn_clients", codec.EX_NOPERM)
        is_spam, raw = codec.read_lesson(request), self._take_message(request)
        if not raw.strip():
            raise codec.BadRequest("the message is empty", codec.EX_DATAERR)
        self._connection.expect_silence(math.inf)
        self._teaching = asyncio.create_task(self._teach(raw, is_spam, request.fields.get("user")))

    async def _teach(self, raw: bytes, is_spam: bool | None, user: str | None) -> None:
        try:
            has_changed = await self._service.teach(raw, is_spam, user)
        except Exception as error:
            self._service.report_error("learn", f"spamd: {error!r}")
            self._respond(codec.failure(codec.EX_TEMPFAIL, "the lesson could not be stored"))
        else:
            done = "DidRemove: local" if is_spam is None else "DidSet: local"
            self._respond(codec.success([done] if has_changed else []))

    def _respond(self, response: bytes) -> None:
        self._connection.heard()
        self._connection.send(response)
        self._connection.transport.close()

    def _failure(self, error: Exception) -> bytes:
        if isinstance(error, LimitReached):
            self._service.report_error("limit", f"spamd: {error}")
            return codec.failure(codec.EX_TEMPFAIL, str(error))
        if isinstance(error, codec.BadRequest):
            is_denied = error.status == codec.EX_NOPERM
            self._service.report_error(
                "client_denied" if is_denied else "protocol", f"spamd: {error}"
            )
            return codec.failure(error.status, str(error))
        self._service.report_error("internal", f"spamd: {error!r}")
        return codec.failure(codec.EX_TEMPFAIL, "temporary failure in the filter")


def _tag_at_most(scan: Scan) -> Scan:
    """So that the log and the metrics claim no action that was not taken."""
    verdict = scan.verdict
    if verdict.category != "spam":
        return scan
    tagged = dataclasses.replace(verdict, action="tag", withheld=None)
    return dataclasses.replace(scan, verdict=tagged)


def _symbols(verdict: Verdict) -> list[str]:
    names = [verdict.category, *([verdict.rule] if verdict.rule else [])]
    return [f"NBMILTER_{name.upper()}" for name in names]


def _report(verdict: Verdict) -> str:
    """It quotes nothing from the message: Exim sites copy it into a header or an SMTP reply."""
    return (
        f"Content analysis details: ({verdict.score:.1f} points, {verdict.required:.1f} required)\n"
        f"{verdict.score:4.1f} {' '.join(_symbols(verdict))} "
        f"Spam probability is {verdict.probability:.4f} (model {verdict.model})\n"
    )
