"""Edits of main.cf and master.cf, which Postfix's own postconf must read as we do."""

import pytest

from nbmilter.setup.postconf import copies_of
from tests.support.requirements import need_program

PATTERNS = "regexp:{ {/^a{2}  b/ REJECT no, thanks} }"
SMTP = "smtp inet n - n - - smtpd"


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("biff=no", {"relayhost": "a"}, "biff=no\nrelayhost = a\n"),
        ("biff=no\r\nbiff = no\r\n", {"biff": "yes"}, "biff=no\r\nbiff = yes\r\n"),
        ("biff=no\n# why\nbiff = no\n", {"biff": None}, "# why\n"),
        (
            "mydestination = a,\n# b,\n\n\tc\nbiff=no\n",
            {"mydestination": "d"},
            "# b,\nmydestination = d\nbiff=no\n",
        ),
        (
            f"{SMTP} -v\n#  -o biff=no\n",
            {"smtp/inet/header_checks": PATTERNS},
            f"{SMTP} -v\n    -o {{ header_checks = {PATTERNS} }}\n#  -o biff=no\n",
        ),
        (
            f"{SMTP} -obiff=no -o {{ header_checks = {PATTERNS} }}\n",
            {"smtp/inet/biff": "yes"},
            f"{SMTP} -o biff=yes -o {{ header_checks = {PATTERNS} }}\n",
        ),
        (
            f"{SMTP}\n  -o biff=no -o relayhost=a\n  -o myorigin=b\n",
            {"smtp/inet/biff": None, "smtp/inet/myorigin": None},
            f"{SMTP}\n   -o relayhost=a\n",
        ),
        (
            "",
            {"a/unix/biff": "no", "a/unix": "a unix - - n - 3 lmtp flags=O"},
            "a unix - - n - 3 lmtp\n    -o biff=no\n    flags=O\n",
        ),
        (
            f"a unix - n n - - pipe\n  user=a argv=/bin/a -o b=c\n{SMTP}\n  -o biff=no\n# end\n",
            {"smtp/inet": None, "smtp/inet/biff": None, "a/unix/b": None},
            "a unix - n n - - pipe\n  user=a argv=/bin/a -o b=c\n# end\n",
        ),
    ],
)
def test_only_what_is_edited_changes(before, changes, after):
    need_program("postconf")
    name = "master.cf" if "/" in "".join(changes) else "main.cf"
    with copies_of({name: before}) as copies:
        copies.change(changes)
        assert copies.text(name) == after
        assert {key: copies.written.get(key) for key in changes} == changes
        copies.check_understood()
