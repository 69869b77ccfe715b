from nbmilter.classifiers.comparison.terms import TermReader
from nbmilter.message.document import Document


def named_counts(reader, document):
    slots, counts = reader.read(document)
    return sorted(zip(reader.names(document, slots), counts.tolist(), strict=True))


def test_a_word_is_a_different_term_in_each_field():
    document = Document(subject="bat 0 free", text="cat 1 Free FREE")
    assert named_counts(TermReader(["words"]), document) == [
        (("subject", "0"), 1),
        (("subject", "bat"), 1),
        (("subject", "free"), 1),
        (("text", "1"), 1),
        (("text", "cat"), 1),
        (("text", "free"), 2),
    ]


def test_a_substring_is_named_by_its_field_and_the_words_that_it_cuts():
    reader = TermReader(["adaptation"], ["sage i", "ick her", "absent", "7 cl"])
    document = Document(headers="Message-ID: 7", text="Click here! Click here!")
    assert named_counts(TermReader.restore(["adaptation"], reader.arrays()), document) == [
        (("headers", "message id"), 1),
        (("message", "7 cl"), 1),
        (("text", "click here"), 2),
    ]
