import itertools
import time

import numpy as np
import pytest

from nbmilter.errors import UserError
from nbmilter.learning import teaching, undo, voting
from nbmilter.learning.teaching import Submission
from nbmilter.learning.voting import lesson_from
from nbmilter.policy import Envelope
from nbmilter.scoring.model import Memory
from nbmilter.store.backup import write_backup
from nbmilter.store.journal import Author
from nbmilter.store.records import Vote
from nbmilter.store.snapshot import SNAPSHOT_NAME
from tests.support.mail import make_message
from tests.support.site import ADMIN, LocalSite, lessons


def vote(teacher, name, is_spam):
    return Vote(b"id", teacher, name, is_spam, b"text", 0, 0, name, f"batch {name}", True, "0")


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        ([("admin", "", False), ("user", "a", True), ("user", "b", True)], ("admin", False)),
        ([("user", "a", False), ("user", "b", False), ("trap", "", True)], ("user", False)),
        ([("user", "a", False), ("user", "b", True), ("auto", "", True)], None),
        ([("user", "a", None), ("trap", "", True), ("auto", "", False)], ("trap", True)),
        ([("admin", "", None), ("auto", "", False)], ("auto", False)),
    ],
)
def test_the_lesson_follows_from_the_votes_in_any_order(votes, expected):
    found = [lesson_from(vote(*each) for each in order) for order in itertools.permutations(votes)]
    assert all(lesson == found[0] for lesson in found)
    assert (found[0] and (found[0].teacher, found[0].is_spam)) == expected


def test_a_second_users_lesson_outlives_the_undoing_of_the_first(trained):
    before = trained.scores()
    assert [trained.vote(user, 100, True).spam for user in ("ann", "bob", "Bob")] == [1, 1, 0]
    undo.undo_votes(trained.builder, ADMIN, user="ann")
    assert trained.journal.counts() == (41, 40)
    undo.undo_votes(trained.builder, ADMIN, user="bob")
    assert trained.scores() == before


def test_users_who_disagree_teach_the_site_nothing_and_each_gets_their_verdict(trained):
    before, raw = trained.scores(), make_message(100, True)
    trained.vote("ann", raw, True)
    assert trained.vote("bob", raw, False).conflicts == 1
    assert trained.scores() == before
    seen = [trained.verdicts([raw], user)[0].category for user in ("ann", "bob", "cy")]
    assert seen == ["spam", "ham", "spam"]
    for user in ("ann", "bob"):
        undo.undo_votes(trained.builder, ADMIN, user=user)
    assert trained.scores() == before
    with pytest.raises(UserError, match="no lesson"):
        undo.undo_votes(trained.builder, ADMIN, user="ann")


def test_a_user_who_disagrees_with_the_admin_decides_only_their_own_copy(trained):
    trained.vote("bob@example.org", 3, False)
    (trained.config.state_dir / SNAPSHOT_NAME).unlink()
    scanner, raw = trained.scanner(), make_message(3, True)
    both = Envelope(recipients=("Bob+lists@example.org", "cy@example.org"))
    shared = scanner.scan(raw, both)
    own = [scanner.for_recipient(shared, both, each) for each in both.recipients]
    assert [scan.verdict.category for scan in (shared, *own)] == ["spam", "ham", "spam"]
    records = {each.name: each.disputed for each in trained.journal.votes.by_teacher()}
    assert records == {"": 0, "bob@example.org": 1}


@pytest.mark.parametrize("others", [0, 30], ids=["few", "bulk"])
def test_a_message_given_under_both_labels_is_a_conflict_and_is_not_learned(trained, others):
    both = lessons([100], True) + lessons([100], True, label=False)
    summary = trained.learn(both + lessons(range(200, 200 + others), True))
    assert (summary.conflicts, summary.unchanged, summary.changed) == (1, 0, others)


def test_a_user_forgets_only_their_own_vote_and_the_admin_all(trained):
    raw = make_message(100, True)
    for user in ("ann", "bob", "cy"):
        trained.vote(user, raw, True)
    as_ann = Author("spamd", "ann")
    assert teaching.forget(trained.builder, [raw, make_message(1, True)], as_ann).forgotten == 1
    assert trained.journal.counts() == (41, 40)
    trained.forget(lessons([100], True))
    assert trained.journal.counts() == (40, 40)


def test_undo_since_brings_back_the_earlier_vote(trained):
    trained.vote("ann", 100, True)
    before, moment = trained.scores(), time.time()
    trained.vote("ann", 100, False)
    trained.vote("bob", 101, True)
    undo.undo_votes(trained.builder, ADMIN, user="ann", since=moment)
    assert trained.journal.counts() == (42, 40)
    undo.undo_votes(trained.builder, ADMIN, since=moment)
    assert trained.scores() == before


def test_a_batch_of_many_users_keeps_each_vote_through_a_backup(trained, tmp_path):
    trained.vote("cy", 100, False)
    trained.learn(
        [Submission(make_message(n, True), True, user) for n in range(100, 120) for user in "ab"]
    )
    assert trained.journal.counts() == (59, 40)
    write_backup(trained.journal, tmp_path / "backup")
    other = LocalSite(tmp_path / "other")
    undo.import_backup(other.builder, tmp_path / "backup", ADMIN)
    assert other.scores() == trained.scores()
    assert other.journal.votes.by_teacher() == trained.journal.votes.by_teacher()


def test_a_lesson_is_appended_to_the_model_and_equals_a_rebuild(trained):
    path = trained.config.state_dir / SNAPSHOT_NAME
    before = path.stat()
    trained.vote("ann", make_message(100, False), True)
    assert path.stat().st_ino == before.st_ino
    assert 0 < path.stat().st_size - before.st_size < 100_000
    patched = trained.builder.published().arrays
    patched = {**patched, **Memory(patched).arrays()}  # With its recent changes merged in.
    path.unlink()
    rebuilt = trained.builder.update().arrays
    assert all(np.array_equal(patched[name], each) for name, each in rebuilt.items())


@pytest.mark.parametrize(
    ("spam", "ham", "expected"), [(20, 1, True), (3, 1, True), (2, 1, None), (2, 6, False)]
)
def test_a_clear_majority_teaches_the_site_and_a_dissenter_keeps_their_verdict(
    trained, spam, ham, expected
):
    raw = make_message(100, True)
    for number, is_spam in enumerate([False] * ham + [True] * spam):
        trained.vote(f"user{number}", raw, is_spam)
    assert trained.journal.counts() == (40 + (expected is True), 40 + (expected is False))
    first, last = (trained.verdicts([raw], f"user{n}")[0].category for n in (0, ham + spam - 1))
    assert (first, last) == ("ham", "spam")


def test_an_upgrade_settles_what_one_dissenter_had_cancelled(trained, monkeypatch):
    with monkeypatch.context() as before:
        before.setattr(voting, "_CLEAR_MAJORITY", 1000)
        for number in range(5):
            trained.vote(f"user{number}", 100, number > 0)
    assert trained.journal.counts() == (40, 40)
    (trained.config.state_dir / SNAPSHOT_NAME).unlink()
    assert trained.builder.update().info.spam_messages == 41
