"""Labelled mail for an evaluation, read as the daemon reads it. Duplicates are kept."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nbmilter import parallel
from nbmilter.config.schema import ClassifierSettings
from nbmilter.errors import UserError
from nbmilter.learning import training
from nbmilter.message.document import Document, Example, Message, Sender, Site
from nbmilter.progress import Progress
from nbmilter.reading.reader import arrival_time, read_messages
from nbmilter.sources.corpus import read_corpus
from nbmilter.sources.files import unwrap_report
from nbmilter.sources.selection import Taken

_TRAINING_SHARE = 0.8
_DAY = 86400


class Sample(NamedTuple):
    source: str
    document: Document
    is_spam: bool
    arrived: float
    """0 if it is not known."""
    identity: bytes
    is_mail: bool
    """False for a text without a header, such as a table's row."""
    sender: Sender


def load_corpus(path: Path, site: Site, progress: Progress) -> list[Sample]:
    samples: list[Sample] = []
    for sample in _read_samples(read_corpus(path), site):
        samples.append(sample)
        progress(f"Reading {path.name}", len(samples), None)
    return samples


def load_taken(mail: Iterable[Taken], site: Site, progress: Progress) -> list[Sample]:
    """In order of arrival. A message with no date stays behind the one before it in its class."""
    dated: dict[bool, list[tuple[float, Sample]]] = {True: [], False: []}
    for done, sample in enumerate(_read_samples(mail, site), start=1):
        others = dated[sample.is_spam]
        others.append((sample.arrived or (others[-1][0] if others else -math.inf), sample))
        progress("Reading", done, None)
    mixed = training.interleaved(dated[True], dated[False])
    return [sample for _, sample in sorted(mixed, key=lambda pair: pair[0])]


def _read_samples(mail: Iterable[Taken], site: Site) -> Iterator[Sample]:
    def read(batch: list[Taken]) -> list[Sample]:
        raws = [unwrap_report(taken.raw) for taken in batch]
        return list(map(_read_sample, batch, raws, read_messages(raws, site)))

    return parallel.map_in_batches(read, mail, lambda each: len(each.raw))


def _read_sample(taken: Taken, raw: bytes, message: Message) -> Sample:
    arrived = arrival_time(raw) or 0.0
    if arrived > time.time() + _DAY:
        arrived = 0.0
    return Sample(
        taken.source,
        message.document,
        taken.is_spam,
        arrived,
        message.identity,
        message.is_mail,
        message.sender,
    )


def by_class(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Spam, then ham."""
    return [s for s in samples if s.is_spam], [s for s in samples if not s.is_spam]


def require_both_classes(samples: Sequence[Sample], what: str, least: int = 1) -> None:
    spam, ham = map(len, by_class(samples))
    if min(spam, ham) < least:
        raise UserError(f"{what} has {spam} spam and {ham} ham; it needs at least {least} of each")


def as_taught(settings: ClassifierSettings, samples: Sequence[Sample]) -> list[Example]:
    """What `learn` would train on, in its order: each message once, and none with both labels.

    Two texts without a header may be equal by chance, as short rows are, so each of them counts.
    """
    copies = defaultdict(list)
    for number, sample in enumerate(samples):
        copies[sample.identity if sample.is_mail else number].append(sample)
    agreed = [same[-1] for same in copies.values() if len({each.is_spam for each in same}) == 1]
    ordered = training.training_order(settings, agreed)
    return [Example(sample.document, sample.is_spam) for sample in ordered]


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
