"""A trained model catches real spam as well when innocent text that nobody sees is added to it."""

import math
import random

from benchmarks.disguises import WRAPPINGS
from nbmilter.classifiers import registry
from nbmilter.config.schema import Thresholds
from nbmilter.learning.recipe import DEFAULT_SETTINGS
from nbmilter.message.document import Example, Site
from nbmilter.reading.reader import read_message
from tests.support.requirements import need_corpus

TRICKS = [
    "Filler as a plain alternative",
    "Filler as 40 plain alternatives",
    "Filler in nested alternatives",
    "Filler hidden by an attribute",
    "Filler hidden by its sibling, on any screen",
]


def read(raw):
    return read_message(raw, Site()).document


def test_padding_that_nobody_sees_costs_at_most_five_points():
    index = need_corpus("csdmc")
    lines = random.Random(0).sample(index.read_text().splitlines(), 1200)
    mail = [
        Example(read((index.parent / path).read_bytes()), label == "spam")
        for label, path in map(str.split, lines)
    ]
    model = registry.train(DEFAULT_SETTINGS, mail[:800])
    spam = [each.document for each in mail[800:] if each.is_spam and each.document.text][:100]
    ham = " ".join(each.document.text for each in mail[:800] if not each.is_spam)
    least_odds = math.log(Thresholds().tag / (1 - Thresholds().tag))

    def caught(trick):
        count = 0
        for number, original in enumerate(spam):
            document = read(trick(original.text, ham[3000 * number :][:3000]))._replace(
                headers=original.headers, received=original.received, subject=original.subject
            )
            count += model.assess(document).log_odds >= least_odds
        return count

    page = WRAPPINGS["HTML, with no trick"]
    least = caught(page) - 5
    assert caught(lambda text, filler: page(f"{filler} {text}", "")) < least, "seen, it would work"
    assert {name: n for name in TRICKS if (n := caught(WRAPPINGS[name])) < least} == {}
