import pytest

from tests.support.site import LocalSite, both_classes


@pytest.fixture
def site(tmp_path):
    return LocalSite(tmp_path / "state")


@pytest.fixture
def trained(site):
    site.learn(both_classes(range(40)))
    return site
