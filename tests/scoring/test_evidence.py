"""The site's evidence about senders: what it must catch, and what it must let through."""

import dataclasses
import time

import pytest

from nbmilter.config.keys import Patterns
from nbmilter.config.schema import (
    AccessList,
    AuthenticationSettings,
    PolicySettings,
    Thresholds,
)
from nbmilter.learning.teaching import Submission
from nbmilter.policy import Envelope
from nbmilter.store.correspondents import Correspondents
from tests.support.letters import from_host, letter, through

SUPPLIER, VENDOR = "billing@timber.example", "sales@vendor.example"
ASKED = "<quote-1@example.org>"
EXPECTED = "dmarc=fail (p=none dis=none)"


@pytest.fixture
def asked(office):
    office.send(letter("Robin Hale <user@example.org>", message_id=ASKED), VENDOR)
    return office


def test_a_supplier_who_passes_is_ham(office):
    invoice = letter(SUPPLIER, "pass")
    assert (office.verdict(invoice), office.findings(invoice)) == ("ham", {})


@pytest.mark.parametrize("author", [SUPPLIER, "director@mail.timber.example"])
def test_a_failure_of_a_sender_who_always_passes_is_tagged(office, author):
    scan = office.receive(letter(author, "fail"))
    (first,) = scan.evidence(1)
    assert scan.verdict.category == "spam" and scan.own_log_odds < 0
    assert "timber.example usually passes authentication" in first.feature
    assert first.weight == pytest.approx(scan.verdict.log_odds - scan.own_log_odds)


def test_without_dmarc_an_unsigned_message_speaks_against_its_address_alone(office):
    assert office.verdict(letter(SUPPLIER, results="dkim=none")) == "unsure"
    assert office.verdict(letter("shop@timber.example", results="dkim=none")) == "ham"


@pytest.mark.parametrize(
    ("results", "known", "unknown"),
    [
        ("dmarc=fail", "spam", "spam"),
        ("dmarc=fail (p=quarantine sp=none dis=none)", "spam", "spam"),
        ("dmarc=fail (p=NONE sp=REJECT)", "unsure", "ham"),
        ("dmarc=fail policy.dmarc=none", "unsure", "ham"),
        ("dkim=temperror; dmarc=fail", "ham", "ham"),
        ("spf=tempfail smtp.mailfrom={}; dmarc=fail (p=reject)", "ham", "ham"),
        ("dkim=temperror header.d=evil.example; dmarc=fail", "spam", "spam"),
        ("spf=temperror smtp.helo=evil.example; dmarc=fail", "spam", "spam"),
    ],
)
def test_only_a_lasting_failure_that_the_owner_enforces_is_proof(office, results, known, unknown):
    letters = [letter(each, results=results.format(each)) for each in (SUPPLIER, VENDOR)]
    assert list(map(office.verdict, letters)) == [known, unknown]


def test_forgetting_the_lessons_forgets_the_habit(office):
    taught = [Submission(letter(VENDOR, "pass"), False) for _ in range(2)]
    office.learn(taught)
    assert office.verdict(letter(VENDOR, results=EXPECTED)) == "unsure"
    office.forget(taught)
    assert office.verdict(letter(VENDOR, results=EXPECTED)) == "ham"


def test_at_a_provider_the_habit_belongs_to_the_address(office):
    office.teach_ham(*(letter("ann@gmail.com", "pass") for _ in range(3)))
    assert office.verdict(letter("ann+x@gmail.com", results=EXPECTED)) == "unsure"
    assert office.verdict(letter("bob@gmail.com", results=EXPECTED)) == "ham"


@pytest.mark.parametrize("domain", ["example.org", "hr.example.org"])
def test_a_forgery_of_our_own_domain_is_tagged(office, domain):
    assert office.verdict(letter(f"boss@{domain}", "fail")) == "spam"


def test_our_own_mail_is_no_forgery(office):
    assert office.verdict(letter("boss@example.org")) == "ham"
    signed_in = Envelope("boss@example.org", ("user@example.org",), authenticated=True)
    scan = office.scanner().scan(letter("boss@example.org", "fail"), signed_in)
    assert scan.verdict.log_odds == scan.own_log_odds


def test_identity_tags_and_never_withholds(make_office):
    office = make_office(thresholds=Thresholds(tag=0.9, quarantine=0.9, reject=0.9))
    assert office.receive(letter(SUPPLIER, "fail")).verdict.action == "tag"
    assert office.receive(letter(SUPPLIER, "fail", is_spammy=True)).verdict.action == "reject"


def test_a_site_without_authentication_scores_as_its_classifier_does(make_office):
    office = make_office(authentication=AuthenticationSettings())
    for author in (SUPPLIER, "billing@tirnber.example", "boss@example.org"):
        scan = office.receive(letter(author, "fail", reply_to="x@gmail.com"))
        assert scan.verdict.log_odds == scan.own_log_odds


