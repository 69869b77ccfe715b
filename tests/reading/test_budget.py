"""Padding hides no text, and a monstrous message is read like any other.

`python -m benchmarks.budget` times the same messages.
"""

import pytest

from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message
from tests.support import costly, padded

PADDINGS = padded.PADDINGS | costly.COSTLY_PADDINGS
MONSTERS = padded.MONSTERS | costly.COSTLY
PAYLOAD = "claim your jackpot prize"


@pytest.mark.parametrize("padding", PADDINGS)
def test_text_is_found_behind_padding(padding):
    assert PAYLOAD in read_message(PADDINGS[padding](PAYLOAD), Site()).document.text


@pytest.mark.parametrize("monster", MONSTERS)
def test_a_monstrous_message_gives_a_small_document(monster):
    document = read_message(MONSTERS[monster](), Site()).document
    assert document.subject.startswith("Monster")
    assert sum(map(len, document)) < 16_000
