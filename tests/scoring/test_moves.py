"""Consistent moves settle a sender for one user."""

import json

import pytest
import yaml
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.config.schema import AuthenticationSettings, Thresholds
from nbmilter.learning import teaching, undo
from nbmilter.learning.teaching import Submission
from nbmilter.scoring import facts
from nbmilter.scoring.model import Memory
from nbmilter.store.backup import write_backup
from nbmilter.store.snapshot import SNAPSHOT_NAME
from tests.support.letters import AUTHENTICATION, from_host, letter, through
from tests.support.site import ADMIN

NEWS, DEALS = "news@garden.example", "deals@shop.example"
ANN, BOB = "ann@example.org", "bob@example.org"
FOOTER = "You asked for these at https://shop.example/leave"


def news(dmarc="pass", **fields):
    return letter(NEWS, dmarc, list_unsubscribe="<https://garden.example/leave>", **fields)


def deals(dmarc="pass", author=DEALS, **fields):
    return letter(author, dmarc, is_spammy=True, footer=FOOTER, precedence="bulk", **fields)


def is_settled(office, raw, user=ANN):
    return "move" in office.findings(raw, user)


@pytest.mark.parametrize("dmarc", ["pass", None])
def test_one_move_to_junk_tags_later_issues_for_that_user_alone(office, dmarc):
    office.vote("Ann", news(dmarc), True)
    issue = news(dmarc)
    assert [office.verdict(issue, each) for each in (ANN, "ann+x@example.org")] == ["spam"] * 2
    assert office.verdict(issue, BOB) == office.verdict(issue, ANN, BOB) == "ham"
    assert office.verdict(letter("orders@garden.example", dmarc), ANN) == "ham"


def test_the_site_learns_less_from_one_users_taste_until_another_agrees(office):
    def issue(number, field):
        header = f"From: {NEWS}\r\n{field}: <https://garden.example>\r\nSubject: Issue {number}"
        return f"{header}\r\n\r\nTulips, dahlias, compost.\r\n".encode()

    def shift(field, *users):
        before = office.receive(issue(2, field)).own_log_odds
        for user in users:
            office.vote(user, issue(1, field), True)
        after = office.receive(issue(2, field)).own_log_odds
        office.forget([Submission(issue(1, field), True)])
        return after - before

    usual = shift("X-Other", ANN)
    assert shift("List-Unsubscribe", ANN) < 0.8 * usual < shift("List-Unsubscribe", ANN, BOB)


def test_it_needs_no_settings_and_never_withholds(make_office):
    thresholds = Thresholds(tag=0.9, reject=0.9)
    office = make_office(authentication=AuthenticationSettings(), thresholds=thresholds)
    office.vote("ann", news(None), True)
    assert office.receive(news(None), ANN).verdict.action == "tag"


@pytest.mark.parametrize(
    ("authors", "field"),
    [
        (["kim@garden.example", "lee@mail.garden.example"], {"list_id": "<weekly.garden.example>"}),
        (["news-7f3a91@garden.example", "news-08bc2e@garden.example"], {"precedence": "bulk"}),
    ],
)
def test_a_newsletter_is_known_though_its_address_changes(office, authors, field):
    office.vote(ANN, letter(authors[0], "pass", **field), True)
    assert office.verdict(letter(authors[1], "pass", **field), ANN) == "spam"


def test_one_rescue_passes_later_issues_but_no_forgery_or_lookalike(office):
    office.learn([Submission(deals(), True) for _ in range(10)])
    office.vote(ANN, deals(), False)
    assert [office.verdict(deals(), each) for each in (ANN, BOB)] == ["ham", "spam"]
    for imitation in (
        deals("fail"),
        deals("none"),
        deals(None),
        deals(author="deals@sh0p.example"),
    ):
        assert not is_settled(office, imitation)


@pytest.mark.parametrize(
    "fields",
    [
        {"list_id": "<wood.lists.example>", "to": "wood@lists.example"},
        {"list_id": "<wood.lists.example>", "x_mailing_list": "wood@lists.example"},
        {"precedence": "bulk", "x_beenthere": "wood@lists.example"},
    ],
)
@pytest.mark.parametrize(
    ("author", "verdict"), [("kim@a.example", "ham"), ("n@lists.example", "spam")]
)
def test_without_list_post_only_the_lists_owner_sends_a_newsletter(office, fields, author, verdict):
    office.vote(ANN, letter(author, "pass", **fields), True)
    assert office.verdict(letter(author, "pass", **fields), ANN) == verdict


def test_members_of_a_list_that_rewrites_from_have_their_own_history(office):
    def post(name):
        return letter(f"{name} via Wood <wood@lists.example>", "pass", **through("wood"))

    office.teach_ham(post("Kim"))
    assert office.receive(post("Kim")).score.findings
    assert not office.receive(post("Lee")).score.findings


