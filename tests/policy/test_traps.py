from pathlib import Path

import pytest

from nbmilter.config.loader import parse_config
from nbmilter.policy import Envelope, decide, exemption, trapped

CONFIG = parse_config(
    """
learning: {traps: [Old@example.org, dead.example, postmaster@listed.example]}
thresholds: {reject: 0.99}
recipients:
  old@example.org: {thresholds: {unsure: 0.1, tag: 0.1, reject: off}}
policy:
  allow: {recipients: [abuse@dead.example, open.example], senders: [friend.example]}
  block: {recipients: [blocked@dead.example]}
""",
    Path("nbmilter.yaml"),
)


@pytest.mark.parametrize(
    ("recipient", "is_trap"),
    [
        ("old@example.org", True),
        ("OLD+shop@Example.ORG.", True),
        ("older@example.org", False),
        ("anyone@dead.example", True),
        ("anyone@sub.dead.example", False),
        ("PostMaster+x@dead.example", False),
        ("postmaster", False),
        ("postmaster@listed.example", True),
        ("abuse@dead.example", False),
    ],
)
def test_which_recipients_are_traps(recipient, is_trap):
    envelope = Envelope(recipients=("user@example.org", recipient))
    assert trapped(CONFIG, envelope) == ((recipient,) if is_trap else ())


@pytest.mark.parametrize("log_odds", [-6.0, -1.0, 3.0, 9.0])
@pytest.mark.parametrize("person", ["user@example.org", "user@open.example"])
@pytest.mark.parametrize("trap", ["old@example.org", "blocked@dead.example"])
def test_traps_have_no_say_in_the_verdict(trap, person, log_odds):
    alone, copied = Envelope(recipients=(person,)), Envelope(recipients=(trap, person))
    assert decide(CONFIG, copied, log_odds, "7") == decide(CONFIG, alone, log_odds, "7")
    assert exemption(CONFIG, copied) == exemption(CONFIG, alone)


def test_mail_to_traps_alone_is_scored_unless_exempt_and_is_never_refused():
    envelope = Envelope(recipients=("a@dead.example", "blocked@dead.example"))
    assert exemption(CONFIG, envelope) is None
    assert decide(CONFIG, envelope, 9.0, "7").action == "tag"
    assert exemption(CONFIG, Envelope("a@friend.example", ("a@dead.example",))) == "allowed"
