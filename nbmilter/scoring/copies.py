"""Copies of a mailing that people have reported.

A text is cut into phrases at places that its own words choose, so two copies have the same phrases
wherever they agree. A message is a copy of a reported one if it has most of that one's phrases, and
if what they share is particular to them:

- The phrases that ham from the same sender has, such as its template, are left out.
- The subject or the opening must agree too, which a footer cannot bring about.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np

from nbmilter.classifiers.words import hash_words
from nbmilter.message.document import Document, Sender
from nbmilter.scoring import history, taste
from nbmilter.scoring.case import Case, Finding, proof, sign
from nbmilter.scoring.facts import BITS, Fact, Facts, Multiset
from nbmilter.scoring.parameters import PARAMETERS
from nbmilter.store.records import Lesson

Saying = Literal["ham", "spam", "the admin's spam"]

_SAYINGS: tuple[Saying, ...] = get_args(Saying)
_CHARACTERS_READ = 2000
_MOST_PHRASES = 48
_MOST_REPORTS_READ = 200
"""For each phrase. One that more reports have tells no mailing apart."""
_IS_DIGIT = bytes(byte in b"0123456789" for byte in range(256))
_MIXER = np.uint32(0x9E3779B1)
# A report is a number for each of its phrases. From the top: the phrase, the message, how many
# phrases that has, the teacher, and what they said.
_TEACHER_AT, _SIZE_AT, _MESSAGE_AT, _PHRASE_AT = 2, 17, 23, 36


class Phrases(NamedTuple):
    """In order, after the subject, which is one."""

    hashes: list[int]
    words: list[int]
    """How many each has."""


class Reporters(NamedTuple):
    """The teachers who reported copies of a message, each as a number."""

    spam: frozenset[int] = frozenset()
    ham: frozenset[int] = frozenset()
    has_admin: bool = False

    def agreeing_with(self, lesson: Lesson) -> int:
        """The people who gave its label to the message or to its copies."""
        others = self.spam if lesson.is_spam else self.ham
        return len(others | set(map(_teacher_number, lesson.backers or ("",))))


def of_reported_mail(case: Case) -> Iterator[Finding]:
    reporters = reporters_of(case.reports, case.facts, case.message.document, case.sender)
    if not reporters.spam or reporters.ham:
        return
    count = len(reporters.spam)
    who = "the admin" if reporters.has_admin else f"{count} users" if count > 1 else "a user"
    sentence = f"{who} reported a copy of this message as spam"
    if reporters.has_admin or count >= PARAMETERS.reporters_for_proof:
        yield proof("copy", sentence, is_spam=True)
    else:
        yield sign("copy", sentence, count * PARAMETERS.one_persons_word)


def report_numbers(lesson: Lesson, document: Document) -> Iterator[int]:
    spam: Saying = "the admin's spam" if lesson.teacher == "admin" else "spam"
    hashes = set(phrases_of(document).hashes)
    message = int.from_bytes(lesson.identity[:2]) % 2 ** (_PHRASE_AT - _MESSAGE_AT)
    for name in lesson.backers or ("",):
        report = message << _MESSAGE_AT | len(hashes) << _SIZE_AT
        report |= _teacher_number(name) << _TEACHER_AT
        report |= _SAYINGS.index(spam if lesson.is_spam else "ham")
        yield from (each << _PHRASE_AT | report for each in hashes)


def facts_of_ham(document: Document, sender: Sender) -> list[Fact]:
    """Replies and posts to lists are most of all ham, and are made from no template."""
    if not sender.address or sender.list_address or taste.is_reply(document):
        return []
    return [(_wording(sender, each), "") for each in phrases_of(document).hashes]


def reporters_of(reports: Multiset, facts: Facts, document: Document, sender: Sender) -> Reporters:
    if reports.is_empty():
        return Reporters()
    hashes, words = phrases_of(document)
    lows = np.array(hashes, np.int64) << _PHRASE_AT
    found = reports.occupied(lows, 2**_PHRASE_AT)
    if len(found) < PARAMETERS.copy_share * len(hashes):
        return Reporters()
    shared: defaultdict[int, set[int]] = defaultdict(set)
    for place in found:
        low = hashes[place] << _PHRASE_AT
        for number in reports.between(low, low + 2**_PHRASE_AT, _MOST_REPORTS_READ):
            shared[number - low].add(place)

    particular = set(range(len(hashes)))
    if sender.address and history.lessons_from(facts, history.names_of(sender)[-1], sender)[0]:
        particular = {at for at in particular if not facts.times(_wording(sender, hashes[at]))}
    if sum(words[at] for at in particular) < PARAMETERS.fewest_words:
        return Reporters()
    starts = accumulate(words[1:-1], initial=0)
    opening = {at for at, start in enumerate(starts, 1) if start < PARAMETERS.opening_words}

    def has_most_of(wanted: set[int], places: set[int]) -> bool:
        had = sum(words[at] for at in wanted & places)
        return had >= PARAMETERS.copy_share * sum(words[at] for at in wanted)

    teachers: dict[Saying, set[int]] = {saying: set() for saying in _SAYINGS}
    for report, places in shared.items():
        size = report % 2**_MESSAGE_AT >> _SIZE_AT
        if len(places) < PARAMETERS.copy_share * size or not has_most_of(particular, places):
            continue
        if (0 in places and words[0]) or has_most_of(opening, places):
            teachers[_SAYINGS[report % 2**_TEACHER_AT]].add(report % 2**_SIZE_AT >> _TEACHER_AT)
    admin = teachers["the admin's spam"]
    return Reporters(frozenset(teachers["spam"] | admin), frozenset(teachers["ham"]), bool(admin))


def phrases_of(document: Document) -> Phrases:
    """Words with a digit are left out: they are reference numbers, dates and tracking codes."""
    subject = f"{document.subject}\n".encode()
    content = subject + f"subject {document.text[:_CHARACTERS_READ]}\n".encode()
    starts, words = hash_words(content)
    is_plain = ~np.logical_or.reduceat(
        np.frombuffer(content.translate(_IS_DIGIT), np.bool_), starts
    )
    words = words[is_plain]
    # The word "subject" ends the first phrase, so the text's first pair is the same in all copies.
    first = int(starts[is_plain].searchsorted(len(subject))) + 1
    # Each word stands for the pair that it ends, and a pair with a low hash ends its phrase.
    words[1:] = (words[:-1] * _MIXER + words[1:]) * _MIXER
    is_last = words[first:-1] < 2**32 // PARAMETERS.words_per_phrase
    ends = (is_last.nonzero()[0] + (first + 1)).tolist()
    bounds = [0, first, *ends, *[len(words)] * (len(words) > first)][: _MOST_PHRASES + 1]
    hashes = np.add.reduceat((words ^ words >> 15)[: bounds[-1]], bounds[:-1], dtype=np.uint32)
    sizes = [end - start for start, end in pairwise(bounds[1:])]
    return Phrases((hashes >> 32 - (BITS - _PHRASE_AT)).tolist(), [first - 1, *sizes])


def _wording(sender: Sender, phrase: int) -> str:
    return f"{sender.party} writes {phrase}"


def _teacher_number(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace")) % (1 << _SIZE_AT - _TEACHER_AT)
