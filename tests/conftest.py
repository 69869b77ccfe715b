import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_postfix_of_the_machines(tmp_path_factory):
    """Where a test names no Postfix, there is one without a main.cf."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAIL_CONFIG", str(tmp_path_factory.mktemp("postfix")))
        yield
