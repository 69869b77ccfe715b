"""Takes nbmilter out of Postfix, whoever put it in, and strands no mail in the queue."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.config.values import TcpAddress
from nbmilter.doctor.blueprint import CLEANUP, QUEUE_SETTINGS, TRANSPORT, TRANSPORTS
from nbmilter.doctor.postfix import (
    OVERRIDES,
    Postfix,
    Service,
    endpoint_of,
    host_and_port,
    is_this_machine,
    list_items,
)
from nbmilter.doctor.programs import attempt, run
from nbmilter.doctor.routes import Route, all_routes
from nbmilter.doctor.tables import lines_of_tables
from nbmilter.errors import UserError
from nbmilter.setup.plan import Edit, Plan, PlanStep
from nbmilter.setup.postconf import FILES, Copies, copies_of, texts_in

_TRANSPORTS = [each.name for each in TRANSPORTS.values()]
_USUAL_PORTS = {"milter": 10027, "before-queue": 10025}
_NO_MAPPINGS = "no_address_mappings"
_OF_THE_PROXY = ("smtpd_proxy_options", "smtpd_proxy_timeout")
_DOVECOTS_SOCKET = "private/dovecot-lmtp"
# Near the start of a queue file: the record's type, its length, and the transport.
_FILTER_RECORD = re.compile(rb"(?s)L." + TRANSPORT.name.encode() + b":")
_SESSION_SECONDS = 30


def plan_unwiring(folder: Path, config: Config, undoing: list[Edit], after: Config | None) -> Plan:
    """`undoing` is what setup's record takes back. `after` is the config of a daemon that goes on
    serving what was wired by hand. Without one, that is taken out too."""
    texts = texts_in(folder)
    undone = {edit.path.name: edit.after or "" for edit in undoing if edit.path.name in FILES}
    with copies_of(texts, folder) as now, copies_of(texts | undone, folder) as copies:
        was = now.postfix
        queue = Path(was.settings["queue_directory"])
        if after is None:
            _take_out_routes(copies, config)
            _take_out_entries(copies)
        keep_the_next_filter(copies, was, config)
        left = list(_routes_to_us(copies.postfix, config))
        for route in left:
            if after is None or route.lacks_transport or not route.is_ours(after):
                raise UserError(f"{route} was set by hand, and would stop mail; remove it first")
        _require_no_mention(copies, was, config if after is None else None)
        notes = [
            f"Postfix still uses nbmilter, as was set by hand: {route}. --undo takes that out next."
            for route in left[:1]
        ]
        loses_queue = _has(was, TRANSPORT.name) and not _has(copies.postfix, TRANSPORT.name)
        if loses_queue and (held := len(list(_waiting(queue, "hold")))):
            _bypass_for_held_mail(copies, now, config)
            notes.append(
                f"{held} of the messages on hold in Postfix will ask for the transport nbmilter. "
                "It stays in master.cf, with the service postfix/reinject, and passes them on."
            )
        edits = [edit for edit in undoing if edit.path.name not in FILES]
        edits += copies.edits_to(folder)
    return Plan([_take_up_step(edits, folder, queue, loses_queue)] if edits else [], notes)


def _has(postfix: Postfix, name: str) -> bool:
    return postfix.named(name, "unix") is not None


def _routes_to_us(postfix: Postfix, config: Config) -> Iterator[Route]:
    """The config may be lost with the record, so our entries in master.cf are evidence too."""
    for route in all_routes(postfix):
        host, port = host_and_port(route.endpoint)
        if route.mode == "spamc":
            # Unless it is told otherwise, spamc passes mail on when nothing answers.
            words = route.transport.command if route.transport else ()
            if route.is_ours(config) and {"-x", "--no-safe-fallback"}.intersection(words):
                yield route
        elif route.is_ours(config):
            yield route
        elif route.service.settings[route.setting].partition(":")[0] in _TRANSPORTS:
            is_direct = route.mode == "lmtp" and route.service.reaches(
                route.endpoint, config.lmtp.relay
            )
            if not is_direct and is_this_machine(host):
                yield route
        elif (host, port) == ("127.0.0.1", _USUAL_PORTS.get(route.mode)) and (
            _has(postfix, CLEANUP.name) and not route.listener(config).listen
        ):
            yield route


def _take_out_routes(copies: Copies, config: Config) -> None:
    # Twice, since a service's own filter hides main.cf's, and the proxy hides milters.
    for _ in range(2):
        for route in list(_routes_to_us(copies.postfix, config)):
            if route.mode == "milter":
                _take_out_milter(copies, route)
            elif route.mode == "lmtp":
                copies.change({route.setting: _straight_to_dovecot(route, copies.postfix, config)})
            else:
                take_out_proxy(copies, route)


def take_out_proxy(copies: Copies, route: Route) -> None:
    copies.change({copies.key_of(route.service, route.setting): None})
    if route.mode == "before-queue":
        copies.change({f"{route.service.key}/{name}": None for name in _OF_THE_PROXY})
    else:
        _map_addresses(copies, route.service)


def _take_out_milter(copies: Copies, route: Route) -> None:
    """From every list, as one may be named in another."""
    for key, value in dict(copies.written).items():
        items = list_items(value)
        theirs = route.without_milter(items)
        if theirs == items:
            continue
        if theirs or "/" in key or not key.endswith("smtpd_milters"):
            copies.set_list(key, theirs)
        else:
            copies.change({key: None})


def _map_addresses(copies: Copies, service: Service) -> None:
    """The way back expanded aliases. Now the service must, or mail to them would bounce."""
    for key in (f"{service.key}/{OVERRIDES}", OVERRIDES):
        items = list_items(copies.written.get(key, ""))
        is_needed = key == OVERRIDES and copies.postfix.settings["content_filter"]
        if _NO_MAPPINGS in items and not is_needed:
            copies.change({key: ",".join(i for i in items if i != _NO_MAPPINGS) or None})


def _straight_to_dovecot(route: Route, postfix: Postfix, config: Config) -> str:
    """By Postfix's own transport, unless only ours has the flags or can reach the socket."""
    relay, stock = config.lmtp.relay, postfix.named("lmtp", "unix")
    endpoint = endpoint_of(relay)
    if stock and _arguments(stock) == _arguments(route.service):
        private = Path(postfix.settings["queue_directory"], _DOVECOTS_SOCKET)
        if relay == Config().lmtp.relay and private.is_socket():
            return f"lmtp:unix:{_DOVECOTS_SOCKET}"
        if isinstance(relay, TcpAddress) or not stock.is_chrooted:
            return f"lmtp:{endpoint}"
    if not isinstance(relay, TcpAddress) and route.service.is_chrooted:
        raise UserError(f"Postfix cannot reach {relay}; point {route.setting} at Dovecot first")
    return f"{route.service.name}:{endpoint}"


