"""How much spam and ham has come from a From address, and from its domain."""

from collections import Counter
from collections.abc import Callable

from nbmilter.classifiers.protocol import Arrays, Assessment, Evidence, Model
from nbmilter.mail.document import Document, Origin
from nbmilter.mail.domains import is_mailbox_provider, organisation
from nbmilter.senders.numbers import NUMBER_BITS, digest
from nbmilter.store.texts import origin_in

_MOST_LOG_ODDS = (4.5, 1.5)
"""Of the address, and of its domain."""
_IMAGINED_LESSONS = 0.5


def _names(origin: Origin) -> list[str]:
    if not origin.author:
        return []
    if is_mailbox_provider(origin.domain):
        return [origin.author]
    return [origin.author, organisation(origin.domain)]


def _key(name: str, is_spam: bool) -> int:
    return digest(f"{is_spam} {name}", NUMBER_BITS)


def history_numbers(origin: Origin, is_spam: bool) -> list[int]:
    return [_key(name, is_spam) for name in _names(origin)]


def history_of(origin: Origin, count: Callable[[int], int]) -> list[Evidence]:
    found = []
    for name, most in zip(_names(origin), _MOST_LOG_ODDS, strict=False):
        ham, spam = count(_key(name, False)), count(_key(name, True))
        if ham != spam:
            log_odds = most * (spam - ham) / (spam + ham + _IMAGINED_LESSONS)
            sentence = f"{name} is known from {ham} ham and {spam} spam"
            found.append(Evidence("sender", sentence, log_odds))
    return found


def with_evidence(assessment: Assessment, pieces: list[Evidence]) -> Assessment:
    def evidence(limit: int) -> list[Evidence]:
        return sorted(pieces + assessment.evidence(limit), key=lambda e: -abs(e.weight))[:limit]

    return Assessment(assessment.log_odds + sum(each.weight for each in pieces), evidence)


class WithHistory:
    """A classifier with the history of senders, for evaluations, which have no journal."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._counts: Counter[int] = Counter()

    def note(self, document: Document, is_spam: bool) -> None:
        self._counts.update(history_numbers(origin_in(document), is_spam))

    def assess(self, document: Document) -> Assessment:
        history = history_of(origin_in(document), self._counts.__getitem__)
        return with_evidence(self._model.assess(document), history)

    def arrays(self) -> Arrays:
        return self._model.arrays()
