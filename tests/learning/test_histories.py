"""The same right lessons give the same model, whoever teaches them and however."""

import pytest

from nbmilter.config.schema import ModelSettings
from nbmilter.learning import teaching
from nbmilter.sources.corpus import read_corpus
from nbmilter.store.journal import Author
from tests.support.histories import History, Mail
from tests.support.requirements import need_corpus
from tests.support.site import ADMIN, LocalSite

ANN = Author("test", "ann", is_user=True)


@pytest.fixture(scope="module")
def mail():
    return Mail(read_corpus(need_corpus("csdmc")))


def tagged_after(mail, folder, *batches):
    site = LocalSite(folder, model=ModelSettings())
    for batch, author in batches:
        teaching.learn(site.builder, batch, author, force=False)
    return mail.tagged_by(site.builder.update())


def close_to(ham, spam):
    return [pytest.approx(ham, abs=0.5), pytest.approx(spam, abs=3)]


@pytest.mark.parametrize("seed", range(2))
def test_a_random_history_stays_close_to_the_admins_one_batch(mail, tmp_path, seed):
    history = History(mail, tmp_path, seed, batch_sizes=(0, 60, 150), runs=(3, 10))
    gaps = list(history.gaps(steps=6))
    assert len(gaps) >= 6
    assert [gap for gap in gaps if not gap.is_within_bounds] == []


def test_the_admin_may_teach_one_class_and_a_user_the_other(mail, tmp_path):
    ham, spam = mail.to_teach[False][:400], mail.to_teach[True][:200]
    expected = tagged_after(mail, tmp_path / "both", (ham + spam, ADMIN))
    assert expected[0] < 1 and expected[1] > 85
    for name, (first, second) in {"ham": (ANN, ADMIN), "spam": (ADMIN, ANN)}.items():
        found = tagged_after(mail, tmp_path / name, (ham, first), (spam, second))
        assert found == close_to(*expected)


@pytest.mark.parametrize("is_spam", [False, True])
def test_the_lesson_that_ends_the_starter_is_like_any_other(mail, tmp_path, is_spam):
    scarce, site = mail.to_teach[is_spam], LocalSite(tmp_path, model=ModelSettings())
    site.learn(mail.to_teach[not is_spam][:800] + scarce[:49])
    before = mail.tagged_by(site.builder.update())
    assert site.model == "starter"
    site.learn(scarce[49:50])
    assert site.model != "starter"
    assert mail.tagged_by(site.builder.update()) == close_to(*before)
