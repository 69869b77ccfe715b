import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.support import requirements
from tests.support.smtp import Sink

_MEMORY = "/dev/shm"
_ROOM_FOR_A_RUN = 6 * 2**30

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip tests of servers and whole corpora")


def pytest_configure(config):
    requirements.is_quick_run = config.getoption("--quick")
    # As the command does. NumPy's idle threads would spin on the cores that other tests need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if "TMPDIR" not in os.environ and _memory_can_hold_the_scratch_files():
        # Hundreds of tests write a model of 42 MB, and wait for it to be synced.
        os.environ["TMPDIR"] = tempfile.tempdir = _MEMORY


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share its servers, and so one process, unless it deals them out itself."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))


def _memory_can_hold_the_scratch_files():
    return (
        os.access(_MEMORY, os.W_OK)
        and shutil.disk_usage(_MEMORY).free >= _ROOM_FOR_A_RUN
        and not os.statvfs(_MEMORY).f_flag & os.ST_NOEXEC
    )


@pytest.fixture(scope="session", autouse=True)
def run_folder(tmp_path_factory, worker_id):
    own = tmp_path_factory.getbasetemp()
    requirements.run_folder = own if worker_id == "master" else own.parent


@pytest.fixture(scope="session", autouse=True)
def no_postfix_of_the_machines(tmp_path_factory):
    """Where a test names no Postfix, there is one without a main.cf."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAIL_CONFIG", str(tmp_path_factory.mktemp("postfix")))
        yield


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink
