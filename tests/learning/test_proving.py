"""A model proves itself before it serves: what is refused, mended, held back and blamed."""

import dataclasses

import pytest

from nbmilter.config.schema import ModelSettings
from nbmilter.learning import builder, checks, undo
from nbmilter.learning.checks import HarmfulBatch
from nbmilter.learning.model import SiteModel
from nbmilter.learning.recipe import is_servable
from nbmilter.learning.status import read_status
from nbmilter.learning.teaching import Submission
from nbmilter.scanner import ServedModel
from nbmilter.sources.corpus import read_corpus
from nbmilter.store.snapshot import SNAPSHOT_NAME, load_snapshot
from tests.support.requirements import need_corpus
from tests.support.site import ADMIN, LocalSite, both_classes, lessons


@pytest.fixture(scope="module")
def mail():
    """Small messages, by label."""
    found = [each for each in read_corpus(need_corpus("csdmc")) if len(each.raw) < 6000]
    return {label: [e.raw for e in found if e.is_spam == label] for label in (True, False)}


def real(mail, is_spam, start, label=None):
    taught_as = is_spam if label is None else label
    return [Submission(raw, taught_as, is_corpus_text=True) for raw in mail[is_spam][start:][:40]]


def in_mailbox(user, batch):
    return [dataclasses.replace(each, user=user) for each in batch]


def is_sound(site):
    return [score > 0 for score in site.scores()] == [True, False] * 3


def warning(site):
    return read_status(site.config).warning


@pytest.fixture
def credulous(monkeypatch):
    """Doubt would deal with these plainly wrong lessons before the checks had to."""
    monkeypatch.setattr("nbmilter.learning.model.can_be_doubted", lambda _: False)


def test_a_swapped_first_batch_is_refused_in_one_command_or_in_two(site, mail):
    as_spam, as_ham = real(mail, False, 0, label=True), real(mail, True, 0, label=False)
    with pytest.raises(HarmfulBatch, match="starter"):
        site.learn(as_spam + as_ham)
    site.learn(as_spam)
    with pytest.raises(HarmfulBatch, match="model rollback"):
        site.learn(as_ham)


@pytest.mark.parametrize("in_one_command", [True, False])
def test_right_batches_are_taken_after_a_swapped_one(site, mail, in_one_command):
    site.learn(real(mail, False, 0, label=True) + real(mail, True, 0, label=False), force=True)
    for start in (40, 80):
        ham, spam = real(mail, False, start), real(mail, True, start)
        for batch in [ham + spam] if in_one_command else [ham, spam]:
            site.learn(batch)
        assert warning(site).endswith("nbmilter model undo 1")
    assert sum(each.category == "spam" for each in site.verdicts(mail[False][-50:])) <= 1
    assert sum(each.category == "spam" for each in site.verdicts(mail[True][-50:])) >= 35
    undo.undo_batch(site.builder, 1, ADMIN)
    assert warning(site) is None


@pytest.mark.parametrize("relabelled", [40, 30])
def test_a_swapped_batch_is_put_right_by_teaching_it_again(site, mail, relabelled):
    site.learn(real(mail, False, 0, label=True) + real(mail, True, 0, label=False), force=True)
    site.learn(real(mail, False, 0)[:relabelled] + real(mail, True, 0)[:relabelled])
    assert (warning(site) is None) == (relabelled == 40)
    assert sum(each.category == "spam" for each in site.verdicts(mail[False][-50:])) <= 1
    assert sum(each.category == "spam" for each in site.verdicts(mail[True][-50:])) >= 30


def test_ham_given_as_spam_is_refused_but_not_missed_spam_or_a_correction(site, mail):
    site.learn([e for start in (0, 40, 80) for c in (True, False) for e in real(mail, c, start)])
    with pytest.raises(HarmfulBatch, match="Its spam looks like the ham taught so far\\."):
        site.learn(real(mail, False, 120, label=True)[:20])
    new = mail[True][120:520]
    scored = sorted(zip((each.log_odds for each in site.verdicts(new)), new, strict=True))
    assert site.learn([Submission(raw, True) for _, raw in scored[:25]]).spam >= 20
    wrong = site.learn(real(mail, True, 520, label=False), force=True).version
    with pytest.raises(HarmfulBatch, match=f"nbmilter model undo {wrong}"):
        site.learn(real(mail, True, 560))
    assert site.learn(real(mail, True, 520)).relabelled > 30


