"""What signs, proof and orders may each do, whatever the steps find."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.config.schema import Thresholds
from nbmilter.policy import probability_of
from nbmilter.scoring.case import order, proof, sign
from nbmilter.scoring.score import weigh
from nbmilter.scoring.taste import MOVE

SURE_HAM, SURE_SPAM = -3.5, 8.0
USUAL = Thresholds()

contents = st.floats(-40, 40)
signs = st.lists(
    st.builds(sign, st.just("s"), st.just(""), st.floats(-20, 20))
    | st.builds(sign, st.just("w"), st.just(""), st.floats(0.1, 20), is_warning=st.just(True))
)
proofs = st.lists(st.builds(proof, st.just("p"), st.just(""), is_spam=st.booleans()), max_size=3)
thresholds = st.builds(
    Thresholds, st.sampled_from([None, 0.1, 0.5]), st.sampled_from([0.5, 0.9, 0.9999])
)
rescues = st.sampled_from([sign(MOVE, "", -1), proof(MOVE, "", is_spam=False)])
quickly = settings(max_examples=200, derandomize=True)


def weighed(findings, content, limits=USUAL):
    assessment = Assessment(content, lambda _: [Evidence("text", "all", content)])
    return weigh(findings, assessment, limits)


def is_tagged(findings, content, limits=USUAL):
    return probability_of(weighed(findings, content, limits).log_odds) >= limits.tag


@quickly
@given(signs, st.floats(-40, SURE_HAM), st.floats(SURE_SPAM, 40))
def test_no_signs_tag_sure_ham_or_clear_sure_spam(found, ham, spam):
    assert not is_tagged(found, ham)
    assert is_tagged(found, spam)


@quickly
@given(signs, thresholds)
def test_that_holds_at_any_threshold(found, limits):
    tag = math.log(limits.tag / (1 - limits.tag))
    assert not is_tagged(found, tag - 5.7, limits)
    assert is_tagged(found, tag + 5.7, limits)


@quickly
@given(signs, contents)
def test_a_warning_is_at_least_unsure(found, content):
    assert weighed([*found, sign("w", "", 1, is_warning=True)], content).log_odds > 0


@quickly
@given(signs, contents, st.booleans(), thresholds)
def test_proof_overrules_content_and_signs(found, content, is_spam, limits):
    found = [each._replace(is_warning=False) for each in found]
    assert is_tagged([proof("p", "", is_spam=is_spam), *found], content, limits) == is_spam


@quickly
@given(signs, proofs, st.lists(rescues, max_size=1), contents, st.booleans(), thresholds)
def test_an_order_decides(found, proven, rescue, content, is_spam, limits):
    findings = [order("o", "", is_spam=is_spam), *found, *proven, *rescue]
    assert is_tagged(findings, content, limits) == is_spam


@quickly
@given(signs, proofs, rescues, contents)
def test_after_a_rescue_nothing_scores_above_the_content(found, proven, rescue, content):
    assert weighed([*found, *proven, rescue], content).log_odds <= content


@quickly
@given(signs, proofs, contents)
def test_the_evidence_adds_up(found, proven, content):
    score = weighed([*found, *proven], content)
    assert sum(each.weight for each in score.evidence(1000)) == pytest.approx(
        score.log_odds, abs=1e-9
    )
