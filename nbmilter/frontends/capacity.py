"""One worker's connections and message bytes, counted across its front ends."""

from nbmilter.frontends.service import Service


class LimitReached(Exception):
    """A limit refuses a message. Its text is for the log, and `reply` is for the client.

    The reply is temporary even for size. Postfix decides what is too large; a lower limit here
    is our fault, and after the queue a permanent reply would bounce accepted mail.
    """

    def __init__(self, reply: bytes, name: str, value: int) -> None:
        super().__init__(f"refused for now: {name} ({value}) is reached")
        self.reply = reply


class Capacity:
    def __init__(self, service: Service) -> None:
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
