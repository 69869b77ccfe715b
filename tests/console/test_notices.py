"""What a notice says and opens, at the real site. `test_schedule.py` has when it is sent."""

import re

import pytest

from nbmilter.daemon.suspects import Suspects, fingerprint
from nbmilter.store import notices
from tests.console.mail import forgery, hostile, spam
from tests.support.clock import Machine

pytestmark = pytest.mark.xdist_group("console")


def test_one_link_and_one_button_release_to_the_inbox_and_teach_ham(site, ann, bob):
    record = site.receive(spam(), ann, bob)
    notice, link = site.notice_for(ann)
    assert link.startswith(f"{site.url}/notice/")
    assert link in notice.get_body("html").get_content()
    assert bob not in notice.as_string()
    visitor = site.visitor()
    (held_id,) = re.findall(r'<button name="id" value="(.*?)"', visitor.get(link).text)
    assert "Released." in visitor.post(link, data={"id": held_id}).text
    assert "no longer held" in visitor.post(link, data={"id": held_id}).text
    assert [each["Message-ID"] for each in site.inbox(ann)[1:]] == [record.message_id]
    assert len(site.inbox(bob)) == 1
    assert site.votes(record) == [("user", ann, False)]


def test_a_link_scanner_changes_nothing_and_meets_no_password_prompt(site, ann):
    record = site.receive(spam(), ann)
    (_, link), held_id, scanner = site.notice_for(ann), record.copies[0].held_as, site.visitor()
    for address in (link, f"{link}?id={held_id}", f"{link}/{held_id}", f"{link}x", f"{link}/x"):
        scanner.head(address)
        assert not re.search(r"(?i)password|sign.in", scanner.get(address).text)
    assert (len(site.inbox(ann)), site.votes(record)) == (1, [])
    assert "Released." in scanner.post(link, data={"id": held_id}).text


def test_mail_that_ended_a_worker_has_its_pages_without_being_read(site, ann):
    record = site.receive(deadly := spam(), ann)
    held_id, link = record.copies[0].held_as, site.notice_for(ann)[1]
    assert "says today" in site.admin.get(f"/quarantine/{held_id}").text
    suspects = Suspects(site.daemon.state_dir, pytest.fail)
    suspects.accuse(fingerprint(deadly), may_be_chance=False)
    suspects.wait_until_saved(30)
    for address in (f"/quarantine/{held_id}", f"{link}/{held_id}"):
        assert "The filter fails on this message" in site.admin.get(address).text
    assert site.admin.get(f"/messages/{record.id}").is_success


def test_a_link_opens_only_the_messages_of_its_notice(site, ann, bob):
    site.hold(spam(), ann)
    others = [site.hold(spam(), bob)]
    _, link = site.notice_for(ann)
    others.append(site.hold(spam(), ann))
    visitor = site.visitor()
    for held_id in others:
        assert held_id not in visitor.get(link).text
        assert visitor.get(f"{link}/{held_id}").status_code == 404
        visitor.post(link, data={"id": held_id})
        assert site.admin.get(f"/quarantine/{held_id}").is_success
    assert visitor.get("/quarantine").url.path == "/sign-in"


def test_a_link_expires_and_is_neither_stored_nor_logged(site, ann, monkeypatch):
    site.hold(spam(), ann)
    token = site.notice_for(ann)[1].rpartition("/")[2]
    site.visitor().get(f"/notice/{token}")
    files = [site.daemon.folder / "log", *site.daemon.state_dir.glob("notices*")]
    assert not any(token.encode() in each.read_bytes() for each in files)
    with notices.Notices(site.daemon.state_dir) as store:
        assert store.notice(token).recipient == ann
        Machine(monkeypatch).run_for(notices.LINK_DAYS + 1)
        assert store.notice(token) is None


def test_from_a_notice_a_forgery_can_only_be_asked_for(site, ann):
    held_id = site.hold(forgery(), ann)
    notice, link = site.notice_for(ann)
    assert "may be forged" in notice.get_body("plain").get_content()
    assert "admin has been asked" in site.visitor().post(link, data={"id": held_id}).text
    assert len(site.inbox(ann)) == 1
    site.admin.press("/quarantine", id=held_id, action="decline")
    assert held_id not in site.admin.get("/quarantine?asked=yes").text


def test_the_notice_for_an_alias_reaches_all_who_read_it(site):
    site.hold(spam(), "team@example.org")
    assert site.notice_for("one")[1] == site.notice_for("two")[1]


def test_a_notice_passes_the_filter_by_its_seal_and_a_copy_does_not(site, ann, bob):
    site.hold(spam(subject="jackpot casino pills viagra"), ann)
    direct = site.daemon.settings["quarantine"].get("release_to", "off")
    site.daemon.configure(quarantine={"release_to": f"127.0.0.1:{site.postfix.port}"})
    try:
        notice, _ = site.notice_for(ann)
    finally:
        site.daemon.configure(quarantine={"release_to": direct})
    assert "rule=released" in notice["X-Spam-Status"]
    assert site.receive(bytes(notice).replace(b"\n", b"\r\n"), bob).gravest.rule != "released"


def test_a_strangers_text_is_neither_markup_nor_a_link_in_a_notice(site, ann):
    site.hold(hostile(), ann)
    site.hold(spam(subject="=?utf-8?q?jackpot_http://evil.example/=0ABcc:_www.evil.example?="), ann)
    notice, link = site.notice_for(ann)
    page = notice.get_body("html").get_content()
    assert not re.search(r"<(script|img|b/)", page)
    for text in (page, notice.get_body("plain").get_content()):
        assert "{{7*7}}" in text
        assert re.findall(r"(?:http://|www\.)[^\s\"]+", text) == [link]
