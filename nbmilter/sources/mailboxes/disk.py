"""Mailboxes read straight from disk: Maildirs in either layout, and mbox files.

Links inside a mailbox are never followed. They lead to shared mail, or to a file of another user.
"""

import functools
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import xxhash

from nbmilter.errors import UserError
from nbmilter.message.header import message_header
from nbmilter.reading.reader import arrival_time
from nbmilter.sources import files
from nbmilter.sources.files import Unreadable
from nbmilter.sources.folders import FolderRole, levels_of, name_on_disk, role_of
from nbmilter.sources.mailboxes import Fault, Fetched, Listed, Mailbox, MailboxFolder
from nbmilter.sources.marks import MAILDIR_LETTERS, Mark, imap_marks, maildir_letters, stored_marks
from nbmilter.store.files import file_state

_MAILDIR_PARTS = ("cur", "new", "tmp")
_UNIQUE_NAME = re.compile(r"(\d{0,10})[^:;!,]*")

_VARIABLE = re.compile(r"(%\{[^}]*\}|%[-\d.]*[A-Z]*[a-z%]?|\*|\?)")
_PARTS_OF_A_NAME = {
    **dict.fromkeys(("%u", "%lu", "%{user}", "%{user|lower}"), "user"),
    **dict.fromkeys(
        ("%n", "%ln", "%{username}", "%{user|username}", "%{user|username|lower}"), "name"
    ),
    **dict.fromkeys(("%d", "%ld", "%{domain}", "%{user|domain}", "%{user|domain|lower}"), "domain"),
}
_HASHED = re.compile(r"%[-\d.]+[A-Z]*[und]")
_MAIL_LOCATION = re.compile(r"(?:(?:maildir|mbox|[ms]?dbox):)?(.*?)(?::[A-Z][-A-Z0-9_]*(?:=.*)?)*")


def find_mailboxes(pattern: str, declared: Mapping[str, FolderRole]) -> Iterator[Mailbox]:
    for user, root in find_users(pattern):
        mailbox = Mailbox(user, str(root))
        if root.is_file():
            mailbox.folders.append(_mbox("INBOX", role_of(["INBOX"], declared), root))
        else:
            is_home = os.path.isdir(root / "Maildir")  # noqa: PTH112 - Path's raises if denied.
            _walk(mailbox, root / "Maildir" if is_home else root, [], declared, in_maildir=False)
        yield mailbox


def _walk(
    mailbox: Mailbox,
    path: Path,
    levels: list[str],
    declared: Mapping[str, FolderRole],
    in_maildir: bool,
) -> None:
    try:
        with os.scandir(path) as found:
            entries = {entry.name: entry for entry in found}
    except OSError as error:
        mailbox.faults.append(_fault(error, path))
        return
    if "dbox-Mails" in entries or (not levels and {"mailboxes", "storage"} <= entries.keys()):
        mailbox.faults.append(Fault(files.DBOX, str(path)))
        return
    if is_maildir := any(_is_folder(entries.get(part)) for part in ("cur", "new")):
        is_shared = bool(levels) and "dovecot-shared" in entries
        role = FolderRole.SHARED if is_shared else role_of(levels or ["INBOX"], declared)
        listing = functools.partial(_list_maildir, path)
        mailbox.folders.append(
            MailboxFolder("/".join(levels) or "INBOX", role, listing, _fetch_files)
        )
    for name, entry in sorted(entries.items()):
        if is_maildir and name in _MAILDIR_PARTS:
            continue
        below = levels_of("/".join([*levels, name_on_disk(name)]))
        # Beside Maildirs, and in hidden folders, other files are the server's own.
        only_maildirs = in_maildir or is_maildir or name.startswith(".")
        if _is_folder(entry):
            _walk(mailbox, Path(entry), below, declared, only_maildirs)
        elif only_maildirs or files.BOOKKEEPING.fullmatch(name):
            continue
        elif entry.is_file(follow_symlinks=False):
            mailbox.folders.append(_mbox("/".join(below), role_of(below, declared), Path(entry)))


def _is_folder(entry: os.DirEntry[str] | None) -> bool:
    return entry is not None and entry.is_dir(follow_symlinks=False)


def _fault(error: OSError | Unreadable, path: Path | str) -> Fault:
    reason = error.reason if isinstance(error, Unreadable) else f"unreadable: {error.strerror}"
    return Fault(reason, str(path))


def _list_maildir(path: Path) -> list[Listed] | Fault:
    """From the files' names alone, which is what makes a nightly run quick."""
    try:
        flags = MAILDIR_LETTERS | _keywords(path / "dovecot-keywords")
        found: list[os.DirEntry[str]] = []
        for box in (path / "new", path / "cur"):
            if box.is_dir() and not box.is_symlink():
                with os.scandir(box) as entries:
                    found += [each for each in entries if each.is_file(follow_symlinks=False)]
    except OSError as error:
        return _fault(error, path)

    @functools.cache
    def marks(letters: str) -> Mark:
        return imap_marks([flags.get(letter, "") for letter in letters])

    return [
        Listed(unique[0], file.path, marks(maildir_letters(file.name)), int(unique[1] or 0))
        for file in found
        if not file.name.startswith(".") and (unique := _UNIQUE_NAME.match(file.name))
    ]


