"""Lists of From addresses, each recipient's own lists, outbound mail, and who is one user."""

import pytest

from nbmilter.config.loader import ConfigError
from nbmilter.policy import Envelope, decide, exemption, is_outbound, user_key, user_keys
from tests.policy.test_decide import STRICT, configured, judged

LISTS = configured(
    policy={
        "allow": {"from": ["Shop.example", "friend@pest.example"], "senders": ["relay.example"]},
        "block": {"from": ["pest.example", "ads.shop.example"]},
    },
    recipients={
        "example.org": {"allow": {"from": ["partner.example"]}, "block": {"senders": "x.example"}},
        "boss@example.org": {
            "allow": {"from": ["pest.example"], "senders": ["vip@x.example"]},
            "block": {"from": ["sales@partner.example", "shop.example"]},
        },
    },
)


@pytest.mark.parametrize(
    ("to", "author", "is_authenticated", "sender", "rule"),
    [
        ("a@example.com", "News@Mail.SHOP.example", True, "", "allowed"),
        ("a@example.com", "news@shop.example", False, "", None),
        ("a@example.com", "news@myshop.example", True, "", None),
        ("a@example.com", "news@shop.example.evil.example", True, "", None),
        ("a@example.com", "shop.example@evil.example", True, "", None),
        ("a@example.com", "news@eu.ads.shop.example", True, "", "blocked"),
        ("a@example.com", "a@b.pest.example", False, "a@relay.example", "blocked"),
        ("a@example.com", "friend+x@pest.example", True, "", "allowed"),
        ("a@example.com", "friend@pest.example", False, "", "blocked"),
        ("a@example.com", "a@partner.example", True, "", None),
        ("a@example.org", "sales@partner.example", True, "", "allowed"),
        ("boss+x@example.org", "sales@partner.example", True, "", "blocked"),
        ("boss@example.org", "ceo@partner.example", True, "", "allowed"),
        ("boss@example.org", "a@pest.example", True, "", "allowed"),
        ("boss@example.org", "a@pest.example", False, "", "blocked"),
        ("boss@example.org", "a@shop.example", True, "", "blocked"),
        ("boss@example.org", "", False, "a@x.example", "blocked"),
        ("boss@example.org", "", False, "vip@x.example", "allowed"),
    ],
)
def test_the_most_specific_entry_decides(to, author, is_authenticated, sender, rule):
    envelope = Envelope(sender, (to,))
    who = {"author": author, "is_author_authenticated": is_authenticated}
    assert decide(LISTS, envelope, -3.0, "7", **who).rule == rule
    assert exemption(LISTS, envelope, **who) == (rule if rule == "allowed" else None)


@pytest.mark.parametrize(
    ("total", "content", "action"),
    [(9, 9, "reject"), (9, 5, "quarantine"), (9, -9, "tag"), (5, 9, "quarantine"), (-1, 9, "pass")],
)
def test_mail_is_withheld_only_if_its_content_agrees(total, content, action):
    config = configured(thresholds=STRICT)
    assert decide(config, Envelope(), total, "7", content_log_odds=content).action == action


@pytest.mark.parametrize(
    ("delimiter", "recipient", "action"),
    [
        ("+-", "lax-news+x@example.org", "pass"),
        ("-", "lax+news@example.org", "tag"),
        ("-", "lax-request@example.org", "tag"),
        ("off", "lax+news@example.org", "tag"),
        ("", "lax+news@example.org", "tag"),
    ],
)
def test_the_delimiter_says_what_an_extension_is(delimiter, recipient, action):
    config = configured(
        policy={"recipient_delimiter": delimiter},
        recipients={"lax@example.org": {"thresholds": {"tag": 0.999}}},
    )
    assert judged(config, 0.95, recipient).action == action


@pytest.mark.parametrize("key", ["skip_authenticated", "leave_outbound"])
def test_own_networks_count_as_a_login(key):
    config = configured(policy={key: True}, authentication={"own_networks": "192.0.2.0/24"})
    for origin in ({"client": "::ffff:192.0.2.7"}, {"authenticated": True}):
        assert is_outbound(config, Envelope(**origin))
        assert judged(config, 0.99, **origin).category == "skipped"
    assert judged(config, 0.99, client="192.0.3.7").action == "tag"


USERS = {"default_domain": "example.org", "logins": {"A-Smith": "Alice@example.org"}}


@pytest.mark.parametrize(
    "name", ["alice", " ALICE+x ", "Alice+a+b@Example.ORG.", "<alice@example.org>", "a-smith+x"]
)
def test_a_login_and_its_addresses_are_one_user_with_one_policy(name):
    config = configured(users=USERS, recipients={"alice@example.org": {"thresholds": {"tag": 1}}})
    assert user_key(config, name) == "alice@example.org"
    assert judged(config, 0.99, user=name).action == "pass"


@pytest.mark.parametrize(
    ("settings", "recipient", "is_alices"),
    [
        ({}, "alice+x@example.org", True),
        ({"authentication": {"own_domains": "example.org"}}, "alice@example.org", True),
        ({"authentication": {"own_domains": "example.org"}}, "alice@example.com", False),
        ({"authentication": {"own_domains": "a.example b.example"}}, "alice@b.example", True),
        ({"authentication": {"own_domains": "a.example b.example"}}, "alice@c.example", False),
        ({"users": USERS}, "alice@example.com", False),
        ({"users": USERS, "own_hosts": "mx.example.org"}, "alice@mx.example.org", True),
        ({"users": {"logins": {"alice": "smith@example.org"}}}, "alice@example.org", False),
    ],
)
def test_which_mail_is_for_the_bare_login_alice(settings, recipient, is_alices):
    config = configured(**settings)
    assert (user_key(config, "alice") in user_keys(config, recipient)) == is_alices


def test_logins_that_are_addresses_stay_apart():
    assert "alice@a.example" not in user_keys(configured(), "alice@b.example")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"users": {"logins": {"al": "alice"}}}, "users.logins.al: 'alice' is not an address"),
        ({"users": {"logins": ["al"]}}, "expected lines of `key: value`"),
        ({"authentication": {"own_domains": "a@example.org"}}, "only its domain"),
        ({"authentication": {"own_networks": "0.0.0.0/0"}}, "all mail would be outbound"),
        ({"policy": {"recipient_delimiter": "plus"}}, "cannot be a delimiter"),
        ({"policy": {"allow": {"form": []}}}, "did you mean 'from'"),
        ({"lmtp": {"listen": "unix:/a", "relay": "unix:/a"}}, "relay to itself"),
        ({"lmtp": {"secret": "short"}}, "16 random characters"),
    ],
)
def test_a_mistake_is_named(settings, words):
    with pytest.raises(ConfigError, match=words):
        configured(**settings)
