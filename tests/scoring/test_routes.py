"""An address alone is not a sender."""

import random
import re

import pytest

from nbmilter.config.keys import Patterns
from nbmilter.config.schema import AccessList, AuthenticationSettings, ModelSettings, PolicySettings
from nbmilter.learning.teaching import Submission
from nbmilter.policy import Envelope
from nbmilter.sources.corpus import read_corpus
from nbmilter.sources.files import why_not_mail
from tests.scoring.conftest import Office
from tests.support.letters import from_host, letter, through
from tests.support.requirements import need_corpus

ANN, PAT = "ann@example.org", "pat@good.example"
HERS, FORWARDER, STRANGER = (
    from_host(f"{each}.7") for each in ("192.0.2", "198.51.100", "203.0.113")
)
SRS = "SRS0=k3Jd=QA=good.example=pat@alumni.example"


def history(office, raw, envelope=None):
    scan = office.scanner().scan(raw, envelope or Envelope())
    return sum(each.weight for each in scan.score.shifts if each.field == "sender")


@pytest.mark.parametrize(
    ("fields", "at_first"),
    [({"return_path": f"<{SRS}>"}, "unsure"), ({"return_path": f"<{PAT}>"}, "spam")],
)
def test_a_sender_with_only_spf_is_ham_through_a_forwarder_after_one_rescue(
    office, fields, at_first
):
    def forwarded(hop=FORWARDER):
        return letter(PAT, results="spf=fail; dmarc=fail (p=reject)", **fields, **hop)

    passing = f"spf=pass smtp.mailfrom={PAT}; dmarc=pass"
    office.learn(
        [Submission(letter(PAT, results=passing, **HERS), False) for _ in range(40)], force=True
    )
    assert office.verdict(forwarded(), ANN) == at_first
    office.vote(ANN, forwarded(), False)
    assert office.verdict(forwarded(), ANN) == office.verdict(forwarded()) == "ham"
    assert office.verdict(forwarded(STRANGER), ANN) == at_first


@pytest.mark.parametrize(
    ("to", "verdict"), [("ann@alumni.example", "unsure"), ("ann@other.example", "spam")]
)
def test_a_plain_alias_shows_in_to_and_the_last_hop(office, to, verdict):
    office.teach_ham(*(letter(PAT, "pass", **HERS) for _ in range(3)))
    envelope = Envelope(PAT, (ANN,), "198.51.100.7", client_name="mx.alumni.example")
    assert office.scanner().scan(letter(PAT, "fail", to=to), envelope).verdict.category == verdict


@pytest.mark.parametrize("claimed", ["out.good.example", "gateway.example.org"])
def test_a_client_cannot_name_itself(office, claimed):
    field = f"Received: from mail ({claimed} [203.0.113.7]) by x\r\n".encode()
    sent = field + letter(PAT, **HERS)
    stored = f"Received: {STRANGER['received']}\r\n".encode() + sent
    on_the_wire = Envelope(PAT, (ANN,), "203.0.113.7", client_name="[203.0.113.7]")
    for raw, envelope in ((sent, on_the_wire), (stored, Envelope())):
        assert office.scanner().scan(raw, envelope).message.sender.route == ("203.0.0.0/16",)


def test_a_claim_of_forwarding_is_no_pass(office):
    claimed = letter(PAT, "fail", is_spammy=True, return_path=f"<{SRS}>")
    assert office.verdict(claimed) == "spam"
    assert office.findings(claimed)["forgery"].weight > 0


def test_our_own_seal_and_our_own_srs_are_no_forwarding(office):
    sealed = letter(PAT, "fail", arc_seal="i=1; a=rsa-sha256; cv=none; d=example.org")
    envelope = Envelope("SRS0=k3Jd=QA=good.example=pat@srs.example.org", (ANN,), "192.0.2.7")
    assert office.scanner().scan(sealed, envelope).verdict.category == "spam"


@pytest.mark.parametrize("policy", ["none", "reject"])
def test_our_own_web_shop_is_known_by_its_route(office, policy):
    def order(hop):
        return letter("shop@example.org", results=f"dmarc=fail (p={policy} dis=none)", **hop)

    office.learn([Submission(order(HERS), False) for _ in range(25)], force=True)
    assert office.verdict(order(HERS)) == "ham"
    assert office.verdict(order(STRANGER)) == ("unsure" if policy == "none" else "spam")


@pytest.mark.parametrize(
    "author",
    [
        f"eve@evil.example (<{PAT}>)",
        f'"<{PAT}>" <eve@evil.example>',
        f"{PAT} <eve@evil.example>",
        f"{PAT}.evil.example",
    ],
)
def test_an_address_in_a_comment_or_a_name_has_no_history(office, author):
    office.teach_ham(*(letter(PAT) for _ in range(5)))
    assert history(office, letter(author)) == 0


def test_long_fields_do_not_hide_the_sender(office):
    office.teach_ham(*(letter(PAT) for _ in range(5)))
    padding = "".join(f"X-Pad-{number}: {'x' * 900}\r\n" for number in range(90)).encode()
    long_name = letter(f"{'Pat ' * 150}<{PAT}>")
    assert history(office, padding + letter(PAT)) == pytest.approx(history(office, long_name))
    assert history(office, long_name) < -4