def test_rescuing_a_lookalike_makes_it_real_for_that_user_alone(office):
    office.vote(ANN, letter("billing@tirnber.example", "pass"), False)
    assert office.verdict(letter("billing@tirnber.example", "pass"), ANN) == "ham"
    assert office.verdict(letter("billing@tirnber.example", "pass"), BOB) == "unsure"


def test_without_authentication_a_rescue_holds_for_its_route(office):
    usual, other = (from_host(each) for each in ("198.51.100.7", "203.0.113.9"))
    office.vote(ANN, deals(None, **usual), False)
    assert office.verdict(deals(None, **usual), ANN) == "ham"
    assert not is_settled(office, deals(None, **other))
    assert not is_settled(office, deals("fail", **usual))


def keep(office, user, *raws):
    """As a run over mailboxes finds read mail."""
    teaching.learn(
        office.builder, [Submission(raw, False, user) for raw in raws], ADMIN, force=True
    )


@pytest.mark.parametrize(
    "fields", [{}, through("wood"), {"subject": "Re: x", "precedence": "bulk"}]
)
def test_a_person_is_settled_by_the_second_move(office, fields):
    verdicts = []
    for is_spam in (True, True, False):
        office.vote(ANN, letter("kim@stranger.example", "pass", **fields), is_spam)
        verdicts.append(office.verdict(letter("kim@stranger.example", "pass", **fields), ANN))
    assert verdicts == ["ham", "spam", "ham"]


@pytest.mark.parametrize("fields", [{}, {"precedence": "bulk"}])
@pytest.mark.parametrize(("real", "forged"), [("pass", "fail"), (None, None)])
def test_an_old_phish_in_junk_does_not_tag_the_statements_that_are_kept(
    office, real, forged, fields
):
    phish = letter("bank@bank.example", forged, is_spammy=True, **fields)
    keep(office, ANN, *(letter("bank@bank.example", real, **fields) for _ in range(30)))
    teaching.learn(office.builder, [Submission(phish, True, ANN, is_move=True)], ADMIN, force=True)
    assert office.verdict(letter("bank@bank.example", real, **fields), ANN) == "ham"


def test_without_a_verifier_junked_forgeries_leave_the_real_route_alone(office):
    real, forged = from_host("198.51.100.7"), from_host("203.0.113.9")
    for _ in range(2):
        office.vote(ANN, news(None, **forged), True)
    assert [office.verdict(news(None, **each), ANN) for each in (real, forged)] == ["ham", "spam"]


@pytest.mark.parametrize(
    ("builder", "verdict"), [(None, "spam"), (BOB, "spam"), (ANN, "ham"), ("admin", "ham")]
)
def test_three_moves_settle_a_list_from_which_the_user_keeps_nothing(office, builder, verdict):
    def post(number):
        return letter(f"member@host{number}.example", **through("wood"))

    if builder:
        office.teach_ham(post(0)) if builder == "admin" else keep(office, builder, post(0))
    for number in (1, 2, 3):
        assert not is_settled(office, post(9))
        office.vote(ANN, post(number), True)
    assert [office.verdict(post(9), each) for each in (ANN, BOB)] == [verdict, "ham"]
    office.vote(ANN, post(4), False)
    assert office.verdict(post(9), ANN) == "ham"


@pytest.mark.parametrize("proof", ["forgery", "moves", "reports"])
def test_one_rescue_overturns_any_proof_for_its_sender_and_route(office, proof):
    def mail(address="203.0.113.9"):
        raw = letter(DEALS, "fail" if proof == "forgery" else None, **from_host(address))
        return raw.partition(b"\r\n\r\n")[0] + b"\r\n\r\n" + body

    body = letter(DEALS).partition(b"\r\n\r\n")[2]
    for user in {"forgery": (), "moves": (ANN, ANN), "reports": ("bob", "cy", "dee")}[proof]:
        office.vote(user, mail(), True)
    assert office.verdict(mail(), ANN) == "spam"
    office.vote(
        ANN,
        letter(DEALS, "fail" if proof == "forgery" else None, **from_host("203.0.113.9")),
        False,
    )
    scan = office.receive(mail(), ANN)
    assert scan.verdict.log_odds < scan.score.content.log_odds


def test_junking_spam_on_a_list_blocks_neither_the_list_nor_its_members(office):
    office.vote(ANN, letter("x@spam.example", **through("wood")), True)
    office.vote(ANN, letter("Spammer via Wood <wood@lists.example>", **through("wood")), True)
    for member in ("kim@stranger.example", "Kim via Wood <wood@lists.example>"):
        assert not is_settled(office, letter(member, **through("wood")))
    assert is_settled(office, letter("x@spam.example", **through("wood")))


