"""Asks and tells systemd, and fits our shipped units to this installation and its config."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from nbmilter.config.schema import LISTENERS, Config
from nbmilter.config.values import MaildirAddress, TcpAddress, UnixAddress
from nbmilter.doctor.programs import attempt, find_program, run
from nbmilter.setup.plan import Edit, PlanStep, edits_for
from nbmilter.shipped import shipped_file

UNIT_FOLDER = Path("/etc/systemd/system")
_MADE_BY_THE_UNIT = (Path("/var/lib/nbmilter"), Path("/run/nbmilter"))
_HEADING = "# Written by `nbmilter setup`, for what nbmilter's config asks.\n[Service]\n"


def has_systemd() -> bool:
    if not find_program("systemctl"):
        return False
    return attempt("systemctl", "is-system-running").stdout.strip() not in ("offline", "unknown")


def has_unit_for(config_path: Path) -> bool:
    if not has_systemd() or unit_property("LoadState") in ("not-found", "masked"):
        return False
    served = re.findall(r"NBMILTER_CONFIG=([^\s\"]+)", unit_property("Environment"))
    return not served or Path(served[-1]).resolve() == config_path.resolve()


def unit_property(name: str) -> str:
    return attempt("systemctl", "show", "--value", "-p", name, "nbmilter").stdout.strip()


def unit_is(state: str, unit: str = "nbmilter") -> bool:
    return attempt("systemctl", f"is-{state}", unit).returncode == 0


def systemctl(verb: str) -> None:
    run("systemctl", "daemon-reload")
    # After a few failed starts, systemd would refuse the one that puts things right.
    attempt("systemctl", "reset-failed", "nbmilter")
    run("systemctl", verb, "nbmilter")


def reload_units_step(edits: list[Edit]) -> PlanStep:
    if any(UNIT_FOLDER in edit.path.parents for edit in edits) and has_systemd():
        return PlanStep(edits, "Reload systemd", lambda: run("systemctl", "daemon-reload"))
    return PlanStep(edits)


def unit_edits(config: Config) -> list[Edit]:
    folder = UNIT_FOLDER / "nbmilter.service.d"
    return edits_for({folder / name: text for name, text in drop_ins(config).items()})


def fitted(name: str, config_path: Path, arguments: Sequence[str] = ()) -> str:
    """`arguments` replace those of ExecStart."""
    unit = shipped_file(f"systemd/{name}").read_text()
    if arguments:
        unit = re.sub(r"(?m)^(ExecStart=\S+) .*", lambda m: f"{m[1]} {_command(*arguments)}", unit)
    unit = unit.replace("/usr/local/bin/nbmilter", f"{quoted(sys.executable)} -m nbmilter")
    return unit.replace(
        "NBMILTER_CONFIG=/etc/nbmilter/nbmilter.yaml", quoted(f"NBMILTER_CONFIG={config_path}")
    )


def quoted(word: object) -> str:
    """One word of a unit, where % starts a specifier."""
    text = str(word).replace("%", "%%")
    if re.fullmatch(r"[\w%@*?/=.,:+-]+", text):
        return text
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'


def _command(*words: object) -> str:
    """In a command, $ starts a variable as well."""
    return " ".join(map(quoted, words)).replace("$", "$$")


def drop_ins(config: Config) -> dict[str, str]:
    """What the sandbox must allow, by file name. A file for each, so that each is undone alone."""
    texts, folders = {}, {config.state_dir: "700"}
    if isinstance(config.proxy.relay, MaildirAddress):
        folders[config.proxy.relay.path] = "700"
    for listener in (getattr(config, name) for name in LISTENERS):
        for address in listener.listen:
            if isinstance(address, TcpAddress) and address.port < 1024:
                texts["spamd-port.conf"] = shipped_file("systemd/spamd-port.conf").read_text()
            elif isinstance(address, UnixAddress):
                folders.setdefault(address.path.parent, "755")
                if group := listener.socket_group:
                    texts[_name("group", group)] = f"{_HEADING}SupplementaryGroups={group}\n"
    for folder, mode in folders.items():
        if not any(map(folder.is_relative_to, _MADE_BY_THE_UNIT)):
            texts[_name("folder", folder)] = _HEADING + _writable(folder, mode)
    return texts


def _name(kind: str, what: object) -> str:
    return re.sub(r"[^\w.]+", "-", f"{kind}-{what}.conf")


def _writable(folder: Path, mode: str) -> str:
    """A folder that exists keeps its owner and its mode."""
    make = f'test -e "$0" || install -d -m {mode} -o nbmilter -g nbmilter "$0"'
    lines = [
        f"ExecStartPre=+/bin/sh -c '{make.replace('$', '$$')}' {_command(folder)}",
        f"ReadWritePaths={quoted(f'-{folder}')}",
    ]
    if folder.is_relative_to("/home"):
        lines += ["ProtectHome=tmpfs", f"BindPaths={quoted(f'-{folder}')}"]
    return "\n".join([*lines, ""])
