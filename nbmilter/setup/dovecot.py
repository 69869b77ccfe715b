"""`setup dovecot`: files tagged mail into Junk, and turns users' moves into lessons."""

import glob
import grp
import itertools
import os
import pwd
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

import nbmilter
from nbmilter.config.values import UnixAddress
from nbmilter.doctor.dovecot import Dovecot, read_dovecot
from nbmilter.doctor.programs import attempt, find_program, run
from nbmilter.errors import UserError
from nbmilter.setup import sieve, systemd
from nbmilter.setup.daemon import ConfigFile
from nbmilter.setup.plan import Edit, Plan, PlanStep, edits_for, read_text
from nbmilter.shipped import shipped_file
from nbmilter.sources.mailboxes.doveadm import Doveadm

SOCKET = Path("/run/nbmilter/spamd")
CONF = "95-nbmilter.conf"
TEACH = "nbmilter-teach"
_EARLIER_SCRIPTS = ("learn-ham.sieve", "learn-spam.sieve")
_PACKAGES = {"sievec": "dovecot-sieve", "spamc": "spamc"}
_DELIVERIES = {"lmtp": "LMTP", "lda": "dovecot-lda"}
_SIEVE_LISTS = ("sieve_plugins", "sieve_extensions", "sieve_global_extensions")
_USERS_ASKED_ABOUT = 5000
_SITE_SCRIPT = re.compile(r"plugin/sieve_(before|after|default)\d*|sieve_script .*/(\w+_)?type")


def plan_dovecot(config_file: ConfigFile, dovecot: Dovecot) -> Plan:
    shipped = shipped_file("conf/dovecot")
    if not (shipped / dovecot.version).is_dir():
        raise UserError(f"this is Dovecot {dovecot.version}, and setup knows 2.3 and 2.4")
    if missing := [package for program, package in _PACKAGES.items() if not find_program(program)]:
        raise UserError(f"first run `apt install --no-install-recommends {' '.join(missing)}`")
    scripts, junk = scripts_folder(dovecot.file), _junk_folder(dovecot)
    deliveries = _deliveries_to_file(dovecot, scripts)
    _check_access(dovecot)
    address, warnings = _open_to_dovecot_alone(config_file)
    daemon_step = config_file.step([("spamd", address)])
    group = _group_of(address, config_file)

    conf = (shipped / dovecot.version / CONF).read_text()
    conf = _fitted(conf, dovecot, scripts, deliveries, group.gr_name)
    filing = (shipped / "sieve/file-spam.sieve").read_text()
    texts = {
        scripts / "file-spam.sieve": filing.replace('"Junk"', sieve.quoted(junk)),
        scripts / "learn.sieve": sieve.learn_script(Doveadm(dovecot.file).layout().folders),
        **_placed(conf, dovecot.file, scripts),
    }
    teach = _teach_script((shipped / "sieve" / TEACH).read_text(), address)
    edits = edits_for(texts) + edits_for({scripts / TEACH: teach}, 0o755)
    edits += edits_for({scripts / name: None for name in _EARLIER_SCRIPTS})

    note = (
        f"Moves into {junk} and out of it teach. Tagged mail is filed there if Postfix delivers "
        f"through Dovecot, by {' or '.join(_DELIVERIES[each] for each in deliveries)}."
    )
    steps = [_reload_step(edits, dovecot, deliveries, address, group.gr_gid)] if edits else []
    return Plan([daemon_step, *steps], [note, *warnings])


def scripts_folder(dovecot_file: Path) -> Path:
    return dovecot_file.with_name("nbmilter")


def _open_to_dovecot_alone(config_file: ConfigFile) -> tuple[UnixAddress, list[str]]:
    """The socket for lessons, and what the admin should know about other ways to teach."""
    spamd, notes = config_file.config.spamd, []
    address = next((a for a in spamd.listen if isinstance(a, UnixAddress)), UnixAddress(SOCKET))
    if address not in spamd.listen:
        config_file.set({"spamd.listen": [str(address)]})
    has_port = any(not isinstance(each, UnixAddress) for each in spamd.listen)
    if not config_file.is_written("spamd.learn_clients"):
        config_file.set({"spamd.learn_clients": []})
        if has_port and spamd.allow_learn:
            notes.append("`spamc -L` over TCP now needs its client in spamd.learn_clients.")
    elif has_port and spamd.learn_clients:
        notes.append("Any user of a machine in your spamd.learn_clients can teach under any name.")
    if spamd.socket_mode & 0o002:
        notes.append("Your spamd.socket_mode lets any local user teach under any name.")
    if not spamd.allow_learn:
        config_file.set({"spamd.allow_learn": True})
    return address, notes


