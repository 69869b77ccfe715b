"""Made-up mail whose two classes any classifier can tell apart."""

import random

from tests.support.requirements import need_server

SPAM_WORDS = "winner casino pills bonus lottery cheap jackpot viagra prize unsubscribe crypto loan"
HAM_WORDS = "meeting agenda patch review minutes lunch release schedule budget draft garden choir"
_COMMON_WORDS = "the a for with today please this your from about new and"


def make_message(number, is_spam, body=None):
    """CRLF bytes, the same for the same arguments, with Message-ID <LABEL-NUMBER@example.net>."""
    label = "spam" if is_spam else "ham"
    pick = random.Random(f"{label}{number}")
    words = f"{SPAM_WORDS if is_spam else HAM_WORDS} {_COMMON_WORDS}".split()
    if body is None:
        body = "\r\n".join(" ".join(pick.choices(words, k=10)) for _ in range(4))
    return (
        f"From: sender{pick.randrange(50)}@{label}.example.net\r\n"
        "To: user@example.org\r\n"
        f"Subject: {' '.join(pick.choices(words, k=4))}\r\n"
        f"Date: Mon, 5 Jan 2026 {number // 3600 % 24:02}:{number // 60 % 60:02}:{number % 60:02}"
        " +0000\r\n"
        f"Message-ID: <{label}-{number}@example.net>\r\n"
        f"\r\n{body}\r\n"
    ).encode()


def write_messages(folder, numbers, is_spam):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (folder / f"{number:06}.eml").write_bytes(make_message(number, is_spam))
    return folder


def train(daemon, count=60):
    """For a daemon that will be started, so that a run without servers does not teach in vain."""
    need_server()
    return taught(daemon, count)


def taught(daemon, count):
    """Teach enough of both classes to replace the starter. Use numbers from 1000 as new mail."""
    spam = write_messages(daemon.folder / "spam", range(count), is_spam=True)
    ham = write_messages(daemon.folder / "ham", range(count), is_spam=False)
    daemon.run("learn", "--spam", spam, "--ham", ham)
    if daemon.running:
        daemon.wait_for_model()
    return daemon
