"""What the admin and each user see and do, without scripts."""

import html
import re

import pytest

from nbmilter.learning.builder import LARGE_BATCH
from nbmilter.store.files import locked
from tests.console.conftest import PASSWORD
from tests.console.mail import MARKUP, forgery, ham, hostile, spam
from tests.support.daemon import wait_until
from tests.support.smtp import Client

pytestmark = pytest.mark.xdist_group("console")


def test_a_message_is_found_explained_and_marked(site, ann):
    record = site.receive(spam(subject="=?utf-8?q?Gr=C3=BC=C3=9Fe_jackpot_casino?="), ann)
    found = site.admin.get("/messages", params={"subject": "GRÜSSE", "to": ann, "since": "1h"})
    assert re.findall(r'href="/messages/([\w-]+)"', found.text) == [record.id]
    page = site.admin.get(f"/messages/{record.id}").text
    assert "It looks like spam." in page
    assert re.search(r'<mark class="spam" title', page)
    assert "No message matches" in site.admin.get("/messages", params={"to": "nobody"}).text


@pytest.mark.parametrize("path", ["/messages", "/quarantine"])
def test_a_time_that_cannot_be_read_is_named(site, path):
    answer = site.admin.get(path, params={"since": "<soon>"})
    assert answer.status_code == 400
    assert "&lt;soon&gt;" in answer.text


@pytest.mark.parametrize("value", [MARKUP, "-1", "9" * 30, "\0", "%", '"*', "²"])
def test_no_parameter_breaks_a_page(site, value):
    names = "from to subject verdict action id before skip user period asked back result"
    for path in ("/", "/messages", "/quarantine", "/review", "/history", "/senders", "/sign-in"):
        answer = site.admin.get(path, params=dict.fromkeys(names.split(), value))
        assert answer.status_code in (200, 400), path
        assert "<script>" not in answer.text


def test_a_user_sees_no_other_mail_and_no_other_recipient(site, ann, bob):
    shared, private = site.receive(spam(), ann, bob), site.receive(spam(), bob)
    shared_id, private_id = (each.copies[0].held_as for each in (shared, private))
    site.visitor(bob).press("/teach", id=shared.id, label="spam")
    user = site.visitor(ann)
    for path in ("/messages", "/quarantine", f"/messages/{shared.id}", f"/quarantine/{shared_id}"):
        page = user.get(path).text
        assert shared.author in page
        assert bob not in page
        assert private.author not in page
    for path in ("/messages", "/quarantine"):
        assert shared.author not in user.get(path, params={"to": bob}).text
    for path in ("/messages/{}", "/quarantine/{}"):
        answers = [user.get(path.format(each)) for each in (private.id, private_id, "1-0000")]
        assert {each.status_code for each in answers} == {404}
    assert user.press("/teach", id=private.id, label="ham").status_code == 404
    for action in ("release", "delete", "spam"):
        user.press("/quarantine", id=private_id, action=action, is_sure="yes")
    assert site.admin.get(f"/quarantine/{private_id}").is_success
    assert site.votes(private) == []


def test_a_users_release_is_their_own_copy_once_and_their_own_vote(site, ann, bob):
    record = site.receive(spam(to="third@example.org"), ann, bob)
    user, held_id = site.visitor(ann), record.copies[0].held_as
    assert (
        "Released 1 message" in user.press("/quarantine", id=held_id, action="release", to=bob).text
    )
    user.press("/quarantine", id=held_id, action="release")
    (copy,) = site.inbox(ann)
    assert not copy["X-Spam-Flag"]
    assert site.inbox(bob) == site.inbox("third") == []
    assert site.votes(record) == [("user", ann, False)]
    assert f"by <bdi>{ann}" in site.admin.get(f"/messages/{record.id}").text