def _arguments(service: Service) -> list[str]:
    return [word for word in service.command if word.startswith("flags=")]


def _take_out_entries(copies: Copies) -> None:
    """Those that lead to nbmilter on another machine, or back from it, stay."""
    in_use = {route.transport.name for route in all_routes(copies.postfix) if route.transport}
    unused = [name for name in _TRANSPORTS if name not in in_use]
    keys = [f"{name}/unix" for name in unused]
    keys += [f"{name}_{setting}" for name in unused for setting in QUEUE_SETTINGS]
    ways_back = _ways_back(copies.postfix)
    if TRANSPORT.name in unused and all(each.name.startswith("127.") for each in ways_back):
        keys += [f"{CLEANUP.name}/unix", *(each.key for each in ways_back)]
    copies.change(dict.fromkeys(keys))


def _ways_back(postfix: Postfix) -> list[Service]:
    return [
        each for each in postfix.services if each.settings["cleanup_service_name"] == CLEANUP.name
    ]


def _way_back(postfix: Postfix, config: Config) -> Service | None:
    return next(iter(_ways_back(postfix)), None) or postfix.smtpd_at(config.proxy.relay)


def keep_the_next_filter(copies: Copies, was: Postfix, config: Config) -> None:
    """A virus scanner that came after the proxy takes its place."""
    way_back = _way_back(was, config)
    if not way_back or not (scanner := way_back.settings["content_filter"]):
        return
    proxied = {r.service.key for r in _routes_to_us(was, config) if r.section == "proxy"}
    for service in copies.postfix.services:
        filters = service.settings["content_filter"] + service.settings["smtpd_proxy_filter"]
        if service.key in proxied and not filters:
            copies.change({f"{service.key}/content_filter": scanner})
            if way_back.skips("address_mappings"):
                items = dict.fromkeys([*service.items(OVERRIDES), _NO_MAPPINGS])
                copies.set_list(f"{service.key}/{OVERRIDES}", items)


