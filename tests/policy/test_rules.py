"""Rules, from the config's text and a message's bytes to the verdict."""

import base64
import dataclasses
import fnmatch
import pickle
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.classifiers.protocol import Assessment
from nbmilter.config.loader import ConfigError, parse_config
from nbmilter.config.patterns import PatternSet, escaped
from nbmilter.frontends.aliases import mailbox_verdicts
from nbmilter.learning.automatic import automatic_vote
from nbmilter.learning.builder import current_snapshot
from nbmilter.policy import Envelope, decide, points, trapped, verdict_headers
from nbmilter.reading import whole
from nbmilter.scanner import Scanner
from nbmilter.scoring.model import ServedModel

ANN, BOB = "ann@example.org", "bob@example.org"
ENVELOPE = Envelope("pat@good.example", (ANN,), "192.0.2.9")
SIGNED = "Authentication-Results: mx; dkim=pass header.d={}\n"
EXE = "Content-Type: application/octet-stream; name=setup.exe\n\nMZ"
PROGRAMS = {"name": "programs", "attachment": ["*.exe", "*.iso"], "then": "quarantine"}
PARCELS = {"name": "parcels", "link": "*.top", "then": "reject"}


def mail(*parts, subject="Lunch", head="", author="Pat <pat@good.example>", boundary="b"):
    body = "".join(f"--{boundary}\n{each}\n" for each in parts or ["\nAt noon?"])
    kind = f"Content-Type: multipart/mixed; boundary={boundary}"
    return f"{head}From: {author}\nSubject: {subject}\n{kind}\n\n{body}--{boundary}--\n"


def html(markup):
    return f"Content-Type: text/html; charset=utf-8\n\n{markup}"


def in_base64(kind, content):
    encoded = base64.encodebytes(content.encode()).decode()
    return f"Content-Type: {kind}\nContent-Transfer-Encoding: base64\n\n{encoded}"


def configured(**settings):
    settings = {"state_dir": "/nowhere", "authentication": {"trusted": "mx"}} | settings
    return parse_config(yaml.safe_dump(settings), Path("nbmilter.yaml"))


@pytest.fixture(scope="module")
def scan():
    """With a model that calls everything ham."""
    model = ServedModel(current_snapshot(configured()))
    model.content = lambda _: Assessment(-3.0, lambda _: [])

    def scanned(message, *rules, envelope=ENVELOPE, **settings):
        config = pickle.loads(pickle.dumps(configured(rules=list(rules), **settings)))
        return Scanner(config, model).scan(message.replace("\n", "\r\n").encode(), envelope)

    return scanned


def outcome(scan):
    return scan.verdict.action, scan.verdict.rule


@given(st.lists(st.text("ab*?", max_size=6), min_size=1, max_size=5), st.text("abAB", max_size=7))
def test_patterns_agree_with_the_shells(patterns, value):
    expected = {each for each in patterns if fnmatch.fnmatchcase(value.lower(), each)}
    assert PatternSet(patterns).matching([value]) == expected


def test_a_pattern_does_not_backtrack():
    patterns = PatternSet(["*a" * 200 + "*b*a", "*a?a" * 100 + "*b*"])
    assert patterns.matching(["b" + "a" * 100_000]) == set()


def test_wildcards_can_be_escaped():
    patterns = PatternSet([escaped("*** why? \\")])
    assert patterns.matching(["*** WHY? \\"]) and not patterns.matching(["abc whys \\"])


