"""Checks on nbmilter's own side: its listeners, files, timers, lessons and alarms on accounts."""

import contextlib
import grp
import ipaddress
import os
import pwd
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.config.values import ListenAddress, TcpAddress, UnixAddress
from nbmilter.doctor import Diagnosis, problem, warning
from nbmilter.doctor.postfix import Postfix, ip_addresses
from nbmilter.doctor.programs import attempt, connect, find_program, has_other_proxy
from nbmilter.doctor.routes import Route, is_proxied
from nbmilter.errors import UserError
from nbmilter.learning.ageing import describe_waiting, expiry_waiting
from nbmilter.learning.builder import ModelBuilder
from nbmilter.learning.checks import describe, examine
from nbmilter.learning.status import read_status
from nbmilter.operations.accounts import suspect_accounts
from nbmilter.store.journal import Journal
from nbmilter.store.model_info import stored_health

TIMER_JOBS = ("nbmilter-learn", "nbmilter-backup")


def check_listening(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    if is_proxied(ours) and has_other_proxy(config):
        yield problem(
            "not-running",
            f"Another program answers at proxy.listen, {', '.join(map(str, config.proxy.listen))}.",
            "`nbmilter setup postfix` turns our proxy off, and adds the milter.",
        )
    used = ((route.section, address) for route, address in _used_addresses(config, ours))
    for section, address in dict.fromkeys(used):
        try:
            connect(address).close()
        except PermissionError:
            continue  # The socket is for Postfix, and check_sockets looks at it with those eyes.
        except OSError as error:
            yield problem(
                "not-running",
                f"Nothing answers at {section}.listen, {address}: {error.strerror or error}.",
                "systemctl restart nbmilter, then read `journalctl -u nbmilter`.",
            )
        if isinstance(address, TcpAddress):
            # On one machine, Postfix connects from the address that it connects to.
            clients = [ipaddress.ip_address(ip) for ip in ip_addresses(address.host)]
            if clients and not any(
                client.is_unspecified or client in network
                for client in clients
                for network in config.allowed_clients
            ):
                yield problem(
                    "client-denied",
                    f"Postfix connects from {address.host}, which is not in allowed_clients.",
                    f"Add {address.host} to allowed_clients.",
                )


def _used_addresses(config: Config, ours: list[Route]) -> list[tuple[Route, ListenAddress]]:
    return [(route, address) for route in ours for address in route.addresses(config)]


def check_sockets(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    try:
        user = pwd.getpwnam(postfix.settings["mail_owner"])
    except KeyError as error:
        raise UserError(f"Postfix's mail_owner is not a user here: {error}") from None
    group = grp.getgrgid(user.pw_gid).gr_name
    for route, address in _used_addresses(config, ours):
        if route.mode == "spamc" or not isinstance(address, UnixAddress):
            continue
        path = address.path.resolve()
        queue = Path(postfix.settings["queue_directory"]).resolve()
        # Postfix enters its queue directory as root, so the folders above that may be closed.
        folders = [folder for folder in path.parents if folder not in queue.parents]
        for folder in folders:
            if is_denied(user, folder, stat.S_IXOTH):
                yield problem(
                    "socket-permissions",
                    f"The user {user.pw_name} cannot enter {folder} to reach {address}.",
                    f"chmod o+x {folder}",
                )
        if is_denied(user, path, stat.S_IWOTH):
            yield problem(
                "socket-permissions",
                f"The user {user.pw_name} cannot write to {address}.",
                f"Set {route.section}.socket_group: {group} and socket_mode: 0660, run "
                f"`adduser nbmilter {group}`, and restart nbmilter.",
            )


def is_denied(user: pwd.struct_passwd, path: Path, others_bit: int) -> bool:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        found = path.stat()
        if found.st_uid == user.pw_uid:
            return not found.st_mode & others_bit << 6
        if found.st_gid in os.getgrouplist(user.pw_name, user.pw_gid):
            return not found.st_mode & others_bit << 3
        return not found.st_mode & others_bit
    return False


def check_state(config: Config) -> Iterator[Diagnosis]:
    """The daemon is taken to run as the folder's owner."""
    folder = config.state_dir
    try:
        owner = folder.stat().st_uid
        entries = {path: path.stat() for path in (folder, *folder.iterdir())}
        entries |= {path: path.stat() for path in folder.glob("quarantine/*")}
    except FileNotFoundError:
        return
    except OSError as error:
        yield problem(
            "state-permissions",
            f"The state folder {folder} cannot be read: {error.strerror}.",
            "Check state_dir, and run doctor as root or as the folder's owner.",
        )
        return
    entries.pop(folder / "lost+found", None)
    if strays := [path for path, found in entries.items() if found.st_uid != owner]:
        yield problem(
            "state-permissions",
            f"{strays[0]} does not belong to the state folder's owner, who runs the daemon.",
            f"chown -R --reference={folder} {folder}",
        )
    if locked := [path for path, found in entries.items() if not found.st_mode & stat.S_IWUSR]:
        yield problem(
            "state-permissions",
            f"{locked[0]} is read-only, so learning and the quarantine may fail.",
            f"chmod -R u+rwX {folder}",
        )
    mode = entries[folder].st_mode
    leaks = mode & stat.S_IXOTH and any(
        found.st_mode & stat.S_IROTH
        for path, found in entries.items()
        if path.name.startswith(("journal", "quarantine"))
    )
    if leaks or mode & stat.S_IWOTH:
        yield problem(
            "state-permissions",
            f"{folder} holds private mail text, and is open to every user of this machine.",
            f"chmod -R go= {folder}",
        )


def check_timers() -> Iterator[Diagnosis]:
    for job in TIMER_JOBS if find_program("systemctl") else ():
        if attempt("systemctl", "is-failed", job).stdout.strip() == "failed":
            yield warning(
                "timer-failed",
                f"The last run of {job} failed.",
                f"Read `journalctl -u {job}`, and try again with `systemctl start {job}`.",
            )


def check_model(config: Config) -> Iterator[Diagnosis]:
    for doubt in config.doubts:
        yield problem("short-retention", doubt, "Mend that. Until then, nothing is deleted by age.")
    try:
        status = read_status(config)
        yield from _check_lessons(config) if status.version else ()
    except (UserError, OSError) as error:
        yield problem(
            "model-unreadable",
            f"The lessons cannot be read: {error}",
            "Mend the state folder, or restore a backup with `nbmilter model import`.",
        )
        return
    if status.on_starter:
        yield problem(
            "starter-model",
            "The starter model is in service. It misses most spam, and never rejects or "
            f"quarantines. You have taught {status.spam_messages} spam and {status.ham_messages} "
            f"ham, of {config.model.min_messages} each.",
            "nbmilter learn --spam JUNK_FOLDER --ham INBOX",
        )


def _check_lessons(config: Config) -> Iterator[Diagnosis]:
    with Journal(config.state_dir) as journal:
        served = ModelBuilder(config, journal).published()
        health = stored_health(journal)
        health = examine(journal, served, health)[0] if served else health
        waiting = expiry_waiting(journal, config.retention)
    if health.needs_attention:
        look = "Look at `nbmilter model teachers` and `nbmilter model history`"
        fix = f"{look}, then: {health.cure}" if health.cure else f"{look}."
        yield problem("model-declined", describe(health), fix)
    if waiting:
        yield problem("expiry-waiting", describe_waiting(waiting), "nbmilter model expire")


def check_suspects(config: Config) -> Iterator[Diagnosis]:
    try:
        suspects = suspect_accounts(config)
    except (UserError, OSError) as error:
        yield problem(
            "state-permissions",
            f"The record of accounts cannot be read: {error}",
            "Run doctor as root. If the file is damaged, delete it; habits then form anew.",
        )
        return
    for each in suspects:
        state = "Its mail is deferred" if each.is_stopped else "It is still sending"
        yield problem(
            "stolen-account",
            f"The account {each.account!r} seems stolen: {each.detail}. {state}.",
            f"Change its password, then: nbmilter accounts resume {shlex.quote(each.account)}",
        )