def _keywords(path: Path) -> dict[str, str]:
    """Dovecot numbers a folder's keywords in this file, and writes 0 as `a` in a file's name."""
    lines = path.read_text("latin-1") if path.is_file() else ""
    numbered = re.findall(r"^(\d\d?) (\S+)", lines, re.MULTILINE)
    return {chr(ord("a") + int(number)): keyword for number, keyword in numbered}


def _fetch_files(messages: Sequence[Listed]) -> Iterator[Fetched | Fault]:
    for message in messages:
        try:
            yield Fetched(message, message.where, files.read_one(message.where).raw)
        except FileNotFoundError:
            continue
        except (OSError, Unreadable) as error:
            yield _fault(error, message.where)


def _mbox(name: str, role: FolderRole, path: Path) -> MailboxFolder:
    listing, fetch = functools.partial(_list_mbox, path), functools.partial(_fetch_mbox, path)
    return MailboxFolder(name, role, listing, fetch, state=str(file_state(path)))


def _list_mbox(path: Path) -> list[Listed] | Fault:
    listed = []
    try:
        for each in files.read_file(str(path)):
            if not each.in_mbox and (reason := files.why_not_mail(each.raw)):
                return Fault(reason, str(path))
            filed = int(arrival_time(each.raw) or 0)
            listed.append(Listed(_mbox_key(each.raw), each.source, stored_marks(each), filed))
    except (OSError, Unreadable) as error:
        return _fault(error, path)
    return listed


def _fetch_mbox(path: Path, messages: Sequence[Listed]) -> Iterator[Fetched | Fault]:
    """By key and not by position, since the file may have been rewritten since the listing."""
    wanted = {message.key: message for message in messages}
    try:
        for each in files.read_file(str(path)):
            if message := wanted.pop(_mbox_key(each.raw), None):
                yield Fetched(message, each.source, each.raw)
    except (OSError, Unreadable) as error:
        yield _fault(error, path)


def _mbox_key(raw: bytes) -> str:
    """An mbox keeps its flags in the header, so most of that is left out."""
    header = message_header(raw)
    fields = [header.get(name) for name in (b"message-id", b"date", b"from", b"subject")]
    return xxhash.xxh3_64_hexdigest(b"\n".join([*fields, raw[header.body_start :].rstrip()]))


def find_users(pattern: str) -> list[tuple[str, Path]]:
    """Each user's name and mailbox, for a path such as /var/vmail/%d/%n/Maildir.

    A mailbox that links make reachable under several names is one.
    """
    wildcards, expression = _translate(pattern)
    found: dict[Path, tuple[str, Path]] = {}
    paths = [Path(path) for path in sorted(glob.glob(wildcards))]  # noqa: PTH207
    for path in sorted(paths, key=_links_in):
        if match := expression.fullmatch(str(path)):
            parts = match.groupdict()
            user = parts.get("user") or parts["name"]
            if "domain" in parts and "@" not in user:
                user += f"@{parts['domain']}"
            found.setdefault(path.resolve(), (user, path))
    if not found:
        raise UserError(f"nothing matches {wildcards}; check the path, and who may read it")
    return sorted(found.values())


def _links_in(path: Path) -> int:
    return sum(each.is_symlink() for each in (path, *path.parents))


def _translate(pattern: str) -> tuple[str, re.Pattern[str]]:
    """A glob, and an expression that takes the user's name out of what the glob finds."""
    location = _MAIL_LOCATION.fullmatch(pattern)
    pieces = _VARIABLE.split(location[1] if location else pattern)
    root = "" if pieces[0].startswith("/") else f"{Path.cwd()}/"
    pieces[0] = re.sub(r"/(?:\.?/)+", "/", root + pieces[0])
    pieces[-1] = pieces[-1].rstrip("/")
    wildcards, expression, named = "", "", set()
    for number, piece in enumerate(pieces):
        part = _PARTS_OF_A_NAME.get(piece.replace(" ", "").replace("L", "l"))
        if number % 2 == 0 or piece == "%%":
            text = re.sub("//+", "/", piece.replace("%%", "%"))
            wildcards, expression = wildcards + glob.escape(text), expression + re.escape(text)
        elif part:
            wildcards += "*"
            expression += f"(?P={part})" if part in named else f"(?P<{part}>[^/]+)"
            named.add(part)
        elif piece in "*?" or _HASHED.fullmatch(piece):
            wildcards, expression = wildcards + ("?" if piece == "?" else "*"), expression + "[^/]*"
        else:
            raise UserError(f"{pattern}: cannot use {piece}; write the path out with %u, %n and %d")
    if not named & {"user", "name"}:
        raise UserError(
            f"{pattern} needs %u or %n where the user's name is, as in /home/%u/Maildir"
        )
    return wildcards, re.compile(expression)
