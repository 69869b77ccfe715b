"""Hand a quarantined message to the next hop: to all of its recipients, or to none.

Sending to some would deliver to them twice when the release is tried again.
"""

import contextlib
import dataclasses
import re
import smtplib

from nbmilter.config.values import ListenAddress, MaildirAddress, RelayAddress, UnixAddress
from nbmilter.errors import UserError
from nbmilter.mail import maildir
from nbmilter.store.files import give_to_owner
from nbmilter.store.quarantine import StoredEnvelope

# The extension behind each parameter that still holds at release. SIZE does not.
_EXTENSION_OF = {"BODY": "8bitmime", "SMTPUTF8": "smtputf8"} | dict.fromkeys(
    ("RET", "ENVID", "NOTIFY", "ORCPT"), "dsn"
)


def hand_over(raw: bytes, envelope: StoredEnvelope, next_hop: RelayAddress, timeout: float) -> str:
    """Returns the next hop's receipt, or raises UserError if it does not have the message."""
    if envelope.received:
        raw = envelope.received.encode() + raw
    if isinstance(next_hop, MaildirAddress):
        name = maildir.deliver(next_hop.path, raw)
        for made in ("tmp", "new", "cur", f"new/{name}"):
            give_to_owner(next_hop.path / made, next_hop.path)
        return f"delivered as {name}"
    remedy = "check that Postfix's re-injection port listens there, or set quarantine.release_to"
    return _converse(smtplib.SMTP, next_hop, timeout, raw, envelope, remedy)


def hand_to_dovecot(
    raw: bytes, envelope: StoredEnvelope, dovecot: ListenAddress, timeout: float
) -> str:
    """The same over LMTP, where "all or none" holds only for one recipient, as LMTP holds them."""
    copies = (dataclasses.replace(envelope, recipients=(each,)) for each in envelope.recipients)
    remedy = "check that Dovecot's LMTP service listens there"
    return "; ".join(
        _converse(smtplib.LMTP, dovecot, timeout, raw, each, remedy) for each in copies
    )


def _converse(
    protocol: type[smtplib.SMTP],
    next_hop: ListenAddress,
    timeout: float,
    raw: bytes,
    envelope: StoredEnvelope,
    remedy: str,
) -> str:
    host, port = (
        (str(next_hop.path), 0)
        if isinstance(next_hop, UnixAddress)
        else (next_hop.host, next_hop.port)
    )
    try:
        with contextlib.closing(protocol(host, port, "localhost", timeout=timeout)) as smtp:
            receipt = _send(smtp, raw, envelope)
            with contextlib.suppress(OSError):
                smtp.quit()
            return receipt
    except smtplib.SMTPResponseException as refusal:
        reply = refusal.smtp_error
        text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
        raise UserError(f"{next_hop} answered {refusal.smtp_code} {text}") from None
    except OSError as error:
        raise UserError(f"cannot send to {next_hop} ({error}); {remedy}") from None


def _send(smtp: smtplib.SMTP, raw: bytes, envelope: StoredEnvelope) -> str:
    smtp.ehlo_or_helo_if_needed()
    if envelope.client and smtp.has_extn("xforward"):
        # Without it, Postfix takes the message for local mail and rewrites its headers.
        address = f"IPv6:{envelope.client}" if ":" in envelope.client else envelope.client
        smtp.docmd("XFORWARD", f"ADDR={address} SOURCE=REMOTE")
    _command(smtp, f"MAIL FROM:<{envelope.sender}>", envelope.mail_options)
    options_of = dict(envelope.recipient_options)
    for recipient in envelope.recipients:
        _command(smtp, f"RCPT TO:<{recipient}>", options_of.get(recipient, ()))
    # A bare LF must not reach the wire: Postfix may take LF.LF for the end of the message.
    code, reply = smtp.data(re.sub(rb"\r?\n", b"\r\n", raw))
    if code != 250:
        raise smtplib.SMTPResponseException(code, reply)
    return reply.decode(errors="replace")


def _command(smtp: smtplib.SMTP, start: str, options: tuple[str, ...]) -> None:
    """smtplib's own mail() and rcpt() would re-parse the address, and change unusual ones."""
    offered = [
        option
        for option in options
        if smtp.has_extn(_EXTENSION_OF.get(option.partition("=")[0].upper(), ""))
    ]
    line = " ".join([start, *offered])
    if "\r" in line or "\n" in line:
        raise UserError("an address in the envelope holds a line break")
    command = line.encode(errors="surrogateescape")
    smtp.send(command + b"\r\n")
    code, reply = smtp.getreply()
    if code // 100 != 2:
        raise smtplib.SMTPResponseException(code, reply + b", in reply to " + command)