@pytest.mark.parametrize(
    "relay",
    [
        through("wood"),
        {"resent_from": "old@alumni.example"},
        {"x_sieve_redirected_from": "old@alumni.example"},
        {"arc_seal": "i=1; a=rsa-sha256; cv=none; d=alumni.example; s=arc"},
        {"return_path": "<SRS0=k3=QA=timber.example=billing@alumni.example>"},
        {"return_path": "<old+caf_=user=example.org@gmail.com>"},
    ],
)
def test_a_list_or_forwarder_may_break_a_signature(office, relay):
    def relayed(author, signer):
        return letter(author, results=f"dmarc=fail; dkim=pass header.d={signer}", **relay)

    assert office.verdict(relayed("a@stranger.example", "lists.example")) == "ham"
    assert office.verdict(relayed(SUPPLIER, "lists.example")) == "unsure"
    office.teach_ham(relayed("a@stranger.example", "lists.example"))
    for author in (SUPPLIER, "boss@example.org"):
        assert office.verdict(relayed(author, "lists.example")) == "ham"
    assert office.verdict(relayed(SUPPLIER, "evil.example")) == "unsure"


def test_ones_own_post_comes_back_from_a_list_but_cannot_be_replayed(asked, monkeypatch):
    post = letter("user@example.org", "fail", message_id=ASKED, **through("wood"))
    assert asked.verdict(post) == "ham"
    next_week = time.time() + 7 * 86400
    monkeypatch.setattr(time, "time", lambda: next_week)
    assert asked.verdict(post) == "unsure"


@pytest.mark.parametrize(
    ("domain", "real"),
    [
        *((f"{name}.example", "timber.example") for name in ("tirnber", "t1mber", "timbre")),
        *((f"{name}.example", "timber.example") for name in ("timbber", "tim-ber", "timbr")),
        ("tіmbеr.example".encode("idna").decode(), "timber.example"),
        ("mail.tímber.example", "timber.example"),
        ("timber.example.evil.test", "timber.example"),
        ("examp1e.org", "example.org"),
    ],
)
def test_a_lookalike_is_at_least_unsure(office, domain, real):
    imitation = letter(f"billing@{domain}", "pass")
    assert office.verdict(imitation) == "unsure"
    assert f"looks like {real}" in office.findings(imitation)["lookalike"].feature


def test_a_lookalike_is_found_in_reply_to_and_of_someone_we_wrote_to(asked):
    assert asked.verdict(letter(SUPPLIER, "pass", reply_to="billing@tirnber.example")) != "ham"
    assert asked.verdict(letter("sales@vend0r.example", "pass")) == "unsure"


def test_lookalikes_that_are_real(office):
    office.teach_ham(letter("a@timbre.example"), letter("a@abc.example"), letter("a@gmail.com"))
    office.send(letter("user@example.org"), "a@timbers.example")
    real = "timbre.example timbers.example abd.example ymail.com timber.co.uk x.timber.example"
    for domain in real.split():
        assert office.findings(letter(f"b@{domain}", "pass")) == {}


def test_a_domain_without_a_dot_is_scored_like_any_other(office):
    assert office.verdict(letter("root@localhost")) == "ham"


def test_answering_a_lookalike_does_not_make_it_real(office):
    office.send(letter("user@example.org", in_reply_to="<1@x>"), "billing@tirnber.example")
    assert office.verdict(letter("billing@tirnber.example", "pass")) == "unsure"


@pytest.mark.parametrize("name", ["Robin Hale", '"HALE, Robin"', "Dana Reyes", '"hr@example.org"'])
def test_a_colleagues_name_on_a_strangers_address_counts(asked, name):
    asked.teach_ham(letter("Dana Reyes <dana@example.org>"))
    assert asked.findings(letter(f"{name} <ceo1@gmail.com>", "pass"))["name"].weight > 0


def test_a_colleagues_name_may_be_on_a_known_address_and_a_first_name_is_anyones(asked):
    asked.teach_ham(letter("Tracker <notify@tracker.example>", "pass"))
    for author in ("Robin Hale <notify@tracker.example>", "Robin <robin@gmail.com>"):
        assert asked.findings(letter(author, "pass")) == {}


@pytest.mark.parametrize(
    "author",
    [
        "Customer Service <user@example.org>",
        "Accounts Payable <ap@example.org>",
        "Order Status <info@example.org>",
    ],
)
def test_the_name_of_a_role_is_anyones(office, author):
    office.send(letter(author), VENDOR)
    office.teach_ham(letter(author))
    assert office.findings(letter(f"{author.partition('<')[0]} <a@other.example>", "pass")) == {}


def issue(dmarc="pass", author="Daily Planet <news@dailyplanet.example>", **fields):
    fields = {"footer": " More news from the city." * 10} | fields
    return letter(author, dmarc, list_unsubscribe="<https://dailyplanet.example/leave>", **fields)


def test_a_phish_gains_nothing_from_the_marks_of_a_known_publisher(office):
    usual, other = (from_host(each) for each in ("198.51.100.7", "203.0.113.9"))
    office.teach_ham(issue(None, **usual))
    assert "publisher" in office.findings(issue(None, **usual))
    assert "publisher" in office.findings(issue("pass", **other))
    assert "publisher" not in office.findings(issue(None, **other))


