"""Mailboxes read through Dovecot's doveadm, which knows every format, compression and key."""

import contextlib
import functools
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from nbmilter.errors import UserError
from nbmilter.sources.folders import SPECIAL_USES, FolderRole, folder_key, levels_of, role_of
from nbmilter.sources.mailboxes import Fault, Fetched, Listed, Mailbox, MailboxFolder
from nbmilter.sources.marks import Mark, imap_marks

_LISTED_FIELDS = "user mailbox mailbox-guid uid guid date.received.unixtime flags"
_UIDS_PER_CALL = 2000
_FAILURES_TO_GIVE_UP = 10
_RECORD_START = re.compile(rb"uid: (\d+)\nsize\.physical: (\d+)\ntext:\n")
_BETWEEN_RECORDS = b"\f\n"
_USERS_ERROR = re.compile(r"^doveadm\(([^)]+)\)\S*: (?:Error|Fatal|Panic): (.*)", re.MULTILINE)
_NAMESPACE = re.compile(r'^namespace "?(.*?)"? ?\{\n(.*?)^\}', re.MULTILINE | re.DOTALL)
_MAILBOX = re.compile(r'^( *)mailbox "?([^\n]*?)"? \{\n(.*?)^\1\}', re.MULTILINE | re.DOTALL)
_PREFIX = re.compile(r'^  (?:namespace_)?prefix = "?([^"%$\n]*)', re.MULTILINE)
_NOT_PERSONAL = re.compile(
    r"^  (?:(?:namespace_)?type = (?:shared|public)|(?:location|mail_driver) = virtual)",
    re.MULTILINE,
)


@dataclass
class Layout:
    """What Dovecot's configuration says about folders."""

    folders: dict[str, FolderRole] = field(default_factory=dict)
    """By the name that users see."""
    foreign_namespaces: list[str] = field(default_factory=list)
    """Those whose mail is shared, or is a view of other folders."""

    @property
    def roles(self) -> dict[str, FolderRole]:
        return {folder_key(levels_of(name)): role for name, role in self.folders.items()}


def parse_layout(configuration: str) -> Layout:
    layout = Layout()
    for_every_namespace = _NAMESPACE.sub("", configuration)  # Dovecot 2.4 allows that.
    for name, settings in _NAMESPACE.findall(configuration):
        prefix = "".join(_PREFIX.findall(settings))
        if _NOT_PERSONAL.search(settings):
            layout.foreign_namespaces.append(name)
            layout.folders |= {prefix: FolderRole.SHARED} if prefix else {}
            continue
        for _, mailbox, its_settings in _MAILBOX.findall(for_every_namespace + settings):
            for use in re.findall(r"\\\w+", its_settings.lower()):
                if use in SPECIAL_USES:
                    layout.folders[prefix + mailbox] = SPECIAL_USES[use]
    return layout


