"""Checks on the way from our LMTP front end into Dovecot."""

import itertools
import pwd
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.config.values import ListenAddress, UnixAddress
from nbmilter.doctor import Diagnosis, problem, warning
from nbmilter.doctor.dovecot import Dovecot, read_dovecot
from nbmilter.doctor.machine import is_denied
from nbmilter.doctor.postfix import Postfix
from nbmilter.doctor.programs import answers, find_program
from nbmilter.doctor.routes import BYPASSING_TABLES, Route, delivery_routes, is_delivering
from nbmilter.doctor.tables import lines_of_tables
from nbmilter.errors import UserError


def check_lmtp_wired(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    others = [route for route in delivery_routes(postfix) if route not in ours]
    fix = "nbmilter setup postfix --mode lmtp"
    if is_delivering(ours):
        for route in others:
            yield warning("lmtp-bypassed", f"Mail for {route} does not pass lmtp.listen.", fix)
        yield from itertools.islice(_bypasses_in_tables(postfix, ours), 1)
    elif config.lmtp.listen and ours:
        yield warning("lmtp-bypassed", "lmtp.listen is on, and Postfix sends it no mail.", fix)


def _bypasses_in_tables(postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    our = next(route for route in ours if route.mode == "lmtp")
    theirs = {each.name for each in postfix.services if each.program == "lmtp"} - {our.service.name}
    for setting in BYPASSING_TABLES["lmtp"]:
        tables = postfix.settings[setting]
        for place, line in {setting: tables, **lines_of_tables(tables)}.items():
            if theirs.intersection(re.findall(r"([\w-]+):(?=\S)", line)):
                yield warning(
                    "lmtp-bypassed",
                    f"Mail that matches {place} is delivered by LMTP without passing lmtp.listen.",
                    f"If it is for Dovecot, write {our.service.name}:{our.endpoint} there.",
                )


def check_lmtp_relay(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    if not is_delivering(ours):
        return
    relay = config.lmtp.relay
    fix = "Point lmtp.relay at Dovecot's own LMTP socket, usually unix:/run/dovecot/lmtp."
    if service := postfix.smtpd_at(relay):
        yield problem("loop", f"lmtp.relay is Postfix's service {service.name}.", fix)
    elif not answers("lmtp", relay):
        yield problem(
            "next-hop-down",
            f"lmtp.relay is {relay}, where no LMTP server answers.",
            f"Start Dovecot, with lmtp among its protocols. {fix}",
        )
    elif isinstance(relay, UnixAddress) and config.state_dir.exists():
        user, path = pwd.getpwuid(config.state_dir.stat().st_uid), relay.path.resolve()
        is_shut_out = any(is_denied(user, folder, stat.S_IXOTH) for folder in path.parents)
        if user.pw_uid and (is_shut_out or is_denied(user, path, stat.S_IWOTH)):
            message = f"The user {user.pw_name}, who runs the daemon, cannot write to {relay}."
            yield problem("socket-permissions", message, fix)


def check_delimiter(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    if is_delivering(ours):
        yield from _compare_delimiter(config, "Postfix", postfix.settings["recipient_delimiter"])


def check_dovecot(config: Config, ours: list[Route], file: Path | None) -> Iterator[Diagnosis]:
    if not (file or find_program("doveconf")):
        return
    try:
        dovecot = read_dovecot(file)
    except UserError as error:
        if is_delivering(ours):
            yield warning(
                "dovecot-unreadable", str(error), "Run doctor as root, or mend that file."
            )
        return
    if dovecot.lets_anyone_teach:
        yield warning(
            "teaching-open",
            "Any local user can teach under any name, through Dovecot's socket nbmilter-teach.",
            "nbmilter setup dovecot",
        )
    if not is_delivering(ours):
        return
    if not file and not _serves(dovecot, config.lmtp.relay):
        return
    if "sieve" not in dovecot.plugins("lmtp"):
        yield warning(
            "spam-not-filed",
            "Dovecot runs no Sieve scripts on LMTP delivery, so tagged mail lands in the inbox.",
            "nbmilter setup dovecot",
        )
    yield from _compare_delimiter(config, "Dovecot", dovecot.settings["recipient_delimiter"])


def _serves(dovecot: Dovecot, relay: ListenAddress) -> bool:
    if isinstance(relay, UnixAddress):
        return relay.path.resolve().parent == dovecot.base_dir.resolve()
    lmtp = (item for item in dovecot.settings.items() if item[0].startswith("service lmtp/"))
    return any(name.endswith("/port") and value == str(relay.port) for name, value in lmtp)


def lacks_delimiter(config: Config, theirs: str) -> bool:
    return not set(theirs) <= set(config.policy.recipient_delimiter or "")


def _compare_delimiter(config: Config, neighbour: str, theirs: str) -> Iterator[Diagnosis]:
    if lacks_delimiter(config, theirs):
        yield warning(
            "recipient-delimiter",
            f"{neighbour} has recipient_delimiter = {theirs}, and policy.recipient_delimiter does "
            "not, so mail to an address with an extension misses its user's own verdict.",
            f'Set policy.recipient_delimiter: "{theirs}"',
        )