@pytest.mark.parametrize("settings", [{}, {"authentication": AuthenticationSettings()}])
@pytest.mark.parametrize("user", ["ann", ANN])
def test_junking_a_forged_colleague_does_not_block_the_real_one(make_office, settings, user):
    office = make_office(**settings)
    office.vote(user, letter("boss@example.org", "fail", is_spammy=True), True)
    assert office.verdicts([letter("boss@example.org", to=ANN)], user)[0].category == "ham"


def test_junking_a_forgery_leaves_the_real_sender_and_its_rescue_alone(office):
    office.vote(ANN, deals(), False)
    office.vote(ANN, deals("fail"), True)
    assert office.verdict(deals(), ANN) == "ham"


def test_the_latest_move_wins_and_undo_takes_it_back(office):
    verdicts = []
    for is_spam in (True, False, True):
        office.vote(ANN, news("pass"), is_spam)
        verdicts.append(office.verdict(news("pass"), ANN))
    undo.undo_batch(office.builder, office.version, ADMIN)
    assert [*verdicts, office.verdict(news("pass"), ANN)] == ["spam", "ham", "spam", "ham"]
    undo.undo_votes(office.builder, ADMIN, user="ann")
    assert not is_settled(office, news("pass"))


def test_a_mailbox_run_counts_only_what_was_moved(office):
    def found(raw, is_spam):
        vote = Submission(raw, is_spam, ANN, is_move=(b"x-spam-flag" in raw.lower()) != is_spam)
        teaching.learn(office.builder, [vote], ADMIN, force=False)
        return office.verdict(news("pass"), ANN)

    read = news("pass")
    assert found(news("pass"), True) == "spam"
    assert found(read, False) == "spam"
    assert found(news("pass", x_spam_flag="YES"), False) == "ham"
    assert found(news("pass", x_spam_flag="YES"), True) == "ham"
    assert found(news("pass"), True) == "spam"
    office.vote(ANN, read, False)
    assert office.verdict(news("pass"), ANN) == "ham"


def test_patches_a_rebuild_and_a_backup_give_the_same_senders(make_office, tmp_path, monkeypatch):
    def senders(snapshot):
        return Memory(snapshot.arrays).arrays()["facts"].tolist()

    monkeypatch.setattr(facts, "_MOST_RECENT", 150)
    office, other = make_office(), make_office("other")
    for number in range(8):
        office.vote(ANN, deals(None, f"n{number % 3}@shop.example"), number % 2 == 0)
    undo.undo_batch(office.builder, office.version - 1, ADMIN)
    patched = senders(office.builder.published())
    write_backup(office.journal, tmp_path / "backup")
    undo.import_backup(other.builder, tmp_path / "backup", ADMIN)
    (office.config.state_dir / SNAPSHOT_NAME).unlink()
    assert patched == senders(office.builder.update()) == senders(other.builder.published())


def test_the_commands_explain_list_and_forget(office, tmp_path):
    config, issue = tmp_path / "nbmilter.yaml", tmp_path / "issue.eml"
    settings = {"state_dir": str(office.config.state_dir), "model": {"min_messages": 10}}
    config.write_text(yaml.safe_dump(settings | {"authentication": AUTHENTICATION}))
    issue.write_bytes(news("pass"))

    def run(*arguments):
        return CliRunner().invoke(nbmilter, [*map(str, arguments), "-c", str(config)]).output

    office.vote(ANN, news("pass", subject="Bulbs in May"), True)
    office.vote(ANN, deals(), False)
    assert run("scan", issue, "--user", "ann").startswith("spam")
    assert run("scan", issue).startswith("ham")
    explained = run("explain", issue, "--user", "ann")
    assert (
        f"{ANN} moved mail from the newsletter {NEWS} to Junk" in explained
        and "Bulbs in May" in explained
    )
    listed = json.loads(run("senders", "list", "--user", "ann", "--json"))
    assert [(each["sender"], each["verdict"]) for each in listed] == [
        (DEALS, "ham"),
        (NEWS, "spam"),
    ]
    assert "has moved no mail from" in run("senders", "forget", "--user", "bob", NEWS)
    assert "or give --all" in run("senders", "forget", "--user", "ann")
    assert "Withdrew 1 move " in run("senders", "forget", "--user", "ann", "Garden.example")
    assert run("scan", issue, "--user", "ann").startswith("ham")
    assert DEALS in run("senders", "list", "--user", ANN)
    run("senders", "forget", "--user", "ann", "--all")
    assert "no sender" in run("senders", "list", "--user", ANN)