def _group_of(address: UnixAddress, config_file: ConfigFile) -> grp.struct_group:
    """Unless the admin chose one, the daemon's own. So the daemon needs no access to Dovecot."""
    name = config_file.config.spamd.socket_group
    try:
        if not name and address.path.exists():
            return grp.getgrgid(address.path.stat().st_gid)
        if name := name or systemd.unit_property("Group"):
            return grp.getgrgid(int(name)) if name.isdecimal() else grp.getgrnam(name)
        return grp.getgrgid(pwd.getpwnam(systemd.unit_property("User") or "root").pw_gid)
    except KeyError as error:
        raise UserError(f"nothing was changed: {address} has no known group: {error}") from None


def _check_access(dovecot: Dovecot) -> None:
    group = dovecot.value("default_internal_group")
    groups = " ".join(dovecot.words("service imap/extra_groups")).replace(",", " ").split()
    if groups and not any(each == group or "default_internal_group" in each for each in groups):
        raise UserError(
            f"nothing was changed: only the group {group} may teach, and Dovecot's imap processes "
            f"are not in it. Add {group} to extra_groups in `service imap`"
        )


def _deliveries_to_file(dovecot: Dovecot, scripts: Path) -> list[str]:
    """Sieve is turned on only if that wakes no script. Where it is on for one, that is in use."""
    deliveries = [each for each in _DELIVERIES if "sieve" in dovecot.plugins(each)]
    if not deliveries and (script := next(_sleeping_scripts(dovecot, scripts), None)):
        raise UserError(
            f"nothing was changed: Sieve is off at delivery, and to turn it on would also run "
            f"{script}. Add sieve to mail_plugins for lmtp or lda if you want that, or remove it"
        )
    for protocol in deliveries if dovecot.version == "2.3" else ():
        listed = dovecot.as_seen_by(protocol).words("plugin/sieve_extensions")
        is_whole_list = any(word[0] not in "+-" for word in listed)
        for needed in ("fileinto", "mailbox"):
            if f"-{needed}" in listed or (is_whole_list and not {needed, f"+{needed}"} & {*listed}):
                raise UserError(
                    f"nothing was changed: to file spam, sieve_extensions needs {needed}"
                )
    return deliveries or list(_DELIVERIES)


def _sleeping_scripts(dovecot: Dovecot, ours: Path) -> Iterator[str]:
    """The site's, and those of the users whose homes can be found."""
    settings = dovecot.settings
    for key, value in settings.items():
        is_ours = "nbmilter" in key or str(ours) in value
        if _SITE_SCRIPT.fullmatch(key) and value not in ("", "personal", "global") and not is_ours:
            yield f"the script of {key.removeprefix('plugin/')} = {value}"
    user = ["doveadm", "-c", str(dovecot.file), "user"]
    names = attempt(*user, "*").stdout.split()[:_USERS_ASKED_ABOUT]
    homes = attempt(*user, "-f", "home", *names).stdout.splitlines() if names else []
    # Not every user database can list its users.
    text = "\n".join(f"{key}={value}" for key, value in settings.items())
    homes += re.findall(r"home=(/(?:%\{[^}]*\}|\S)+)", text)
    for path in re.findall(r"(?:plugin/sieve=(?:file:)?|active(?:_path)?=)([^;\s]+)", text):
        for place in [home + path[1:] for home in homes] if path[0] == "~" else [path]:
            found = map(Path, glob.iglob(re.sub(r"%(\{[^}]*\}|\w*?[a-z])", "*", place)))  # noqa: PTH207
            yield from (str(each) for each in found if each.is_file())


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


def _fitted(conf: str, dovecot: Dovecot, scripts: Path, deliveries: list[str], group: str) -> str:
    conf = conf.replace("/etc/dovecot/nbmilter", str(scripts))
    conf = conf.replace("extra_groups = nbmilter", f"extra_groups = {group}")
    for protocol in _DELIVERIES.keys() - deliveries:
        conf = re.sub(rf"(?ms)^protocol {protocol} \{{.*?^\}}\n", "", conf)
    imap, block = dovecot.as_seen_by("imap"), "plugin/" if dovecot.version == "2.3" else ""
    sockets = (each.settings.get(f"{block}sieve_pipe_socket_dir", ".") for each in (dovecot, imap))
    has_default = any("unix_listener sieve-pipe/" in key for key in dovecot.settings)
    unused = (".", "") if has_default else (".", "", "sieve-pipe")
    if theirs := next((each for each in sockets if each not in unused), None):
        conf = conf.replace("sieve_pipe_socket_dir = .", f"sieve_pipe_socket_dir = {theirs}")
        conf = conf.replace(f"unix_listener {TEACH}", f"unix_listener {theirs}/{TEACH}")
    return _after_the_sites_own(conf, dovecot, imap, scripts) if block else conf


