"""`nbmilter quarantine list|show|release|purge`."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime

import click

from nbmilter.cli.common import (
    config_option,
    counted,
    json_option,
    print_json,
    print_table,
    printable,
)
from nbmilter.config import values
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.frontends.handoff import make_seal_key, seal_fields
from nbmilter.frontends.release import hand_over
from nbmilter.message.document import Site
from nbmilter.message.editing import replace_verdict
from nbmilter.policy import Envelope, decide, trapped, verdict_headers
from nbmilter.reading.reader import read_message
from nbmilter.store.clock import Clock
from nbmilter.store.quarantine import Held, Quarantine, StoredEnvelope

_BYTES_READ_FOR_SUBJECT = 64 * 1024
_trapped_option = click.option(
    "--trapped", "is_trapped", is_flag=True, help="Work on the mail that was sent to traps."
)


@click.group("quarantine")
def quarantine_command() -> None:
    """Look at, release or delete quarantined mail.

    An ID is the first column of `list`, or the Postfix queue id.
    """


@quarantine_command.command("list")
@click.option(
    "--recipient", type=values.address_or_domain, metavar="ADDRESS", help="Or a whole domain."
)
@json_option
@_trapped_option
@config_option
def list_command(recipient: str | None, as_json: bool, is_trapped: bool, config: Config) -> None:
    """List the messages, oldest first."""
    quarantine = _folder(config, is_trapped)
    messages, damaged = quarantine.held()
    subjects = {
        held: _subject(held) for held in messages if not recipient or _is_for(held, recipient)
    }
    for path in damaged:
        click.echo(f"Skipped {printable(str(path))}: its envelope cannot be read.", err=True)
    if as_json:
        print_json([_summary(held, subject) for held, subject in subjects.items()])
    elif subjects:
        _print_list(subjects)
    else:
        click.echo(f"No messages in {quarantine.folder}{f' for {recipient}' if recipient else ''}.")


@quarantine_command.command("show")
@click.argument("name", metavar="ID")
@click.option("--raw", is_flag=True, help="Print the message alone, byte for byte.")
@_trapped_option
@config_option
def show_command(name: str, raw: bool, is_trapped: bool, config: Config) -> None:
    """Print a message and its envelope."""
    held = _folder(config, is_trapped).find(name)
    content = held.read()
    if raw:
        sys.stdout.buffer.write(content)
        return
    envelope = held.envelope
    lines = [
        f"Held since:  {_local_time(held):%Y-%m-%d %H:%M:%S %z}",
        f"Sender:      {envelope.sender or '<>'}",
        f"Recipients:  {', '.join(envelope.recipients)}",
        f"Client:      {envelope.client or 'unknown'}",
        f"Queue id:    {envelope.queue_id or 'none'}",
        f"Probability: {envelope.probability:.4f}",
        "",
        *(line.decode(errors="replace").expandtabs() for line in content.splitlines()),
    ]
    click.echo("\n".join(map(printable, lines)))


@quarantine_command.command("release")
@click.argument("names", metavar="ID...", nargs=-1, required=True)
@click.option(
    "--to",
    "recipients",
    metavar="ADDRESS",
    multiple=True,
    help="Send a copy to this address only, and keep the message.",
)
@click.option("--ham", is_flag=True, help="Also learn the messages as ham.")
@_trapped_option
@config_option
def release_command(
    names: tuple[str, ...], recipients: tuple[str, ...], ham: bool, is_trapped: bool, config: Config
) -> None:
    """Deliver messages, without the spam flag.

    One leaves the quarantine once it is accepted for every recipient.
    """
    quarantine = _folder(config, is_trapped)
    if ham:
        _learn_as_ham(config, quarantine, names)

    def send(held: Held, raw: bytes, addresses: tuple[str, ...]) -> str:
        traps = set(trapped(config, Envelope(recipients=addresses)))
        people = tuple(address for address in addresses if address not in traps)
        if traps and not people:
            raise UserError("every recipient is in learning.traps; name another with --to")
        receipt = _deliver(config, raw, dataclasses.replace(held.envelope, recipients=people))
        left_out = f" (not to the traps {', '.join(sorted(traps))})" if traps else ""
        return f"{held.id} to {', '.join(people)}{left_out}: {receipt}"

    def release(held: Held) -> str:
        if recipients:
            return f"Sent a copy of {send(held, held.read(), recipients)}"
        with quarantine.taking(held) as raw:
            try:
                return f"Released {send(held, raw, held.envelope.recipients)}"
            except UserError as error:
                raise UserError(f"{held.id} stays in the quarantine: {error}") from None

    _for_each(quarantine, names, release)


@quarantine_command.command("purge")
@click.argument("names", metavar="[ID]...", nargs=-1)
@click.option("--older-than", type=values.age, metavar="AGE", help="Such as 12h or 7d.")
@click.option("--all", "everything", is_flag=True, help="Empty the quarantine.")
@_trapped_option
@config_option
def purge_command(
    names: tuple[str, ...],
    older_than: float | None,
    everything: bool,
    is_trapped: bool,
    config: Config,
) -> None:
    """Delete messages. With no argument, those older than `quarantine.keep`."""
    if sum(map(bool, (names, older_than, everything))) > 1:
        raise click.UsageError("give only one of ID, --older-than and --all")
    quarantine = _folder(config, is_trapped)

    def delete(held: Held) -> str:
        with quarantine.taking(held):
            return f"Deleted {held.id}."

    if names:
        _for_each(quarantine, names, delete)
        return
    if not (everything or older_than):
        config.refuse_doubts()
    age = None if everything else older_than or config.quarantine.keep
    if age is None and not everything:
        raise UserError("quarantine.keep is off, so nothing expires; give --older-than or --all")
    deleted = len(list(quarantine.purge(Clock.read(config.state_dir), age, is_asked=True)))
    click.echo(f"Deleted {counted(deleted, 'message')}.")
    if age and (kept := sum(each.time < time.time() - age for each in quarantine.held()[0])):
        click.echo(
            f"Kept {kept} more: the clock has jumped, or the machine was off, so they have not "
            "been held for that long. To delete them, give their IDs or --all."
        )


def _folder(config: Config, is_trapped: bool) -> Quarantine:
    return Quarantine.of_traps(config.state_dir) if is_trapped else Quarantine(config.state_dir)


def _learn_as_ham(config: Config, quarantine: Quarantine, names: tuple[str, ...]) -> None:
    """First, since a released message is gone. A wrong name is left for the release to report."""
    # Slow to import, and only this option needs them.
    from nbmilter.cli.training import current_author, open_builder
    from nbmilter.learning.teaching import Submission, learn
    from nbmilter.sources.files import NotMail

    def lessons() -> Iterator[Submission]:
        catalogue = quarantine.catalogue()
        for name in dict.fromkeys(names):
            with contextlib.suppress(UserError, FileNotFoundError):
                try:
                    yield Submission(catalogue.find(name).read(), False)
                except NotMail as error:  # It is still released.
                    click.echo(f"{name}: {error}", err=True)

    with open_builder(config) as builder:
        summary = learn(builder, lessons(), current_author(), force=True)
    click.echo(f"Learned {summary.ham} ham; {summary.unchanged} already known.")


def _deliver(config: Config, raw: bytes, envelope: StoredEnvelope) -> str:
    """The seal keeps the milter and LMTP from judging the message again."""
    verdict = decide(config, Envelope(passed_as="released"), None, "none")
    if envelope.is_for_mailbox and not config.quarantine.release_to:
        unflagged = replace_verdict(raw, verdict_headers(verdict))
        lmtp = config.lmtp
        return hand_over(unflagged, envelope, lmtp.relay, lmtp.relay_timeout, is_lmtp=True)
    with contextlib.suppress(OSError):  # Releasing is one way to free a full disk.
        make_seal_key(config)
    seal = seal_fields(config, raw, "released", envelope.recipients)
    unflagged = replace_verdict(raw, verdict_headers(verdict) + seal)
    next_hop = config.quarantine.release_to or config.proxy.relay
    return hand_over(unflagged, envelope, next_hop, config.proxy.relay_timeout)


def _for_each(quarantine: Quarantine, names: tuple[str, ...], act: Callable[[Held], str]) -> None:
    """One failure does not stop the rest, but it does set the exit status."""
    catalogue, any_failed = quarantine.catalogue(), False
    for name in dict.fromkeys(names):
        try:
            click.echo(printable(act(catalogue.find(name))))
        except (UserError, OSError) as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            any_failed = True
    if any_failed:
        sys.exit(1)


def _is_for(held: Held, address_or_domain: str) -> bool:
    return any(
        address_or_domain in (recipient, recipient.rpartition("@")[2])
        for recipient in map(str.lower, held.envelope.recipients)
    )


def _subject(held: Held) -> str:
    return read_message(held.read(_BYTES_READ_FOR_SUBJECT), Site()).document.subject


def _local_time(held: Held) -> datetime:
    return datetime.fromtimestamp(held.time).astimezone()


def _summary(held: Held, subject: str) -> dict[str, object]:
    return {
        "id": held.id,
        "time": _local_time(held).isoformat(timespec="seconds"),
        "size": held.size,
        "subject": subject,
        **dataclasses.asdict(held.envelope),
    }


def _print_list(subjects: dict[Held, str]) -> None:
    rows = [("ID", "HELD SINCE", "P(SPAM)", "SENDER", "RECIPIENTS", "SUBJECT")]
    for held, subject in subjects.items():
        recipients = held.envelope.recipients
        others = f" +{len(recipients) - 1}" if len(recipients) > 1 else ""
        rows.append(
            (
                held.id,
                f"{_local_time(held):%Y-%m-%d %H:%M}",
                f"{held.envelope.probability:.4f}",
                _shortened(held.envelope.sender or "<>", 40),
                _shortened("".join(recipients[:1]), 40) + others,
                _shortened(subject, 60),
            )
        )
    print_table(rows)


def _shortened(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."
