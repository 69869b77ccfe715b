import shutil

import pytest

from nbmilter.config.schema import AuthenticationSettings
from nbmilter.learning.teaching import Submission
from nbmilter.policy import Envelope
from nbmilter.scanner import Scanner
from nbmilter.scoring.correspondence import outbound_facts
from nbmilter.scoring.model import ServedModel
from nbmilter.store.correspondents import Correspondents
from tests.support.letters import OUR_ID, letter
from tests.support.site import LocalSite, both_classes

SETTINGS = AuthenticationSettings(trusted=(OUR_ID,), own_domains=("example.org",))


class Office(LocalSite):
    """A trained site at example.org, which has had invoices from a supplier."""

    def __init__(self, state_dir, **settings):
        super().__init__(state_dir, **{"authentication": SETTINGS} | settings)

    def scanner(self):
        return Scanner(self.config, ServedModel(self.builder.held()))

    def teach_ham(self, *raws):
        self.learn([Submission(raw, False) for raw in raws])

    def receive(self, raw, *recipients):
        """On the wire, unless the header shows its own route."""
        envelope = Envelope(recipients=recipients or ("user@example.org",))
        if b"Received:" not in raw and b"Return-Path:" not in raw:
            envelope = Envelope("x@example.net", envelope.recipients, "192.0.2.1")
        return self.scanner().scan(raw, envelope)

    def verdict(self, raw, *recipients):
        return self.receive(raw, *recipients).verdict.category

    def findings(self, raw, *recipients):
        """By name: what was added to the content's score, besides the sender's history."""
        scan = self.receive(raw, *recipients)
        return {each.field: each for each in scan.score.shifts if each.field != "sender"}

    def send(self, raw, *recipients, sender="user@example.org"):
        envelope = Envelope(sender, recipients, authenticated=True)
        facts = outbound_facts(self.config, self.scanner().scan(raw, envelope).message, envelope)
        with Correspondents(self.config.state_dir) as store:
            store.note(facts, self.config.authentication)


@pytest.fixture(scope="session")
def taught_state(tmp_path_factory):
    office = Office(tmp_path_factory.mktemp("office"))
    invoices = [letter("billing@timber.example", "pass") for _ in range(4)]
    office.learn(both_classes(range(150)) + [Submission(raw, False) for raw in invoices])
    office.journal.close()
    return office.config.state_dir


@pytest.fixture
def make_office(taught_state, tmp_path):
    def make(name="state", **settings):
        return Office(shutil.copytree(taught_state, tmp_path / name), **settings)

    yield make
    shutil.rmtree(tmp_path)


@pytest.fixture
def office(make_office):
    return make_office()
