"""A header of millions of lines is searched another way, which must give the same results."""

import random
import re

import pytest

from nbmilter.message import editing, huge_header
from nbmilter.message.header import Header

HEADER_END = re.compile(rb"\n(?![ \t]|[!-9;-~]{1,200}[ \t]{0,20}:)")
FIELDS = [b"a:\n", b" fold\r\n", b"\t\n", b"B : c\r\n", b"n" * 200 + b" " * 20 + b":\n"]
OTHER_LINES = [b"\n", b"\r\n", b":\n", b"a b:\n", b"\xe9:\n", b"a", b"a\n:\n", b"\x7f:\n"]
EDITED = [b"X-SPAM: 1\n", b"x-spam-a\n :\r\n", b"X-Spammer: 1\n", b"Subject: a\n", b"subjects:\n"]


def messages(lines):
    choose = random.Random(0)
    return [b"".join(choose.choices(lines, k=choose.randrange(25))) for _ in range(500)]


@pytest.fixture(params=[1, 7, 300])
def shrink(request, monkeypatch):
    """Call it to make nearly every header count as large, and cross many windows."""

    def apply():
        monkeypatch.setattr(huge_header, "LARGE", 0)
        monkeypatch.setattr(huge_header, "_WINDOW", request.param * 8)

    return apply


def test_fields_end_where_the_pattern_says(shrink):
    shrink()
    for raw in messages(FIELDS * 20 + OTHER_LINES):
        for end in (len(raw), len(raw) // 2):
            found = HEADER_END.search(raw, 0, end)
            assert huge_header.end_of_fields(raw, 0, end) == (found.end() if found else end)


def test_a_name_and_its_blanks_have_their_limits():
    for letters in range(1, 204):
        for blanks in (0, 1, 3, 7, 8, 12, 13, 19, 20, 21):
            raw = b"a:\n" + b"n" * letters + b" " * blanks + b":\n"
            is_field = letters <= 200 and blanks <= 20
            assert huge_header.end_of_fields(raw, 0, len(raw)) == (len(raw) if is_field else 3)


@pytest.mark.parametrize(
    "size", [huge_header.LARGE - 1, huge_header.LARGE + 1, 2 * huge_header.LARGE - 2, 10**6]
)
def test_the_body_follows_a_large_header(size):
    raw = b"a:".ljust(size - 1) + b"\nLast: field\n\nbody"
    header = Header(raw, 0)
    assert (header.get(b"last"), raw[header.body_start :]) == (b" field", b"body")


def test_a_large_header_is_edited_like_a_small_one(shrink):
    def edited():
        return [
            editing.replace_verdict(raw, [("X-Spam-Flag", "YES")], "[SPAM]")
            for raw in messages((FIELDS + EDITED) * 5 + OTHER_LINES)
        ]

    expected = edited()
    shrink()
    assert edited() == expected
