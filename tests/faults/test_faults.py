"""Each fault in turn, under load on every route. FAULT_ROUNDS=N repeats them, at full speed."""

import itertools
import os
import time

import pytest

from tests.faults.catalogue import FAULTS, let_mail_flow
from tests.faults.rig import MOST_IN_LMTP, MOST_IN_THE_PROXY, ROUTES, Rig
from tests.support.mail import make_message, train
from tests.support.requirements import missing

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "1"))
_RIGS = 2
# The fault strikes while mail is dense. Recovery is mostly waiting, and needs only a trickle.
_DENSE_MESSAGES = 50
_DENSE_PAUSE, _LATER_PAUSE = (0.01, 0.04) if ROUNDS == 1 else (0, 0)
_PAUSE_BETWEEN_LESSONS = 0.3

SPREAD_FAULTS = [
    pytest.param(name, marks=pytest.mark.xdist_group(f"rig{number % _RIGS}"))
    for number, name in enumerate(FAULTS)
]


def endless_mail():
    """One in five is large, so that a fault can fall inside it. Leading dots must survive."""
    for number in itertools.count(1000):
        time.sleep(_DENSE_PAUSE if number < 1000 + _DENSE_MESSAGES else _LATER_PAUSE)
        message = make_message(number, is_spam=number % 3 == 0)
        yield message + b".a line that starts with a dot\r\n" * (3000 if number % 5 == 0 else 1)


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("faults")) as rig:
        train(rig.daemon)
        yield rig


@pytest.fixture
def rig(shared_rig):
    if not shared_rig.daemon.running:
        shared_rig.daemon.start()
    shared_rig.wait_until_delivered()
    shared_rig.start_afresh()
    return shared_rig


@pytest.mark.parametrize("name", SPREAD_FAULTS)
@pytest.mark.parametrize("round_number", range(ROUNDS))
def test_nothing_is_lost(rig, name, round_number):
    fault, ledger = FAULTS[name], rig.ledger
    if fault.needs_own_disk and not rig.has_own_disk:
        missing("needs the right to mount a tmpfs")

    with rig.load(endless_mail()), rig.teacher.teaching(_PAUSE_BETWEEN_LESSONS):
        let_mail_flow(rig, messages=16 + 7 * round_number)
        rig.teacher.teach_one()
        fault.inject(rig)
        rig.wait_until_recovered()
        let_mail_flow(rig, messages=16)
    rig.wait_until_delivered()

    assert set(ledger.count_by_route("arrivals")) == set(ROUTES)
    assert ledger.where("missing") == []
    assert ledger.where("wrongly_refused") == []
    assert ledger.where("altered") == []
    assert ledger.where("unscored") == []
    assert ledger.strays == []
    assert rig.next_hop.crashes == []
    assert rig.teacher.lost_lessons() == []
    if fault.is_unnoticed:
        assert ledger.where("deferrals") == []
    if not fault.may_duplicate:
        assert ledger.where("duplicated") == []
    elif fault.ends_processes:
        duplicates = ledger.count_by_route("duplicated")
        assert duplicates["milter"] == 0
        assert duplicates.pop("lmtp", 0) <= MOST_IN_LMTP
        assert duplicates.total() <= MOST_IN_THE_PROXY
