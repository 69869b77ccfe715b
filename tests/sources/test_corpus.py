import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.errors import UserError
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message
from nbmilter.sources.corpus import read_corpus, read_table

ROWS = [(True, "Win £5, now"), (False, "Note: see you; bye"), (False, "Tea?")]
TABLES = {
    "tabs": "spam\tWin £5, now\nham\tNote: see you; bye\nham\tTea?\n",
    "commas": 'spam,"Win £5, now"\nham,Note: see you; bye\nham,Tea?',
    "commas typed without quotes": "spam, Win £5, now\nham, Note: see you; bye\nham, Tea?\n",
    "semicolons": 'Spam;Win £5, now\nHAM;"Note: see you; bye"\nHam;Tea?\n',
    "BOM and CRLF": "\ufefflabel\ttext\r\n1\tWin £5, now\r\n0\tNote: see you; bye\r\n0\tTea?\r\n",
    "CR": "spam\tWin £5, now\rham\tNote: see you; bye\rham\tTea?\r",
    "padded": 'v1,v2,,\nspam,"Win £5, now",,\n,,,\nham,Note: see you; bye,,\n\nham,Tea?,,\n',
    "title": "Our mail\n\nspam\tWin £5, now\nham\tNote: see you; bye\nham\tTea?\n",
    "title and header": (
        "Exported;today\nClass;SMS\nspam;Win £5, now\nham;Note: see you; bye\nham;Tea?\n"
    ),
    "label last": 'text,spam\n"Win £5, now",1\nNote: see you; bye,0\nTea?,0\n',
    "more columns": (
        ',label,text,length\n0,spam,"Win £5, now",11\n1,ham,Note: see you; bye,18\n2,ham,Tea?,4\n'
    ),
}


def read(tmp_path, content):
    path = tmp_path / "corpus"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_corpus(path))


def rows(tmp_path, content):
    messages = read(tmp_path, content)
    return [(m.is_spam, read_message(m.raw, Site()).document.text) for m in messages]


@pytest.mark.parametrize("form", TABLES)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert rows(tmp_path, TABLES[form]) == ROWS


def test_quotes_in_a_tab_separated_table_may_be_literal(tmp_path):
    table = 'ham\t"Hello\nspam\tPrize\nham\tgoodbye"\n'
    assert rows(tmp_path, table) == [(False, '"Hello'), (True, "Prize"), (False, 'goodbye"')]


def test_a_quoted_text_may_have_a_line_that_looks_like_a_row():
    text = "We had\nspam, eggs\nand tea."
    assert read_table(f'ham,"{text}"\n') == [(1, False, text)]


def test_empty_and_repeated_rows_count(tmp_path):
    expected = [(False, "Hi"), (False, "Hi"), (True, "")]
    assert rows(tmp_path, "ham\tHi\nham\tHi\nspam\t\n") == expected


@given(
    st.lists(st.tuples(st.booleans(), st.text('ab,;\t"\n 1é').map("x{}x".format)), min_size=1),
    st.sampled_from("\t,;"),
)
def test_whatever_a_csv_writer_saves_comes_back(table, separator):
    saved = io.StringIO()
    writer = csv.writer(saved, delimiter=separator, lineterminator="\n")
    writer.writerows([("label", "text"), *((["ham", "spam"][y], text) for y, text in table)])
    assert [(row.is_spam, row.text) for row in read_table(saved.getvalue())] == table


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("ham\tone\n\nspma\ttwo\n", "line 3: 'spma' is not a label"),
        ("spma\tone\nham\ttwo\n", "line 1: 'spma' is not a label"),
        ("label,text\nmaybe,one\nham,two\n", "line 2: 'maybe' is not a label"),
        ('ham,"one\nmore"\nspam\n', "line 3: expected a label and a text"),
        ("ham\tone\nspam two\n", "line 2: expected a label and a text"),
        ('ham,one\nham,"two\nspam,three\nham,four"\n', "line 2: a quote is not closed"),
        ('ham,one\nham,"two\n', "line 2: a quote is not closed"),
        (b"ham\tone\nspam\t\xa35\n", "line 2: this is not UTF-8"),
        ("Subject: a message\n\nHello\n", "line 1: no row has a label"),
        ("\n\n", "is empty"),
        ("spam data/1\nham data/2\n", "line 1: there is no file"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, content, problem):
    with pytest.raises(UserError, match=problem):
        read(tmp_path, content)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/1").write_bytes(b"Subject: one\n\n")
    (tmp_path / "data/2 b").write_bytes(b"From a@example.net\nSubject: two\n\n>From me\n")
    return tmp_path


@pytest.mark.parametrize(
    "index", ["spam data/1\nham data/2 b\n", "\ufeff# Ours\r\nSpam\tdata/1\r\n\r\nHAM  data/2 b "]
)
def test_an_index_names_files_from_its_own_folder(data, index):
    assert [(each.source, each.raw, each.is_spam) for each in read(data, index)] == [
        (str(data / "data/1"), b"Subject: one\n\n", True),
        (str(data / "data/2 b"), b"Subject: two\n\nFrom me\n", False),
    ]


def test_an_index_is_checked_before_any_message_is_given(data):
    (data / "index").write_text("spam data/1\nsapm data/1\n")
    with pytest.raises(UserError, match="line 2: expected `spam PATH`"):
        next(read_corpus(data / "index"))


def test_a_corpus_that_is_no_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="is a folder"):
        next(read_corpus(tmp_path))
    with pytest.raises(UserError, match="No such file"):
        next(read_corpus(tmp_path / "nowhere"))


def test_an_index_may_name_compressed_mail_but_no_picture(tmp_path):
    (tmp_path / "1").write_bytes(gzip.compress(b"Subject: one\n\nHello.\n"))
    (tmp_path / "2").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\r")
    (tmp_path / "index").write_text("spam 1\nham 2\n")
    messages = read_corpus(tmp_path / "index")
    assert next(messages).raw == b"Subject: one\n\nHello.\n"
    with pytest.raises(UserError, match=r"line 2: .*2 is not mail"):
        next(messages)
