"""`setup postfix`: first a daemon that answers, and only then Postfix's settings.

All instances of Postfix on this machine share one nbmilter, and so its settings.
"""

import time
from collections.abc import Iterator
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.config.values import TcpAddress
from nbmilter.doctor.delivery import lacks_delimiter
from nbmilter.doctor.examination import examine_settings
from nbmilter.doctor.postfix import Postfix, default_folder, is_running, list_items, read_postfix
from nbmilter.doctor.programs import answers, attempt, find_program, run
from nbmilter.doctor.routes import BYPASSING_TABLES, Route, our_routes
from nbmilter.doctor.tables import unreadable_tables
from nbmilter.doctor.wiring import missing_own_hosts
from nbmilter.errors import UserError
from nbmilter.setup.daemon import ConfigFile
from nbmilter.setup.plan import Edit, Plan, PlanStep, read_text
from nbmilter.setup.postconf import FILES, copies_of, texts_in
from nbmilter.setup.postfix_wiring import Wiring
from nbmilter.setup.record import records_of
from nbmilter.setup.trust import plan_trust

_RELOAD_SECONDS = 5


def plan_postfix(config_file: ConfigFile, folder: Path, mode: str | None) -> Plan:
    """Without a mode, it is the one in use, or else the milter."""
    if missing := [folder / name for name in FILES if not (folder / name).exists()]:
        raise UserError(f"Postfix has no {missing[0]}; run `dpkg-reconfigure postfix` first")
    with copies_of(texts_in(folder), folder) as copies:
        copies.check_understood()
        others = other_instances(config_file.path, config_file.before, folder)
        wiring = Wiring(copies, config_file, others)
        wiring.give_way()
        # Submission has the milter in every mode, so it does not tell which is in use.
        postfix = wiring.postfix
        submission = [
            each for each in postfix.submission_services() if each not in postfix.border()
        ]
        inbound = (route for route in wiring.ours if route.service not in submission)
        in_use = [route.mode for route in inbound if route.mode != "spamc"]
        listeners = [wiring.wire(mode or next(iter(in_use), "milter"))]
        _match_postfix(config_file, wiring.postfix, wiring.ours)
        if config_file.config.outbound.protect != "off" and (milter := wiring.wire_submission()):
            listeners.append(("milter", milter))
            if config_file.config.policy.skip_authenticated:  # That mail had no verdict headers.
                config_file.set({"policy.leave_outbound": True})
        trust = plan_trust(copies, config_file, folder, others)
        edits = trust.edits + copies.edits_to(folder)
        postfix = copies.postfix
    for finding in examine_settings(config_file.config, postfix):
        if finding.severity == "problem":
            raise UserError(f"nothing was changed. {finding.message} Fix: {finding.fix}")
    steps = [config_file.step(listeners), _reload_step(edits, folder, config_file.config)]
    bypasses = dict.fromkeys(_unseen_bypasses(config_file.config, postfix))
    return Plan(steps, [*trust.notes, *bypasses])


def _unseen_bypasses(config: Config, postfix: Postfix) -> Iterator[str]:
    """doctor names those in the tables that it can read."""
    for route in our_routes(config, postfix):
        for setting in BYPASSING_TABLES.get(route.mode, ()):
            for table in unreadable_tables(route.service.items(setting)):
                yield (
                    f"{setting} has {table}, which setup cannot search. Mail that it sends "
                    "another way goes on as before, and does not pass nbmilter."
                )


def _match_postfix(config_file: ConfigFile, postfix: Postfix, ours: list[Route]) -> None:
    config = config_file.config
    if missing := missing_own_hosts(config, postfix, ours):
        had = [] if config_file.is_written("own_hosts") else list(config.own_hosts)
        config_file.set({"own_hosts": had + missing})
    delimiter = postfix.settings["recipient_delimiter"]
    if lacks_delimiter(config, delimiter):
        config_file.set({"policy.recipient_delimiter": delimiter})
    if not (config.policy.leave_outbound or config_file.is_written("policy.skip_authenticated")):
        config_file.set({"policy.skip_authenticated": True})
    largest = max((route.service.number("message_size_limit") for route in ours), default=0)
    if config.limits.message_size < largest <= config.limits.memory:
        config_file.set({"limits.message_size": str(largest)})


def _reload_step(edits: list[Edit], folder: Path, config: Config) -> PlanStep:
    if not edits or not is_running(folder):
        return PlanStep(edits)

    def reload() -> None:
        run("postfix", "-c", folder, "reload" if is_running(folder) else "start")

    def reload_and_wait() -> None:
        reload()
        relay, deadline = config.proxy.relay, time.monotonic() + _RELOAD_SECONDS
        if isinstance(relay, TcpAddress) and f"\n{relay} " in (read_text(folder / FILES[1]) or ""):
            while not answers("proxy", relay) and time.monotonic() < deadline:
                time.sleep(0.05)
        if not is_running(folder):
            raise UserError("Postfix stopped when it was reloaded; its log says why")

    return PlanStep(edits, "Reload Postfix", reload_and_wait, reload)


def instance_folders(config_path: Path, given: Path | None) -> list[Path]:
    """The given or default one, those that postmulti runs with it, and those setup has edited."""
    if not find_program("postconf"):
        return []
    first = given or default_folder()
    folders = [first]
    if (first / "main.cf").exists():
        others = attempt("postconf", "-c", first, "-xh", "multi_instance_directories").stdout
        folders += map(Path, list_items(others))
    edits = (edit for record in records_of(config_path) for edit in record.edits())
    folders += (edit.path.parent for edit in edits if edit.path.name in FILES)
    return list(dict.fromkeys(each.resolve() for each in folders if (each / "main.cf").exists()))


def other_instances(config_path: Path, config: Config, folder: Path) -> dict[Path, Postfix]:
    """Those that send mail to nbmilter."""
    folders = {*instance_folders(config_path, None), *instance_folders(config_path, folder)}
    others = {each: read_postfix(each) for each in sorted(folders - {folder.resolve()})}
    return {each: postfix for each, postfix in others.items() if our_routes(config, postfix)}
