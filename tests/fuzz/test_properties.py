import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.properties import TARGETS


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=300)
@given(st.data(), st.lists(st.integers(1, 12), min_size=1, max_size=5))
def test_property_holds_under_any_chunking(name, data, sizes):
    check, pieces = TARGETS[name]
    check(b"".join(data.draw(st.lists(st.sampled_from(pieces), max_size=25))), sizes)
