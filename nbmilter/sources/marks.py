"""What people and their mail programs have marked a stored message as."""

import enum
import re

from nbmilter.message.decoding import decode_header
from nbmilter.message.header import Header, message_header
from nbmilter.sources.files import StoredMessage
from nbmilter.sources.folders import FolderRole, role_of


class Mark(enum.Flag):
    NONE = 0
    READ = enum.auto()
    ANSWERED = enum.auto()
    DELETED = enum.auto()
    DRAFT = enum.auto()
    JUNK = enum.auto()
    NOT_JUNK = enum.auto()


_MAILDIR_INFO = re.compile(r"[:;!]2,([A-Za-z]*)$")  # Windows allows no colon in a name.
_IMAP_FLAGS = {
    "\\seen": Mark.READ,
    "\\answered": Mark.READ | Mark.ANSWERED,
    "\\deleted": Mark.DELETED,
    "\\draft": Mark.DRAFT,
    "junk": Mark.JUNK,
    "notjunk": Mark.NOT_JUNK,
    "nonjunk": Mark.NOT_JUNK,
}
MAILDIR_LETTERS = {"S": "\\Seen", "R": "\\Answered", "T": "\\Deleted", "D": "\\Draft"}
_MBOX_LETTERS = {"R": "\\Seen", "A": "\\Answered", "D": "\\Deleted", "T": "\\Draft"}
_BITS_BY_FIELD = {
    b"x-mozilla-status": {0x1: Mark.READ, 0x8: Mark.DELETED},
    b"x-mozilla-status2": {0x200000: Mark.DELETED},
    b"x-evolution": {0x2: Mark.DELETED, 0x4: Mark.DRAFT, 0x10: Mark.READ, 0x80: Mark.JUNK},
}
_HEXADECIMAL_BITS = re.compile(rb"\s*(?:\w{8}-)?([0-9a-fA-F]{4,8})\b")
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
_EMLX_BITS = {1: Mark.READ, 2: Mark.DELETED, 1 << 6: Mark.DRAFT, 1 << 24: Mark.JUNK}
_TAKEOUT_ROLES = {
    FolderRole.JUNK: Mark.JUNK,
    FolderRole.TRASH: Mark.DELETED,
    FolderRole.DRAFTS: Mark.DRAFT,
}


def imap_marks(flags: list[str]) -> Mark:
    marks = Mark.NONE
    for flag in flags:
        marks |= _IMAP_FLAGS.get(flag.lower().lstrip("$"), Mark.NONE)
    return marks


def maildir_letters(name: str) -> str:
    info = _MAILDIR_INFO.search(name)
    return info[1] if info else ""


def stored_marks(message: StoredMessage) -> Mark:
    """Header fields count only in an mbox: anywhere else the sender may have written them."""
    marks = imap_marks([MAILDIR_LETTERS.get(each, "") for each in maildir_letters(message.source)])
    if flags := _EMLX_FLAGS.search(message.properties):
        marks |= _from_bits(int(flags[1]), _EMLX_BITS)
    if message.in_mbox:
        header = message_header(message.raw)
        marks |= _takeout_marks(header) if is_from_takeout(message) else _mbox_marks(header)
    return marks


def is_from_takeout(message: StoredMessage) -> bool:
    """Google Takeout puts its own fields at the very top, where no sender's can be."""
    return message.in_mbox and message.raw.startswith((b"X-GM-THRID:", b"X-Gmail-Labels:"))


def _mbox_marks(header: Header) -> Mark:
    letters = (header.get(b"status") + header.get(b"x-status")).decode("latin-1").split()
    flags = [
        _MBOX_LETTERS.get(c, "") for word in letters if set(word) <= set("ROAFTD") for c in word
    ]
    marks = imap_marks(flags + header.get(b"x-keywords").decode("latin-1").split())
    for field, meanings in _BITS_BY_FIELD.items():
        if bits := _HEXADECIMAL_BITS.match(header.get(field)):
            marks |= _from_bits(int(bits[1], 16), meanings)
    return marks


def _takeout_marks(header: Header) -> Mark:
    labels = [label.strip() for label in decode_header(header.get(b"x-gmail-labels")).split(",")]
    marks = Mark.NONE if "Unread" in labels else Mark.READ
    for label in labels:
        marks |= _TAKEOUT_ROLES.get(role_of([label]), Mark.NONE)
    return marks


def _from_bits(bits: int, meanings: dict[int, Mark]) -> Mark:
    return Mark(sum(mark.value for bit, mark in meanings.items() if bits & bit))
