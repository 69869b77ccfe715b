"""`nbmilter quarantine list|show|release|purge|notify`."""

import dataclasses
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from nbmilter.cli.query_options import query_options
from nbmilter.cli.training import current_author
from nbmilter.config import values
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.operations.quarantine import (
    Delivery,
    delete,
    find_held,
    held_mail,
    held_names,
    is_read_by,
    learn_as_ham,
    quarantine_of,
    release,
)
from nbmilter.store.clock import Clock
from nbmilter.store.message_log import Query
from nbmilter.store.quarantine import Folder, Held

_folder_option = click.option(
    "--trapped",
    "folder",
    is_flag=True,
    help="Work on the mail that was sent to traps.",
    callback=lambda _context, _option, is_given: "trapped" if is_given else "quarantine",
)


@click.group("quarantine")
def quarantine_command() -> None:
    """Look at, release or delete quarantined mail.

    An ID is one that `list` or `nbmilter search` shows, or the Postfix queue id.
    """


@quarantine_command.command("list")
@query_options()
@click.option(
    "--recipient",
    "whole",
    type=values.address_or_domain,
    metavar="ADDRESS",
    help="Or a whole domain.",
)
@json_option
@_folder_option
@config_option
def list_command(
    query: Query, whole: str | None, as_json: bool, folder: Folder, config: Config
) -> None:
    """List the messages, oldest first."""
    messages, damaged = held_mail(config, query, folder=folder)
    messages = [held for held in messages if not whole or _is_for(held, whole)]
    for path in damaged:
        click.echo(f"Skipped {printable(str(path))}: its envelope cannot be read.", err=True)
    if as_json:
        print_json(list(map(_summary, messages)))
    elif messages:
        _print_list(messages)
    else:
        which = f" for {whole}" if whole else " match" if query != Query() else ""
        click.echo(f"No messages in {quarantine_of(config, folder).folder}{which}.")


@quarantine_command.command("show")
@click.argument("name", metavar="ID")
@click.option("--raw", is_flag=True, help="Print the message alone, byte for byte.")
@_folder_option
@config_option
def show_command(name: str, raw: bool, folder: Folder, config: Config) -> None:
    """Print a message and its envelope."""
    held = find_held(config, held_names(config, name, folder)[0], folder=folder)
    content = held.read()
    if raw:
        sys.stdout.buffer.write(content)
        return
    envelope = held.envelope
    fields = {
        "Held since": f"{_local_time(held):%Y-%m-%d %H:%M:%S %z}",
        "Sender": envelope.sender or "<>",
        "Recipients": ", ".join(envelope.recipients),
        "Released to": ", ".join(envelope.released),
        "In doubt": ", ".join(envelope.in_doubt),
        "Client": envelope.client or "unknown",
        "Queue id": envelope.queue_id or "none",
        "Probability": f"{envelope.probability:.4f}",
        "Held by": _reasons(held),
    }
    lines = [
        *(f"{label + ':':13}{value}" for label, value in fields.items() if value),
        "",
        *(line.decode(errors="replace").expandtabs() for line in content.splitlines()),
    ]
    click.echo("\n".join(map(printable, lines)))


@quarantine_command.command("release")
@click.argument("names", metavar="[ID]...", nargs=-1)
@click.option(
    "--to",
    "addresses",
    metavar="ADDRESS",
    multiple=True,
    help="Release only to this recipient. With an ID, any other address gets a copy.",
)
@query_options(without=("recipient",))
@click.option("--ham", is_flag=True, help="Also learn the messages as ham.")
@click.option("--again", is_flag=True, help="Also to those who have, or may have, been sent it.")
@_folder_option
@config_option
def release_command(
    names: tuple[str, ...],
    addresses: tuple[str, ...],
    query: Query,
    ham: bool,
    again: bool,
    folder: Folder,
    config: Config,
) -> None:
    """Deliver messages, without the spam flag, once to each recipient.

    Give IDs, or the filters of `list`. A message stays for those who have not been sent it.
    """
    if not (names or addresses or query != Query()):
        raise click.UsageError("give an ID, or a filter such as --from or --to")
    chosen, errors = _chosen(config, folder, names, query, addresses)
    author = current_author()
    if ham and chosen:
        summary, left_out = learn_as_ham(config, [held for held, _ in chosen], author)
        for name, reason in left_out.items():
            click.echo(f"{name}: {reason}", err=True)
        click.echo(f"Learned {summary.ham} ham; {summary.unchanged} already known.")

    def act(held: Held, recipients: Sequence[str]) -> Iterator[str | UserError]:
        return _reports_of(held, release(config, held, author, to=recipients, again=again))

    _for_each(chosen, act, errors)


