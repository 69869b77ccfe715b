import pytest

from tests.support.frontends import Frontends
from tests.support.smtp import Sink


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def frontends(tmp_path, sink):
    with Frontends(tmp_path, sink.address) as frontends:
        yield frontends
