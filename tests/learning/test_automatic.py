import pytest

from nbmilter.config.keys import Patterns
from nbmilter.config.schema import (
    AccessList,
    LearningSettings,
    PolicySettings,
    RetentionSettings,
)
from nbmilter.learning import undo
from nbmilter.learning.ageing import apply_retention
from nbmilter.learning.automatic import automatic_vote, record_automatic
from nbmilter.policy import Envelope
from nbmilter.reading.body import GTUBE
from tests.support.mail import make_message
from tests.support.site import ADMIN, LocalSite, both_classes

TRAP = "old@example.org"


def self_teaching(folder, most=1000, **settings):
    learning = LearningSettings(auto=True, traps=(TRAP,), max_automatic=most)
    return LocalSite(folder, learning=learning, **settings)


def receive(site, raws, **envelope):
    scanner, envelope = site.scanner(), Envelope(**envelope)
    found = [automatic_vote(site.config, scanner.scan(raw, envelope), envelope) for raw in raws]
    record_automatic(site.journal, list(filter(None, found)))
    site.builder.update()


def new_mail(numbers):
    return [lesson.raw for lesson in both_classes(numbers)]


@pytest.fixture
def auto(trained):
    return self_teaching(trained.config.state_dir)


def test_sure_verdicts_become_lessons_in_one_version_and_go_as_a_whole(auto):
    before, version = auto.scores(), auto.version
    for start in (100, 110, 100):
        receive(auto, new_mail(range(start, start + 10)))
    assert (auto.journal.counts(), auto.version, auto.drift) == ((60, 60), version + 1, 0)
    undo.undo_votes(auto.builder, ADMIN, teacher="auto")
    assert (auto.journal.counts(), auto.scores()) == ((40, 40), before)


def test_not_even_a_trap_teaches_what_is_not_mail(auto):
    body = make_message(100, True).partition(b"\r\n\r\n")[2]
    receive(auto, [body, bytes(range(256))])
    receive(auto, [body, bytes(range(256))], recipients=(TRAP,))
    assert auto.journal.counts() == (40, 40)


def test_a_persons_vote_beats_them_before_or_after(auto):
    auto.vote("ann", 101, False)
    receive(auto, [make_message(100, True), make_message(101, True)])
    auto.vote("ann", 100, False)
    assert auto.journal.counts() == (40, 42)


def test_nothing_is_learned_from_the_starter_or_from_mail_that_a_rule_decided(tmp_path):
    policy = PolicySettings(
        AccessList(senders=Patterns(("a.example",))), AccessList(senders=Patterns(("b.example",)))
    )
    site = self_teaching(tmp_path, policy=policy)
    site.learn(both_classes(range(9)))
    assert {verdict.category for verdict in site.verdicts(new_mail([100]))} == {"spam", "ham"}
    receive(site, new_mail([100]))
    site.learn(both_classes(range(9, 40)))
    receive(site, new_mail([101]), sender="x@a.example")
    receive(site, new_mail([102]), sender="x@a.example", recipients=(TRAP,))
    receive(site, new_mail([103]), sender="x@b.example")
    receive(site, [make_message(104, True, GTUBE)])
    assert site.journal.counts() == (40, 40)


def test_a_trap_teaches_spam_with_self_teaching_off_and_on_the_starter(tmp_path):
    site = LocalSite(tmp_path, learning=LearningSettings(traps=(TRAP,)))
    receive(site, new_mail([100]), recipients=(TRAP, "ann@example.org"))
    receive(site, new_mail([101]), recipients=("ann@example.org",))
    assert site.journal.counts(["trap"]) == site.journal.counts() == (2, 0)


def test_they_are_bounded_keep_both_classes_and_leave_no_text_behind(trained):
    site = self_teaching(trained.config.state_dir, most=20)
    receive(site, [make_message(number, False) for number in range(100, 105)])
    receive(site, [make_message(number, True) for number in range(100, 150)])
    apply_retention(site.builder)
    assert site.journal.counts(["auto"]) == (15, 5)
    assert site.journal.sql.execute("SELECT count(*) FROM documents").fetchone() == (100,)
    undo.roll_back(site.builder, 1, ADMIN)
    assert site.journal.counts() == (40, 40)


def test_they_never_push_out_a_persons_lesson(trained):
    site = self_teaching(trained.config.state_dir, retention=RetentionSettings(max_messages=90))
    receive(site, new_mail(range(100, 130)))
    assert apply_retention(site.builder) == 0
    assert (site.journal.counts(["admin"]), site.journal.counts(["auto"])) == ((40, 40), (5, 5))
