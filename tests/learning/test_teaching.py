import os
import stat
import threading

import pytest

from nbmilter.config.schema import ModelSettings, Thresholds
from nbmilter.errors import UserError
from nbmilter.learning import teaching
from nbmilter.learning.checks import HarmfulBatch
from nbmilter.learning.teaching import Submission
from nbmilter.sources.corpus import read_corpus
from nbmilter.store.snapshot import SNAPSHOT_NAME
from tests.support.mail import make_message
from tests.support.requirements import need_corpus, need_root
from tests.support.site import ADMIN, PROBES, LocalSite, both_classes, lessons


def test_the_starter_serves_with_lessons_on_top_until_each_class_has_enough(site):
    untaught = site.scores()
    site.learn(lessons(range(10), True) + lessons(range(9), False))
    assert site.model == "starter"
    assert site.scores() != untaught
    site.learn(lessons([9], False))
    assert site.model == str(site.version)
    assert [score > 0 for score in site.scores()] == [True, False] * 3


def test_the_starter_never_rejects(tmp_path):
    site = LocalSite(tmp_path, thresholds=Thresholds(reject=0.9))
    site.learn(lessons([1], True))
    assert site.verdicts([make_message(1, True)])[0].action == "tag"


def test_the_order_of_the_classes_does_not_matter(tmp_path, trained):
    spam, ham = lessons(range(40), True), lessons(range(40), False)
    for name, batches in {"a": [ham, spam], "b": [spam, ham], "c": [ham + spam]}.items():
        other = LocalSite(tmp_path / name)
        for batch in batches:
            other.learn(batch)
        assert other.scores() == trained.scores()


def test_learning_twice_changes_nothing(trained):
    before = trained.scores(), trained.version
    assert trained.learn(both_classes(range(40))).unchanged == 80
    assert trained.learn(lessons([3], True)).unchanged == 1
    assert (trained.scores(), trained.version) == before


def test_the_other_label_moves_a_lesson_and_the_verdict_follows(trained):
    assert trained.learn(lessons([3], True, label=False)).relabelled == 1
    assert trained.journal.counts() == (39, 41)
    assert trained.verdicts([make_message(3, True)])[0].category == "ham"
    trained.builder.reweigh()
    assert trained.verdicts([make_message(3, True)])[0].category == "ham"


@pytest.mark.parametrize("ham_known", [0, 9, 30], ids=["starter", "last before own model", "own"])
def test_forgetting_restores_every_score(site, ham_known):
    site.learn(lessons(range(30), True) + lessons(range(ham_known), False))
    before = site.scores()
    site.learn(lessons([100], True, label=False))
    assert site.scores() != before
    assert site.forget(lessons([100], True)).forgotten == 1
    assert site.scores() == before


def test_the_delivered_copy_is_the_same_message(trained):
    added = b"Return-Path: <a@example.net>\nDelivered-To: u@example.org\nX-Spam-Flag: YES\n"
    delivered = added + make_message(3, True).replace(b"\r\n", b"\n")
    assert trained.learn([Submission(delivered, True)]).unchanged == 1


def test_a_batch_that_fails_midway_leaves_nothing(trained):
    def failing():
        yield from both_classes(range(100, 250))
        raise UserError("the disk went away")

    before = trained.scores()
    with pytest.raises(UserError):
        trained.learn(failing())
    assert trained.scores() == before
    assert trained.journal.sql.execute("SELECT count(*) FROM documents").fetchone() == (80,)


def test_a_batch_that_is_small_for_the_site_keeps_the_generation(site):
    site.learn(both_classes(range(400)))
    before = site.scores()
    batch = lessons(range(400, 420), True) + lessons([1], True, label=False)
    site.learn(batch, force=True)
    assert site.drift == 22
    after = site.scores()
    (site.config.state_dir / SNAPSHOT_NAME).unlink()
    assert site.scores() == after != before


def test_corrections_made_during_a_reweighting_go_live_at_once_and_stay(trained):
    other = LocalSite(trained.config.state_dir)
    seen = []

    def correct():
        other.learn(lessons([3], True, label=False) + lessons([500], True))
        other.forget(lessons([4], True))
        seen.append(other.verdicts([make_message(3, True)])[0].category)

    def correct_once(*_):
        if not seen:
            thread = threading.Thread(target=correct)
            thread.start()
            thread.join(60)

    trained.builder.progress = correct_once
    trained.builder.reweigh()
    assert seen == ["ham"]
    assert trained.journal.counts() == (39, 41)
    merged = trained.scores()
    (trained.config.state_dir / SNAPSHOT_NAME).unlink()
    assert trained.scores() == merged


def test_single_lessons_of_one_class_lead_to_a_reweighting(trained):
    trained.learn(lessons([100, 101], True))
    assert trained.drift == 2
    trained.learn(lessons(range(102, 120), True))
    assert trained.drift == 0


@pytest.mark.parametrize("classifier", ["multinomial", "gaussian", "svm"])
def test_another_classifier_is_built_from_the_journal_and_going_back_is_exact(trained, classifier):
    trained.learn(lessons([100], True))
    before = trained.scores()
    settings = ModelSettings(classifier=classifier, min_messages=10)
    other = LocalSite(trained.config.state_dir, model=settings)
    switched = other.scores()
    assert switched != before
    other.learn(lessons([101], True, label=False))
    assert other.scores() != switched
    other.forget(lessons([101], True))
    assert other.scores() == switched
    assert trained.scores() == before


def test_mistakes_are_counted(trained):
    trained.learn([Submission(PROBES[0], False), Submission(PROBES[3], False)])
    info = trained.builder.update().info
    assert (info.false_positives, info.false_negatives) == (1, 0)


def test_the_gate_stops_swapped_labels_unless_forced(trained):
    swapped = [Submission(each.raw, not each.is_spam) for each in both_classes(range(100, 140))]
    before = trained.scores(), trained.version
    with pytest.raises(HarmfulBatch, match="--force"):
        trained.learn(swapped)
    assert (trained.scores(), trained.version) == before
    assert trained.learn(swapped, force=True).changed == 80


def test_the_gate_stops_the_same_mail_with_swapped_labels(trained):
    with pytest.raises(HarmfulBatch):
        trained.learn([Submission(each.raw, not each.is_spam) for each in both_classes(range(40))])


def test_the_gate_passes_good_batches_and_any_correction(trained):
    assert trained.learn(lessons(range(100, 160), True)).spam == 60
    assert trained.learn(lessons(range(200, 210), True, label=False)).ham == 10


def test_files_are_private_and_belong_to_the_folders_owner(tmp_path):
    need_root()
    os.chown(tmp_path, 65534, 65534)
    site = LocalSite(tmp_path)
    teaching.learn(site.builder, both_classes(range(20)), ADMIN, force=False)
    files = [path.stat() for path in tmp_path.iterdir()]
    assert len(files) >= 4
    assert {(each.st_uid, stat.S_IMODE(each.st_mode)) for each in files} == {(65534, 0o600)}


def test_spam_taught_without_ham_does_not_condemn_the_sites_language(site):
    mail = [Submission(each.raw, each.is_spam) for each in read_corpus(need_corpus("chinese"))]
    site.learn([lesson for lesson in mail if lesson.is_spam][:200])
    verdicts = site.verdicts([lesson.raw for lesson in mail if not lesson.is_spam][:500])
    assert site.model == "starter"
    assert sum(verdict.category == "spam" for verdict in verdicts) <= 10
