"""Which display names are a person's."""

import re

from nbmilter.message.document import Sender
from nbmilter.reading.disguise import unmask

_WORD = re.compile(r"[^\W\d_]{2,}")
_WORDS_OF_ROLES = """
    abuse account accounting accounts admin administration administrator alert alerts assistance
    atención atendimento billing board booking bookings buchhaltung care careers center centre
    client cliente clientes clients communications contact customer daemon delivery department
    dept desk editor editorial enquiries equipe equipo events facilities finance group help
    helpdesk hostmaster hr info information inquiries invoices it jobs klantenservice
    kundendienst kundenservice legal mail mailer management manager marketing media membership
    news newsletter noreply notification notifications office operations orders payable payments
    payroll postmaster press purchasing receivable reception recruiting recruitment relations
    reply reservations resources returns root sales secretary security sekretariat service
    services servicio servizio shipping shop soporte staff store success support system systems
    team vertrieb webmaster équipe 客户服务 客服 客服中心 技术支持
"""
_ROLES = frozenset(_WORDS_OF_ROLES.split())


def personal_name(sender: Sender) -> str:
    """One spelling for "Dana Reyes" and "REYES, Dana". Empty if many could go by it.

    That is a first name alone, or a role such as "Customer Service".
    """
    name = sender.name if sender.name.isascii() else unmask(sender.name).text
    words = _WORD.findall(name.casefold())
    is_full = len(words) > 1 or any(word >= "\u2e80" for word in words)  # CJK has no spaces.
    return " ".join(sorted(words)) if is_full and _ROLES.isdisjoint(words) else ""


def own_name(sender: Sender) -> str:
    """As `personal_name`, and empty too for a role's mailbox, whatever it calls itself."""
    return "" if sender.address.partition("@")[0] in _ROLES else personal_name(sender)