@pytest.mark.parametrize("message", [forgery, lambda: hostile("a.exe")], ids=["forgery", "rule"])
def test_only_the_admin_releases_some_mail_and_a_user_can_ask(site, ann, message):
    record = site.receive(message(), ann)
    held_id = record.copies[0].held_as
    answer = site.visitor(ann).press("/quarantine", id=held_id, action="release")
    assert "Only the admin can release" in answer.text
    user = site.visitor(ann)
    assert "Not spam" not in user.get(f"/messages/{record.id}").text
    assert "Only the admin can vouch" in user.press("/teach", id=record.id, label="ham").text
    assert (site.inbox(ann), site.votes(record)) == ([], [])
    assert "asked you to release" in site.admin.get("/").text
    assert held_id in site.admin.get("/quarantine?asked=yes").text
    site.admin.press("/quarantine", id=held_id, action="release_only")
    assert (len(site.inbox(ann)), site.votes(record)) == (1, [])
    assert held_id not in site.admin.get("/quarantine?asked=yes").text


def test_a_declined_request_is_closed_and_logged_and_the_mail_stays(site, ann):
    held_id = site.hold(forgery(), ann)
    site.visitor(ann).press("/quarantine", id=held_id, action="release")
    site.admin.press("/quarantine", id=held_id, action="decline")
    assert held_id not in site.admin.get("/quarantine?asked=yes").text
    assert held_id in site.admin.get("/quarantine").text
    wait_until(lambda: f"action=decline by=admin id={held_id}" in site.daemon.log(), "the log")


def test_many_are_deleted_at_once_but_only_when_confirmed(site, ann, bob):
    ids = [site.hold(spam(), ann, bob) for _ in range(3)]
    user = site.visitor(ann)
    assert "Delete 3 messages?" in user.press("/quarantine", id=ids, action="spam").text
    assert ids[0] in user.get("/quarantine").text
    assert "Deleted 3" in user.press("/quarantine", id=ids, action="spam", is_sure="yes").text
    assert "Nothing is held" in user.get("/quarantine").text
    assert "of 3" in site.visitor(bob).get("/quarantine").text


def test_no_release_or_page_waits_for_the_model_to_be_built(site, ann):
    ids = [site.hold(spam(), ann) for _ in range(LARGE_BATCH)]
    state = site.daemon.state_dir
    with locked(state / "bulk.lock"), locked(state / "model.lock"):
        assert (
            "Released 20" in site.visitor(ann).press("/quarantine", id=ids, action="release").text
        )
        for path in ("/", "/review", f"/quarantine/{site.hold(hostile('a.exe'), ann)}"):
            assert site.admin.get(path).is_success
    site.daemon.wait_for_model()
    assert site.daemon.metric("nbmilter_model_messages", label="ham") == 60 + LARGE_BATCH


def test_a_raw_message_is_only_a_download(site, ann):
    message = hostile()
    answer = site.admin.get(f"/quarantine/{site.hold(message, ann)}/download")
    assert answer.content.endswith(message.partition(b"\r\n\r\n")[2])
    assert answer.headers["Content-Disposition"].startswith("attachment")
    assert answer.headers["Content-Type"] == "application/octet-stream"
    assert answer.headers["X-Content-Type-Options"] == "nosniff"


def test_a_user_undoes_only_their_own_lesson(site, ann, bob):
    record, user = site.receive(ham(), ann), site.visitor(ann)
    taught = user.press("/teach", id=record.id, label="spam")
    version = re.search(r'name="version" value="(\d+)"', taught.text)[1]
    assert site.visitor(bob).press("/undo", version=version).status_code == 400
    assert user.press("/undo", version=1).status_code == 400
    assert site.votes(record) == [("user", ann, True)]
    user.press("/undo", version=version)
    assert site.votes(record) == []


