"""`setup dovecot`: files tagged mail into Junk, and turns users' moves into lessons."""

import itertools
import re
from pathlib import Path

from nbmilter.config.values import ListenAddress, TcpAddress
from nbmilter.doctor.dovecot import Dovecot, read_dovecot
from nbmilter.doctor.programs import attempt, find_program, run
from nbmilter.errors import UserError
from nbmilter.setup.daemon import Settings
from nbmilter.setup.files import Edit, read_text
from nbmilter.setup.plan import Plan, Step, edits_for
from nbmilter.shipped import shipped_file

_CONF = "95-nbmilter.conf"
_TEACH = "nbmilter-teach"
_PACKAGES = {"sievec": "dovecot-sieve", "spamc": "spamc"}
_PLUGINS = {"imap": "imap_sieve", "lda": "sieve", "lmtp": "sieve"}
_SIEVE_LISTS = ("sieve_plugins", "sieve_extensions", "sieve_global_extensions")


def plan_dovecot(settings: Settings, dovecot: Dovecot) -> Plan:
    shipped = shipped_file("conf/dovecot")
    if not (shipped / dovecot.version).is_dir():
        raise UserError(f"this is Dovecot {dovecot.version}, and setup knows 2.3 and 2.4")
    if missing := [package for program, package in _PACKAGES.items() if not find_program(program)]:
        raise UserError(f"first run `apt install --no-install-recommends {' '.join(missing)}`")
    address = settings.turn_on("spamd", 10029)
    if not settings.config.spamd.allow_learn:
        settings.set({"spamd.allow_learn": True})

    scripts, junk = dovecot.file.parent / "nbmilter", _junk_folder(dovecot)
    texts = {
        scripts / path.name: path.read_text() for path in sorted(shipped.glob("sieve/*.sieve"))
    }
    filing = scripts / "file-spam.sieve"
    texts[filing] = texts[filing].replace('"Junk"', f'"{junk}"')
    conf = (shipped / dovecot.version / _CONF).read_text()
    texts |= _placed(_fitted(conf, dovecot, scripts, junk), dovecot.file, scripts)
    teach = _teach_script((shipped / "sieve" / _TEACH).read_text(), address)
    edits = edits_for(texts) + edits_for({scripts / _TEACH: teach}, 0o755)

    notes = [
        f"Moves into {junk} and out of it teach. Tagged mail is filed there if Postfix delivers "
        "through Dovecot, by LMTP or dovecot-lda."
    ]
    steps = [settings.step([("spamd", address)])]
    return Plan([*steps, _reload_step(edits, dovecot)] if edits else steps, notes)


def _junk_folder(dovecot: Dovecot) -> str:
    """Of several that are marked as junk, one that Dovecot creates is the one in use."""
    settings, found = dovecot.settings, []
    for key, value in settings.items():
        match = re.fullmatch(r"(namespace [^/]+)/mailbox (.+)/(?:mailbox_)?special_use", key)
        if match and "\\junk" in value.lower().split():
            auto = key.removesuffix("special_use") + "auto"
            prefix = settings.get(f"{match[1]}/prefix", "")
            found.append((settings.get(auto, "no") == "no", match[2] != "Junk", prefix + match[2]))
    inboxes = (key for key, value in settings.items() if key.endswith("/inbox") and value == "yes")
    prefixes = [settings.get(key.removesuffix("inbox") + "prefix", "") for key in inboxes]
    return min(found)[2] if found else "".join(prefixes[:1]) + "Junk"


def _fitted(conf: str, dovecot: Dovecot, scripts: Path, junk: str) -> str:
    conf = conf.replace("/etc/dovecot/nbmilter", str(scripts))
    if junk != "Junk":
        conf = re.sub(r"(?m)(= |^mailbox |^imapsieve_from )Junk\b", rf'\1"{junk}"', conf)
    imap, block = dovecot.as_seen_by("imap"), "plugin/" if dovecot.version == "2.3" else ""
    sockets = (each.settings.get(f"{block}sieve_pipe_socket_dir", ".") for each in (dovecot, imap))
    if theirs := next((each for each in sockets if each not in (".", "", "sieve-pipe")), None):
        conf = conf.replace("sieve_pipe_socket_dir = .", f"sieve_pipe_socket_dir = {theirs}")
        conf = conf.replace(f"unix_listener {_TEACH}", f"unix_listener {theirs}/{_TEACH}")
    return _after_the_sites_own(conf, dovecot, imap, scripts) if block else conf


