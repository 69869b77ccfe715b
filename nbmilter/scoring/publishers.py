"""The first newsletter from a publisher who is new to the site.

Its words are those of spam, and a site's ham has few like it, so this is the largest kind of false
positive. But a publisher writes at length, in its own name and from its own servers, which spam
seldom troubles to do all at once. A spammer can, so this is a sign, and it ends once the site knows
spam from that sender.
"""

import re
from collections.abc import Iterator

from nbmilter.message.addresses import domain_of, organisation
from nbmilter.scoring import history, taste
from nbmilter.scoring.case import Case, Finding, sign
from nbmilter.scoring.parameters import PARAMETERS

_NO_LETTER = re.compile(r"[\W_]+")


def publisher(case: Case) -> Iterator[Finding]:
    message, sender = case.message, case.sender
    document, party = message.document, sender.party
    if "@" in party or not party or sender.list_address or sender.proof == "failed":
        return
    shown = _NO_LETTER.sub("", f"{sender.name} {document.subject}".lower())
    servers = [organisation(domain_of(message.message_id.rstrip(">"))), *sender.route]
    marks = {
        "bears its name": _NO_LETTER.sub("", party.partition(".")[0]) in shown,
        "comes from its servers": party in servers,
        "links to itself": party in document.links,
        "offers to unsubscribe": taste.is_newsletter(sender, document),
        "is long": len(document.text) > PARAMETERS.publishers_characters,
        "has many links": len(document.links.split()) > PARAMETERS.publishers_links,
    }
    found = [mark for mark, holds in marks.items() if holds]
    beyond_usual = len(found) - PARAMETERS.marks_of_any_mail
    if beyond_usual > 0 and not history.lessons_from(case.facts, party, sender)[1]:
        sentence = f"{party} writes like a publisher: it {', '.join(found)}"
        yield sign("publisher", sentence, PARAMETERS.publishers_mark * beyond_usual)