@quarantine_command.command("purge")
@click.argument("names", metavar="[ID]...", nargs=-1)
@click.option(
    "--to", "addresses", metavar="ADDRESS", multiple=True, help="Delete only for this recipient."
)
@query_options(without=("recipient",))
@click.option("--older-than", type=values.age, metavar="AGE", help="Such as 12h or 7d.")
@click.option("--all", "everything", is_flag=True, help="Empty the quarantine.")
@_folder_option
@config_option
def purge_command(
    names: tuple[str, ...],
    addresses: tuple[str, ...],
    query: Query,
    older_than: float | None,
    everything: bool,
    folder: Folder,
    config: Config,
) -> None:
    """Delete messages, given by ID or by the filters of `list`.

    With no argument, those older than `quarantine.keep`.
    """
    is_choice = bool(names or addresses) or query != Query()
    if sum(map(bool, (is_choice, older_than, everything))) > 1:
        raise click.UsageError("--older-than and --all take no ID, no filter and not each other")

    def act(held: Held, recipients: Sequence[str]) -> Iterator[str]:
        theirs = delete(config, held, users=recipients)
        yield f"Deleted {held.id}{' for ' + ', '.join(theirs) if recipients else ''}."

    if is_choice:
        chosen, errors = _chosen(config, folder, names, query, addresses)
        _for_each(chosen, act, errors)
        return
    if not (everything or older_than):
        config.refuse_doubts()
    age = None if everything else older_than or config.quarantine.keep
    if age is None and not everything:
        raise UserError("quarantine.keep is off, so nothing expires; give --older-than or --all")
    quarantine = quarantine_of(config, folder)
    deleted = len(list(quarantine.purge(Clock.read(config.state_dir), age, is_asked=True)))
    click.echo(f"Deleted {counted(deleted, 'message')}.")
    if age and (kept := sum(each.time < time.time() - age for each in quarantine.held()[0])):
        click.echo(
            f"Kept {kept} more: the clock has jumped, or the machine was off, so they have not "
            "been held for that long. To delete them, give their IDs or --all."
        )


@quarantine_command.command("notify")
@click.option("--all", "lists_all", is_flag=True, help="List sure spam too.")
@json_option
@config_option
def notify_command(lists_all: bool, as_json: bool, config: Config) -> None:
    """Tell users of their newly held mail now, whatever their schedule."""
    from nbmilter.console.notices import send_notices  # Slow to import.

    sendings = list(send_notices(config, is_asked=True, lists_all=lists_all))
    if as_json:
        print_json([each._asdict() for each in sendings])
    else:
        for line in [each.describe() for each in sendings] or ["No notice has anything to say."]:
            click.echo(printable(line))
    if failures := sum(each.result in ("failed", "refused") for each in sendings):
        raise UserError(f"{counted(failures, 'notice')} could not be sent")


_Selection = list[tuple[Held, Sequence[str]]]
"""Messages, each with the recipients that are meant. None of those means all."""


def _chosen(
    config: Config, folder: Folder, names: Sequence[str], query: Query, addresses: Sequence[str]
) -> tuple[_Selection, list[UserError]]:
    if names and query != Query():
        raise click.UsageError("an ID takes no filter other than --to")
    if not all(address.strip() for address in addresses):
        raise click.UsageError("--to is empty")
    if not names:
        matches = _matches(config, folder, query, addresses)
        return matches, [] if matches else [UserError("no held message matches")]
    chosen: _Selection = []
    catalogue, errors = quarantine_of(config, folder).catalogue(), []
    for name in dict.fromkeys(names):
        try:
            files = [catalogue.find(each) for each in held_names(config, name, folder)]
            chosen += _shares(config, files, addresses)
        except UserError as error:
            errors.append(error)
    return chosen, errors


