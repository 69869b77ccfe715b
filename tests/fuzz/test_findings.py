"""Inputs that once broke a property."""

import pytest

from tests.fuzz.properties import TARGETS

FINDINGS = [
    pytest.param("milter", b"\r\r\n", id="CRLF left in a changed field"),
]


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 1000])
@pytest.mark.parametrize(("name", "data"), FINDINGS)
def test_finding_stays_fixed(name, data, chunk_size):
    check, _ = TARGETS[name]
    check(data, [chunk_size])