def test_the_admin_takes_back_a_teachers_votes_and_restores_them(site, ann):
    record = site.receive(ham(), ann)
    site.visitor(ann).press("/teach", id=record.id, label="spam")
    assert ann in site.admin.get("/teachers").text
    answer = site.admin.press("/teachers/undo", teacher="user", name=ann)
    assert site.votes(record) == []
    version = re.search(r"return to version (\d+)", answer.text)[1]
    site.admin.press("/history/rollback", version=version)
    assert site.votes(record) == [("user", ann, True)]


def test_a_user_blocks_a_sender_for_themselves_only(site, ann, bob):
    user = site.visitor(ann)
    assert "Blocked" in user.press("/senders", action="block", sender="pest.example", user=bob).text
    assert "pest.example" not in site.visitor(bob).get("/senders", params={"user": ann}).text
    site.daemon.wait_for_model()
    message = ham(**{"from": "news@pest.example"})
    verdicts = [site.receive(message, each).gravest.verdict for each in (ann, bob)]
    assert verdicts == ["spam", "ham"]
    assert "No sender yet" in user.press("/senders", action="forget", sender="pest.example").text


def test_each_offered_rule_would_block_the_message_and_nothing_is_saved(site, ann):
    before = site.daemon.config_path.read_bytes()
    record = site.receive(ham(subject='Say "*?": #1', footer="\r\nhttp://offer.example/"), ann)
    page = site.admin.get(f"/messages/{record.id}").text
    offered = re.findall(r'(?s)name="lines" value="(.*?)"', page)
    assert len(offered) >= 3
    for lines in map(html.unescape, offered):
        assert f"/messages/{record.id}" in site.admin.press("/replay", lines=lines).text, lines
    assert site.daemon.config_path.read_bytes() == before


def test_lines_with_a_fault_come_back_with_its_name(site):
    answer = site.admin.press("/replay", lines="thresholds:\r\n  tga: 0.5")
    assert answer.status_code == 400
    assert "tga: 0.5</textarea>" in answer.text
    assert re.search(r'role="alert">[^<]*tga', answer.text)


def test_a_pasted_or_uploaded_message_gets_its_verdict(site):
    assert "It looks like spam" in site.admin.press("/scan", text=spam().decode()).text
    fields = {"form_token": site.admin.form_token}
    answer = site.admin.post("/scan", data=fields, files={"file": ("a.eml", ham())})
    assert "It looks like good mail" in answer.text
    assert site.admin.post("/scan", data=fields, files={"file": b"\0\xff" * 99}).is_success
    assert "Paste a message" in site.admin.press("/scan", text=" ").text


def test_an_account_that_seems_stolen_is_shown_and_resumed(site, ann):
    with Client(site.postfix.port) as client:
        client.command(f"XCLIENT LOGIN={ann}")
        client.command("EHLO pc.example.org")
        for _ in range(10):
            client.send(spam(), f"<{ann}>", ["<x@elsewhere.example>"])
    site.postfix.run("postsuper", "-d", "ALL")
    wait_until(lambda: ann in site.admin.get("/accounts").text, "the alarm")
    assert "1 account may be stolen" in site.admin.get("/").text
    assert "No account seems stolen" in site.admin.press("/accounts/resume", account=ann).text


def test_the_overview_tells_of_a_refused_config_with_its_cure(site):
    good = site.daemon.config_path.read_text()
    site.daemon.config_path.write_text(good + "thresold: 1\n")
    try:
        wait_until(lambda: "nbmilter check-config" in site.admin.get("/").text, "the concern")
    finally:
        site.daemon.config_path.write_text(good)
    wait_until(lambda: "nbmilter check-config" not in site.admin.get("/").text, "its end")


def test_mail_flows_while_the_console_hangs_and_it_comes_back_if_killed(site, ann):
    (console,) = site.daemon.children("console")
    console.suspend()
    site.receive(ham(), ann)
    console.kill()
    assert len(site.inbox(ann)) == 1
    site.admin = site.visitor("admin", PASSWORD)
    assert site.admin.get("/").url.path == "/"
