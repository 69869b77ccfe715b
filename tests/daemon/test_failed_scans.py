"""Rules hold for a message whose scan fails."""

from unittest.mock import MagicMock

import pytest

from nbmilter import scanner
from nbmilter.daemon.filtering import WorkerService
from nbmilter.daemon.suspects import fingerprint
from nbmilter.learning.builder import current_snapshot
from nbmilter.policy import Envelope
from nbmilter.scoring.model import ServedModel
from tests.policy.test_rules import ANN, BOB, ENVELOPE, EXE, PARCELS, PROGRAMS, configured, mail

PROGRAM, LETTER = mail(EXE).encode(), mail().encode()


def fail(*_):
    raise RuntimeError("a fault")


def service_with(harmful=(), **settings):
    """Its model cannot score."""
    config = configured(**settings)
    model = ServedModel(current_snapshot(config))
    model.content = fail
    known = set(map(fingerprint, harmful))
    return WorkerService(MagicMock(config=config, models={"model": model}, harmful_messages=known))


def outcome(verdict):
    return verdict.category, verdict.action, verdict.rule


def test_a_fault_of_the_model_holds_only_what_the_rule_names():
    service = service_with(rules=[PROGRAMS])
    assert outcome(service.scan(PROGRAM, ENVELOPE).verdict) == ("spam", "quarantine", "programs")
    assert outcome(service.scan(LETTER, ENVELOPE).verdict) == ("error", "pass", None)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (PARCELS, ("spam", "quarantine", "parcels")),
        (PARCELS | {"then": "spam"}, ("error", "pass", None)),
        (PARCELS | {"sender": "other.example"}, ("error", "pass", None)),
        ({"name": "net", "client": "192.0.2.0/24", "then": "reject"}, ("spam", "reject", "net")),
    ],
)
def test_what_cannot_be_read_is_held_if_a_rule_may_withhold_it(monkeypatch, rule, expected):
    assert outcome(service_with([LETTER], rules=[rule]).scan(LETTER, ENVELOPE).verdict) == expected
    monkeypatch.setattr(scanner, "read_with_parts", fail)
    assert outcome(service_with(rules=[rule]).scan(LETTER, ENVELOPE).verdict) == expected


def test_each_mailbox_keeps_its_own_rules_and_released_mail_passes():
    service = service_with([PROGRAM], recipients={ANN: {"rules": [PROGRAMS]}})
    envelope = Envelope("pat@good.example", (ANN, BOB))
    scan = service.scan(PROGRAM, envelope)
    actions = [service.verdict_for(scan, envelope, each).action for each in (ANN, BOB)]
    assert actions == ["quarantine", "pass"]
    released = Envelope("pat@good.example", (ANN,), passed_as="released")
    assert service.scan(PROGRAM, released).verdict.action == "pass"
