"""What spam filters leave on a stored message: their verdicts and subject tags."""

import enum
import re

from nbmilter.message.decoding import decode_header
from nbmilter.message.header import message_header


class Tag(enum.Enum):
    NONE = enum.auto()
    OUR_HAM = enum.auto()
    """nbmilter saw the message and did not tag it, and nor did another filter."""
    OUR_SPAM = enum.auto()
    OTHER_SPAM = enum.auto()


NOTICE_FIELD = "X-Nbmilter-Notice"

_OUR_STATUS = re.compile(rb"\s*(Yes|No),\s+score=\S+\s+required=\S+\s+probability=\S+\s+verdict=")
_SPAM_FIELD = re.compile(
    rb"""^x-(?:
        # SpamAssassin, amavis, rspamd, MailScanner, DSPAM, and appliances that copy their names.
        (?:[\w-]*-)?(?:d?spam(?:-?(?:flag|status|check|result))?|bogosity|crm114-status)
            :\s*(?:yes|true|spam)\b
        | r?spamd?-action:\s*(?:add.header|rewrite.subject|reject|quarantine)
        | spamd-result:\s*default:\s*true
        | spam-prev-subject:
        # Proxmox and Exchange give only a level.
        | (?:spam-level:\s*spam\ detection\ results|ms-exchange-organization-scl):\s*(?:[5-9]|\d\d)
    )""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
# `[SPAM]`, `***SPAM***`, `{Spam?}`, `[Possible Spam 7.1]` and `SPAM:`, but no `[spam-talk]` list.
_SUBJECT_TAG = r"""\s*(?:
    [\[({<*+\#]{1,9}\ ?(?i:(?:(?:possibl[ey]|probabl[ey]|suspected|likely)\ )?
        (?:spam(?:.?verdacht)?|junk|спам))[\d\ .,:=/?!()-]{0,20}[\])}>*+\#]{1,9}
    | SPAM:
)\s*"""
_TAG_AS_WRITTEN = re.compile(_SUBJECT_TAG, re.VERBOSE)
_TAG_IN_ANY_CASE = re.compile(_SUBJECT_TAG, re.VERBOSE | re.IGNORECASE)


def tag_of(raw: bytes) -> Tag:
    header = message_header(raw)
    ours = _OUR_STATUS.match(header.get(b"x-spam-status"))
    # Exim writes the fields itself, and copies our report.
    if (ours and ours[1] == b"Yes") or b"NBMILTER_SPAM" in header.get(b"x-spam-report"):
        return Tag.OUR_SPAM
    subject = decode_header(header.get(b"subject"))
    if _SPAM_FIELD.search(header.block) or _TAG_AS_WRITTEN.match(subject):
        return Tag.OTHER_SPAM
    return Tag.OUR_HAM if ours else Tag.NONE


def is_our_notice(raw: bytes) -> bool:
    """Anyone can write the field, but the filter replaces a status that a sender wrote."""
    header = message_header(raw)
    is_marked = bool(header.get(NOTICE_FIELD.lower().encode()))
    return is_marked and b"rule=released" in header.get(b"x-spam-status")


def without_filter_tags(subject: str) -> str:
    """A model that learned these from an earlier filter's Junk would miss spam that has none."""
    while tag := _TAG_IN_ANY_CASE.match(subject):
        subject = subject[tag.end() :]
    return subject
