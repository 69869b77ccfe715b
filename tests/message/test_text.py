import sys
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from nbmilter.message.text import clip, clip_lines, fair_share, normalise
from nbmilter.reading.disguise import without_fillers


def plain_normalise(text):
    visible = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).split())


@given(st.text("aE  \n\r\t\xa0\xad\u200b\u0301ＡｶﾞﬁЖ会"))
def test_normalise_matches_its_definition(text):
    assert normalise(text, 1000) == plain_normalise(text)


@given(st.text("abc \n", min_size=30), st.integers(1, 40))
def test_skipping_the_middle_of_a_long_text_changes_nothing(text, limit):
    assert normalise(text, limit) == clip(plain_normalise(text), limit)


@given(st.text("aé会 \n\r\t\0\x1c\x7f\x85\xa0\u2003\u200b\ud800"), st.integers(1, 300))
def test_blanks_are_removed_alike_from_short_and_long_text(text, times):
    assert without_fillers(text * times, 10**6)[0] == normalise(text * times, 10**6)


def test_every_format_character_is_removed():
    every = map(chr, range(sys.maxunicode + 1))
    assert normalise("".join(c for c in every if unicodedata.category(c) == "Cf"), 1000) == ""


def test_clip_keeps_the_beginning_and_the_end():
    assert clip("abcdefghijklmnop", 8) == "abcde op"


@given(st.lists(st.integers(0, 50), min_size=1), st.integers(0, 200))
def test_fair_share_is_the_largest_that_fits(sizes, budget):
    fitting = [n for n in range(max(sizes) + 1) if sum(min(n, size) for size in sizes) <= budget]
    assert fair_share(sizes, budget) == max(fitting)


def test_a_short_line_survives_between_long_ones():
    clipped = clip_lines(f"{'a' * 500}\npayload\n{'b' * 500}", 100)
    assert len(clipped) <= 100
    assert clipped.split("\n")[1] == "payload"
