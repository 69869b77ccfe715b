"""The contract between a front end and the worker process that runs it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from nbmilter.config.schema import Config
from nbmilter.policy import Envelope, Verdict
from nbmilter.scanner import Scan
from nbmilter.store.message_log.record import Fate

FrontendName = Literal["proxy", "milter", "spamd", "lmtp"]
ErrorKind = Literal[
    "scan",
    "relay",
    "quarantine",
    "learn",
    "limit",
    "client_denied",
    "protocol",
    "internal",
    "worker",
    "store",
    "cluster",
    "console",
    "notice",
]


class Treatment(NamedTuple):
    """What was done for one recipient."""

    recipient: str
    verdict: Verdict
    fate: Fate
    stored_as: str | None = None
    """The id under which the next hop, or the quarantine, has the message."""


class FilterService(Protocol):
    @property
    def config(self) -> Config:
        """The configuration in force. It is swapped on reload, so do not keep it."""

    def scan(self, raw: bytes, envelope: Envelope) -> Scan:
        """Never raises: a failure gives the category `error` and the action `pass`."""

    def record(
        self,
        frontend: FrontendName,
        scan: Scan,
        envelope: Envelope,
        next_queue_id: str | None = None,
    ) -> None:
        """Log and count a message, once its action is carried out. Never raises."""

    def verdict_for(self, scan: Scan, envelope: Envelope, recipient: str) -> Verdict:
        """One recipient's own verdict, from a scan of the whole envelope. Never raises."""

    def record_copy(self, scan: Scan, envelope: Envelope, recipient: str, verdict: Verdict) -> None:
        """Log and count what LMTP has done for one recipient. Never raises."""

    def remember(
        self,
        frontend: FrontendName,
        scan: Scan,
        envelope: Envelope,
        treatments: Sequence[Treatment],
        is_continuation: bool,
    ) -> None:
        """Put it in the message log, once all recipients are dealt with. Never raises."""

    async def watch_account(self, scan: Scan, envelope: Envelope) -> bool:
        """Count a submitted message. True if its account is stopped. Never raises."""

    def report_error(self, kind: ErrorKind, detail: str) -> None:
        """Log and count a fault. `detail` may hold untrusted text."""

    async def teach(self, raw: bytes, is_spam: bool | None, user: str | None) -> bool:
        """Learn (or with None, forget) durably, or raise. False if it changed nothing."""
