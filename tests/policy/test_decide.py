import math
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.config.loader import parse_config
from nbmilter.policy import Envelope, Verdict, decide, exemption, failed, verdict_headers

STRICT = {"quarantine": 0.99, "reject": 0.999}


def configured(**settings):
    return parse_config(yaml.safe_dump(settings), Path("test.yaml"))


def judged(config, probability, *recipients, model="7", is_gtube=False, **envelope):
    """As the scanner calls it."""
    envelope = Envelope(recipients=recipients, **envelope)
    log_odds = None if exemption(config, envelope) else math.log(probability / (1 - probability))
    return decide(config, envelope, log_odds, model, is_gtube=is_gtube)


@pytest.mark.parametrize(
    ("probability", "category", "action"),
    [
        (0.49, "ham", "pass"),
        (0.5, "unsure", "pass"),
        (0.89, "unsure", "pass"),
        (0.91, "spam", "tag"),
        (0.995, "spam", "quarantine"),
        (0.9999, "spam", "reject"),
    ],
)
def test_each_threshold_gives_its_treatment(probability, category, action):
    verdict = judged(configured(thresholds=STRICT), probability)
    assert (verdict.category, verdict.action) == (category, action)


def test_a_message_exactly_at_equal_thresholds_gets_the_strongest():
    config = configured(thresholds=dict.fromkeys(["unsure", "tag", "quarantine", "reject"], 0.5))
    assert judged(config, 0.5).action == "reject"


def test_the_starter_only_tags():
    assert judged(configured(thresholds=STRICT), 0.99999, model="starter").action == "tag"


PER_RECIPIENT = configured(
    recipients={
        "Example.ORG": {"thresholds": {"reject": 0.99}},
        "Lax@example.org": {"thresholds": {"tag": 0.9999, "reject": "off"}},
        "careful@example.org": {"thresholds": {"quarantine": 0.99, "reject": "off"}},
    },
    policy={"allow": {"recipients": ["abuse@example.org"]}},
)


@pytest.mark.parametrize(
    ("recipients", "action"),
    [
        ("a@EXAMPLE.org", "reject"),
        ("a@example.org.", "reject"),
        ("a@sub.example.org", "tag"),
        ("example.org", "tag"),
        ("LAX@Example.Org", "pass"),
        ("lax+lists@example.org", "pass"),
        ("a@example.org b@example.org", "reject"),
        ("a@example.org careful@example.org", "quarantine"),
        ("a@example.org a@example.net", "tag"),
        ("careful@example.org lax@example.org", "tag"),
        ("abuse@example.org", "pass"),
        ("abuse@example.org a@example.org", "tag"),
        ("abuse@example.org lax@example.org", "pass"),
        ("PostMaster@example.org", "tag"),
        ("a@example.org postmaster@example.org", "tag"),
    ],
)
def test_recipients_must_all_agree_to_withhold(recipients, action):
    for order in (recipients.split(), reversed(recipients.split())):
        assert judged(PER_RECIPIENT, 0.995, *order).action == action


def test_required_is_the_lowest_tag_threshold_among_the_recipients():
    assert judged(PER_RECIPIENT, 0.5, "lax@example.org").required == 21.0
    assert judged(PER_RECIPIENT, 0.5, "lax@example.org", "a@example.org").required == 5.0


def test_postmaster_is_protected_from_rejection_only_and_only_by_default():
    assert judged(configured(thresholds=STRICT), 0.9999, "Postmaster").action == "quarantine"
    unprotected = configured(thresholds=STRICT, policy={"protect_postmaster": False})
    assert judged(unprotected, 0.9999, "postmaster@example.org").action == "reject"


LISTS = {
    "skip_authenticated": True,
    "allow": {
        "clients": ["10.0.0.0/8", "192.0.2.7", "2001:db8::/32"],
        "senders": ["good.example", "friend@bad.example", "both.example"],
        "recipients": ["abuse@example.org"],
    },
    "block": {
        "clients": ["10.6.0.0/16", "192.0.2.0/24"],
        "senders": ["bad.example", "foe@good.example", "both.example"],
        "recipients": ["trap@example.org"],
    },
}


