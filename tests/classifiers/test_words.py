import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.classifiers.words import hash_words, split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", []),
        ("Hello, WORLD_2! £5 — Ёж 🎉ok", ["hello", "world_2", "5", "ёж", "ok"]),
        ("世界和平。好 abc", ["abc", "世界", "界和", "和平", "好"]),
        ("a日本b", ["a", "b", "日本"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
    ],
)
def test_words_are_runs_of_letters_or_pairs_of_characters(text, words):
    assert split_words(text) == words


@given(st.text("ab1_ ,.éя£—🎉", max_size=40))
def test_every_classifier_finds_the_same_words(text):
    one_by_one = [hash_words(word.encode())[1].item() for word in split_words(text)]
    assert hash_words(text.encode())[1].tolist() == one_by_one
