"""The small site at which the manual's examples are run. It is the same every time."""

import random
import shutil
import sys
from email.message import EmailMessage
from email.policy import SMTP

from nbmilter.config.loader import load_config
from nbmilter.operations import messages
from nbmilter.store.message_log import Query
from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.milter import MilterClient
from tests.support.requirements import PROJECT

sys.path.append(str(PROJECT / "scripts"))
import sample_mail

ANN, BOB, SALES = "ann@example.org", "bob@example.org", "sales@example.org"
SETTINGS = {
    "thresholds": {"quarantine": 0.99},
    "lookback": {"text": "doubtful"},
    "authentication": {"own_domains": ["example.org"]},
    "policy": {"skip_authenticated": True},
    "outbound": {"protect": "stop"},
}
INVOICE = (
    "billing@shop.example",
    "Your invoice for March",
    "Your account is on hold because of an unpaid fee.\n"
    "Failure to respond within 24 hours will result in loss of access.",
)
NEWSLETTER = (
    "news@garden.example",
    "Our spring offer",
    "This exclusive offer is free until Monday morning, so act today.",
)
PARCEL = "The delivery should reach you on Monday. Check the day at http://parcel{}.top/"


def _as_sent(message, number):
    del message["Message-ID"], message["Date"]
    message["Message-ID"] = f"<{number}@{message['From'].addresses[0].domain}>"
    return message.as_bytes(policy=SMTP)


def _letter(sender, subject, text):
    message = EmailMessage()
    message["From"], message["Subject"] = sender, subject
    message.set_content(text)
    return message


def _arrivals(chance):
    """Each message with its recipient, and the login that sent it."""
    yield _letter(*INVOICE), ANN, None
    yield _letter(*NEWSLETTER), BOB, None
    for number, user in enumerate([ANN, BOB, BOB]):
        subject = f"Parcel {4711 + number}: delivery date"
        yield _letter(f"post@parcel{number}.top", subject, PARCEL.format(number)), user, None
    for message in sample_mail.letters(sample_mail.HAM, 12, chance):
        yield message, chance.choice([ANN, BOB]), None
    for number, message in enumerate(sample_mail.letters((sample_mail.PRIZES,), 7, chance)):
        message.replace_header("From", SALES)
        yield message, f"someone{number}@elsewhere.example", SALES


def copy_of(scene, folder):
    shutil.copytree(scene / "state", folder / "state")
    console = {"listen": f"127.0.0.1:{free_port()}", "url": "https://spam.example.org"}
    return Daemon(folder, console=console, **SETTINGS)


def set_the_scene(folder):
    daemon, chance = Daemon(folder, **SETTINGS), random.Random(0)
    for label, kinds in (("spam", sample_mail.SPAM), ("ham", sample_mail.HAM)):
        (folder / label).mkdir()
        for number, message in enumerate(sample_mail.letters(kinds, 150, chance)):
            (folder / label / str(number)).write_bytes(_as_sent(message, f"{label}{number}"))
    daemon.run("learn", "--spam", folder / "spam", "--ham", folder / "ham")
    config, number = load_config(daemon.config_path), 0
    with daemon, MilterClient(daemon.ports["milter"]) as postfix:
        for number, (message, to, login) in enumerate(_arrivals(chance), 1):
            raw, sender = _as_sent(message, number), message["From"].addresses[0].addr_spec
            postfix.send(raw, f"<{sender}>", [f"<{to}>"], login=login, queue_id=f"4C1D{number:04X}")
        wait_until(lambda: list(messages.search(config, Query(sender=SALES))), "the records")
    for number, message in enumerate(sample_mail.letters(sample_mail.HAM, 3, chance)):
        mistake = _as_sent(message, f"misfiled{number}")
        daemon.run("learn", "--user", BOB, "--spam", "-", stdin=mistake)