def _after_the_sites_own(conf: str, dovecot: Dovecot, imap: Dovecot, scripts: Path) -> str:
    """Dovecot 2.3 can only replace a list, and stops at the first gap in numbered settings."""

    def merged(match: re.Match[str]) -> str:
        theirs = [word for each in (dovecot, imap) for word in each.words(f"plugin/{match[1]}")]
        return f"{match[1]} = {' '.join(dict.fromkeys(theirs + match[2].split()))}"

    def is_theirs(name: str) -> bool:
        value = dovecot.settings.get(f"plugin/{name}") or imap.settings.get(f"plugin/{name}")
        return bool(value) and str(scripts) not in str(value)

    conf = re.sub(rf"({'|'.join(_SIEVE_LISTS)}) = (.*)", merged, conf)
    befores = (f"sieve_before{number if number > 1 else ''}" for number in itertools.count(1))
    conf = conf.replace("sieve_before =", f"{next(b for b in befores if not is_theirs(b))} =")
    rules = (f"imapsieve_mailbox{number}" for number in itertools.count(1))
    free = (r for r in rules if not (is_theirs(f"{r}_before") or is_theirs(f"{r}_after")))
    ours = {"1": next(free), "2": next(free)}
    return re.sub(r"(?m)^  imapsieve_mailbox([12])", lambda match: f"  {ours[match[1]]}", conf)


def _placed(conf: str, file: Path, scripts: Path) -> dict[Path, str]:
    """Ours must be read last: a list that is set after it would not reach its protocol blocks."""
    main, conf_d = read_text(file) or "", file.with_name("conf.d")
    include = f"!include {scripts / _CONF}\n"
    if include in main:
        return {scripts / _CONF: conf}
    lines = re.findall(r"(?m)^\s*([^#\s].*?)\s*$", main)
    if not file.with_name("local.conf").exists():
        lines = [line for line in lines if line != "!include_try local.conf"]
    is_last = re.fullmatch(r"!include(_try)? conf\.d/\*\.conf", "".join(lines[-1:])) and all(
        path.name <= _CONF for path in conf_d.glob("*.conf")
    )
    if is_last or (conf_d / _CONF).exists():
        return {conf_d / _CONF: conf}
    return {scripts / _CONF: conf, file: main + ("" if main.endswith("\n") else "\n") + include}


def _teach_script(script: str, address: ListenAddress) -> str:
    if isinstance(address, TcpAddress):
        options = f"--dest {address.host} --port {address.port}"
    else:
        options = f"--socket '{address.path}'"
    script = script.replace("/usr/bin/spamc", str(find_program("spamc")))
    return script.replace("--dest 127.0.0.1 --port 783", options)


def _reload_step(edits: list[Edit], before: Dovecot) -> Step:
    wanted = {name: before.plugins(name) | {plugin} for name, plugin in _PLUGINS.items()}

    def check_and_reload() -> None:
        after = read_dovecot(before.file)
        for protocol, plugins in wanted.items():
            if lost := plugins - after.plugins(protocol):
                raise UserError(
                    f"Dovecot would not load {' and '.join(sorted(lost))} for {protocol}; "
                    f"move your mail_plugins to a file that is read before {_CONF}"
                )
        _take_up(before.file)

    action = "Compile the Sieve scripts, and reload Dovecot if it runs"
    return Step(edits, action, check_and_reload, lambda: _take_up(before.file))


def _take_up(file: Path) -> None:
    """Mail users cannot save a compiled script in our folder, so that is done for them."""
    scripts = file.with_name("nbmilter")
    for binary in scripts.glob("*.svbin"):
        binary.unlink()
    for script in scripts.glob("*.sieve"):
        run("sievec", "-c", file, script)
        script.with_suffix(".svbin").chmod(0o644)
    if scripts.is_dir() and not any(scripts.iterdir()):
        scripts.rmdir()
    if (read_dovecot(file).base_dir / "master.pid").exists():
        attempt("doveadm", "-c", file, "reload")
