"""Find the users whose mailboxes match a path such as /var/vmail/%d/%n/Maildir."""

import glob
import re
from pathlib import Path

from nbmilter.errors import UserError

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


def find_users(pattern: str) -> list[tuple[str, Path]]:
    """Each user's name and mailbox. One that links make reachable under several names is one."""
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
