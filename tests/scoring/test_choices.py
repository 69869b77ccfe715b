"""`senders allow` and `senders block`."""

import json

import pytest
import yaml
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.config.schema import Thresholds
from nbmilter.learning import cluster, undo
from nbmilter.learning.choices import choose
from nbmilter.store.backup import write_backup
from tests.support.letters import AUTHENTICATION, letter, through
from tests.support.site import ADMIN

ANN, BOB, SHOP = "ann@example.org", "bob@example.org", "deals@mail.shop.example"


@pytest.fixture
def run(office, tmp_path):
    config = tmp_path / "nbmilter.yaml"
    settings = {"state_dir": str(office.config.state_dir), "model": {"min_messages": 10}}
    config.write_text(yaml.safe_dump(settings | {"authentication": AUTHENTICATION}))
    return lambda *words: CliRunner().invoke(nbmilter, [*words, "-c", str(config)]).output


@pytest.mark.parametrize("typed", [SHOP, "Shop <Deals@Mail.Shop.Example>", "@shop.example"])
def test_a_block_holds_for_its_user_until_it_is_forgotten(office, run, typed):
    lessons = office.journal.counts()
    assert "now blocked" in run("senders", "block", "--user", "Ann", typed)
    assert "already blocked" in run("senders", "block", "--user", ANN, typed)
    assert [office.verdict(letter(SHOP), each) for each in (ANN, BOB)] == ["spam", "ham"]
    assert office.verdict(letter(SHOP), ANN, BOB) == "ham"
    assert office.verdict(letter("deals@myshop.example"), ANN) == "ham"
    (listed,) = json.loads(run("senders", "list", "--user", "ann", "--json"))
    assert (listed["verdict"], listed["moves"], office.journal.counts()) == ("spam", 0, lessons)
    assert "Withdrew 1 " in run("senders", "forget", "--user", "ann", typed)
    assert office.verdict(letter(SHOP), ANN) == "ham"


def test_an_allowance_beats_content_and_moves_but_covers_no_forgery(office, run):
    for _ in range(2):
        office.vote(ANN, letter(SHOP, "pass"), True)
    run("senders", "allow", "--user", "ann", SHOP)
    for dmarc, verdict in (("pass", "ham"), (None, "ham"), ("fail", "spam")):
        assert office.verdict(letter(SHOP, dmarc, is_spammy=True), ANN) == verdict
    for claim in ({"resent_from": "a@b.example"}, {"list_id": "<shop.example>"}):
        assert office.verdict(letter(SHOP, "fail", is_spammy=True, **claim), ANN) == "spam"


def test_the_most_specific_choice_decides(office, run):
    run("senders", "block", "--user", "ann", "<wood.lists.example>", "bücher.example")
    run("senders", "allow", "--user", "ann", "kim@xn--bcher-kva.example")
    authors = "kim+a@bücher.example", "lee@xn--bcher-kva.example", "lee@other.example"
    assert [office.verdict(letter(each), ANN) for each in authors] == ["ham", "spam", "ham"]
    posts = [letter(each, **through("wood")) for each in authors]
    assert [office.verdict(each, ANN) for each in posts] == ["ham", "spam", "spam"]


def test_a_list_id_that_names_an_allowed_domain_gains_nothing(office, run):
    run("senders", "allow", "--user", "ann", "shop.example", "wood.lists.example")

    def post(list_id, signer):
        results = f"dkim=pass header.d={signer}"
        return letter("a@evil.example", is_spammy=True, results=results, list_id=f"<{list_id}>")

    assert office.verdict(post("wood.lists.example", "lists.example"), ANN) == "ham"
    for list_id in ("shop.example", "wood.lists.example"):
        assert office.verdict(post(list_id, "evil.example"), ANN) == "spam"


@pytest.mark.parametrize("typed", ["", "*.example", "shop", "192.0.2.1", "a b@c.example"])
def test_what_is_no_sender_is_refused_and_nothing_is_stored(office, run, typed):
    before = office.version
    assert "A sender is" in run("senders", "block", "--user", "ann", SHOP, typed)
    assert "the name is empty" in run("senders", "block", "--user", " ", SHOP)
    assert office.version == before


def test_a_block_tags_and_never_withholds(make_office):
    office = make_office(thresholds=Thresholds(tag=0.999, quarantine=0.999, reject=0.999))
    choose(office.builder, ANN, [SHOP], is_spam=True)
    assert office.receive(letter(SHOP), ANN).verdict.action == "tag"


def test_a_choice_is_undone_backed_up_and_replicated_and_never_expires(make_office, tmp_path):
    office, restored, peer = (make_office(name) for name in "abc")
    choose(office.builder, ANN, [SHOP], is_spam=True)
    choose(office.builder, ANN, [SHOP], is_spam=False)
    assert office.verdict(letter(SHOP), ANN) == "ham"
    undo.undo_batch(office.builder, office.version, ADMIN)
    write_backup(office.journal, tmp_path / "backup")
    undo.import_backup(restored.builder, tmp_path / "backup", ADMIN)
    for event in list(cluster.unshared_events(office.journal)):
        with peer.journal.writing():
            cluster.merge(peer.journal, cluster.read_event(json.loads(json.dumps(event)), False))
    peer.builder.update()
    assert [each.verdict(letter(SHOP), ANN) for each in (office, restored, peer)] == ["spam"] * 3
    assert not any(vote.is_choice for vote in office.journal.votes.cast_before(4e9))
    undo.undo_votes(office.builder, ADMIN, user="ann")
    assert office.verdict(letter(SHOP), ANN) == "ham"
