"""What every front end does with connections: admit, count, limit, time out and drain them."""

import asyncio
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, cast

from nbmilter.config.keys import Networks
from nbmilter.frontends.service import FilterService, FrontendName


class LimitReached(Exception):
    """A limit refuses a message. Its text is for the log, and `reply` is for the client.

    The reply is temporary even for size. Postfix decides what is too large; a lower limit here
    is our fault, and after the queue a permanent reply would bounce accepted mail.
    """

    def __init__(self, reply: bytes, name: str, value: int) -> None:
        super().__init__(f"refused for now: {name} ({value}) is reached")
        self.reply = reply


class Capacity:
    """One worker's connections and message bytes, counted across its front ends."""

    def __init__(self, service: FilterService) -> None:
        self._service = service
        self.connections = 0
        self.bytes_held = 0

    def has_room_for_connection(self) -> bool:
        return self.connections < self._service.config.limits.connections

    def check_size(self, size: int, *, is_queued: bool = False) -> None:
        """A queued message would be deferred until it bounced, so it may take all the room."""
        limits = self._service.config.limits
        name, limit = (
            ("memory", limits.memory) if is_queued else ("message_size", limits.message_size)
        )
        if size > limit:
            raise LimitReached(
                b"452 4.3.4 Message too large for the filter", f"limits.{name}", limit
            )

    def check_recipients(self, count: int) -> None:
        limit = self._service.config.limits.recipients
        if count > limit:
            raise LimitReached(b"452 4.5.3 Too many recipients", "limits.recipients", limit)

    def take(self, size: int, already_held: int) -> None:
        """Count more bytes for a connection. One that is alone is bounded by the other limits."""
        limit = self._service.config.limits.memory
        if self.bytes_held + size > limit and self.bytes_held > already_held:
            raise LimitReached(
                b"452 4.3.1 The filter is busy, try again later", "limits.memory", limit
            )
        self.bytes_held += size

    def give_back(self, size: int) -> None:
        self.bytes_held -= size


_SWEEP_SECONDS = 1.0
_DRAIN_POLL_SECONDS = 0.02
# A client heard from this recently may be about to send a message, so a drain waits for it.
_DRAIN_GRACE_SECONDS = 0.5
_LINGER_SECONDS = 2.0


class Connection:
    """The account of one admitted client."""

    def __init__(self, listener: "Listener", transport: asyncio.Transport, peer: str | None):
        self.transport = transport
        self.peer = peer
        """The client's IP address; None on a Unix socket."""
        self.silent_since = time.monotonic()
        self.in_flight = False
        self._listener = listener
        self._has_carried_mail = False
        self._bytes_held = 0
        listener.connections.add(self)
        listener.capacity.connections += 1

    def heard(self) -> None:
        self.silent_since = time.monotonic()

    def expect_silence(self, seconds: float) -> None:
        """Start the idle time this much later, unless the client is heard before."""
        self.silent_since = time.monotonic() + seconds

    def begin_message(self) -> bool:
        """False, and the client is sent away, if we are stopping and it has had its turn."""
        if self._listener.is_draining and self._has_carried_mail:
            self.hang_up()
            return False
        self.in_flight = self._has_carried_mail = True
        return True

    def hold(self, size: int) -> None:
        """Count bytes that are kept until the message ends. Raises LimitReached."""
        self._listener.capacity.take(size, self._bytes_held)
        self._bytes_held += size

    def release(self) -> None:
        self._listener.capacity.give_back(self._bytes_held)
        self._bytes_held = 0

    def end_message(self) -> None:
        self.release()
        self.in_flight = False
        self.heard()

    def send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def hang_up(self) -> None:
        self.send(self._listener.farewell)
        self.transport.abort()

    def refuse(self, words: bytes) -> None:
        """Answer a client that may still be sending, and hear no more from it."""
        self.closed()
        last_words(self.transport, words)

    def closed(self) -> None:
        self.release()
        self._listener.connections.remove(self)
        self._listener.capacity.connections -= 1