@pytest.mark.parametrize(
    ("condition", "holds", "twin"),
    [
        (
            {"subject": "*PÄCKCHEN*"},
            mail(subject="=?latin1?q?Ihr_P=E4ck?=\n =?latin1?q?chen?="),
            mail(),
        ),
        ({"subject": "stra?e, 1"}, mail(subject="Straße,   1"), mail(subject="Straße, 12")),
        (
            {"subject": "*parcel*"},
            mail(subject="x " * 20_000 + "par\u200bcel" + " y" * 20_000),
            mail(subject="x " * 40_000),
        ),
        (
            {"subject": "parcel"},
            mail(head="Subject: Hello\n", subject="parcel"),
            mail(subject="a parcel"),
        ),
        (
            {"from": "pest.example"},
            mail(author="a@mail.pest.example"),
            mail(author="a@mypest.example"),
        ),
        (
            {"from": "*@bücher.example"},
            mail(author="a@xn--bcher-kva.example"),
            mail(author='"a@bücher.example" <a@b.example>'),
        ),
        ({"from": "a@pest.example"}, mail(author="b@good.example, A+x@pest.example"), mail()),
        ({"list": "*.lists.example"}, mail(head="List-Id: Talk <talk.lists.example>\n"), mail()),
        (
            {"header": {"X-Mailer": "bulk*"}},
            mail(head="X-Mailer: a\nx-mailer: Bulk 2\n"),
            mail(head="X-Mailer-X: bulk\n"),
        ),
        ({"header": {"X-Ad": "*"}}, mail(head="X-Ad:\n"), mail()),
        (
            {"subject": "lunch", "link": "*.top"},
            mail("\nhttp://a.top"),
            mail("\nhttp://a.top", subject="Tea"),
        ),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_condition_and_its_innocent_twin(scan, condition, holds, twin):
    rule = {"name": "r", "then": "reject"} | condition
    assert outcome(scan(holds, rule)) == ("reject", "r")
    assert outcome(scan(twin, rule)) == ("pass", None)


@pytest.mark.parametrize(
    ("condition", "holds", "twin"),
    [
        ({"client": "192.0.2.0/24"}, {}, {"client": "198.51.100.1"}),
        (
            {"sender": "good.example"},
            {"sender": "prvs=123=pat@good.example"},
            {"sender": "a@b.example"},
        ),
        ({"sender": "<>"}, {"sender": ""}, {}),
        ({"recipient": "ann@*"}, {"recipients": ("Ann+x@example.org",)}, {"recipients": (BOB,)}),
    ],
)
def test_a_condition_on_the_envelope(scan, condition, holds, twin):
    rule = {"name": "r", "then": "spam"} | condition
    holding, other = (dataclasses.replace(ENVELOPE, **each) for each in (holds, twin))
    assert outcome(scan(mail(), rule, envelope=holding)) == ("tag", "r")
    assert outcome(scan(mail(), rule, envelope=other)) == ("pass", None)


def test_without_an_envelope_the_sender_is_the_return_path(scan):
    rule = {"name": "r", "sender": ["pest.example", "<>"], "then": "spam"}
    assert scan(
        mail(head="Return-Path: <a@pest.example>\n"), rule, envelope=Envelope()
    ).verdict.rule
    assert not scan(mail(), rule, envelope=Envelope()).verdict.rule


FILLER = ["Content-Type: image/png; name=a.png\n\n."] * 2500
HIDDEN_PROGRAMS = {
    "among thousands": [*FILLER, EXE, *FILLER],
    "in pieces": [
        "Content-Disposition: attachment; filename*0*=utf-8''a.e; filename*1*=%58e\n\nMZ"
    ],
    "in a word": ['Content-Type: a/b; name="=?utf-8?b?w6QuZXhl?="\n\nMZ'],
    "with a dot": ['Content-Type: a/b; name="a.exe. "\n\nMZ'],
    "under two names": ["Content-Disposition: attachment; filename=a.txt\n" + EXE],
    "after padding": [f"Content-Disposition: attachment; x={'y' * 20_000};\n filename=a.exe\n\nMZ"],
    "forwarded": ["Content-Type: message/rfc822\n\n" + mail(EXE, boundary="c")],
    "in an encoded file": [
        in_base64(
            "a/b; name=a.eml", mail("\n" + "text\n" * 300_000, EXE, "\n" + "text\n" * 300_000)
        )
    ],
}


@pytest.mark.parametrize("how", HIDDEN_PROGRAMS)
def test_every_attachment_is_seen(scan, how):
    assert outcome(scan(mail(*HIDDEN_PROGRAMS[how]), PROGRAMS | {"then": "reject"})) == (
        "reject",
        "programs",
    )


def test_what_only_looks_like_a_program_passes(scan):
    forwarded = "Content-Type: message/rfc822\n\n" + mail(subject="setup.exe", boundary="c")
    parts = [forwarded, "Content-Type: a/b; name=setup.exe.txt\n\n.", "\nname=setup.exe", *FILLER]
    assert outcome(scan(mail(*parts), PROGRAMS)) == ("pass", None)


def test_large_attachments_are_not_too_large_to_check(scan):
    picture = "Content-Type: image/png; name=a.png\n\n" + ("A" * 899 + "\n") * 10_000
    assert outcome(scan(mail(picture, picture, picture), PROGRAMS, PARCELS)) == ("pass", None)


OTHER_LINKS = "".join(f"http://h{number}.example/ {'word ' * 200}\n" for number in range(1000))
HIDDEN_LINKS = {
    "in the middle of megabytes": in_base64(
        "text/plain", f"{OTHER_LINKS}http://a.top\n{OTHER_LINKS}"
    ),
    "across a soft break": "Content-Transfer-Encoding: quoted-printable\n\nhttp://a.t=\nop/",
    "at the end of a sentence": "\n(See HTTP://A.TOP.)",
    "without a scheme": "\nSee www.a.top today",
    "behind a name": f"\nhttp://bank.example{'x' * 3000}@a.top:80/",
    "wrapped": "\nhttps://safe.example/?url=https%3A%2F%2Fa.top%2Fx",
    "in references": html('<a href="h&#116;tp&colon;//a.&#116;op">x</a>'),
    "over two lines": html('<a href = "http://a.t\nop/">x</a>'),
    "with backslashes": html("<a href=http:\\\\a.top\\x>x</a>"),
    "in wide letters": html('<a href="http://a\u3002\uff54op/">x</a>'),
}


@pytest.mark.parametrize("how", HIDDEN_LINKS)
def test_every_link_is_seen(scan, how):
    assert outcome(scan(mail(HIDDEN_LINKS[how]), PARCELS)) == ("reject", "parcels")


def test_only_the_host_of_a_link_counts(scan):
    text = f"\nhttp://a.top.example/ http://b.example/c.top http://d.top@e.example/ {OTHER_LINKS}"
    assert outcome(scan(mail(text, html("<a href='http://f.t&#111;p.example/'>")), PARCELS)) == (
        "pass",
        None,
    )


@pytest.mark.parametrize(
    ("limit", "message", "rule"),
    [
        ("MAX_PARTS", mail(*FILLER[:200], EXE), PROGRAMS),
        ("MAX_PARTS", mail("\n" + "--x\n" * 30_000, EXE, "\n" + "text\n" * 9000), PROGRAMS),
        (
            "MAX_OPENED_BYTES",
            mail("Content-Type: message/rfc822\n\n" + mail(*FILLER[:5], EXE, boundary="c")),
            PROGRAMS,
        ),
        ("MAX_OPENED_BYTES", mail("\n" + "text " * 100 + "http://a.top"), PARCELS),
        ("MAX_ADDRESSES", mail("\n" + OTHER_LINKS + "http://a.top"), PARCELS),
        ("MAX_ESCAPES", mail(html("http://a.b/" + "&#97;" * 101 + " http://a.&#116;op")), PARCELS),
        (
            "MAX_INTERNATIONAL_HOSTS",
            mail(html("".join(f"http://é{n}.b " for n in range(100)) + "http://é.top")),
            PARCELS,
        ),
        (
            "MAX_FIELD_BYTES",
            mail(subject="x" * 600 + "parcel" + "y" * 600),
            {"name": "s", "subject": "*parcel*"},
        ),
    ],
    ids=lambda each: str(each)[:20],
)
def test_what_is_too_large_to_check_is_held_but_never_rejected(
    scan, monkeypatch, limit, message, rule
):
    monkeypatch.setattr(whole, limit, 100)
    held = scan(message, rule | {"then": "reject"})
    assert outcome(held) == ("quarantine", rule["name"])
    assert "too large to check" in held.evidence(1)[0].feature
    assert outcome(scan(message, rule | {"then": "spam"})) == ("pass", None)
    assert outcome(scan(message, rule | {"then": "reject", "from": "pest.example"})) == (
        "pass",
        None,
    )


@pytest.mark.parametrize(
    ("condition", "head", "passes"),
    [
        ({"from": "good.example"}, "", False),
        ({"from": "good.example"}, SIGNED.format("evil.example"), False),
        ({"from": "good.example"}, SIGNED.format("good.example"), True),
        ({"subject": "lunch", "recipient": ANN}, "", False),
        ({"subject": "lunch"}, SIGNED.format("good.example"), True),
        ({"sender": "good.example"}, "", False),
        ({"sender": "good.example"}, SIGNED.format("good.example"), True),
        ({"list": "a.lists.example"}, SIGNED.format("good.example"), False),
        ({"list": "a.lists.example"}, SIGNED.format("lists.example"), True),
        ({"recipient": ANN}, "", True),
        ({"client": "192.0.2.9", "subject": "lunch"}, "", True),
    ],
)
@pytest.mark.parametrize("then", ["ham", -5])
def test_a_rule_that_passes_mail_needs_authentication(scan, condition, head, passes, then):
    message = mail(head=f"{head}List-Id: <a.lists.example>\n")
    assert bool(scan(message, {"name": "r", "then": then} | condition).verdict.rule) == passes


def test_points_add_up_until_a_rule_decides(scan):
    lunch = [{"name": name, "subject": "lunch", "then": "+7"} for name in "ab"]
    tagged = scan(mail(), *lunch)
    assert outcome(tagged) == ("tag", "a,b")
    assert points(tagged.verdict.log_odds) == pytest.approx(points(-3) + 14)
    assert sum(each.weight for each in tagged.explanation(20)) == pytest.approx(
        tagged.verdict.log_odds
    )
    assert dict(verdict_headers(tagged.verdict))["X-Spam-Status"].endswith(" rule=a,b")
    assert outcome(scan(mail(), lunch[0])) == ("pass", "a")
    assert outcome(scan(mail(EXE), lunch[0], PROGRAMS, lunch[1])) == ("quarantine", "a,programs")


def test_a_recipients_rules_come_before_their_domains_and_the_sites(scan):
    recipients = {
        "example.org": {"rules": [PROGRAMS | {"name": "domain", "then": "spam"}]},
        ANN: {"rules": [{"name": "own", "client": "192.0.2.9", "then": "ham"}]},
    }

    def to(*names):
        envelope = dataclasses.replace(ENVELOPE, recipients=names)
        return outcome(scan(mail(EXE), PROGRAMS, envelope=envelope, recipients=recipients))

    assert to(ANN) == ("pass", "own")
    assert to(BOB) == to(ANN, BOB) == ("tag", "domain")
    assert to("cy@example.com") == ("quarantine", "programs")


@pytest.mark.parametrize(
    ("settings", "changes", "expected"),
    [
        ({}, {"is_queued": True}, ("quarantine", "programs")),
        ({}, {"recipients": ("postmaster@example.org",)}, ("quarantine", "programs")),
        ({}, {"passed_as": "released"}, ("pass", "released")),
        ({"dry_run": True}, {}, ("tag", "programs")),
        ({"allow": {"senders": "good.example"}}, {}, ("reject", "programs")),
        ({"allow": {"recipients": ANN}}, {}, ("pass", "allowed")),
        ({"skip_authenticated": True}, {"authenticated": True}, ("pass", "authenticated")),
    ],
)
def test_a_rejecting_rule_among_the_rest_of_the_policy(scan, settings, changes, expected):
    envelope, rule = dataclasses.replace(ENVELOPE, **changes), PROGRAMS | {"then": "reject"}
    assert outcome(scan(mail(EXE), rule, envelope=envelope, policy=settings)) == expected


def test_a_rule_against_a_message_never_softens_its_treatment(scan):
    settings = {"thresholds": {"reject": 0.99}, "policy": {"block": {"from": "good.example"}}}
    assert scan(mail(EXE), PROGRAMS | {"then": "spam"}, **settings).verdict.action == "reject"


def test_an_order_for_one_recipient_shows_above_any_points_for_another(scan):
    points = [{"name": name, "subject": "*", "then": "+100"} for name in ("one", "two")]
    own = {ANN: {"rules": points}, BOB: {"rules": [PROGRAMS]}}
    both = dataclasses.replace(ENVELOPE, recipients=(ANN, BOB))
    assert scan(mail(EXE), envelope=both, recipients=own).verdict.order == "programs"


def test_a_rule_teaches_nothing(scan):
    config = configured(learning={"auto": True})
    plain, ruled = (
        dataclasses.replace(scan(each, PROGRAMS), own_log_odds=-3.0) for each in (mail(), mail(EXE))
    )
    assert automatic_vote(config, plain, ENVELOPE) and not automatic_vote(config, ruled, ENVELOPE)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("name: a\n  then: spam", "all mail"),
        ("subject: x\n  then: spam", "no `name`"),
        ("name: a\n  subject: x", "`then` is missing"),
        ("name: a\n  subjekt: x\n  then: spam", "did you mean 'subject'"),
        ("name: a\n  subject: x\n  then: discard", "write ham, spam"),
        ("name: a\n  subject:\n  then: spam", "pattern is missing"),
        ("name: a\n  subject: []\n  then: spam", "list is empty"),
        ("name: a\n  subject: *x*\n  then: spam", "put quotes"),
        ("name: a\n  link: http://a.top/\n  then: spam", "more than a host"),
        ("name: a\n  attachment: .exe\n  then: spam", r'write "\*.exe"'),
        ("name: a\n  from: Parcel Service\n  then: spam", "header: {From"),
        ("name: a\n  client: mx.example\n  then: spam", "not a network"),
        ("name: a\n  header: X-Ad\n  then: spam", "key: value"),
        ("name: a b\n  subject: x\n  then: spam", "cannot stand in a header"),
        ("name: bayes\n  subject: x\n  then: ham", "Sieve"),
        ("name: released\n  subject: x\n  then: ham", "another name"),
        ("{name: a, subject: x, then: ham}\n- {name: A, subject: y, then: ham}", "two rules"),
    ],
)
def test_a_faulty_rule_is_refused_with_its_line(rule, words):
    with pytest.raises(ConfigError, match=rf"^a.yaml:\d: .*{words}"):
        parse_config(f"rules:\n- {rule}\n", Path("a.yaml"))