class Doveadm:
    def __init__(self, config_file: Path | None = None) -> None:
        program = shutil.which("doveadm")
        if program is None:
            raise UserError("doveadm is not on the PATH; run this on the Dovecot server")
        # doveadm obeys this variable, except when it is asked for its configuration.
        config = config_file or os.environ.get("CONFIG_FILE")
        self._command = [program, *(["-c", str(config)] if config else [])]

    def layout(self) -> Layout:
        result = self._run("config", "-f", "protocol=imap")
        if result.returncode:
            raise UserError(f"doveadm cannot read its configuration: {_last_line(result.stderr)}")
        return parse_layout(result.stdout.decode(errors="replace"))

    def find_mailboxes(self, mask: str, declared: Mapping[str, FolderRole]) -> list[Mailbox]:
        """One call lists all users' mail, since a call for each would take most of a run."""
        layout = self.layout()
        hidden = [f"-onamespace/{name}/disabled=yes" for name in layout.foreign_namespaces]
        result = self._run(*hidden, "-f", "tab", "fetch", "-u", mask, _LISTED_FIELDS, "all")
        mailboxes: dict[str, Mailbox] = {}
        for (user, name, guid), listed in _parse_listing(result.stdout).items():
            levels = levels_of(name)
            role = role_of(levels, {**layout.roles, **declared})
            fetch = functools.partial(self._fetch, user, name, guid)
            folder = MailboxFolder("/".join(levels), role, listed.copy, fetch)
            mailboxes.setdefault(user, Mailbox(user, "doveadm")).folders.append(folder)
        errors = dict(_USERS_ERROR.findall(result.stderr.decode(errors="replace")))
        if result.returncode and not (mailboxes and errors):
            raise UserError(f"doveadm cannot list the mail of {mask}: {_last_line(result.stderr)}")
        for user, error in errors.items():  # It exits with 0 after a home that it may not enter.
            fault = Fault("not listed by doveadm", f"{user}: {error}")
            mailboxes.setdefault(user, Mailbox(user, "doveadm")).faults.append(fault)
        if not mailboxes:
            raise UserError(f"doveadm finds no mail of a user who matches {mask}")
        return [mailboxes[user] for user in sorted(mailboxes)]

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        command = [*self._command, *arguments]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)

    def _fetch(
        self, user: str, name: str, guid: str, messages: Sequence[Listed]
    ) -> Iterator[Fetched | Fault]:
        """Many at a time. A message that fails ends the call, and the next starts after it."""
        waiting = {each.where: each for each in sorted(messages, key=lambda m: int(m.where))}
        failures = 0
        while waiting:
            uids = list(itertools.islice(waiting, _UIDS_PER_CALL))
            query = [
                "-u",
                user,
                "uid size.physical text",
                "mailbox-guid",
                guid,
                "uid",
                ",".join(uids),
            ]
            with self._streaming("-f", "pager", "fetch", *query) as (output, errors):
                for uid, raw in _records(output):
                    failures = 0
                    yield Fetched(waiting.pop(uid), f"{user}: {name}, UID {uid}", raw)
            lost = [uid for uid in uids if uid in waiting]
            if errors:
                failures += 1
                lost = lost[:1] if failures < _FAILURES_TO_GIVE_UP else list(waiting)
            for uid in lost:
                del waiting[uid]
                if errors:
                    yield Fault("not read by doveadm", f"{user}: {name}, UID {uid}: {errors[-1]}")

    @contextlib.contextmanager
    def _streaming(self, *arguments: str) -> Iterator[tuple[IO[bytes], list[str]]]:
        """The output, and a list that afterwards holds the error if there was one."""
        errors: list[str] = []
        with tempfile.TemporaryFile() as log:
            with subprocess.Popen(
                [*self._command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            ) as process:
                assert process.stdout
                try:
                    yield process.stdout, errors
                except _CutShort:
                    errors.append("the message is not of the size that Dovecot gives")
            log.seek(0)
            logged = _last_line(log.read())
            if process.returncode or "Error:" in logged:
                errors.append(logged or "doveadm was stopped")


class _CutShort(Exception):
    pass


def _records(output: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """doveadm's JSON replaces bytes that are not UTF-8, so messages are cut out by their size."""
    while head := b"".join(output.readline(100) for _ in range(3)):
        record = _RECORD_START.fullmatch(head)
        if record is None:
            raise _CutShort
        raw = output.read(int(record[2]))
        if len(raw) != int(record[2]) or output.read(2) not in (_BETWEEN_RECORDS, b""):
            raise _CutShort
        yield record[1].decode(), raw


def _parse_listing(table: bytes) -> dict[tuple[str, str, str], list[Listed]]:
    """By user, and by the folder's name and GUID."""
    folders: dict[tuple[str, str, str], list[Listed]] = defaultdict(list)
    width = len(_LISTED_FIELDS.split())

    @functools.cache
    def marks(flags: str) -> Mark:
        return imap_marks(flags.split())

    for line in table.decode(errors="replace").split("\n"):
        # With wildcards in the mask, doveadm puts a column of its own first.
        if len(cells := line.split("\t")[-width:]) == width and cells[3].isdigit():
            user, name, folder, uid, guid, received, flags = cells
            key = guid.partition(",")[0] or f"{folder}.{uid}"
            filed = (int(received) << 32) + int(uid)
            folders[user, name, folder].append(Listed(key, uid, marks(flags), filed))
    return folders


def _last_line(log: bytes) -> str:
    return log.decode(errors="replace").strip().rpartition("\n")[2]
