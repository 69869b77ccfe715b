import pytest

from tests.support.frontends import Frontends


@pytest.fixture
def frontends(tmp_path, sink):
    with Frontends(tmp_path, sink.address) as frontends:
        yield frontends