class Listener(ABC):
    """A front end. A subclass supplies its protocol's words, and a session for each client."""

    name: ClassVar[FrontendName]
    denied: ClassVar[bytes] = b""
    """For a client outside `allowed_clients`."""
    busy: ClassVar[bytes] = b""
    """For a client beyond `limits.connections`."""
    farewell: ClassVar[bytes] = b""
    """For a client that is idle for too long, or while we stop."""

    def __init__(self, service: FilterService, capacity: Capacity) -> None:
        self.service = service
        self.capacity = capacity
        self.connections: set[Connection] = set()
        self.is_draining = False
        self._last_allowed: tuple[str | None, Networks] | None = None

    @abstractmethod
    def open_session(self, connection: Connection) -> asyncio.Protocol:
        """The session must call `connection.closed()` when it loses the connection."""

    def turn_away(self, transport: asyncio.Transport, words: bytes) -> None:
        """Send `denied` or `busy` to a client that is not admitted."""
        last_words(transport, words)

    async def start(self, listener: socket.socket) -> None:
        """Begin accepting on a bound socket that other workers share."""
        self._is_unix = listener.family == socket.AF_UNIX
        if not self._is_unix:
            # Accepted sockets inherit it. Without it, small replies wait 40 ms for an ACK.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Doorway(self._admit), sock=listener, backlog=socket.SOMAXCONN
        )
        self._sweeper = asyncio.create_task(self._drop_idle_clients())

    async def drain(self, seconds: float) -> None:
        """Stop accepting, close idle connections, and give messages in flight time to finish."""
        self.is_draining = True
        self._server.close()
        deadline = time.monotonic() + seconds
        while True:
            # The pause comes first, for clients that are accepted and not yet admitted.
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
            now = time.monotonic()
            if not self.connections or now > deadline:
                break
            for connection in list(self.connections):
                is_idle = now - connection.silent_since > _DRAIN_GRACE_SECONDS
                if is_idle and not connection.in_flight:
                    connection.hang_up()
        self._sweeper.cancel()
        for connection in list(self.connections):
            connection.hang_up()

    def _admit(self, transport: asyncio.Transport) -> None:
        address = transport.get_extra_info("peername")
        if not self._is_unix and address is None:
            transport.abort()  # The client has gone already.
            return
        peer = None if self._is_unix else address[0]
        config = self.service.config
        if not self._is_allowed(peer, config.allowed_clients):
            detail = f"{self.name}: {peer} is not in allowed_clients"
            self.service.report_error("client_denied", detail)
            self.turn_away(transport, self.denied)
        elif not self.capacity.has_room_for_connection():
            detail = f"{self.name}: limits.connections ({config.limits.connections}) is reached"
            self.service.report_error("limit", detail)
            self.turn_away(transport, self.busy)
        else:
            session = self.open_session(Connection(self, transport, peer))
            transport.set_protocol(session)
            session.connection_made(transport)

    def _is_allowed(self, peer: str | None, networks: Networks) -> bool:
        """Nearly every connection is from the same Postfix, and an address is slow to parse."""
        if (peer, networks) != self._last_allowed:
            if not is_within(peer, networks):
                return False
            self._last_allowed = peer, networks
        return True

    async def _drop_idle_clients(self) -> None:
        """One sweep a second costs less than a timer that is reset on every read."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            cutoff = time.monotonic() - self.service.config.limits.idle_time
            for connection in [c for c in self.connections if c.silent_since < cutoff]:
                if connection.in_flight:
                    detail = f"{self.name}: limits.idle_time is reached in the middle of a message"
                    self.service.report_error("limit", detail)
                connection.hang_up()


def is_within(peer: str | None, networks: Networks) -> bool:
    """A peer on a Unix socket always is: the socket's file mode has decided."""
    return peer is None or networks.longest_prefix(peer) >= 0


class _Doorway(asyncio.Protocol):
    """Stands in until the client is admitted, so that a refused one costs no session."""

    def __init__(self, admit: Callable[[asyncio.Transport], None]) -> None:
        self._admit = admit

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._admit(cast(asyncio.Transport, transport))


def last_words(transport: asyncio.Transport, words: bytes) -> None:
    """Input is discarded for a moment, since closing on unread input would destroy the words."""
    transport.set_protocol(asyncio.Protocol())
    transport.write(words)
    transport.write_eof()
    asyncio.get_running_loop().call_later(_LINGER_SECONDS, transport.abort)