def test_without_a_verifier_the_envelope_and_the_last_hop_show_the_route(make_office):
    office = make_office(authentication=AuthenticationSettings())
    named = from_host("192.0.2.7", "out.good.example")
    office.teach_ham(*(letter(PAT, return_path=f"<{PAT}>", **named) for _ in range(5)))
    for client, is_hers in (("192.0.2.99", True), ("203.0.113.7", False)):
        on_the_wire = history(office, letter(PAT), Envelope(PAT, (ANN,), client))
        stored = history(office, letter(PAT, return_path=f"<{PAT}>", **from_host(client)))
        assert on_the_wire == pytest.approx(stored) and (stored < -4 if is_hers else stored == 0)
    assert history(office, letter(PAT, **from_host("2001:db8::1", "new.good.example"))) < -4
    assert history(office, letter(PAT, return_path="<x@evil.example>")) == 0


def test_a_newcomers_answer_gains_from_a_known_list_but_not_from_its_name(office):
    def answer(name="wood", hop=HERS):
        return letter("new@far.example", in_reply_to="<1@a.example>", **through(name), **hop)

    office.teach_ham(letter(PAT, **through("wood"), **HERS))
    assert office.findings(answer())["thread"].weight < 0
    first_post = letter("new@far.example", **through("wood"), **HERS)
    for other in (first_post, answer("metal"), answer(hop=STRANGER)):
        assert "thread" not in office.findings(other)


def test_at_a_provider_history_is_the_addresss(office):
    office.teach_ham(letter("bob@gmail.com"))
    assert (
        history(office, letter("eve@gmail.com")) == 0 > history(office, letter("Bob+x@gmail.com"))
    )


@pytest.mark.parametrize(
    "sender",
    [
        "prvs=1234abcdef=pat@xn--bcher-kva.example",
        "btv1==123abc==pat@bücher.example",
        "SRS0=k3Jd=QA=xn--bcher-kva.example=pat@example.org",
        "SRS0=k3Jd=QA=xn--bcher-kva.example=prvs=1234abcdef=pat@example.org",
    ],
)
def test_lists_see_through_tags_and_our_own_srs(make_office, sender):
    office = make_office(
        policy=PolicySettings(block=AccessList(senders=Patterns(("pat@xn--bcher-kva.example",))))
    )
    scanner, foreign = office.scanner(), "SRS0=k3Jd=QA=xn--bcher-kva.example=pat@alumni.example"
    rules = [
        scanner.scan(letter(PAT), Envelope(each, (ANN,))).verdict.rule for each in (sender, foreign)
    ]
    assert rules == ["blocked", None]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A site that has learned real mail, and 100 spam that it has not."""
    corpus = read_corpus(need_corpus("csdmc"))
    mail = [Submission(each.raw, each.is_spam) for each in corpus if not why_not_mail(each.raw)]
    random.Random(1).shuffle(mail)
    office = Office(tmp_path_factory.mktemp("real"), model=ModelSettings())
    hers = [
        claiming(PAT, each.raw, f"Return-Path: <{PAT}>")
        for each in mail[600:620]
        if not each.is_spam
    ]
    office.learn(mail[:600] + [Submission(raw, False) for raw in hers])
    return office, [each.raw for each in mail[620:] if each.is_spam][:100]


def claiming(author, raw, *fields):
    raw = re.sub(rb"\AFrom .*\n", b"", raw)
    raw = re.sub(rb"(?im)^From:.*", f"From: {author}".encode(), raw, count=1)
    return "".join(f"{each}\n" for each in fields).encode() + raw


def count_tagged(office, raws, user=None):
    return sum(each.category == "spam" for each in office.verdicts(raws, user))


def test_spam_gains_little_from_a_known_from(real):
    office, spam = real
    as_hers, as_a_strangers = (
        [claiming(each, raw) for raw in spam] for each in (PAT, "a@b.example")
    )
    assert count_tagged(office, as_hers) >= count_tagged(office, as_a_strangers) - 6 >= 80


@pytest.mark.parametrize("user", [ANN, "bob@example.org"])
def test_spam_gains_nothing_from_citing_a_public_post(real, user):
    office, spam = real
    post = letter(ANN, message_id="<post@example.org>", **{"to": through("wood")["list_post"]})
    office.send(post, "wood@lists.example", sender=ANN)
    failing = "Authentication-Results: mx.example.org; spf=fail smtp.mailfrom=lists.example"
    citing = [
        claiming("x@lists.example", raw, failing, "In-Reply-To: <post@example.org>") for raw in spam
    ]
    scanner = office.scanner()
    scans = [scanner.scan(raw, Envelope(user=user)) for raw in citing]
    assert not {"reply", "contact"} & {each.field for scan in scans for each in scan.evidence(9)}
    assert sum(scan.verdict.category == "spam" for scan in scans) >= 70