@pytest.mark.parametrize(
    ("author", "rule"),
    [
        ("a@b.top", "blocked"),
        ("a@good.top", "allowed"),
        ("ads-7@good.top", "blocked"),
        ("a@x.bücher.example", "blocked"),
        ("a.top@b.example", None),
        ("a@b.top.example", None),
    ],
)
def test_lists_take_wildcards_and_the_most_specific_entry_wins(author, rule):
    blocked = ["*@*.top", "ads-?@good.top", "*.bücher.example"]
    config = configured(policy={"allow": {"from": "good.top"}, "block": {"from": blocked}})
    assert (
        decide(config, ENVELOPE, 0.0, "1", author=author, is_author_authenticated=True).rule == rule
    )


def test_a_trap_domain_spares_addresses_that_a_wildcard_allows():
    config = configured(
        learning={"traps": "example.org"}, policy={"allow": {"recipients": "a*@example.org"}}
    )
    assert trapped(config, Envelope(recipients=(ANN, BOB))) == (BOB,)


@pytest.mark.parametrize("entry", ["*", "*@*", "*.*", "192.0.2.*"])
def test_a_list_entry_names_part_of_an_address(entry):
    with pytest.raises(ConfigError, match=r"every address|under clients"):
        configured(policy={"block": {"senders": [entry]}})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"thresholds": {"tag": 0.99}}, ("quarantine", "programs")),
        ({"rules": [{"name": "open", "client": "192.0.2.9", "then": "ham"}]}, ("pass", "open")),
    ],
)
def test_an_alias_rules_hold_behind_it_and_its_thresholds_undo_none(scan, settings, expected):
    recipients = {"sales@example.org": settings}

    def judge(recipient):
        envelope = dataclasses.replace(ENVELOPE, recipients=(recipient,))
        return scan(mail(EXE), PROGRAMS, envelope=envelope, recipients=recipients).verdict

    config = configured(rules=[PROGRAMS], recipients=recipients)
    verdict = mailbox_verdicts(config, judge, [ANN], [ANN], tuple(recipients))[ANN]
    assert (verdict.action, verdict.rule) == expected
