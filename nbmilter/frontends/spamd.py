"""The spamd server, for `spamc`, procmail recipes and Exim's `spam` condition.

The client keeps the message and acts on the score, so nothing is rejected or quarantined here.
"""

import asyncio
import math
from collections.abc import Coroutine

from nbmilter.frontends import spamd_codec as codec
from nbmilter.frontends.listener import Connection, LimitReached, Listener, is_within, last_words
from nbmilter.frontends.pipeline import Arrival, Outcome, filter_message, with_verdict
from nbmilter.message import editing
from nbmilter.policy import Envelope, Verdict
from nbmilter.sources.files import NotMail

_REQUEST_SECONDS = 0.5
_LESSON_SECONDS = 60


class SpamdFrontend(Listener):
    name = "spamd"
    denied = codec.failure(codec.EX_NOPERM, "this client is not in allowed_clients")
    busy = codec.failure(codec.EX_TEMPFAIL, "too many connections")

    def open_session(self, connection: Connection) -> asyncio.Protocol:
        return _Session(self, connection)

    def turn_away(self, transport: asyncio.Transport, words: bytes) -> None:
        transport.set_protocol(_TurnedAway(transport, words))


class _TurnedAway(asyncio.Protocol):
    """Waits for the request, since PING must get nothing: `spamc -K` takes any status for PONG."""

    def __init__(self, transport: asyncio.Transport, words: bytes) -> None:
        self._transport = transport
        self._words = words
        self._timer = asyncio.get_running_loop().call_later(
            _REQUEST_SECONDS, self.data_received, b""
        )

    def data_received(self, data: bytes) -> None:
        self._timer.cancel()
        last_words(self._transport, b"" if data.startswith(b"PING") else self._words)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()


class _Session(asyncio.Protocol):
    def __init__(self, frontend: SpamdFrontend, connection: Connection) -> None:
        self._service = frontend.service
        self._capacity = frontend.capacity
        self._connection = connection
        self._reader = codec.RequestReader()
        self._answering: asyncio.Task[None] | None = None

    def data_received(self, data: bytes) -> None:
        if self._answering is not None:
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
        if self._connection.in_flight and self._answering is None:
            try:
                self._reader.feed_end()
                self._serve()
            except Exception as error:
                self._respond(self._failure(error))
        return self._answering is not None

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
            self._begin(self._judge(request, self._take_message(request)))

    def _begin(self, work: Coroutine[None, None, None]) -> None:
        self._connection.expect_silence(math.inf)
        self._answering = asyncio.create_task(work)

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

    async def _judge(self, request: codec.Request, raw: bytes) -> None:
        async def deliver(verdict: Verdict) -> Outcome:
            body = self._response_body(request.command, verdict, raw)
            is_spam, score, required = verdict.category == "spam", verdict.score, verdict.required
            response = codec.verdict_response(request, is_spam, score, required, body)
            return Outcome("delivered", response)

        user = request.fields.get("user", "")
        recipients = (user,) if "@" in user else ()
        arrival = Arrival(raw, Envelope(recipients=recipients, user=user or None))
        try:
            outcome = await filter_message(
                self._service, "spamd", arrival, deliver, client_acts=True
            )
            self._respond(outcome.reply)
        except Exception as error:
            self._respond(self._failure(error))

    def _response_body(self, command: str, verdict: Verdict, raw: bytes) -> bytes | None:
        if command == "CHECK":
            return None
        if command == "SYMBOLS":
            return ",".join(_symbols(verdict)).encode()
        if command == "REPORT_IFSPAM" and verdict.category != "spam":
            return b""
        if command in ("REPORT", "REPORT_IFSPAM"):
            return _report(verdict).encode()
        returned = codec.replaced_by_headers(raw) if command == "HEADERS" else raw
        mbox_line, message = editing.split_mbox_line(returned)
        first_line = message[: message.find(b"\n") + 1]
        newline = b"\r\n" if first_line.endswith(b"\r\n") else b"\n"
        return mbox_line + with_verdict(self._service.config, verdict, message, newline)

    def _begin_teaching(self, request: codec.Request) -> None:
        settings, peer = self._service.config.spamd, self._connection.peer
        if not settings.allow_learn:
            raise codec.BadRequest("learning is off; see spamd.allow_learn", codec.EX_NOPERM)
        if not is_within(peer, settings.learn_clients):
            raise codec.BadRequest(f"{peer} is not in spamd.learn_clients", codec.EX_NOPERM)
        is_spam, raw = codec.read_lesson(request), self._take_message(request)
        self._begin(self._teach(raw, is_spam, request.fields.get("user")))

    async def _teach(self, raw: bytes, is_spam: bool | None, user: str | None) -> None:
        try:
            async with asyncio.timeout(_LESSON_SECONDS):
                has_changed = await self._service.teach(raw, is_spam, user)
        except NotMail as error:
            self._respond(self._failure(codec.BadRequest(str(error), codec.EX_DATAERR)))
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


def _symbols(verdict: Verdict) -> list[str]:
    names = [verdict.category, *(verdict.rule.split(",") if verdict.rule else [])]
    return [f"NBMILTER_{name.upper()}" for name in names]


def _report(verdict: Verdict) -> str:
    """It quotes nothing from the message: Exim sites copy it into a header or an SMTP reply."""
    return (
        f"Content analysis details: ({verdict.score:.1f} points, {verdict.required:.1f} required)\n"
        f"{verdict.score:4.1f} {' '.join(_symbols(verdict))} "
        f"Spam probability is {verdict.probability:.4f} (model {verdict.model})\n"
    )
