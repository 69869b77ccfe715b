"""Made-up mail from named senders, as it looks after the site's verifiers."""

import itertools

from tests.support.mail import make_message

OUR_ID = "mx.example.org"
AUTHENTICATION = {"trusted": [OUR_ID], "own_domains": ["example.org"]}
_numbers = itertools.count(20_000)


def letter(author, dmarc=None, *, is_spammy=False, results=None, footer="", **fields):
    """A new message each time. `reply_to="x"` makes the field Reply-To."""
    number = next(_numbers)
    header, body = make_message(number, is_spammy).decode().split("\r\n\r\n")
    made = dict(line.split(": ", 1) for line in header.split("\r\n"))
    domain = author.rpartition("@")[2].rstrip(">")
    results = results or (dmarc and f"dmarc={dmarc} (p=reject dis=none) header.from={domain}")
    lines = {"Authentication-Results": f"{OUR_ID}; {results}"} if results else {}
    lines |= made | {"From": author, "Message-ID": f"<{number}@{domain}>"}
    for name, value in fields.items():
        lines[name.title().replace("_", "-").replace("Message-Id", "Message-ID")] = value
    written = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
    return f"{written}\r\n{body}{footer}\r\n".encode()


def through(name):
    """The fields that a discussion list adds."""
    return {"list_id": f"<{name}.lists.example>", "list_post": f"<mailto:{name}@lists.example>"}


def from_host(address, name="unknown"):
    """The field that our Postfix adds."""
    return {"received": f"from mail ({name} [{address}])\r\n\tby {OUR_ID} (Postfix) with ESMTP"}
