"""Whether a sender is who they seem to be: forgeries, look-alikes, names and Reply-To."""

import re
import unicodedata
from collections.abc import Iterator

from nbmilter.message.addresses import (
    addresses_in,
    domain_of,
    in_unicode,
    organisation,
    party_of,
    plain_address,
)
from nbmilter.message.document import Sender
from nbmilter.scoring import correspondence, history
from nbmilter.scoring.case import Case, Finding, proof, sign
from nbmilter.scoring.correspondence import own_name, personal_name
from nbmilter.scoring.facts import Fact, Facts
from nbmilter.scoring.parameters import PARAMETERS
from nbmilter.store.records import Teacher

FORGERY = "forgery"

_ADDRESS_IN_NAME = re.compile(r"[\w.+=-]*@[\w.-]+")
_MOST_OWN_DOMAINS_ASKED = 3


_LONGEST_NAME = 40
_TWINS = ("rn m", "nn m", "vv w", "cl d", "1 l", "1 i", "i l", "0 o", "5 s", "q g")
_SWAPS = [(a, b) for pair in map(str.split, _TWINS) for a, b in (pair, pair[::-1])]
_OVERLOOKED = "aeious-"
_CLIPPED_SUFFIXES = {"co": "com", "cm": "com", "om": "com", "ne": "net"}


def facts_of_ham(sender: Sender, teacher: Teacher) -> Iterator[Fact]:
    for name in {plain_address(sender.address), sender.party}:
        yield from [(_known(name), "")] * (
            PARAMETERS.lessons_to_be_known if teacher == "admin" else 1
        )
    # A relay that the filter could teach itself would make a mere claim of forwarding a pass.
    if sender.proof != "passed" and teacher != "auto":
        yield from ((each, "") for each in _relays(sender))
    if not sender.is_bulk or sender.list_address:
        if name := own_name(sender):
            yield f"{name} is at {sender.party}", ""
        if sender.reply_to and not sender.list_address:
            yield f"{sender.party} is answered at {party_of(sender.reply_to)}", ""


def forgery(case: Case) -> Iterator[Finding]:
    sender = case.sender
    if not (case.checks_identity and sender.address) or sender.proof in ("passed", "unknown"):
        return
    is_ours = organisation(sender.domain) in case.own
    if _came_this_way_before(case) or (is_ours and correspondence.is_our_own_post(case)):
        return
    is_failure = sender.proof == "failed"
    is_enforced = is_failure and not sender.is_failure_expected
    failure = "fails DMARC" if is_failure else "is not authenticated"
    relay = sender.list_id or ("a forwarder" if sender.is_forwarded else "")
    is_warning = True
    if is_ours and is_failure:
        sentence = f"it claims our own domain {in_unicode(sender.domain)}, but {failure}"
    elif name := _who_usually_passes(case):
        sentence = f"mail from {name} usually passes authentication, but this {failure}"
    elif is_enforced or (not relay and (is_ours or is_failure)):
        sentence, is_warning = f"it claims {in_unicode(sender.domain)}, but {failure}", False
    else:
        return
    if is_enforced and not relay:
        yield proof(FORGERY, sentence, is_spam=True, is_warning=True)
        return
    if relay:
        sentence += f"; it may have come through {relay}, which no ham was taught from"
    name = FORGERY if is_warning or is_enforced else "identity"
    yield sign(name, sentence, PARAMETERS.oddity, is_warning=is_warning)


def lookalike(case: Case) -> Iterator[Finding]:
    addresses = filter(None, (case.sender.address, case.sender.reply_to))
    for address in dict.fromkeys(addresses) if case.checks_identity else ():
        if real := _imitated_by(case, address):
            sentence = f"{in_unicode(domain_of(address))} looks like {in_unicode(real)}, but is not"
            yield sign("lookalike", sentence, PARAMETERS.oddity, is_warning=True)
            return


def borrowed_name(case: Case) -> Iterator[Finding]:
    """A list, a calendar or a ticket system may rightly show one, if replies go to its owner."""
    sender = case.sender
    if not (case.checks_identity and sender.name) or organisation(sender.domain) in case.own:
        return
    written = " ".join(_ADDRESS_IN_NAME.findall(sender.name))
    shown = {party_of(each) for each in addresses_in(written.encode(errors="replace"))}
    answered = party_of(sender.reply_to)
    others = shown - {sender.party, answered}
    if not others.isdisjoint(case.own):
        whose = "a colleague's"
    elif any(_is_known(case.facts, each) for each in others):
        whose = "a known sender's"
    elif answered not in case.own and _is_a_colleagues(case, personal_name(sender)):
        whose = "a colleague's"
    else:
        return
    if _is_known(case.facts, plain_address(sender.address)) or _came_this_way_before(case):
        return
    if not (sender.list_address and correspondence.is_our_own_post(case)):
        sentence = f"the name {sender.name} is {whose}, but the address is {sender.address}"
        yield sign("name", sentence, PARAMETERS.borrowed_name)


