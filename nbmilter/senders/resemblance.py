"""What the issues of one newsletter share though their text differs: four traits, a byte each."""

import re
from collections import Counter

from nbmilter.mail.document import Document
from nbmilter.mail.domains import organisation
from nbmilter.mail.links import hosts
from nbmilter.senders.numbers import digest

_WORD = re.compile(r"[^\W\d_]+")
_EDGE = 200


def traits_of(document: Document) -> bytes:
    """The site that it links to most, and how its subject begins and its text begins and ends."""
    sites = Counter(map(organisation, hosts(document.links)))
    traits = (
        [site for site, _ in sites.most_common(1)],
        _WORD.findall(document.subject)[:2],
        _WORD.findall(document.text[:_EDGE])[:3],
        _WORD.findall(document.text[-_EDGE:])[-3:],
    )
    return bytes(digest(" ".join(each).lower(), 32) % 255 + 1 if each else 0 for each in traits)


def resembles(traits: bytes, others: bytes) -> bool:
    return any(one and one == other for one, other in zip(traits, others, strict=True))
