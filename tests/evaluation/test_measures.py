import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from nbmilter.evaluation import measures

runs = (
    st.lists(st.tuples(st.booleans(), st.integers(-4, 4)))
    .map(lambda rows: [(True, 1), (False, -1), *rows])
    .map(lambda rows: (np.array([r[0] for r in rows]), np.array([float(r[1]) for r in rows])))
)


@given(runs)
def test_measures_agree_with_scikit_learn(run):
    is_spam, log_odds = run
    called = log_odds >= 0
    confusion = measures.confusion(is_spam, log_odds)
    ours = (confusion.precision, confusion.recall, confusion.f_measure, confusion.mean_f_measure)
    assert ours == pytest.approx(
        (
            *metrics.precision_recall_fscore_support(is_spam, called, average="binary")[:3],
            metrics.f1_score(is_spam, called, average="macro"),
        )
    )
    error = 100 * (1 - metrics.roc_auc_score(is_spam, log_odds))
    assert measures.ranking_error(is_spam, log_odds) == pytest.approx(error, abs=1e-9)


@given(runs, st.sampled_from([0.001, 0.2, 0.5]))
def test_spam_caught_is_the_best_that_a_threshold_can_do(run, rate):
    is_spam, log_odds = run
    allowed = [t for t in range(-4, 6) if np.mean(log_odds[~is_spam] >= t) <= rate]
    best = np.mean(log_odds[is_spam] >= min(allowed))
    assert measures.spam_caught(is_spam, log_odds, rate) == pytest.approx(best)


def test_the_interval_is_seeded_and_narrows_with_more_mail():
    def width(count, seed):
        is_spam = np.arange(count) % 2 == 0
        scores = np.random.default_rng(0).normal(2.0 * is_spam)
        low, high = measures.ranking_error_interval(is_spam, scores, seed)
        assert low < measures.ranking_error(is_spam, scores) < high
        return high - low

    assert width(200, seed=1) == width(200, seed=1) != width(200, seed=2)
    assert width(3200, seed=1) == pytest.approx(width(200, seed=1) / 4, rel=0.3)


def test_sixteen_wins_of_twenty_with_ties_counted_against():
    assert measures.sign_test([1] * 16 + [0] * 3 + [-1]) == (16, 3, 1, pytest.approx(0.0059, 0.01))


@pytest.mark.filterwarnings("error")
def test_extreme_log_odds_do_not_overflow():
    assert measures.spam_probability(np.array([-1e6, 0, 1e6])).tolist() == [0, 0.5, 1]
