"""Hand a quarantined message to the next hop: to all of the envelope's recipients, or to none."""

import asyncio
from collections.abc import Awaitable, Callable

from nbmilter.config.values import ListenAddress, MaildirAddress, RelayAddress
from nbmilter.errors import UserError
from nbmilter.frontends.relay import LmtpDelivery, Relay
from nbmilter.frontends.smtp_codec import Reply, with_crlf
from nbmilter.store.files import deliver_to_maildir, give_to_owner
from nbmilter.store.quarantine import StoredEnvelope

# The parameters that still hold at release. SIZE does not.
_LASTING = ("BODY", "SMTPUTF8", "RET", "ENVID", "NOTIFY", "ORCPT")


class Refusal(UserError):
    def __init__(self, problem: str, code: int) -> None:
        super().__init__(problem)
        self.code = code


class RecipientRefused(Refusal):
    def __init__(self, refusal: Refusal, recipient: str) -> None:
        super().__init__(str(refusal), refusal.code)
        self.recipient = recipient


class Unanswered(UserError):
    """The message went out, and the next hop did not say whether it has it."""


def hand_over(
    raw: bytes,
    envelope: StoredEnvelope,
    next_hop: RelayAddress | ListenAddress,
    timeout: float,
    *,
    is_lmtp: bool = False,
    before_sending: Callable[[], None] = lambda: None,
) -> str:
    """Returns the next hop's receipt, or raises UserError.

    Over LMTP, "all or none" holds only for one recipient.
    """
    if envelope.received:
        raw = envelope.received.encode() + raw
    if isinstance(next_hop, MaildirAddress):
        before_sending()
        name = deliver_to_maildir(next_hop.path, raw)
        for made in ("tmp", "new", "cur", f"new/{name}"):
            give_to_owner(next_hop.path / made, next_hop.path)
        return f"delivered as {name}"
    has_gone_out = False

    async def accepted(step: Awaitable[Reply], command: bytes = b"") -> Reply:
        reply = await asyncio.wait_for(step, timeout)
        if reply.code >= 400:
            asked = f", in reply to {command.decode(errors='replace')}" if command else ""
            raise Refusal(f"{next_hop} answered {reply}{asked}", reply.code)
        return reply

    async def send(message: bytes) -> str:
        nonlocal has_gone_out
        relay = Relay()
        hop = LmtpDelivery(relay, next_hop) if is_lmtp else relay.begin(next_hop)
        options_of = dict(envelope.recipient_options)
        try:
            command = _command(f"MAIL FROM:<{envelope.sender}>", envelope.mail_options)
            await accepted(hop.mail(command, _xforward(envelope.client)), command)
            for recipient in envelope.recipients:
                command = _command(f"RCPT TO:<{recipient}>", options_of.get(recipient, ()))
                try:
                    await accepted(hop.rcpt(command), command)
                except Refusal as refusal:
                    raise RecipientRefused(refusal, recipient) from None
            before_sending()
            has_gone_out = True
            if not isinstance(hop, LmtpDelivery):
                return str(await accepted(hop.data(message)))[4:]
            await accepted(hop.send(message, len(envelope.recipients)))
            return "; ".join(
                [str(await accepted(hop.next_reply()))[4:] for _ in envelope.recipients]
            )
        finally:
            hop.close()
            relay.close()

    try:
        return asyncio.run(send(with_crlf(raw if raw.endswith(b"\n") else raw + b"\r\n")))
    except OSError as error:
        problem = str(error) or f"no answer within {timeout:g} s"
        if has_gone_out:
            raise Unanswered(f"{next_hop} did not confirm the message ({problem})") from None
        remedy = (
            "check that Dovecot's LMTP service listens there"
            if is_lmtp
            else "check that Postfix's re-injection port is there, or set quarantine.release_to"
        )
        raise UserError(f"cannot send to {next_hop} ({problem}); {remedy}") from None


def _xforward(client: str | None) -> dict[bytes, bytes]:
    """Without it, Postfix takes the message for local mail and rewrites its headers."""
    if not client:
        return {}
    return {b"ADDR": (f"IPv6:{client}" if ":" in client else client).encode(), b"SOURCE": b"REMOTE"}


def _command(start: str, options: tuple[str, ...]) -> bytes:
    lasting = [option for option in options if option.partition("=")[0].upper() in _LASTING]
    line = " ".join([start, *lasting])
    if "\r" in line or "\n" in line:
        raise UserError("an address in the envelope holds a line break")
    return line.encode(errors="surrogateescape")
