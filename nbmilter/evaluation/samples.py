"""Labelled mail for an evaluation, read as the daemon reads it. Duplicates are kept."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from nbmilter.errors import UserError
from nbmilter.learning.order import interleaved
from nbmilter.mail.corpus import read_corpus
from nbmilter.mail.document import Document, Example, Site
from nbmilter.mail.reader import arrival_time, read_message
from nbmilter.mail.sources import read_source
from nbmilter.mail.spamassassin import unwrap_report

Progress = Callable[[str, int, int | None], None]
"""Takes the stage, the steps done, and the total if it is known."""

_TRAINING_SHARE = 0.8


class Sample(NamedTuple):
    source: str
    document: Document
    is_spam: bool


def load_corpus(path: Path, site: Site, progress: Progress) -> list[Sample]:
    samples = []
    for source, raw, is_spam in read_corpus(path):
        samples.append(_read_sample(source, raw, is_spam, site))
        progress(f"Reading {path.name}", len(samples), None)
    return samples


def load_mailboxes(
    spam: Iterable[str], ham: Iterable[str], site: Site, progress: Progress
) -> list[Sample]:
    """In order of arrival. A message with no date stays behind the one before it in its mailbox."""

    def dated(sources: Iterable[str], is_spam: bool) -> list[tuple[float, Sample]]:
        found = []
        for name in sources:
            arrived = -math.inf
            for source, raw in read_source(name):
                arrived = arrival_time(raw) or arrived
                found.append((arrived, _read_sample(source, raw, is_spam, site)))
                progress(f"Reading {'spam' if is_spam else 'ham'}", len(found), None)
        return found

    mixed = interleaved(dated(spam, is_spam=True), dated(ham, is_spam=False))
    return [sample for _, sample in sorted(mixed, key=lambda pair: pair[0])]


def _read_sample(source: str, raw: bytes, is_spam: bool, site: Site) -> Sample:
    return Sample(source, read_message(unwrap_report(raw), site).document, is_spam)


def by_class(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Spam, then ham."""
    return [s for s in samples if s.is_spam], [s for s in samples if not s.is_spam]


def require_both_classes(samples: Sequence[Sample], what: str, least: int = 1) -> None:
    spam, ham = map(len, by_class(samples))
    if min(spam, ham) < least:
        raise UserError(f"{what} has {spam} spam and {ham} ham; it needs at least {least} of each")


def replay_order(samples: Sequence[Sample]) -> list[Example]:
    """The order in which the daemon would train on them."""
    return [Example(s.document, s.is_spam) for s in interleaved(*by_class(samples))]


def split(
    samples: Sequence[Sample], train_size: int | None, seed: int | None
) -> tuple[list[Sample], list[Sample]]:
    """Mail to train on, 80% unless a size is given, and the rest to test, both still in order.

    With a seed the training mail is drawn at random, in the same mix as the whole. Without one it
    is the mail that comes first.
    """
    size = train_size or int(_TRAINING_SHARE * len(samples))
    if size >= len(samples):
        raise UserError(f"training on {size} of {len(samples)} messages leaves none to test")
    if seed is None:
        return list(samples[:size]), list(samples[size:])
    spam = [number for number, sample in enumerate(samples) if sample.is_spam]
    ham = [number for number, sample in enumerate(samples) if not sample.is_spam]
    spam_size = round(size * len(spam) / len(samples))
    chance = random.Random(seed)
    drawn = {*chance.sample(spam, spam_size), *chance.sample(ham, size - spam_size)}
    tests = [sample for number, sample in enumerate(samples) if number not in drawn]
    return [samples[number] for number in sorted(drawn)], tests
