"""Made-up mail for `make run`: enough to teach a model, and some to send through it."""

import random
from collections.abc import Iterator
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import NamedTuple

USERS = ("sales@example.org", "office@example.org", "support@example.org")


class Kind(NamedTuple):
    senders: tuple[str, ...]
    subjects: tuple[str, ...]
    sentences: tuple[str, ...]


WORK = Kind(
    ("Workshop <workshop@supplier.example>", "Accounts <accounts@customer.example>"),
    ("Minutes of the meeting", "Re: delivery date", "Draft for your comments", "Lunch on Friday?"),
    (
        "Thanks for the notes from yesterday's meeting.",
        "I have moved the review to Thursday at ten.",
        "The second draft is in the shared folder, with my comments on page four.",
        "Could you check the figures before we send them to the customer?",
        "The delivery should reach your warehouse on Monday morning.",
        "We agreed to keep the old schedule until the end of the quarter.",
        "Let me know which day suits you, and I will book the room.",
    ),
)
GERMAN = Kind(
    ("Einkauf <einkauf@kunde.example>", "Buchhaltung <buchhaltung@lieferant.example>"),
    ("Rückfrage zum Angebot", "Termin nächste Woche", "Protokoll der Besprechung"),
    (
        "Vielen Dank für die schnelle Rückmeldung.",
        "Können wir den Termin auf Donnerstag verschieben?",
        "Die Lieferung ist heute vollständig angekommen.",
        "Das Protokoll liegt im gemeinsamen Ordner.",
        "Bitte prüfen Sie die Stückzahlen auf der zweiten Seite.",
    ),
)
CHINESE = Kind(
    ("采购部 <buy@factory.example>",),
    ("下周的会议安排", "关于交货日期"),
    (
        "谢谢你发来的会议记录。",
        "我们把评审改到了星期四上午。",
        "样品已经收到。",
        "请确认第二页的数量。",
    ),
)
PRIZES = Kind(
    ("Prize Desk <win@lucky-draw.example>", "Claims <claim@big-prizes.example>"),
    ("You have WON a cash prize!!!", "Final notice: claim your reward", "Congratulations, winner"),
    (
        "Congratulations, you have been selected to receive one million in cash!",
        "Claim your prize now at http://lucky-draw.example/claim before it expires.",
        "This exclusive offer is free and guaranteed, so act today.",
        "Send your bank details and a small release fee to our agent.",
        "Do not miss this once in a lifetime chance.",
    ),
)
PHISHING = Kind(
    ("Parcel Service <notice@parcel-fees.example>", "Security <alert@mail-verify.example>"),
    ("Your parcel is on hold", "Urgent: verify your account", "Your mailbox will be suspended"),
    (
        "Your account will be suspended within 24 hours.",
        "Verify your password immediately at http://mail-verify.example/login.",
        "Your parcel is on hold because of an unpaid fee.",
        "Click http://parcel-fees.example/pay to confirm your card number.",
        "Failure to respond will result in permanent loss of access.",
    ),
)
PILLS = Kind(
    ("Аптека <sale@cheap-pills.example>",),
    ("Скидки до 90% только сегодня", "Дешёвые таблетки без рецепта"),
    (
        "Только сегодня огромные скидки на все таблетки!",
        "Закажите прямо сейчас на http://cheap-pills.example/sale.",
        "Без рецепта, бесплатная доставка, гарантия результата.",
        "Спешите, количество ограничено!",
    ),
)
HAM, SPAM = (WORK, WORK, GERMAN, CHINESE), (PRIZES, PHISHING, PILLS)


def letters(kinds: tuple[Kind, ...], count: int, chance: random.Random) -> Iterator[EmailMessage]:
    for _ in range(count):
        kind = chance.choice(kinds)
        yield _letter(kind.senders, kind.subjects, chance.sample(kind.sentences, 3), chance)


def doubtful_letters(count: int, chance: random.Random) -> Iterator[EmailMessage]:
    """Each mixes the wording of work with that of spam, and so is worth a review."""
    for number in range(count):
        spam = chance.choice((PRIZES, PHISHING))
        sentences = chance.sample(WORK.sentences, 1) + chance.sample(spam.sentences, 2)
        senders = (f"Customer care <care@shop{number}.example>",)
        yield _letter(senders, ("About your order", "A note on your account"), sentences, chance)


def _letter(
    senders: tuple[str, ...], subjects: tuple[str, ...], sentences: list[str], chance: random.Random
) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"] = chance.choice(senders), chance.choice(USERS)
    message["Subject"], message["Date"] = chance.choice(subjects), formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=message["From"].addresses[0].domain)
    message.set_content(" ".join(sentences), cte="quoted-printable")
    return message