def replies_elsewhere(case: Case) -> Iterator[Finding]:
    sender = case.sender
    if not (case.checks_identity and sender.reply_to) or sender.is_bulk or sender.list_address:
        return
    other = party_of(sender.reply_to)
    if other == sender.party or other in case.own or _is_known(case.facts, other):
        return
    if not case.facts.times(f"{sender.party} is answered at {other}"):
        yield sign("reply-to", f"replies go elsewhere, to {sender.reply_to}", PARAMETERS.oddity)


def _known(name: str) -> str:
    return f"known {name}"


def _is_known(facts: Facts, name: str) -> bool:
    return facts.times(_known(name)) >= PARAMETERS.lessons_to_be_known


def _relays(sender: Sender) -> list[str]:
    """Anyone can copy a List-Id, so a list that signs is known only with its signature."""
    if sender.list_id:
        return [f"{sender.list_id} signed by {each}" for each in sender.signers or ["nobody"]]
    return [f"forwarded by {each}" for each in sender.signers if sender.is_forwarded]


def _came_this_way_before(case: Case) -> bool:
    """Whether there is ham from this address by this route, or anyone's through this relay."""
    sender = case.sender
    ham, spam = history.lessons_from(case.facts, history.names_of(sender)[0], sender)
    return ham > spam or any(map(case.facts.times, _relays(sender)))


def _who_usually_passes(case: Case) -> str | None:
    """Without DMARC, one address that signs says nothing of the others at its domain."""
    sender = case.sender
    for name in (plain_address(sender.address), sender.party)[: 1 + (sender.proof == "failed")]:
        passed, lapsed = (
            history.ham_with_proof(case.facts, name, each) for each in ("passed", sender.proof)
        )
        if passed - lapsed >= PARAMETERS.lessons_to_be_known:
            return name
    return None


def _imitated_by(case: Case, address: str) -> str | None:
    party = party_of(address)
    if "@" in party or party in case.own or _is_known(case.facts, party):
        return None
    twins = twins_of(party, domain_of(address))
    approached = correspondence.approached_among(case, [party, *twins])
    if party in approached:
        return None
    similar = twins + misspellings_of(party)
    likely = (each.partition(" ")[2] for each in case.facts.likely(list(map(_known, similar))))
    real = [
        *(each for each in similar if each in case.own),
        *(each for each in likely if _is_known(case.facts, each)),
        *approached,
    ]
    return real[0] if real else None


def _is_a_colleagues(case: Case, name: str) -> bool:
    if not (name and case.own):
        return False
    theirs = {organisation(domain_of(each)) for each in case.recipient.addresses}
    asked = sorted(theirs & case.own or case.own)[:_MOST_OWN_DOMAINS_ASKED]
    is_taught = any(case.facts.times(f"{name} is at {each}") for each in asked)
    return is_taught or correspondence.has_user_called(case, name)


def twins_of(registered: str, domain: str) -> list[str]:
    """Those that look the same at a glance. `registered` is the organisation of `domain`."""
    name, _, suffix = registered.partition(".")
    found = list(_leading_domains(domain.removesuffix(registered)))
    if PARAMETERS.shortest_twin <= len(name) <= _LONGEST_NAME:
        plain = _in_ascii(in_unicode(name))
        names = [plain]
        for seen, meant in _SWAPS:
            if seen in plain:
                names.append(plain.replace(seen, meant))
                names += [
                    plain[: at.start()] + meant + plain[at.end() :]
                    for at in re.finditer(seen, plain)
                ]
        found += [f"{each}.{suffix}" for each in dict.fromkeys(names) if each != name]
        if suffix in _CLIPPED_SUFFIXES:
            found.append(f"{name}.{_CLIPPED_SUFFIXES[suffix]}")
    return found


def misspellings_of(registered: str) -> list[str]:
    """With a letter added, dropped, doubled or moved, or another vowel."""
    name, _, suffix = registered.partition(".")
    if not PARAMETERS.shortest_misspelt - 1 <= len(name) <= _LONGEST_NAME:
        return []
    domains = [f"{name}{letter}.{suffix}" for letter in _OVERLOOKED]
    for at, letter in enumerate(name):
        if letter.isdigit():
            continue  # Numbered domains come in families.
        before, rest, after = name[:at], registered[at:], registered[at + 1 :]
        domains += [before + other + rest for other in _OVERLOOKED + letter]
        if len(name) > PARAMETERS.shortest_misspelt:
            domains.append(before + after)
        if len(name) >= PARAMETERS.shortest_misspelt:
            domains.append(before + after[:1] + letter + after[1:])
            if letter in _OVERLOOKED:
                domains += [before + other + after for other in _OVERLOOKED if other != letter]
    return domains


def _leading_domains(subdomain: str) -> Iterator[str]:
    """`bank.example` for the start of `bank.example.evil.test`."""
    labels = subdomain.split(".")[:-1]
    return (".".join(labels[:count]) for count in (2, 3) if len(labels) >= count)


def _in_ascii(name: str) -> str:
    if name.isascii():
        return name
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return "".join(map(_ascii_twin, letters))


def _ascii_twin(letter: str) -> str:
    from confusable_homoglyphs.confusables import confusables_data  # Slow, and seldom needed.

    alike = [letter, *(each["c"] for each in confusables_data.get(letter, ()))]
    return next((each.lower() for each in alike if each.isascii()), letter)