@pytest.mark.parametrize(
    ("envelope", "rule"),
    [
        ({}, None),
        ({"client": "10.1.1.1"}, "allowed"),
        ({"client": "::ffff:10.1.1.1"}, "allowed"),
        ({"client": "2001:db8::1"}, "allowed"),
        ({"client": "10.6.1.1"}, "blocked"),
        ({"client": "192.0.2.7"}, "allowed"),
        ({"client": "[UNAVAILABLE]"}, None),
        ({"sender": "A@Good.Example"}, "allowed"),
        ({"sender": "a@notgood.example"}, None),
        ({"sender": '"a@good.example"@else.example'}, None),
        ({"sender": "foe@good.example"}, "blocked"),
        ({"sender": "friend@bad.example"}, "allowed"),
        ({"sender": "a@both.example"}, "allowed"),
        ({"sender": "a@good.example", "client": "10.6.1.1"}, "blocked"),
        ({"sender": "a@bad.example", "client": "10.1.1.1"}, "allowed"),
        ({"client": "10.6.1.1", "to": "abuse@example.org"}, "allowed"),
        ({"client": "10.1.1.1", "to": "trap@example.org"}, "blocked"),
        ({"client": "10.6.1.1", "authenticated": True}, "authenticated"),
    ],
)
def test_which_list_wins(envelope, rule):
    fields = {name: value for name, value in envelope.items() if name != "to"}
    verdict = judged(configured(policy=LISTS), 0.6, envelope.get("to", "a@example.org"), **fields)
    category = {None: "unsure", "blocked": "spam"}.get(rule, "skipped")
    assert (verdict.rule, verdict.category) == (rule, category)


def test_authenticated_mail_is_scored_by_default():
    assert judged(configured(), 0.95, authenticated=True).action == "tag"


@pytest.mark.parametrize("model", ["7", "starter"])
@pytest.mark.parametrize(
    ("thresholds", "action"),
    [({}, "tag"), ({"quarantine": 1}, "quarantine"), (STRICT, "reject")],
)
def test_a_block_and_gtube_get_the_strongest_treatment_that_is_on(thresholds, action, model):
    config = configured(thresholds=thresholds, policy=LISTS)
    assert judged(config, 0.01, sender="a@bad.example", model=model).action == action
    assert judged(config, 0.01, is_gtube=True, model=model).action == action


def test_one_blocked_recipient_does_not_cost_the_others_their_mail():
    config = configured(thresholds=STRICT, policy=LISTS)
    assert judged(config, 0.01, "trap@example.org", "a@example.org").action == "tag"


def test_allowed_gtube_is_spam_and_is_delivered():
    config = configured(thresholds=STRICT, policy=LISTS)
    verdict = judged(config, 0.01, sender="a@good.example", is_gtube=True)
    assert (verdict.category, verdict.action, verdict.rule) == ("spam", "tag", "gtube")


@pytest.mark.parametrize(
    ("probability", "withheld"), [(0.95, None), (0.995, "quarantine"), (0.9999, "reject")]
)
def test_a_dry_run_delivers_and_says_what_it_would_have_done(probability, withheld):
    verdict = judged(configured(thresholds=STRICT, policy={"dry_run": True}), probability)
    assert (verdict.action, verdict.withheld) == ("tag", withheld)


def test_the_headers_of_spam():
    assert verdict_headers(judged(configured(), 0.97, model="42")) == [
        ("X-Spam-Flag", "YES"),
        ("X-Spam-Status", "Yes, score=7.9 required=5.0 probability=0.9700 verdict=spam model=42"),
        ("X-Spam-Score", "7.9"),
        ("X-Spam-Level", "*******"),
    ]


@pytest.mark.parametrize(
    ("probability", "score"), [(0.4999, "0.0"), (0.8999, "4.9"), (0.99, "10.5"), (0.999, "15.7")]
)
def test_scores_are_spamassassin_points(probability, score):
    assert dict(verdict_headers(judged(configured(), probability)))["X-Spam-Score"] == score


def assert_headers_agree(verdict: Verdict):
    headers = dict(verdict_headers(verdict))
    status = headers["X-Spam-Status"]
    fields = dict(word.split("=") for word in status.split()[1:])
    is_spam = verdict.category == "spam"
    assert ("X-Spam-Flag" in headers) == ("yes" in status.lower()) == is_spam
    assert (float(fields["score"]) >= float(fields["required"])) == is_spam
    assert all(value.isascii() and value.isprintable() for value in headers.values())
    assert len(headers["X-Spam-Level"]) <= 50


@given(
    log_odds=st.floats(-1e6, 1e6) | st.floats(2.15, 2.25),
    tag=st.sampled_from([0, 0.1, 0.5, 0.9, 1]),
    sender=st.sampled_from(["", "a@good.example", "a@bad.example"]),
    is_gtube=st.booleans(),
)
def test_flag_status_and_score_always_agree(log_odds, tag, sender, is_gtube):
    config = configured(thresholds={"unsure": "off", "tag": tag}, policy=LISTS)
    assert_headers_agree(decide(config, Envelope(sender), log_odds, "7", is_gtube=is_gtube))
    assert_headers_agree(failed(config, "starter"))
