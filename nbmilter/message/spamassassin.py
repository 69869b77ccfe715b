"""Take a message out of the report that SpamAssassin wraps spam in (`report_safe` 1 or 2).

The Junk folders of a site that ran it are full of these, and a model would learn the report.
This is for stored mail only: live mail is scored as it comes, since anyone can forge a wrapper.
"""

import re

from nbmilter.message.header import Header, message_header

_LONGEST_REPORT = 2**20
_ORIGINAL_PART = re.compile(
    rb"\n--([^\r\n]{1,200})\r?\n(?=Content-Type: [\w/]{1,20}; x-spam-type=original)"
)


def unwrap_report(raw: bytes) -> bytes:
    """The original message, or `raw` itself if it is no such report."""
    if raw.find(b"x-spam-type=original", 0, _LONGEST_REPORT) < 0:
        return raw
    header = message_header(raw)
    part = _ORIGINAL_PART.search(raw, header.body_start, _LONGEST_REPORT)
    # A report that someone forwarded has a boundary other than the top one, and stays as it is.
    if not part or b'boundary="%b"' % part[1] not in header.get(b"content-type"):
        return raw
    start = Header(raw, part.end()).body_start
    end = raw.rfind(b"\n--%b--" % part[1], start)
    return raw[start:end].removesuffix(b"\r") if end > 0 else raw[start:]
