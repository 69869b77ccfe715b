"""Erasing a user from the journal, alone and in a cluster, step by step."""

import pytest
import redis

from nbmilter.errors import UserError
from nbmilter.learning import undo
from nbmilter.learning.automatic import AutomaticVote, record_automatic
from nbmilter.learning.choices import choose
from nbmilter.message.document import Site
from nbmilter.operations.erasure import erase_user, finish_erasures, names_of
from nbmilter.reading.reader import read_message
from nbmilter.store.backup import write_backup
from nbmilter.store.ledger import FolderRecord, Ledger
from nbmilter.store.model_info import store_health
from nbmilter.store.records import Text
from tests.store.test_cluster import STREAM, Node, converge
from tests.support.letters import letter
from tests.support.redis import Redis
from tests.support.site import ADMIN, LocalSite, both_classes

ZELDA, BOB = "zelda@example.org", "bob@example.org"


def private_letter():
    return letter("doctor@clinic.example", to=f"Z <{ZELDA}>", footer="your diagnosis")


def traces(site):
    """The files that have her name, and the stored texts that have her mail."""
    files = (path for path in site.config.state_dir.rglob("*") if path.is_file())
    texts = (
        Text(packed).document
        for (packed,) in site.journal.sql.execute("SELECT packed FROM documents")
    )
    return [path.name for path in files if b"zelda" in path.read_bytes().lower()] + [
        each for each in texts if "diagnosis" in each.text
    ]


def teach_as_zelda(site):
    changed_her_mind = private_letter()
    for is_spam in (True, False):
        site.vote("Zelda+x@example.org", changed_her_mind, is_spam)
    site.vote(ZELDA, 500, True)
    choose(site.builder, ZELDA, ["shop.example"], is_spam=True)
    record_automatic(
        site.journal, [AutomaticVote(read_message(private_letter(), Site()), False, "auto")]
    )
    site.builder.update()


@pytest.fixture
def site(tmp_path):
    site = LocalSite(tmp_path / "state")
    site.learn(both_classes(range(40)))
    return site


def test_nothing_of_hers_is_left_and_nothing_brings_it_back(site, tmp_path):
    site.vote(BOB, 500, True)
    labels = site.labels()
    teach_as_zelda(site)
    with site.journal.writing():
        store_health(site.journal, cure=f"nbmilter model undo --user {ZELDA}")
    with Ledger(site.config.state_dir) as ledger:
        page = {"Junk": FolderRecord(True, None, [], [], [], [])}
        ledger.record({(ZELDA, "/mail/zelda"): page, (BOB, "/mail/bob"): page}, site.journal)
    write_backup(site.journal, backup := tmp_path / "backup")
    version = site.version
    erased = erase_user(site.config, ZELDA)
    assert (erased.lessons, erased.unreached, erased.faults) == ((2, 1, 1, 0), [backup], [])
    assert (traces(site), site.labels(), site.journal.counts()) == ([], labels, (41, 40))
    assert site.builder.published().info.ham_messages == 40
    undo.roll_back(site.builder, version, ADMIN)
    assert (traces(site), site.labels()) == ([], labels)
    undo.import_backup(site.builder, backup, ADMIN)
    assert (traces(site), site.labels()) == ([], labels)


def test_what_an_undo_left_in_the_history_goes_too(site):
    site.vote(ZELDA, private_letter(), False)
    undo.undo_votes(site.builder, ADMIN, user=ZELDA)
    assert traces(site)
    erase_user(site.config, ZELDA)
    undo.roll_back(site.builder, None, ADMIN)
    assert (traces(site), site.journal.counts()) == ([], (40, 40))


def test_a_lesson_that_she_disputed_returns_and_the_admins_stays(site):
    site.vote(BOB, 500, True)
    site.vote(ZELDA, 500, False)
    site.vote(ZELDA, 3, False)
    assert site.journal.counts() == (40, 40)
    erase_user(site.config, ZELDA)
    assert site.journal.counts() == (41, 40) and site.builder.published().info.spam_messages == 41


def test_a_namesake_in_another_domain_is_spared(site):
    site.vote("zelda@example.com", 500, True)
    site.vote(ZELDA, 501, True)
    with pytest.raises(UserError, match="give the address"):
        names_of(site.config, "zelda")
    erase_user(site.config, ZELDA)
    assert site.journal.votes.users() == ["zelda@example.com"]


def test_a_damaged_file_is_named_and_the_rest_is_cleared(site):
    teach_as_zelda(site)
    (site.config.state_dir / "accounts.sqlite3").write_bytes(b"no database" * 100)
    [fault] = erase_user(site.config, ZELDA).faults
    assert "accounts.sqlite3" in fault and traces(site) == []


@pytest.mark.parametrize("is_stream_lost", [False, True])
def test_a_server_that_was_away_cannot_bring_her_back_but_a_successor_can_teach(
    tmp_path, is_stream_lost
):
    with Redis(tmp_path / "redis") as server, redis.Redis.from_url(server.url) as client:
        here, away = Node(tmp_path / "a", server.url), Node(tmp_path / "b", server.url)
        here.learn(both_classes(range(5)))
        teach_as_zelda(here)
        converge(here, away)
        away.vote(ZELDA, private_letter(), False)
        erase_user(here.config, ZELDA)
        converge(here)
        if is_stream_lost:
            client.flushall()
            converge(away)
            converge(here)
        away.exchange()
        assert len(finish_erasures(away.builder)) == 1
        converge(here, away)
        assert traces(here) == traces(away) == [] and here.journal.counts() == (5, 5)
        assert "zelda" not in str(client.xrange(STREAM)).lower()
        away.vote(ZELDA, 600, True)
        converge(away, here)
        assert here.journal.counts() == (6, 5)
