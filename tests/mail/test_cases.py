"""Each message in cases/ decodes as expected.yaml says."""

from pathlib import Path

import pytest
import yaml

from nbmilter.mail.document import Site
from nbmilter.mail.reader import read_message

CASES = Path(__file__).with_name("cases")
EXPECTED = yaml.safe_load((CASES / "expected.yaml").read_bytes())


def read_case(name):
    return read_message((CASES / name).read_bytes(), Site())


def test_every_case_has_an_expectation():
    assert sorted(EXPECTED) == sorted(path.name for path in CASES.glob("*.eml"))


@pytest.mark.parametrize("name", EXPECTED)
def test_case_decodes_as_expected(name):
    document = read_case(name).document
    subject, text = document.subject.lower(), " ".join(document.text.lower().split())
    assert [s for s in EXPECTED[name]["sees"] if s not in subject and s not in text] == []
    assert [s for s in EXPECTED[name].get("hides", []) if s in text] == []


def test_line_ends_make_no_difference():
    assert read_case("23-line-ends-lf.eml") == read_case("24-line-ends-crlf.eml")


def test_forged_verdicts_reach_no_field():
    assert "forgedmarker" not in " ".join(read_case("25-forged-spam-headers.eml").document).lower()
