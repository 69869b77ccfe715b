"""Senders that speak to a front end as Postfix or spamc would, at a fraction of their cost."""

from tests.faults.ledger import TRAP
from tests.faults.senders import Sender
from tests.support import smtp
from tests.support.milter import MilterClient

_MILTER_REFUSALS = {b"t": b"451", b"r": b"550"}


class _StraightSender(Sender):
    _client = None

    def close(self):
        if self._client is not None:
            self._client.__exit__()
            self._client = None


class LmtpSender(_StraightSender):
    def _offer(self, letter, recipients):
        client = self._client = self._client or smtp.Client(self._port, hello=b"LHLO")
        if not (reply := client.command(f"MAIL FROM:<{letter.sender}>")).startswith(b"2"):
            return dict.fromkeys(recipients, _refusal(reply))
        replies = {to: client.command(f"RCPT TO:<{to}>") for to in recipients}
        if accepted := [to for to, reply in replies.items() if reply.startswith(b"2")]:
            if (invitation := client.command("DATA")).startswith(b"354"):
                client.socket.sendall(smtp.dot_stuffed(letter.content))
                replies |= {to: client.reply() for to in accepted}
            else:
                replies |= dict.fromkeys(accepted, invitation)
        return {to: _refusal(reply) for to, reply in replies.items() if not reply.startswith(b"2")}


class MilterSender(_StraightSender):
    """The MTA keeps the message, so what arrives is what the milter's answer makes of it."""

    def _offer(self, letter, recipients):
        self._client = self._client or MilterClient(self._port)
        envelope = f"<{letter.sender}>", [f"<{to}>" for to in recipients]
        outcome = self._client.send(letter.content, *envelope, queue_id=f"Q{letter.number}")
        if reply := _MILTER_REFUSALS.get(outcome.final, outcome.final == b"y" and outcome.reply):
            return dict.fromkeys(recipients, _refusal(reply))
        if outcome.final in (b"a", b"c"):
            removed = [payload for command, payload in outcome.edits if command == b"-"]
            added = "".join(f"{name}: {value}\r\n" for name, value in outcome.added.items())
            kept = [to for to in recipients if f"<{to}>\0".encode() not in removed]
            letter.note_arrival(kept, added.encode() + letter.content)
        return {}


class SpamdSender(_StraightSender):
    """What arrives is the message that PROCESS returns. spamd is told of one user, and no trap."""

    def _offer(self, letter, recipients):
        answer = ask_spamd(self._port, "PROCESS", letter.content, f"User: {recipients[0]}")
        head, _, message = answer.partition(b"\r\n\r\n")
        if not message and (not head or b" 75 " in head):
            return dict.fromkeys(recipients, (451, head))
        if b"EX_OK" not in head:
            return dict.fromkeys(recipients, (550, head))
        if b"Content-length: %d\r\n" % len(message) not in head:
            raise ConnectionError("the answer was cut short")
        letter.note_arrival([to for to in recipients if to != TRAP], message)
        return {}


def ask_spamd(port, command, message, *fields):
    lines = [f"{command} SPAMC/1.5", *fields, f"Content-length: {len(message)}", "", ""]
    with smtp.connect(port) as connection, connection.makefile("rb") as answer:
        connection.sendall("\r\n".join(lines).encode() + message)
        return answer.read()


def _refusal(reply):
    return int(reply[:3]), reply[4:]
