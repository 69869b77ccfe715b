"""Each message in cases/ and reading/ is read as the expected.yaml beside it says."""

from pathlib import Path

import pytest
import yaml

from nbmilter.message.document import Site
from nbmilter.reading.links import hosts
from nbmilter.reading.reader import read_message

CASES, READING = Path(__file__).with_name("cases"), Path(__file__).with_name("reading_cases")
EXPECTED = {
    folder / name: expected
    for folder in (CASES, READING)
    for name, expected in yaml.safe_load((folder / "expected.yaml").read_bytes()).items()
}


def read_case(name):
    return read_message((CASES / name).read_bytes(), Site())


def test_every_case_has_an_expectation():
    assert sorted(EXPECTED) == sorted([*CASES.glob("*.eml"), *READING.glob("*.eml")])


@pytest.mark.parametrize("path", EXPECTED, ids=lambda path: path.stem)
def test_case_is_read_as_expected(path):
    document, expected = read_message(path.read_bytes(), Site()).document, EXPECTED[path]
    subject, text = document.subject.lower(), " ".join(document.text.lower().split())
    assert [s for s in expected["sees"] if s not in subject and s not in text] == []
    assert [s for s in expected.get("hides", []) if s in text] == []
    assert set(expected.get("links", [])) <= set(hosts(document.links))


def test_line_ends_make_no_difference():
    assert read_case("23-line-ends-lf.eml") == read_case("24-line-ends-crlf.eml")


def test_forged_verdicts_reach_no_field():
    assert "forgedmarker" not in " ".join(read_case("25-forged-spam-headers.eml").document).lower()
