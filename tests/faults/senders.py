"""Concurrent SMTP senders that behave as mail servers do: they retry until 250 or 5xx."""

import contextlib
import smtplib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.faults.ledger import RECIPIENTS

_RETRY_PAUSE = 0.1
_PATIENCE = 120


class Sender:
    """One client of one loopback port."""

    def __init__(self, port, *, keep_open=False, preamble=None):
        """`preamble` is a command to send before each MAIL."""
        self._port, self._keep_open, self._preamble = port, keep_open, preamble
        self._smtp = None
        self.setbacks = 0

    def deliver(self, letter):
        deadline = time.monotonic() + _PATIENCE
        while not self._attempt(letter):
            assert time.monotonic() < deadline, f"{letter} was deferred for {_PATIENCE} s"
            letter.deferrals += 1
            time.sleep(_RETRY_PAUSE)

    def _attempt(self, letter):
        pending = [to for to in letter.recipients if to not in letter.accepted]
        try:
            refusals = self._offer(letter, pending)
        except OSError:
            refusals = dict.fromkeys(pending, (421, b"connection lost"))
        letter.accepted += tuple(to for to in pending if to not in refusals)
        for code, text in refusals.values():
            if code >= 500:
                letter.rejection = f"{code} {text!r}"
        self.setbacks += bool(refusals)
        if refusals or not self._keep_open:
            self.close()
        return all(code >= 500 for code, _ in refusals.values())

    def _offer(self, letter, recipients):
        """The code and text for each recipient that is not accepted."""
        try:
            return self._connection().sendmail(letter.sender, recipients, letter.content)
        except smtplib.SMTPRecipientsRefused as error:
            return dict.fromkeys(recipients, (421, b"")) | error.recipients
        except smtplib.SMTPResponseException as error:
            return dict.fromkeys(recipients, (error.smtp_code, error.smtp_error))

    def _connection(self):
        if self._smtp is None:
            self._smtp = smtplib.SMTP("127.0.0.1", self._port, "client.example.net", _PATIENCE)
            self._smtp.ehlo_or_helo_if_needed()
        if self._preamble:
            code, text = self._smtp.docmd(self._preamble)
            if code != 250:
                raise smtplib.SMTPResponseException(code, text)
        return self._smtp

    def close(self):
        if self._smtp is not None:
            with contextlib.suppress(OSError):
                self._smtp.quit()
            self._smtp.close()
            self._smtp = None


class Load:
    """Threads that take mail from one iterator until it ends or the `with` block does."""

    def __init__(self, ledger, mail, senders, recipients=RECIPIENTS):
        """`senders` is a list of (route, Sender). The iterator sets the pace."""
        self._ledger, self._mail, self._senders = ledger, iter(mail), senders
        self._recipients = recipients
        self._mail_lock = threading.Lock()
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(len(senders))

    def __enter__(self):
        self._jobs = [self._threads.submit(self._send, *sender) for sender in self._senders]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._threads.shutdown()
        self.wait()

    @property
    def finished(self):
        return all(job.done() for job in self._jobs)

    def wait(self):
        for job in self._jobs:
            job.result()

    def _send(self, route, sender):
        with contextlib.closing(sender):
            while not self._stopping.is_set():
                with self._mail_lock:
                    mail = next(self._mail, None)
                if mail is None:
                    return
                sender.deliver(self._ledger.open(route, mail, self._recipients))
