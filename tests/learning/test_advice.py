import pytest
from scipy.stats import beta

from nbmilter.config.schema import ModelSettings
from nbmilter.learning.advice import TooLittleHam, advise, upper_bound
from nbmilter.learning.teaching import Submission
from nbmilter.sources.corpus import read_corpus
from tests.support.requirements import need_corpus
from tests.support.site import LocalSite


@pytest.mark.parametrize(("events", "trials"), [(0, 598), (3, 100), (40, 4000), (900, 100_000)])
def test_the_bound_is_clopper_pearsons(events, trials):
    assert upper_bound(events, trials) == pytest.approx(beta.ppf(0.95, events + 1, trials - events))


def test_too_little_ham_says_how_much_is_needed(trained):
    with pytest.raises(TooLittleHam, match="2995 ham"):
        advise(trained.builder, 0.001)


def test_a_margin_is_left_however_clear_the_known_ham_is(trained, monkeypatch):
    scores = {False: [-10.0] * 4000, True: [10.0] * 100}
    monkeypatch.setattr("nbmilter.learning.advice._scores_before_learning", lambda *_: scores)
    advised = [advise(trained.builder, budget).threshold for budget in (0.001, 0.005, 0.05)]
    assert advised == [0.98, 0.9, 0.5]


def test_a_classifier_that_retrains_is_judged_on_lessons_it_has_not_seen(trained):
    settings = ModelSettings(classifier="svm", min_messages=10)
    advice = advise(LocalSite(trained.config.state_dir, model=settings).builder, 0.2)
    assert (advice.ham_messages, advice.false_positives) == (20, 0)


def test_the_promise_holds_on_later_mail(site):
    mail = [
        Submission(each.raw, each.is_spam, is_corpus_text=True)
        for each in read_corpus(need_corpus("csdmc"))
    ]
    site.learn(mail[:2500])
    advice = advise(site.builder, 0.005)
    assert advice.false_positive_bound <= 0.005
    flagged = {True: [], False: []}
    for lesson, verdict in zip(
        mail[2500:], site.verdicts(each.raw for each in mail[2500:]), strict=True
    ):
        flagged[lesson.is_spam].append(verdict.probability >= advice.threshold)
    assert sum(flagged[False]) <= 0.005 * len(flagged[False])
    assert sum(flagged[True]) >= 0.8 * len(flagged[True])
