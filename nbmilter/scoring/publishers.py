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


def publisher(case: Case) -> Iterator[Finding]:
    message, sender = case.message, case.sender
    document, party = message.document, sender.party
    if "@" in party or not party or sender.list_address or sender.proof == "failed":
        return
    if len(document.text) < PARAMETERS.publishers_characters:
        return
    servers = [organisation(domain_of(message.message_id.rstrip(">"))), *sender.route]
    marks = {
        "bears its name": _is_named(party, f"{sender.name} {document.subject}"),
        "names itself in the text": _is_named(party, document.text),
        "comes from its servers": party in servers,
        "offers to unsubscribe": taste.is_newsletter(sender, document),
        "has many links": len(document.links.split()) > PARAMETERS.publishers_links,
    }
    found = [mark for mark, holds in marks.items() if holds]
    if len(found) > 1 and _has_clean_record(case):
        sentence = f"{party} writes like a publisher: it {', '.join(found)}"
        yield sign("publisher", sentence, PARAMETERS.publishers_mark * (len(found) - 1))


def _is_named(party: str, text: str) -> bool:
    """As "Daily Planet" names `dailyplanet.example`: in whole words, and not in an address."""
    name, text = party.partition(".")[0].replace("-", ""), text.lower()
    if name not in text.replace(" ", "").replace("-", ""):
        return False  # This is much quicker than making the pattern.
    spelt = "[ -]?".join(map(re.escape, name))
    return re.search(rf"(?<![\w@./]){spelt}(?![\w@])", text) is not None


def _has_clean_record(case: Case) -> bool:
    """A phish has all the marks of the firm that it imitates, but comes by another route."""
    sender = case.sender
    ham, spam = history.lessons_from(case.facts, sender.party, sender)
    is_new_route = not ham and history.has_ham(case.facts, sender.party)
    return not spam and (sender.proof == "passed" or not is_new_route)