def test_a_publisher_gains_until_its_second_report(office):
    assert "publisher" not in office.findings(issue(footer=""))
    assert office.findings(issue())["publisher"].weight < 0
    assert "publisher" not in office.findings(issue("fail"))
    unnamed = issue(author="Daily Planet <a@plan.example>", message_id="<1@bulk.example>")
    assert "publisher" not in office.findings(unnamed)
    for user in ("bob", "cy"):
        assert "publisher" in office.findings(issue())
        office.vote(user, letter("news@dailyplanet.example", "pass", is_spammy=True), True)
    assert "publisher" not in office.findings(issue())


def test_an_unauthenticated_reply_is_only_a_sign(asked):
    reply = letter(VENDOR, is_spammy=True, in_reply_to=ASKED)
    assert {name: each.weight for name, each in asked.findings(reply).items()} == pytest.approx(
        {"contact": -2, "reply": -2}
    )


def test_a_reply_to_elsewhere_counts_unless_it_is_usual(office):
    assert office.findings(letter(SUPPLIER, reply_to="pay@gmail.com"))["reply-to"].weight > 0
    assert office.findings(letter(SUPPLIER, reply_to="help@desk.timber.example")) == {}
    assert office.findings(letter(SUPPLIER, reply_to="wood@lists.example", **through("wood"))) == {}
    office.vote("ann", letter(SUPPLIER, reply_to="pay@gmail.com"), False)
    assert office.findings(letter(SUPPLIER, reply_to="pay@gmail.com")) == {}


@pytest.mark.parametrize("author", [VENDOR, "kim@eu.vendor.example"])
@pytest.mark.parametrize("field", ["in_reply_to", "references"])
def test_a_pitch_that_answers_our_request_is_not_tagged(asked, author, field):
    assert asked.verdict(letter(author, "pass", is_spammy=True, **{field: ASKED})) == "ham"


def test_a_pitch_that_answers_what_we_never_sent_is_tagged(asked):
    pitch = letter(VENDOR, "pass", is_spammy=True, in_reply_to="<quote-2@example.org>")
    assert (asked.verdict(pitch), asked.findings(pitch)) == ("spam", {})


@pytest.mark.parametrize(("author", "dmarc"), [("x@harvest.example", "pass"), (VENDOR, "fail")])
def test_a_message_id_alone_counts_for_little(asked, author, dmarc):
    assert asked.verdict(letter(author, dmarc, is_spammy=True, in_reply_to=ASKED)) == "spam"


def test_a_correspondent_counts_for_the_user_who_wrote(asked):
    raw, both = (
        letter(VENDOR, "pass", to="all@example.org"),
        ("User+a@example.org", "b@example.org"),
    )
    scanner, envelope = asked.scanner(), Envelope(VENDOR, both)
    scan = scanner.scan(raw, envelope)
    moved = [scanner.for_recipient(scan, envelope, each).verdict.log_odds for each in both]
    assert moved == pytest.approx([scan.own_log_odds - 2, scan.own_log_odds])


@pytest.mark.parametrize(
    ("author", "sender", "fields"),
    [
        ("user@example.org", "user@example.org", {"auto_submitted": "Auto-Replied"}),
        ("user@example.org", "user@example.org", {"precedence": "junk"}),
        ("user@example.org", "", {}),
        ("user@example.org", "user@example.org", {"content_type": "multipart/report"}),
        ("forwarded@spam.example", "user@example.org", {}),
    ],
)
def test_robots_and_forwarded_mail_vouch_for_nobody(office, author, sender, fields):
    office.send(letter(author, message_id=ASKED, **fields), VENDOR, sender=sender)
    assert office.findings(letter(VENDOR, in_reply_to=ASKED)) == {}


def test_correspondents_are_hashed_and_bounded(asked, monkeypatch):
    limits, folder = asked.config.authentication, asked.config.state_dir
    assert not any(b"vendor" in path.read_bytes() for path in folder.glob("correspondents*"))
    assert "contact" in asked.findings(letter(VENDOR))
    too_late = time.time() + limits.correspondents_age + 1
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda: too_late)
        assert asked.findings(letter(VENDOR)) == {}
    with Correspondents(folder) as store:
        store.note(map(str, range(30)), dataclasses.replace(limits, max_correspondents=10))
        assert store.count() == 10
    assert asked.findings(letter(VENDOR)) == {}


def test_damaged_correspondents_do_not_stop_a_scan(office):
    (office.config.state_dir / Correspondents.FILE_NAME).write_bytes(b"not a database" * 100)
    assert office.verdict(letter(VENDOR, in_reply_to=ASKED)) == "ham"


def test_allowing_an_author_needs_authentication_and_blocking_does_not(make_office):
    allow, block = (
        AccessList(from_=Patterns(("vendor.example",))),
        AccessList(from_=Patterns(("pest.example",))),
    )
    office = make_office(policy=PolicySettings(allow=allow, block=block))
    assert office.verdict(letter(VENDOR, "pass", is_spammy=True)) == "skipped"
    assert office.verdict(letter(VENDOR, is_spammy=True)) == "spam"
    assert office.receive(letter("a@news.pest.example")).verdict.rule == "blocked"
