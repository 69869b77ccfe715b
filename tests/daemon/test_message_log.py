"""Mail goes through a real daemon, and the commands find it, count it and teach from it."""

import json

import pytest
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.config.loader import load_config
from nbmilter.operations import messages
from nbmilter.store.message_log import Query
from nbmilter.store.quarantine import Quarantine
from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.mail import HAM_WORDS, SPAM_WORDS, make_message, train
from tests.support.smtp import Client, Sink, send, send_lmtp

ANN, BOB, LAX, STRICT = (f"{name}@example.org" for name in ("ann", "bob", "lax", "strict"))
INVOICE = """\
From: =?utf-8?q?J=C3=BCrgen?= <juergen@shop.example>
Subject: Счёт за март
Message-ID: <invoice@shop.example>
Content-Type: multipart/mixed; boundary=b

--b

The agenda of the meeting is at https://docs.shop.example/1
--b
Content-Type: application/pdf; name="March 2026.pdf"

x
--b--
""".replace("\n", "\r\n").encode()


class Site:
    def __init__(self, daemon, lmtp, sink):
        self.daemon, self.lmtp, self.sink = daemon, lmtp, sink

    def run(self, *words, typed=None, fails=False):
        words = [*words, "-c", str(self.daemon.config_path)]
        result = CliRunner().invoke(nbmilter, words, input=typed, catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result.output

    def lines(self, *words):
        return list(map(json.loads, self.run(*words, "--json").splitlines()))

    def logged(self, message):
        name = message.partition(b"Message-ID: ")[2].split()[0].decode()
        return wait_until(lambda: self.lines("search", "--id", name), "the record")[0]

    def send(self, message, *recipients):
        bracketed = [f"<{each}>" for each in recipients or [ANN]]
        assert send(self.daemon.ports["proxy"], message, recipients=bracketed).startswith(b"250")
        return self.logged(message)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    recipients = {
        LAX: {"thresholds": {"tag": 1}},
        STRICT: {"thresholds": {"quarantine": 0.9}},
    }
    with Sink() as sink:
        port = free_port()
        daemon = Daemon(
            tmp_path_factory.mktemp("log"),
            proxy={"relay": sink.address},
            lmtp={"listen": f"127.0.0.1:{port}", "relay": sink.address},
            recipients=recipients,
        )
        with train(daemon):
            yield Site(daemon, port, sink)


@pytest.fixture
def site(running):
    running.daemon.configure(lookback={"text": "off"})
    return running


@pytest.fixture
def site_with_text(running):
    running.daemon.configure(lookback={"text": "all"})
    return running


def test_a_message_is_found_by_what_its_last_recipient_knows(site):
    everyone = [f"user{number}@example.org" for number in range(8)]
    with Client(site.daemon.ports["proxy"]) as client:
        client.command(b"XFORWARD IDENT=7A1B2C ADDR=192.0.2.7")
        client.send(INVOICE, "<bounce-1@mailer.example>", [f"<{each}>" for each in everyone])
    found = site.logged(INVOICE)
    assert [(each["recipient"], each["fate"]) for each in found["recipients"]] == [
        (each, "passed") for each in everyone
    ]
    facts = [found[name] for name in ("client", "queue_id", "links", "attachments")]
    assert facts == ["192.0.2.7", "7A1B2C", ["docs.shop.example"], ["March 2026.pdf"]]
    for sender in ("JUERGEN@shop", "mailer.example", "jürgen"):
        filters = "--from", sender, "--to", "User7@", "--subject", "СЧЁТ", "--since", "1h"
        assert found["id"] in site.run("search", *filters)
    assert "No message" in site.run("search", "--from", "juergen", "--until", "yesterday")
    (explained,) = site.lines("explain", found["id"])
    assert sum(each["weight"] for each in explained["evidence"]) == pytest.approx(found["log_odds"])
    assert "user1@" not in site.run("explain", "7A1B2C", "--user", "user7@example.org")
    (report,) = site.lines("report", "--by", "sender", "--from", "juergen")
    assert [(row["sender"], row["messages"]) for row in report["rows"]] == [
        ("juergen@shop.example", 1)
    ]


def test_by_default_nothing_is_kept_of_what_ham_says_and_learn_says_what_to_do(site):
    found = site.send(make_message(2000, False))
    evidence = site.lines("explain", found["id"])[0]["evidence"]
    assert not {each["field"] for each in evidence} & {"text", "subject", "headers"}
    refusal = site.run("learn", "--spam", "--id", found["id"], fails=True)
    assert "lookback.text" in refusal and "learn --spam FILE" in refusal


def test_lmtp_logs_each_verdict_and_held_mail_is_taught_and_released(site):
    message = make_message(2001, True)
    send_lmtp(site.lmtp, message, ANN, LAX, STRICT)
    found = site.logged(message)
    own = {each["recipient"]: (each["verdict"], each["fate"]) for each in found["recipients"]}
    assert own == {
        ANN: ("spam", "delivered"),
        LAX: ("unsure", "delivered"),
        STRICT: ("spam", "held"),
    }
    assert site.lines("search", "--id", found["id"], "--to", LAX, "--verdict", "spam") == []
    (held,) = filter(None, (each["held_as"] for each in found["recipients"]))
    assert "Learned 0 spam and 1 ham" in site.run("learn", "--ham", "--id", held)
    site.run("quarantine", "release", held)
    later = site.logged(message)
    assert [each["released_by"] for each in later["recipients"] if each["released"]] == ["admin"]
    assert [(each["label"], each["teacher"]) for each in later["votes"]] == [("ham", "admin")]
    total = site.lines("report", "--to", STRICT)[0]["total"]
    assert (total["held"], total["released"], total["wrongly_flagged"]) == (1, 1, 1)
    site.run("forget", "-", typed=message)


def test_fates_follow_the_quarantine_however_postfix_respells_an_address(site):
    def fates():
        return [each["fate"] for each in site.logged(message)["recipients"]]

    message, names = make_message(2110, False), ("Ann+x", "Bob", "Cy")
    with Client(site.daemon.ports["proxy"]) as client:
        client.command(b"XFORWARD IDENT=9A1B2C ADDR=192.0.2.7")
        client.send(message, "<a@b.example>", [f"<{each}@Held.example>" for each in names])
    site.logged(message)
    site.daemon.configure(rules=[{"name": "all", "subject": "*", "then": "quarantine"}])
    mailboxes = [f"{each}@held.example" for each in ("ann", "bob", "cy")]
    send_lmtp(site.lmtp, site.sink.deliveries[-1].data, *mailboxes)
    site.daemon.configure(rules=[])
    wait_until(lambda: fates() == ["held"] * 3, "the copies to be held")
    held = site.logged(message)["recipients"][0]["held_as"]
    site.send(b"Message-ID: <%b>\r\nFrom: a@b.example\r\n\r\nHello\r\n" % held.encode())
    site.run("quarantine", "release", held, "--to", mailboxes[0])
    site.run("quarantine", "purge", held, "--to", mailboxes[1])
    assert fates() == ["released", "deleted", "held"]
    site.run("quarantine", "purge", "--all")
    assert fates() == ["released", "deleted", "deleted"]
    assert site.lines("report", "--to", mailboxes[2])[0]["total"]["held"] == 1


def test_the_quarantine_takes_the_logs_id_of_a_message_that_came_in_batches(site):
    site.daemon.configure(rules=[{"name": "all", "subject": "*", "then": "quarantine"}])
    message = make_message(2111, False)
    for recipient in (ANN, BOB):
        send_lmtp(site.lmtp, message, recipient, xforward="IDENT=BA7C4E5")
    site.daemon.configure(rules=[])
    wait_until(lambda: len(site.logged(message)["recipients"]) == 2, "both batches")
    name = site.logged(message)["id"]
    assert "rule=all" in site.run("quarantine", "show", name)
    (line,) = site.run("quarantine", "release", name, "--to", BOB).splitlines()
    assert line.startswith("Released") and BOB in line
    site.run("quarantine", "purge", name)
    assert [each["fate"] for each in site.logged(message)["recipients"]] == ["deleted", "released"]
    assert "is not in" in site.run("quarantine", "release", name, fails=True)


def test_a_user_may_release_what_a_rule_only_gave_points(site):
    for number, then in enumerate(["+1", "quarantine"], 2100):
        site.daemon.configure(rules=[{"name": "all", "recipient": STRICT, "then": then}])
        (copy,) = site.send(make_message(number, True), STRICT)["recipients"]
        held = Quarantine(site.daemon.state_dir).find(copy["held_as"])
        assert (copy["rule"], held.envelope.needs_admin) == ("all", then == "quarantine")
        site.run("quarantine", "purge", held.id)
    site.daemon.configure(rules=[])


def test_a_lesson_by_id_is_the_one_that_the_message_itself_gives(site_with_text):
    site, spam, ham = site_with_text, make_message(2002, True), make_message(2003, False)
    ids = [site.send(each)["id"] for each in (spam, ham)]
    assert "nothing" in site.run("learn", "--spam", "--id", ids[0], "nothing", fails=True)
    assert site.logged(spam)["votes"] == []
    taught = site.run("learn", "--spam", "--id", ids[0], "--ham", f"--id={ids[1]}")
    assert "Learned 1 spam and 1 ham" in taught
    assert "1 already known" in site.run("learn", "--spam", "-", typed=spam)


def test_a_user_teaches_only_their_own_mail_as_their_own_vote(site_with_text):
    site, message = site_with_text, make_message(2004, True)
    name = site.send(message, ANN)["id"]
    assert "no message" in site.run("learn", "--id", name, "--spam", "--user", BOB, fails=True)
    site.run("learn", "--id", name, "--spam", "--user", ANN.upper())
    assert [(each["teacher"], each["user"]) for each in site.logged(message)["votes"]] == [
        ("user", ANN)
    ]


def test_a_namesake_elsewhere_is_not_the_user(site):
    site.daemon.configure(authentication={"own_networks": "192.0.2.0/24"})
    message = make_message(2005, False)
    with Client(site.daemon.ports["proxy"]) as client:
        client.command(b"XFORWARD ADDR=192.0.2.7")
        client.send(message, f"<{BOB}>", ["<ann@elsewhere.example>"])
    config, name = load_config(site.daemon.config_path), site.logged(message)["id"]
    for viewer in ("ann", "ann@elsewhere.example"):
        assert list(messages.search(config, Query(id=name, viewer=viewer))) == []


@pytest.mark.parametrize(
    "words", ["--id 1", "--spam file --id 1", "--id 1 --spam --ham", "--spam --id 1 --dry-run"]
)
def test_learn_refuses_an_unclear_use_of_ids(site, words):
    assert "Usage:" in site.run("learn", *words.split(), fails=True)


def test_review_offers_one_of_a_mailing_and_its_answers_can_be_undone(site_with_text):
    site, user = site_with_text, "reviewer@example.org"
    mixed = zip(SPAM_WORDS.split()[:12], HAM_WORDS.split(), strict=False)
    body = " ".join(f"{first} {second}" for first, second in mixed)
    for number in range(3):
        head = f"From: a{number}@news.example\r\nMessage-ID: <{number}@news.example>\r\n"
        site.send(f"{head}Subject: Offer {number}\r\n\r\n{body} {number}\r\n".encode(), user)
    sure = site.send(make_message(2006, False), user)["id"]

    def offered():
        return [(each["id"], each["similar"]) for each in site.lines("review", "--user", user)]

    before = offered()
    assert [similar for _, similar in before] == [2, 0] and before[1][0] == sure
    output = site.run("review", "--user", user, typed="ham\nb\nwhat\nS\n")
    assert "1 spam, 0 ham" in output
    assert offered() == [(sure, 0)]
    site.run(*output.split("`")[-2].split()[1:])
    assert offered() == before


def test_turning_text_off_deletes_what_was_kept(site_with_text):
    site, message = site_with_text, make_message(2007, False)
    assert site.send(message)["has_text"]
    site.daemon.configure(lookback={"text": "off"})
    wait_until(lambda: not site.logged(message)["has_text"], "the text to go")
