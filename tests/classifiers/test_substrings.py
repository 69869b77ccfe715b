"""Both selections against a brute-force reading of their definitions."""

from collections import defaultdict

from hypothesis import example, given, settings
from hypothesis import strategies as st

from nbmilter.classifiers.comparison.substrings import (
    SubstringMatcher,
    plain,
    searchable_text,
    select,
)
from nbmilter.config.schema import SubstringSettings
from nbmilter.message.document import Document

corpora = st.sampled_from(["ab", "abc ", "aé日本𠮷"]).flatmap(
    lambda alphabet: st.lists(st.text(alphabet, max_size=25), max_size=6)
)
shares = st.sampled_from([0.0, 0.25, 0.5, 0.8, 1.0])
limits = st.builds(
    SubstringSettings,
    min_frequency=st.integers(2, 6),
    max_frequency=st.sampled_from([7, 12, 1000]),
    min_adaptation=shares,
    min_branching=st.integers(0, 3),
    max_right=shares.filter(bool),
    max_left=shares.filter(bool),
)


def places_of_every_substring(texts):
    places = defaultdict(list)
    for number, text in enumerate(texts):
        for start in range(len(text)):
            for end in range(start, len(text) + 1):
                places[text[start:end]].append((number, start))
    return places


def groups_in_range(places, limits):
    """(shortest member, longest member, places) of each group with l <= tf < h."""
    members = defaultdict(list)
    for substring, where in places.items():
        if substring and limits.min_frequency <= len(where) < limits.max_frequency:
            members[tuple(where)].append(substring)
    return [(min(group, key=len), max(group, key=len), where) for where, group in members.items()]


@settings(max_examples=150)
@given(corpora, limits)
def test_adaptation_follows_its_definition(texts, limits):
    expected = []
    for shortest, _, where in groups_in_range(places_of_every_substring(texts), limits):
        messages = [number for number, _ in where]
        df = len(set(messages))
        df2 = len({number for number in messages if messages.count(number) >= 2})
        if df2 / df >= limits.min_adaptation:
            expected.append(shortest)
    assert sorted(select(texts, ["adaptation"], limits)) == sorted(expected)


@settings(max_examples=150)
@given(corpora, limits)
@example(["abab", "abb", "ab", "ba"], SubstringSettings(2, 1000, 0, 2, 1.0, 1.0))
def test_conditional_follows_its_definition(texts, limits):
    places = places_of_every_substring(texts)
    expected = []
    for shortest, longest, where in groups_in_range(places, limits):
        followers = {texts[n][start + len(longest) :][:1] for n, start in where} - {""}
        if (
            len(followers) >= limits.min_branching
            and len(where) / len(places[shortest[:-1]]) < limits.max_right
            and len(where) / len(places[longest[1:]]) < limits.max_left
        ):
            expected.append(shortest)
    assert sorted(select(texts, ["conditional"], limits)) == sorted(expected)


@given(corpora, limits)
def test_both_methods_together_keep_what_either_keeps(texts, limits):
    either = {*select(texts, ["adaptation"], limits), *select(texts, ["conditional"], limits)}
    assert sorted(select(texts, ["adaptation", "conditional"], limits)) == sorted(either)


def test_an_alphabet_wider_than_a_byte_is_not_split():
    alphabet = "".join(map(chr, range(0x4E00, 0x4E00 + 600)))
    selected = select([alphabet * 2], ["adaptation"], SubstringSettings(min_frequency=2))
    assert sorted(selected) == list(alphabet)


@given(st.lists(st.text("ab日", min_size=1, max_size=3), unique=True), st.text("ab日"))
def test_matching_counts_every_occurrence(substrings, text):
    numbers, counts = SubstringMatcher(substrings).count(text)
    expected = {s: sum(text.startswith(s, at) for at in range(len(text))) for s in substrings}
    found = {substrings[number]: count for number, count in zip(numbers, counts, strict=True)}
    assert found == {substring: count for substring, count in expected.items() if count}


def test_headers_and_text_are_searched_in_lower_case_without_punctuation():
    document = Document(headers="Message-ID: <A_1@b>", subject="Hi!!", text="免费,\0 Now")
    assert searchable_text(document) == "message id a 1 b hi 免费 now"


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_is_made_plain_like_any_other_text(text):
    assert f"é {plain(text)}".strip() == plain(f"é {text}")
