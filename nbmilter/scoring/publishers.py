"""The first newsletter from a publisher who is new to the site.

Its words are those of spam, and a site's ham has few like it, so this is the largest kind of false
positive. But a publisher writes at length, in its own name and from its own servers, which spam
seldom troubles to do all at once. A spammer can, so this is a sign, and it ends once the site knows
spam from that sender.
"""

import functools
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
    return _spellings_of(name).search(text) is not None


@functools.lru_cache(maxsize=4096)
def _spellings_of(name: str) -> re.Pattern[str]:
    """It starts with a letter, and only then looks behind, so that the search can skip ahead."""
    first, rest = re.escape(name[:1]), "".join([f"[ -]?{re.escape(each)}" for each in name[1:]])
    return re.compile(rf"{first}(?<![\w@./]{first}){rest}(?![\w@])")


def _has_clean_record(case: Case) -> bool:
    """A phish has all the marks of the firm that it imitates, but comes by another route."""
    sender = case.sender
    ham, spam = history.lessons_from(case.facts, sender.party, sender)
    is_new_route = not ham and history.has_ham(case.facts, sender.party)
    return not spam and (sender.proof == "passed" or not is_new_route)
