"""What the daemon learns by itself, and what it says of its own model."""

import json
import random
import subprocess
from types import SimpleNamespace

import pytest

from nbmilter.config.schema import ModelSettings
from nbmilter.daemon.writers import VoteWriter
from nbmilter.learning.automatic import AutomaticVote
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message
from nbmilter.store.journal import Head
from tests.faults.straight import ask_spamd
from tests.support.daemon import Daemon, wait_until
from tests.support.mail import make_message, train, write_messages
from tests.support.requirements import need_program
from tests.support.site import LocalSite, both_classes


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    learning = {"auto": True, "traps": ["old@example.org"]}
    site = Daemon(tmp_path_factory.mktemp("site"), learning=learning, spamd={"allow_learn": True})
    with train(site) as running:
        yield running


def spamc(daemon, raw, *options):
    command = [need_program("spamc"), "-d", "127.0.0.1", "-p", str(daemon.ports["spamd"])]
    return subprocess.run([*command, *options], input=raw, capture_output=True).stdout


def test_spamc_cannot_teach_what_is_not_mail(daemon):
    for junk in (b"", random.Random(1).randbytes(2000)):
        answer = ask_spamd(daemon.ports["spamd"], "TELL", junk, "Set: local", "Message-class: spam")
        assert answer.startswith(b"SPAMD/1.1 65 nothing was learned, because this is not mail")
    assert b"un/learned" not in spamc(daemon, junk, "-L", "spam")
    assert daemon.json("status")["spam_messages"] == 60


def test_each_kind_of_teacher_is_counted_and_self_teaching_stays_out_of_the_history(daemon):
    spamc(daemon, make_message(1000, False), "-c")
    spamc(daemon, make_message(1001, True), "-c", "-u", "old@example.org")
    spamc(daemon, make_message(1002, False), "-L", "spam", "-u", "ann")
    wait_until(lambda: daemon.metric("nbmilter_votes_total") == 123, "the votes")
    counts = [daemon.metric("nbmilter_votes_total", teacher=each) for each in ("auto", "trap")]
    assert (counts, daemon.metric("nbmilter_doubted_votes")) == ([1, 1], 1)
    assert [each["kind"] for each in daemon.json("model", "history")] == ["learn", "learn"]
    assert daemon.json("model", "undo", "--auto")["forgotten"] == 1


def test_a_decline_shows_everywhere_until_it_is_undone(daemon):
    wrong = write_messages(daemon.folder / "wrong", range(2000, 2300), is_spam=False)
    version = daemon.json("learn", "--force", "--spam", wrong)["version"]
    wait_until(lambda: daemon.metric("nbmilter_model_declined"), "the check")
    assert daemon.metric("nbmilter_known_ham_tagged_ratio") > 0.03
    assert daemon.metric("nbmilter_model_decline_cause", teacher="admin") == 1
    assert json.loads(daemon.get("/healthz"))["status"] == "degraded"
    assert f"nbmilter model undo {version}" in daemon.log()
    need_program("postconf")
    assert f"nbmilter model undo {version}" in daemon.run("doctor", check=False).stdout
    daemon.run("model", "undo", version)
    wait_until(lambda: not daemon.metric("nbmilter_model_declined"), "the recovery")


def test_an_upgraded_site_is_never_served_by_the_starter(tmp_path, monkeypatch):
    daemon = Daemon(tmp_path)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("nbmilter.learning.recipe._WEIGHING_REVISION", 0)
        LocalSite(daemon.state_dir, model=ModelSettings()).learn(both_classes(range(60)))
    with daemon:
        assert b"X-Spam-Flag: YES" in spamc(daemon, make_message(1000, True))
    assert "model=starter" not in daemon.log()


def test_a_mistyped_age_expires_nothing(daemon):
    lessons = daemon.metric("nbmilter_model_messages")
    daemon.configure(retention={"max_age": "0.1s"})
    wait_until(lambda: daemon.metric("nbmilter_expiry_waiting_lessons"), "the warning")
    assert daemon.metric("nbmilter_model_messages", label="ham") == 60 < lessons
    assert "nbmilter model expire" in daemon.run("status").stdout
    assert daemon.json("model", "expire")["expired"] >= 120


@pytest.mark.parametrize(("served", "expected"), [(0, (1, 0)), (250, (1, 1))])
def test_self_teaching_pauses_while_the_trainer_is_behind(tmp_path, served, expected):
    site = LocalSite(tmp_path)
    site.learn(both_classes(range(125)))
    model = SimpleNamespace(info=SimpleNamespace(head=Head(served)))
    teacher = VoteWriter(SimpleNamespace(config=site.config, models={"model": model}))
    spam, ham = (read_message(make_message(900, label), Site()) for label in (True, False))
    teacher._write([AutomaticVote(spam, True, "trap"), AutomaticVote(ham, False, "auto")])
    assert site.journal.counts(["trap", "auto"]) == expected


def test_a_report_takes_back_what_was_self_taught_about_its_sender(tmp_path):
    site = Daemon(tmp_path, learning={"auto": True}, spamd={"allow_learn": True})
    campaign = [b"From: shop@example.com\r\n" + make_message(n, False) for n in range(1000, 1005)]
    with train(site) as daemon:
        for raw in campaign:
            spamc(daemon, raw, "-c")
        wait_until(lambda: daemon.metric("nbmilter_model_messages") == 125, "self-teaching")
        spamc(daemon, campaign[0], "-L", "spam", "-u", "ann")
        wait_until(lambda: daemon.metric("nbmilter_model_messages") == 121, "second thoughts")
    assert "fault" not in daemon.log()