@pytest.mark.parametrize("is_first_run", [True, False])
def test_a_swapped_mailbox_weighs_nothing_and_the_others_are_learned(site, is_first_run):
    good = [in_mailbox(f"user{n}", both_classes(range(40 * n, 40 * n + 40))) for n in range(4)]
    swapped = lessons(range(500, 530), True, False) + lessons(range(500, 530), False, True)
    earlier = good[0] + good[1] + good[2]
    if not is_first_run:
        site.learn(earlier)
    site.learn(earlier + good[3] + in_mailbox("mallory", swapped))
    believed = {
        e.user for e in site.journal.lessons() if any(w.belief for w in e.weighings.values())
    }
    assert believed == {"user0", "user1", "user2", "user3"}
    assert site.journal.doubted() == len(swapped)


@pytest.mark.parametrize("reads_spam", [True, False])
def test_a_first_run_is_mended_if_one_user_leaves_spam_in_the_inbox(tmp_path, mail, reads_spam):
    site, found = LocalSite(tmp_path, model=ModelSettings()), []
    for number in range(3):
        ham = real(mail, False, 80 * number) + real(mail, False, 80 * number + 40)
        found += in_mailbox(f"user{number}", ham + real(mail, True, 40 * number))
    inbox = [each for start in (240, 280) for each in real(mail, reads_spam, start, label=False)]
    site.learn(found + in_mailbox("lee", inbox + real(mail, False, 320) + real(mail, False, 360)))
    assert (warning(site) or "").endswith("model undo --user lee") == reads_spam
    assert sum(each.category == "spam" for each in site.verdicts(mail[True][-50:])) >= 35


def test_a_mended_model_stays_mended_until_the_cause_is_taken_back(site, credulous):
    site.learn(both_classes(range(100)))
    wrong = in_mailbox("mallory", lessons(range(500, 650), False, True))
    site.learn(wrong + in_mailbox("ann", both_classes(range(100, 150))))
    assert "mended" in warning(site)
    for step in (lambda: site.learn(both_classes(range(150, 200))), site.builder.reweigh):
        step()
        assert is_sound(site)
        assert warning(site).endswith("nbmilter model undo --user mallory")
    undo.undo_votes(site.builder, ADMIN, user="mallory")
    assert warning(site) is None


def test_a_worse_generation_is_held_back_and_nobody_is_blamed(trained, monkeypatch):
    trained.learn(in_mailbox("ann", both_classes(range(100, 140))))
    before = trained.scores()
    weigh_together = SiteModel.weigh_together

    def with_no_belief_in_spam(model, taught, progress, set_aside):
        weigh_together(model, taught, progress, {e.identity for e in taught if e.is_spam})

    monkeypatch.setattr(SiteModel, "weigh_together", with_no_belief_in_spam)
    trained.builder.reweigh(ADMIN)
    assert trained.scores() == before
    assert warning(trained).endswith("It was held back, and the lessons keep their weights.")
    version = trained.version
    assert trained.builder.update().info.head.version == version
    monkeypatch.undo()
    trained.builder.reweigh(ADMIN)
    assert warning(trained) is None


def test_nobody_is_named_where_all_teach_rightly(trained):
    for number, user in enumerate(["ann", "bob"], 1):
        trained.learn(
            in_mailbox(user, lessons(range(100 * number, 100 * number + 60), number == 1))
        )
    recipe = trained.builder.wanted_recipe()
    assert checks.find_culprit(trained.journal, recipe, trained.journal.lessons()) is None


def test_a_sample_of_the_lessons_serves_while_a_lost_model_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "_STOPGAP_OF_EACH_CLASS", 15)
    site, path = LocalSite(tmp_path), tmp_path / SNAPSHOT_NAME
    site.learn(both_classes(range(40)))
    whole = site.scores()
    path.unlink()
    site.builder.publish_stopgap()
    stopgap = load_snapshot(path)
    assert is_servable(stopgap.info.recipe)
    assert ServedModel(stopgap).info.name == str(site.version)
    assert site.builder.held() is None
    assert site.scores() == whole
