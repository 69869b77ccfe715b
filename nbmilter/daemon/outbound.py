"""A worker's watch on submitted mail, for `outbound.protect`. The rules are in `store/accounts.py`.

Under `watch` no message waits for any of this. Under `stop` a submitted message waits until it is
counted, so that a thief gains nothing from many connections or from several workers.
"""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

from nbmilter.config.schema import Config
from nbmilter.daemon import counters
from nbmilter.daemon.link import Parent
from nbmilter.daemon.writers import DeferredWriter
from nbmilter.errors import UserError
from nbmilter.operations.accounts import is_exempt
from nbmilter.policy import Envelope, is_own_address, probability_of, user_key
from nbmilter.scanner import Scan, Scanner
from nbmilter.store.accounts import Accounts, Alarm, Sent
from nbmilter.store.database import KeptOpen

_DELAY_SECONDS = 0.1
_MOST_WAITING = 10_000
_DISK_SECONDS = 5
_FORWARD = re.compile(r"\W*(fwd?|wg|tr|rv|enc|vs|doorst|转发|転送)\s*[:：]", re.IGNORECASE)


def as_sent(scanner: Scanner, scan: Scan, envelope: Envelope) -> Sent:
    """Its content is scored here if the policy has spared it that."""
    config, message = scanner.config, scan.message
    recipients = {user_key(config, each) for each in envelope.recipients}
    colleagues = {each for each in recipients if is_own_address(config, each, is_outbound=True)}
    is_spam, subject, hosts = False, "", set()
    if message:
        content = scan.score.content if scan.score else scanner.model.content(message)
        is_spam = message.is_gtube or probability_of(content.log_odds) >= config.thresholds.tag
        subject = message.document.subject
        hosts = {link.partition("/")[0] for link in message.document.links.split()}
    return Sent(
        _account_of(config, envelope),
        recipients - colleagues,
        colleagues,
        # A newsletter may greet each reader by name, but its links lead to the same places.
        mailing=" ".join(sorted(hosts)) or subject,
        is_spam=is_spam,
        is_forward=bool(_FORWARD.match(subject)),
        client=envelope.client,
        queue_id=envelope.queue_id,
        is_queued=not envelope.login,
    )


def _account_of(config: Config, envelope: Envelope) -> str:
    """A thief can claim any sender, so that must never stand for a colleague's login."""
    name = user_key(config, envelope.login or envelope.reported_login or envelope.sender)
    name = name.encode(errors="replace").decode()
    return name if envelope.login else f"<{name}>"


class AccountWatch:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._store = KeptOpen(Accounts, parent.config.state_dir)
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._writer = DeferredWriter(
            self._note, self._report, _DELAY_SECONDS, _MOST_WAITING, self._thread
        )
        self._stopped: set[str] = set()
        """As last read, for while the disk does not answer."""

    async def close(self) -> None:
        await self._writer.finish()
        self._thread.shutdown(cancel_futures=True)
        self._store.close()

    async def must_wait(self, scanner: Scanner, scan: Scan, envelope: Envelope) -> bool:
        """Counts the message. True if its account is stopped."""
        config, loop = scanner.config, asyncio.get_running_loop()
        if is_exempt(config, _account_of(config, envelope)):
            return False
        # Only the milter is told a login. A deferral after the queue would end in a bounce.
        if config.outbound.protect != "stop" or not envelope.login:
            loop.call_soon(lambda: self._writer.add([as_sent(scanner, scan, envelope)]))
            return False
        await asyncio.sleep(0)  # The milter starts the pipeline outside a task, and now makes one.
        sent = as_sent(scanner, scan, envelope)
        try:
            async with asyncio.timeout(_DISK_SECONDS):
                await loop.run_in_executor(self._thread, self._note_at_once, sent)
        except (UserError, OSError) as error:
            self._report(error)
        if is_stopped := sent.account in self._stopped:
            self._parent.row.count(counters.STOPPED)
            self._parent.log.info(
                "deferred", account=sent.account, queue_id=sent.queue_id, client=sent.client
            )
        return is_stopped

    def _note_at_once(self, sent: Sent) -> None:
        try:
            self._note([sent])
        finally:  # A disk that is full can still be read.
            with self._store as store:
                if store.has_alarm(sent.account):
                    self._stopped.add(sent.account)
                else:
                    self._stopped.discard(sent.account)

    def _note(self, messages: list[Sent]) -> None:
        with self._store as store:
            alarms = store.note(messages)
        for alarm in alarms:
            self._sound(alarm)

    def _sound(self, alarm: Alarm) -> None:
        self._parent.log.warning(
            "account_suspect",
            account=alarm.account,
            reason=alarm.reason,
            detail=alarm.detail,
            client=alarm.client,
            stopped=alarm.can_stop and self._parent.config.outbound.protect == "stop",
        )

    def _report(self, error: Exception) -> None:
        problem = str(error) or f"the disk did not answer within {_DISK_SECONDS} s"
        self._parent.log.fault("store", f"submitted mail is not being watched: {problem}")
