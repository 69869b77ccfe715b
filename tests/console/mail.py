"""Mail for the console's tests."""

import itertools
from email.message import EmailMessage
from email.policy import SMTP

from tests.support.letters import letter
from tests.support.mail import SPAM_WORDS

MARKUP = "<img/src=x/onerror=alert(1)><script>alert(1)</script>'><b/id=planted>{{7*7}}"
_numbers = itertools.count()


def stranger():
    return f"someone@stranger{next(_numbers)}.example"


def spam(**fields):
    return letter(stranger(), is_spammy=True, **fields)


def ham(**fields):
    return letter(stranger(), **fields)


def forgery():
    return letter("boss@example.org", "fail", is_spammy=True)


def hostile(attachment=f"{MARKUP}\u202etxt.scr"):
    """Spam with markup in every field that a page shows, and with scripts that run both ways."""
    message = EmailMessage(SMTP.clone(max_line_length=998))
    message["From"] = f'"{MARKUP} שלום" <"<b/id=planted>"@stranger{next(_numbers)}.example>'
    message["Subject"] = f"{MARKUP} مرحبا بالعالم 你好 {'long' * 60}"
    message["Message-ID"] = f"<'{{{{7*7}}}}{next(_numbers)}@stranger.example>"
    message["List-Id"] = f"<{MARKUP}>"
    message.set_content(
        f"<p>{SPAM_WORDS * 5} &lt;b id=planted&gt; &lt;script&gt;alert(1)&lt;/script&gt;"
        '<a href="http://pаypal.example/">https://bank.example</a><b id=planted>x</b>'
        '<img src="http://tracker.example/x.png"><script>alert(1)</script>',
        subtype="html",
    )
    message.add_attachment(b"MZ", "application", "octet-stream", filename=attachment)
    return bytes(message)
