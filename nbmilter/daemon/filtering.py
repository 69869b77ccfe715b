"""What a worker does for its front ends: scan, account for each message, and take lessons."""

import asyncio
import contextlib
import dataclasses
import random
import time
from collections.abc import Sequence

from nbmilter import policy
from nbmilter.config.schema import Config
from nbmilter.daemon import counters
from nbmilter.daemon.link import Parent
from nbmilter.daemon.outbound import AccountWatch
from nbmilter.daemon.sightings import Sighting
from nbmilter.daemon.suspects import fingerprint
from nbmilter.daemon.writers import CorrespondentWriter, RecordWriter, VoteWriter
from nbmilter.errors import UserError
from nbmilter.frontends.service import ErrorKind, FrontendName, Treatment
from nbmilter.policy import Envelope, Verdict
from nbmilter.policy.rules import Traits
from nbmilter.scanner import Scan, Scanner
from nbmilter.store.journal import Author

_RECIPIENTS_LOGGED = 5
_HARMFUL = "a worker died or hung on this message before, so it is not read"


class WorkerService:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._row = parent.row
        self._records = RecordWriter(parent)
        self._correspondents = CorrespondentWriter(parent)
        self._votes = VoteWriter(parent)
        self._accounts = AccountWatch(parent)
        self._scanner = Scanner(self.config, parent.models["model"])
        self.refresh()

    def refresh(self) -> None:
        """Put the parent's latest config and models in service."""
        model = self._parent.models["model"]
        if self._scanner.config is not self.config or self._scanner.model is not model:
            self._scanner = Scanner(self.config, model)
        self._shadow = self._parent.models.get("shadow")
        self._records.refresh()

    async def close(self) -> None:
        await self._records.close()
        await self._correspondents.close()
        await self._votes.close()
        await self._accounts.close()

    @property
    def config(self) -> Config:
        return self._parent.config

    def report_error(self, kind: ErrorKind, detail: str) -> None:
        self._parent.log.fault(kind, detail)

    def scan(self, raw: bytes, envelope: Envelope) -> Scan:
        started, message = time.perf_counter(), fingerprint(raw)
        if message in self._parent.harmful_messages:
            return self._failed(len(raw), envelope, f"{envelope.queue_id or 'NOQUEUE'}: {_HARMFUL}")
        self._show_progress(message)
        try:
            return self._scanner.scan(raw, envelope)
        except Exception as error:
            traits = None
            # A fault of the model must not make every rule fear the worst of all mail.
            with contextlib.suppress(Exception):
                traits = self._scanner.read_traits(raw, envelope)
            return self._failed(len(raw), envelope, repr(error), traits)
        finally:
            self._show_progress()
            self._row.observe(counters.SCAN_DURATION, time.perf_counter() - started)

    def verdict_for(self, scan: Scan, envelope: Envelope, recipient: str) -> Verdict:
        self._show_progress()
        try:
            return self._scanner.for_recipient(scan, envelope, recipient).verdict
        except Exception as error:
            alone = dataclasses.replace(envelope, recipients=(recipient,))
            return self._failed(scan.size, alone, repr(error), scan.traits).verdict

    async def watch_account(self, scan: Scan, envelope: Envelope) -> bool:
        try:
            return await self._accounts.must_wait(self._scanner, scan, envelope)
        except Exception as error:
            self.report_error("internal", repr(error))
            return False

    def _failed(
        self, size: int, envelope: Envelope, reason: str, traits: Traits | None = None
    ) -> Scan:
        self.report_error("scan", reason)
        for known in (traits, None):  # The fault may lie in matching these very traits.
            with contextlib.suppress(Exception):
                return self._scanner.failed(size, envelope, known)
        return Scan(policy.failed(self.config, self._scanner.model.info.name), size)

    def _show_progress(self, message: int = 0) -> None:
        """Many messages may be ready in one turn of the loop, and its timers wait for them all."""
        self._row[counters.SCANNING] = message
        self._row[counters.HEARTBEAT] = time.monotonic()

    def record(
        self,
        frontend: FrontendName,
        scan: Scan,
        envelope: Envelope,
        next_queue_id: str | None = None,
    ) -> None:
        try:
            self._count(frontend, scan)
            config = self.config
            facts = _facts(config, frontend, scan, envelope, next_queue_id)
            self._parent.log.info("message", **facts)
            # These wait until the reply has gone, so that they add no delay.
            if config.authentication.own_domains:
                asyncio.get_running_loop().call_soon(self._correspondents.notice, scan, envelope)
            if config.learning.auto or config.learning.traps:
                asyncio.get_running_loop().call_soon(self._votes.notice, scan, envelope)
            if config.shadow.sample and random.random() < config.shadow.sample:
                asyncio.get_running_loop().call_soon(self._consult_shadow, scan, envelope)
        except Exception as error:
            self.report_error("internal", repr(error))

    def record_copy(self, scan: Scan, envelope: Envelope, recipient: str, verdict: Verdict) -> None:
        try:
            self._row.count(counters.LMTP_COPIES, verdict.category, verdict.action)
            self._parent.log.info(
                "copy",
                queue_id=envelope.queue_id or "-",
                **_verdict_facts(scan, verdict),
                to=recipient,
            )
        except Exception as error:
            self.report_error("internal", repr(error))

    def remember(
        self,
        frontend: FrontendName,
        scan: Scan,
        envelope: Envelope,
        treatments: Sequence[Treatment],
        is_continuation: bool,
    ) -> None:
        if not self.config.lookback.messages:
            return
        try:
            is_personal = bool(scan.score and scan.score.is_personal)
            own_scores = {
                recipient: self._scanner.for_recipient(scan, envelope, recipient).score
                for recipient, verdict, _, _ in (treatments if frontend == "lmtp" else ())
                if is_personal or verdict.log_odds != scan.verdict.log_odds
            }
            seen = frontend, scan, envelope, treatments, time.time()
            self._records.notice(Sighting(*seen, own_scores, is_continuation))
        except Exception as error:
            self.report_error("internal", repr(error))

    def _count(self, frontend: FrontendName, scan: Scan) -> None:
        verdict = scan.verdict
        self._row.count(counters.MESSAGES, frontend, verdict.category, verdict.action)
        self._row.observe(counters.SIZE, scan.size)
        if scan.score:
            self._row.observe(counters.PROBABILITY, verdict.probability)
        if verdict.withheld:
            self._row.count(counters.DRY_RUN, verdict.withheld)

    def _consult_shadow(self, scan: Scan, envelope: Envelope) -> None:
        if not (self._shadow and scan.message and scan.score) or scan.verdict.rule:
            return
        self._show_progress()
        log_odds = self._shadow.site_score(scan.message).log_odds
        shadow = policy.decide(self.config, envelope, log_odds, self._shadow.info.name)
        self._row.count(counters.SHADOW, scan.verdict.category, shadow.category)
        if (shadow.category == "spam") != (scan.verdict.category == "spam"):
            self._parent.log.info(
                "shadow_disagrees",
                message_id=scan.message.message_id,
                probability=round(scan.verdict.probability, 4),
                shadow_probability=round(shadow.probability, 4),
            )

    async def teach(self, raw: bytes, is_spam: bool | None, user: str | None) -> bool:
        if fingerprint(raw) in self._parent.harmful_messages:
            raise UserError(_HARMFUL)
        summary = await self._votes.teach(self._scanner, raw, is_spam, Author("spamd", user))
        changed = summary.changed > 0
        label = {True: "spam", False: "ham", None: "forget"}[is_spam]
        self._parent.log.info("lesson", label=label, user=user, changed=changed)
        return changed


def _facts(
    config: Config,
    frontend: FrontendName,
    scan: Scan,
    envelope: Envelope,
    next_queue_id: str | None,
) -> dict[str, object]:
    return {
        "frontend": frontend,
        "queue_id": envelope.queue_id or next_queue_id or "-",
        "next_queue_id": next_queue_id,
        **_verdict_facts(scan, scan.verdict),
        "size": scan.size,
        "client": envelope.client,
        "from": envelope.sender or None,
        "to": ",".join(envelope.recipients[:_RECIPIENTS_LOGGED]) or None,
        "trapped": ",".join(policy.trapped(config, envelope)[:_RECIPIENTS_LOGGED]) or None,
    }


def _verdict_facts(scan: Scan, verdict: Verdict) -> dict[str, object]:
    return {
        "message_id": (scan.message and scan.message.message_id) or "-",
        "probability": round(verdict.probability, 4),
        "verdict": verdict.category,
        "action": verdict.action,
        "dry_run": verdict.withheld,
        "rule": verdict.rule,
        "model": verdict.model,
    }