def _require_no_mention(copies: Copies, was: Postfix, leaving: Config | None) -> None:
    """A lookup table can send mail to us too, and only its author knows where else it should go."""
    gone = [rf"\b{n}:" for n in _TRANSPORTS if _has(was, n) and not _has(copies.postfix, n)]
    for listener in (leaving.milter, leaving.proxy, leaving.lmtp) if leaving else ():
        for at in listener.listen:
            if isinstance(at, TcpAddress):
                gone.append(rf"(127\.0\.0\.1|localhost|::1|{re.escape(at.host)})\]?:{at.port}\b")
            else:
                gone.append(rf"unix:\S*\b{re.escape('/'.join(at.path.parts[-2:]))}")
    lines = {f"{k} = {v}": v for k, v in copies.written.items() if k.count("/") != 1}
    values = {value for each in copies.postfix.services for value in each.settings.values()}
    lines |= lines_of_tables(" ".join(values))
    for place, line in lines.items():
        if gone and re.search("|".join(gone), line):
            raise UserError(f"{place} sends mail to nbmilter, where it would wait; change it first")


def _bypass_for_held_mail(copies: Copies, now: Copies, config: Config) -> None:
    """Queueing it again would release it. So its transport stays, and skips the absent proxy."""
    if not (way_back := _way_back(now.postfix, config)):
        raise UserError("mail on hold in Postfix waits for nbmilter; release it with postsuper -r")
    entries = (f"{TRANSPORT.name}/unix", f"{CLEANUP.name}/unix", way_back.key)
    host, port = host_and_port(way_back.name)
    kept = {key: value for key, value in now.written.items() if key.startswith(entries)}
    kept[f"{entries[0]}/smtp_fallback_relay"] = f"[{host or '127.0.0.1'}]:{port}"
    copies.change(kept)


def _take_up_step(edits: list[Edit], folder: Path, queue: Path, loses_queue: bool) -> PlanStep:
    def reload() -> None:
        # What `postfix reload` does, whose script cannot be relied on while Postfix is upgraded.
        if master := _master(queue):
            os.kill(master, signal.SIGHUP)

    def take_up() -> None:
        earlier = _busy_with_mail(queue)
        reload()
        if loses_queue:
            _see_out(earlier, queue)
            _requeue(folder, queue)
        attempt("postqueue", "-c", folder, "-f")

    return PlanStep(edits, "Reload Postfix, and send on the mail that waits", take_up, reload)


def _master(queue: Path) -> int | None:
    """Its process id, if it runs. The file outlives it."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        pid = int((queue / "pid/master.pid").read_text())
        process = Path(f"/proc/{pid}")
        if (process / "comm").read_text() == "master\n" and queue.samefile(process / "cwd"):
            return pid
    return None


def _busy_with_mail(queue: Path) -> set[int]:
    """The processes that take mail in, or hand it to us."""
    if not (master := _master(queue)):
        return set()
    pattern = rf"^(smtpd|pickup|qmqpd) | -n {TRANSPORT.name} "
    return set(map(int, attempt("pgrep", "-P", str(master), "-f", pattern).stdout.split()))


def _see_out(earlier: set[int], queue: Path) -> None:
    """A session keeps its settings over a reload, and would queue more mail for us.

    The client of one that is cut off sends its message again.
    """
    deadline = time.monotonic() + _SESSION_SECONDS
    while (left := earlier & _busy_with_mail(queue)) and time.monotonic() < deadline:
        time.sleep(0.2)
    for pid in left:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)


def _requeue(folder: Path, queue: Path) -> None:
    """A queue file names its content filter, and would wait for ever for one that is gone."""
    for _ in range(3):  # A file that moves between queues can escape one look.
        for queue_id in list(_waiting(queue, "incoming", "active", "deferred")):
            run("postsuper", "-c", folder, "-r", queue_id)
    attempt("postkick", "-c", folder, "public", "pickup", "W")


def _waiting(queue: Path, *names: str) -> Iterator[str]:
    for path in (path for name in names for path in (queue / name).rglob("*")):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            if _FILTER_RECORD.search(file.read(512)):
                yield path.name
