"""The milter, for Postfix's `smtpd_milters`.

Postfix keeps the message, and we only answer with edits and a decision. A limit or a full
disk is answered with a 4xx. On any other fault we close, and `milter_default_action` applies.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.frontends import handoff
from nbmilter.frontends import milter_codec as codec
from nbmilter.frontends.listener import Connection, LimitReached, Listener
from nbmilter.frontends.pipeline import (
    Arrival,
    Outcome,
    filter_message,
    subject_tag,
    trap_recipients,
)
from nbmilter.frontends.received import Hop, received_field, was_queued_by
from nbmilter.frontends.smtp_codec import SmtpPath, bare_ip_address, read_path, with_crlf
from nbmilter.message import editing
from nbmilter.message.seal import FIELD_NAME
from nbmilter.policy import Envelope, Verdict, is_left_alone, verdict_headers

# Postfix says nothing to us while a slow sender uploads a message.
_UPLOAD_SECONDS = 2 * 3600
# Postfix reads the whole header for each field it deletes: 100,000 would take it minutes.
MAX_FORGED_FIELDS = 2000
_SEAL = FIELD_NAME.encode()
_NO_SENDER = SmtpPath("", ())
_NOTHING_AGREED = codec.Options(frozenset(), has_leading_space=False)


class MilterFrontend(Listener):
    name = "milter"

    def open_session(self, connection: Connection) -> asyncio.Protocol:
        return _Session(self, connection)


@dataclass(slots=True)
class _Incoming:
    sender: SmtpPath = _NO_SENDER
    recipients: list[SmtpPath] = field(default_factory=list)
    header: bytearray = field(default_factory=bytearray)
    body: bytearray = field(default_factory=bytearray)
    queue_id: str | None = None
    login: str | None = None
    bytes_counted: int = 0
    refusal: bytes | None = None
    """Kept until Postfix next waits for a reply."""


class _Session(asyncio.Protocol):
    def __init__(self, frontend: MilterFrontend, connection: Connection) -> None:
        self._service = frontend.service
        self._capacity = frontend.capacity
        self._connection = connection
        self._reader = codec.PacketReader(codec.MACRO_STAGES)
        self._packets: deque[tuple[int, bytes]] = deque()
        self._options = _NOTHING_AGREED
        self._client: str | None = None
        self._has_client_port = True
        self._message = _Incoming()
        self._hop = Hop()
        self._waiting: asyncio.Task[None] | None = None
        self._is_client_behind = False

    def data_received(self, data: bytes) -> None:
        self._connection.heard()
        try:
            self._packets.extend(self._reader.feed(data))
        except Exception as error:
            self._give_up(error)
        else:
            self._handle_packets()

    def connection_lost(self, error: Exception | None) -> None:
        if self._waiting is not None:
            self._waiting.cancel()
            self._waiting = None  # Its traceback holds the message, and this session.
        self._forget_message()
        self._connection.closed()

    def pause_writing(self) -> None:
        self._is_client_behind = True
        self._connection.transport.pause_reading()

    def resume_writing(self) -> None:
        self._is_client_behind = False
        self._read_on()

    def _read_on(self) -> None:
        transport = self._connection.transport
        if self._waiting is None and not self._is_client_behind and not transport.is_closing():
            transport.resume_reading()

    def _handle_packets(self) -> None:
        packets = self._packets
        try:
            while packets and self._waiting is None:
                command, payload = packets.popleft()
                if command == codec.HEADER:
                    self._message.header += codec.read_field(payload, self._options)
                elif command == codec.BODY:
                    self._message.body += payload
                elif not self._handle(command, payload):
                    continue
                if command not in self._options.unanswered:
                    self._reply_for_now()
            self._count_content()
        except Exception as error:
            self._give_up(error)

    def _handle(self, command: int, payload: bytes) -> bool:
        """True if the command takes an ordinary reply, which is left to the caller."""
        match command:
            case codec.MACRO:
                self._note_macros(codec.read_macros(payload))
            case codec.OPTNEG:
                self._options, answer = codec.negotiate(payload)
                self._connection.send(answer)
            case codec.CONNECT:
                address = codec.read_client_address(payload)
                self._client = address and bare_ip_address(address)
                self._has_client_port = codec.has_client_port(payload)
                self._hop.client_name, self._hop.helo = codec.read_name(payload), ""
                return True
            case codec.HELO:
                self._hop.helo = codec.read_name(payload)
                return True
            case codec.MAIL:
                self._begin_message(payload)
                return True
            case codec.RCPT:
                self._add_recipient(payload)
                return True
            case codec.DATA:
                self._connection.expect_silence(_UPLOAD_SECONDS)
                return True
            case codec.EOH | codec.UNKNOWN:
                return True
            case codec.BODYEOB:
                self._message.body += payload
                self._end_message()
            case codec.ABORT | codec.QUIT_NC:
                self._forget_message()
            case codec.QUIT:
                self._packets.clear()
                self._connection.transport.close()
            case _:
                raise codec.BadPacket(f"unknown command {bytes([command])!r}")
        return False

    def _note_macros(self, macros: dict[bytes, bytes]) -> None:
        if queue_id := macros.get(b"i"):
            self._message.queue_id = queue_id.decode(errors="replace")
        if server_name := macros.get(b"j"):
            self._hop.server_name = server_name.decode(errors="replace")
        if login := macros.get(b"auth_authen"):
            self._message.login = login.decode(errors="replace")

    def _begin_message(self, payload: bytes) -> None:
        if not self._connection.begin_message():
            self._packets.clear()
        self._message.sender = read_path(b" ".join(codec.read_strings(payload)))

    def _add_recipient(self, payload: bytes) -> None:
        message = self._message
        if message.refusal is None:
            try:
                self._capacity.check_recipients(len(message.recipients) + 1)
                self._connection.hold(len(payload))
                message.recipients.append(read_path(b" ".join(codec.read_strings(payload))))
            except LimitReached as limit:
                self._refuse(limit)

    def _count_content(self) -> None:
        message = self._message
        size = len(message.header) + len(message.body)
        if message.refusal is None and size > message.bytes_counted:
            try:
                is_large = size > self._service.config.limits.message_size
                is_queued = is_large and self._is_queued(with_crlf(bytes(message.header)))
                self._capacity.check_size(size, is_queued=is_queued)
                self._connection.hold(size - message.bytes_counted)
                message.bytes_counted = size
            except LimitReached as limit:
                self._refuse(limit)
        if message.refusal is not None:
            message.header.clear()
            message.body.clear()

    def _refuse(self, limit: LimitReached) -> None:
        self._service.report_error("limit", f"milter: {limit}")
        self._message.refusal = limit.reply
        self._connection.release()

    def _reply_for_now(self) -> None:
        refusal = self._message.refusal
        self._connection.send(codec.smtp_reply(refusal) if refusal else codec.CONTINUE)

    def _end_message(self) -> None:
        self._count_content()
        message, service = self._message, self._service
        header = with_crlf(bytes(message.header))
        config, envelope = service.config, self._envelope(header)
        forged = [] if is_left_alone(config, envelope) else editing.verdict_field_names(header)
        if len(forged) > MAX_FORGED_FIELDS:
            reply = b"452 4.3.4 Too many X-Spam header fields"
            self._refuse(LimitReached(reply, "the limit on X-Spam fields", MAX_FORGED_FIELDS))
        if message.refusal is not None:
            self._answer(codec.smtp_reply(message.refusal))
            return
        raw = b"".join([header, b"\r\n", message.body])
        message.body.clear()
        if _SEAL in header:
            envelope = handoff.at_the_door(config, raw, envelope)
        arrival = Arrival(
            raw,
            envelope,
            message.sender.parameters,
            dict(message.recipients),
            partial(received_field, self._hop, envelope),
            is_submitted=envelope.authenticated,
        )
        self._start(self._filter(arrival, _Editor(config, self._options, arrival, header, forged)))

    async def _filter(self, arrival: Arrival, editor: "_Editor") -> None:
        holds = editor.config.milter.quarantine == "hold"
        outcome = await filter_message(
            self._service, "milter", arrival, editor.deliver, client_holds=holds
        )
        self._answer(_packets_for(outcome))

    def _start(self, work: Coroutine[None, None, None]) -> None:
        """Most mail waits for nothing, and is spared a task. A first wait must be `sleep(0)`."""
        try:
            work.send(None)
        except StopIteration:
            return
        self._wait_for(partial(asyncio.create_task, work))

    def _answer(self, packets: bytes) -> None:
        self._connection.send(packets)
        self._forget_message()
        if self._packets and self._waiting is None:
            # A client that does not wait for its answers must not keep the others waiting.
            self._wait_for(partial(asyncio.sleep, 0))

    def _wait_for(self, step: Callable[[], Awaitable[None]]) -> None:
        """Handle no packet until the step is done."""

        async def take_step() -> None:
            try:
                await step()
            except Exception as error:
                self._give_up(error)
            self._waiting = None
            self._connection.heard()
            self._read_on()
            self._handle_packets()

        self._connection.transport.pause_reading()
        self._connection.expect_silence(math.inf)
        self._waiting = asyncio.create_task(take_step())

    def _envelope(self, header: bytes) -> Envelope:
        message = self._message
        return Envelope(
            message.sender.address,
            tuple([to.address for to in message.recipients]),
            self._client,
            message.login is not None,
            message.queue_id,
            is_queued=self._is_queued(header),
            login=message.login,
            client_name=self._hop.client_name,
        )

    def _is_queued(self, header: bytes) -> bool:
        """As mail for `non_smtpd_milters` is, and mail that is back from a content filter."""
        is_local = self._client in (None, "::1") or str(self._client).startswith("127.")
        return is_local and (
            not self._has_client_port or was_queued_by(self._hop.server_name, header)
        )

    def _forget_message(self) -> None:
        self._message = _Incoming()
        self._connection.end_message()

    def _give_up(self, error: Exception) -> None:
        self._packets.clear()
        self._forget_message()
        self._connection.hang_up()
        if isinstance(error, codec.BadPacket):
            self._service.report_error("protocol", f"milter: {error}")
        else:
            self._service.report_error("internal", f"milter: {error!r}")


class _Editor(NamedTuple):
    """Delivers by telling Postfix how to change its copy."""

    config: Config
    options: codec.Options
    arrival: Arrival
    header: bytes
    forged: list[bytes]
    """The name of each verdict field that the message came with."""

    async def deliver(self, verdict: Verdict) -> Outcome:
        config, options, arrival, _, forged = self
        if is_left_alone(config, arrival.envelope):
            return Outcome("delivered", codec.CONTINUE)
        edits = [codec.delete_fields(forged)] if forged else []
        if tag := subject_tag(config, verdict):
            edits.append(self._subject_edit(tag))
        seal = handoff.seal_for_lmtp(config, verdict, arrival.raw, arrival.envelope)
        for name, value in reversed(verdict_headers(verdict) + seal):
            edits.append(codec.prepend_field(name.encode(), f" {value}".encode(), options))
        edits += map(codec.delete_recipient, sorted(trap_recipients(config, arrival.envelope)))
        if verdict.action == "quarantine":
            edits.append(codec.hold(b"nbmilter: spam"))
        return Outcome("delivered", b"".join([*edits, codec.CONTINUE]))

    def _subject_edit(self, tag: str) -> bytes:
        subject = editing.subject_value(self.header)
        tagged = editing.tag_subject(subject or b"", tag, b"\n")
        if subject is None:
            return codec.prepend_field(b"Subject", tagged, self.options)
        return codec.change_field(b"Subject", tagged, self.options) if tagged != subject else b""


def _packets_for(outcome: Outcome) -> bytes:
    if outcome.kind == "delivered":
        return outcome.reply
    return codec.DISCARD if outcome.kind == "withheld" else codec.smtp_reply(outcome.reply)