def _shares(config: Config, files: list[Held], addresses: Sequence[str]) -> _Selection:
    """LMTP stores a file for each batch of recipients. An address belongs to only one of them."""
    if not addresses:
        return [(held, ()) for held in files]
    shares: dict[Held, list[str]] = {}
    for address in addresses:
        is_theirs = is_read_by(config, address)
        theirs = (
            held
            for held in files
            if any(map(is_theirs, (*held.envelope.recipients, *held.envelope.released)))
        )
        shares.setdefault(next(theirs, files[0]), []).append(address)
    return list(shares.items())


def _matches(config: Config, folder: Folder, query: Query, addresses: Sequence[str]) -> _Selection:
    """Only a whole address or domain will do here, since `ann@` is also part of `joann@`."""
    is_user = is_read_by(config, *addresses)
    domains = {each.lower().removeprefix("@") for each in addresses}

    def is_meant(recipient: str) -> bool:
        return is_user(recipient) or recipient.rpartition("@")[2].lower() in domains

    found = (
        (held, list(filter(is_meant, held.envelope.recipients)))
        for held in held_mail(config, query, folder=folder).messages
    )
    return [(held, theirs) for held, theirs in found if theirs or not addresses]


def _reports_of(held: Held, deliveries: Sequence[Delivery]) -> Iterator[str | UserError]:
    is_sent = any(each.fate in ("released", "copied") for each in deliveries)
    for recipients, fate, detail in deliveries:
        names = ", ".join(recipients)
        match fate:
            case "released":
                yield f"Released {held.id} to {names}: {detail}"
            case "copied":
                yield f"Sent a copy of {held.id} to {names}: {detail}"
            case "already":
                yield f"{held.id} has been sent to {names} already; --again sends it once more."
            case "trap":
                text = f"{held.id} is not sent to {names}, since that is in learning.traps"
                yield f"{text}." if is_sent else UserError(text)
            case "in_doubt":
                yield UserError(
                    f"{held.id} stays in the quarantine, but {names} may have it: "
                    f"{detail or 'an earlier release was cut short'}. "
                    "See the mail log; then purge it, or release it with --again"
                )
            case "failed":
                yield UserError(f"{held.id} stays in the quarantine for {names}: {detail}")


def _for_each(
    chosen: _Selection,
    act: Callable[[Held, Sequence[str]], Iterable[str | UserError]],
    errors: Sequence[UserError],
) -> None:
    """One failure does not stop the rest, but it does set the exit status."""

    def reports() -> Iterator[str | Exception]:
        yield from errors
        for held, recipients in chosen:
            try:
                yield from act(held, recipients)
            except (UserError, OSError) as error:
                yield error

    any_failed = False
    for report in reports():
        is_error = isinstance(report, Exception)
        click.echo(printable(f"Error: {report}" if is_error else str(report)), err=is_error)
        any_failed |= is_error
    if any_failed:
        sys.exit(1)


def _is_for(held: Held, address_or_domain: str) -> bool:
    return any(
        address_or_domain in (recipient, recipient.rpartition("@")[2])
        for recipient in map(str.lower, held.envelope.recipients)
    )


def _reasons(held: Held) -> str:
    rules = dict.fromkeys(f"rule={rule}" for _, rule in held.envelope.rules)
    return ", ".join([*rules, *["suspected forgery"] * bool(held.envelope.is_forgery)])


def _local_time(held: Held) -> datetime:
    return datetime.fromtimestamp(held.time).astimezone()


def _summary(held: Held) -> dict[str, object]:
    return {
        "id": held.id,
        "time": _local_time(held).isoformat(timespec="seconds"),
        "size": held.size,
        **dataclasses.asdict(held.envelope),
    }


def _print_list(messages: Sequence[Held]) -> None:
    rows = [("ID", "HELD SINCE", "P(SPAM)", "SENDER", "RECIPIENTS", "SUBJECT", "HELD BY")]
    for held in messages:
        recipients = held.envelope.recipients
        others = f" +{len(recipients) - 1}" if len(recipients) > 1 else ""
        rows.append(
            (
                held.id,
                f"{_local_time(held):%Y-%m-%d %H:%M}",
                f"{held.envelope.probability:.4f}",
                _shortened(held.envelope.sender or "<>", 40),
                _shortened("".join(recipients[:1]), 40) + others,
                _shortened(held.envelope.subject or "", 60),
                _reasons(held),
            )
        )
    print_table(rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows])


def _shortened(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."