def _after_the_sites_own(conf: str, dovecot: Dovecot, imap: Dovecot, scripts: Path) -> str:
    """Dovecot 2.3 can only replace a list, and stops at the first gap in numbered settings."""
    views = [dovecot, imap, *map(dovecot.as_seen_by, _DELIVERIES)]

    def merged(match: re.Match[str]) -> str:
        theirs = [word for each in (dovecot, imap) for word in each.words(f"plugin/{match[1]}")]
        return f"{match[1]} = {' '.join(dict.fromkeys(theirs + match[2].split()))}"

    def is_theirs(name: str) -> bool:
        values = (each.settings.get(f"plugin/{name}", "") for each in views)
        return any(value and str(scripts) not in value for value in values)

    conf = re.sub(rf"({'|'.join(_SIEVE_LISTS)}) = (.*)", merged, conf)
    befores = (f"sieve_before{number if number > 1 else ''}" for number in itertools.count(1))
    conf = conf.replace("sieve_before =", f"{next(b for b in befores if not is_theirs(b))} =")
    rules = (f"imapsieve_mailbox{number}" for number in itertools.count(1))
    free = (r for r in rules if not (is_theirs(f"{r}_before") or is_theirs(f"{r}_after")))
    return conf.replace("  imapsieve_mailbox1", f"  {next(free)}")


def _placed(conf: str, file: Path, scripts: Path) -> dict[Path, str]:
    """Ours must be read last: a list that is set after it would not reach its protocol blocks."""
    main, conf_d = read_text(file) or "", file.with_name("conf.d")
    include = f"!include {scripts / CONF}\n"
    if include in main:
        return {scripts / CONF: conf}
    lines = re.findall(r"(?m)^\s*([^#\s].*?)\s*$", main)
    if not file.with_name("local.conf").exists():
        lines = [line for line in lines if line != "!include_try local.conf"]
    is_last = re.fullmatch(r"!include(_try)? conf\.d/\*\.conf", "".join(lines[-1:])) and all(
        path.name <= CONF for path in conf_d.glob("*.conf")
    )
    if is_last or (conf_d / CONF).exists():
        return {conf_d / CONF: conf}
    return {scripts / CONF: conf, file: main + ("" if main.endswith("\n") else "\n") + include}


def _teach_script(script: str, address: UnixAddress) -> str:
    script = script.replace("/usr/bin/spamc", str(find_program("spamc")))
    script = script.replace("/usr/bin/nbmilter", shlex.quote(nbmilter.__file__))
    return script.replace("/run/nbmilter/spamd", shlex.quote(str(address.path)))


def _check_reach(address: UnixAddress, dovecot: Dovecot, group: int) -> None:
    user = pwd.getpwnam(dovecot.value("default_internal_user"))
    if os.geteuid() == 0:
        ping = [str(find_program("spamc")), "-K", "--socket", str(address.path)]
        done = subprocess.run(
            ping,
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[group],
            capture_output=True,
            check=False,
        )
        if done.returncode:
            raise UserError(
                f"the user {user.pw_name} cannot use {address}, even in its group; "
                "check spamd.socket_mode, and the folders above it"
            )


def _reload_step(
    edits: list[Edit], before: Dovecot, deliveries: list[str], address: UnixAddress, group: int
) -> PlanStep:
    added = {"imap": "imap_sieve"} | dict.fromkeys(deliveries, "sieve")
    wanted = {name: before.plugins(name) | {plugin} for name, plugin in added.items()}

    def check_and_reload() -> None:
        after = read_dovecot(before.file)
        for protocol, plugins in wanted.items():
            if lost := plugins - after.plugins(protocol):
                raise UserError(
                    f"Dovecot would not load {' and '.join(sorted(lost))} for {protocol}; "
                    f"move your mail_plugins to a file that is read before {CONF}"
                )
        for protocol in deliveries:
            if not any(
                "file-spam" in each for each in after.as_seen_by(protocol).settings.values()
            ):
                raise UserError(f"your Sieve settings for {protocol} would displace ours")
        _check_reach(address, after, group)
        _take_up(before.file)

    action = "Compile the Sieve scripts, and reload Dovecot if it runs"
    return PlanStep(edits, action, check_and_reload, lambda: _take_up(before.file))


def _take_up(file: Path) -> None:
    """Mail users cannot save a compiled script in our folder, so that is done for them."""
    scripts = scripts_folder(file)
    for binary in scripts.glob("*.svbin"):
        binary.unlink()
    for script in scripts.glob("*.sieve"):
        run("sievec", "-c", file, script)
        script.with_suffix(".svbin").chmod(0o644)
    if scripts.is_dir() and not any(scripts.iterdir()):
        scripts.rmdir()
    if (read_dovecot(file).base_dir / "master.pid").exists():
        attempt("doveadm", "-c", file, "reload")
