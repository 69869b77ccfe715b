"""LMTP between real Postfix and real Dovecot, alone and after the milter."""

import contextlib
import itertools
import re
import subprocess

import pytest

from nbmilter.config.loader import load_config
from nbmilter.operations import messages
from nbmilter.store.message_log import Query
from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.dovecot import Dovecot
from tests.support.lmtp import postfix_with_lmtp
from tests.support.mail import make_message, train
from tests.support.requirements import need_program
from tests.support.smtp import Client, Sink, send

pytestmark = pytest.mark.xdist_group("lmtp")

USERS = dict.fromkeys(["ann", "lax", "careful", "wary", "bob", "cy"], "") | {
    "full": "userdb_quota_rule=*:bytes=1"
}
ALIASES = (
    "inline:{ {team@example.org = ann@example.org, lax@example.org},"
    " {sales@example.org = ann@example.org, careful@example.org} }"
)
QUOTA = """\
mail_plugins = quota
recipient_delimiter = +
plugin {{
  quota = maildir
  quota_grace = 0
}}
"""
_numbers = itertools.count(1000)


class Site:
    def __init__(self, folder, stack):
        if not subprocess.check_output([need_program("dovecot"), "--version"]).startswith(b"2.3"):
            pytest.skip("the accounts below are in the syntax of Dovecot 2.3")
        self.bounces = stack.enter_context(Sink())
        self.daemon = Daemon(
            folder,
            learning={"traps": ["old@example.org"]},
            spamd={"allow_learn": True},
            policy={"subject_tag": "[SPAM]", "leave_outbound": True},
            recipients={
                "lax@example.org": {"allow": {"senders": ["example.net"]}},
                "sales@example.org": {
                    "thresholds": {"quarantine": "off"},
                    "block": {"senders": ["example.net"]},
                },
                "bob@example.org": {"thresholds": {"tag": 1}},
                "wary@example.org": {
                    "thresholds": {"tag": 0.8, "quarantine": 0.8},
                    "block": {"senders": ["example.net"]},
                },
                "careful@example.org": {
                    "thresholds": {"quarantine": 0.9},
                    "block": {"senders": ["example.net"]},
                },
            },
        )
        self.dovecot = stack.enter_context(self._dovecot())
        self.postfix = stack.enter_context(self._postfix())
        self.daemon.configure(
            lmtp={"listen": self.listen, "relay": f"unix:{self.dovecot.folder}/run/lmtp"},
            proxy={"relay": self.postfix.reinject_address},
        )
        stack.enter_context(train(self.daemon))

    def _dovecot(self):
        dovecot = Dovecot(self.daemon, {"2.3": QUOTA})
        users = dovecot.folder / "users"
        users.write_text(
            "".join(
                f"{name}@example.org::nobody:nogroup::{dovecot.folder}/home/{name}::{extra}\n"
                for name, extra in USERS.items()
            )
        )
        userdb = f"userdb {{\n  driver = passwd-file\n  args = {users}\n}}"
        dovecot.config.write_text(re.sub(r"userdb \{[^}]*\}", userdb, dovecot.config.read_text()))
        return dovecot

    def _postfix(self):
        """Its own port has the milter, and `ports["alone"]` has none."""
        self.listen = f"127.0.0.1:{free_port()}"
        postfix = postfix_with_lmtp(
            self.listen,
            "milter",
            self.daemon.ports["milter"],
            self.bounces.port,
            virtual_alias_maps=ALIASES,
            recipient_delimiter="+",
        )
        self.ports = {"after the milter": postfix.port, "alone": free_port()}
        with (postfix.config_dir / "master.cf").open("a") as master_cf:
            master_cf.write(f"127.0.0.1:{self.ports['alone']} inet n - n - - smtpd\n")
            master_cf.write("    -o smtpd_milters=\n")
        return postfix

    def send(self, route, message, *names):
        recipients = [f"<{name}@example.org>" for name in names]
        assert send(self.ports[route], message, recipients=recipients).startswith(b"250")
        self.postfix.wait_until_empty()

    def copies(self, message, mark=b""):
        """By (user, folder)."""
        message_id = re.search(rb"Message-ID: \S+", message)[0]
        home = self.dovecot.folder / "home"
        return {
            (path.relative_to(home).parts[0], "Junk" if ".Junk" in path.parts else "INBOX"): content
            for path in home.glob("*/Maildir/**/[nc][eu][wr]/*")
            if message_id in (content := path.read_bytes()) and mark in content
        }

    def wait_for_record(self, message, **fates):
        """Until the log has one record of the message, with these fates by local part."""
        query = Query(id=re.search(rb"Message-ID: (\S+)", message)[1].decode())
        config = load_config(self.daemon.config_path)

        def logged():
            found = (record.copies for record in messages.search(config, query))
            return [{each.recipient.split("@")[0]: each.fate for each in c} for c in found]

        wait_until(lambda: logged() == [fates], f"one record with {fates}", 10)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path_factory.mktemp("lmtp"), stack)


@pytest.fixture(params=["alone", "after the milter"])
def route(request):
    return request.param


@pytest.fixture
def spam():
    return make_message(next(_numbers), is_spam=True)


def test_behind_an_alias_or_in_copy_each_has_their_own_verdict(site, route, spam):
    names = ("nbmilter_messages_total", "nbmilter_lmtp_copies_total")
    before = [site.daemon.metric(name) for name in names]
    site.send(route, spam, "team", "Bob+news")
    copies = site.copies(spam)
    assert set(copies) == {("ann", "Junk"), ("lax", "INBOX"), ("bob", "INBOX")}
    assert b"Subject: [SPAM] " in copies["ann", "Junk"]
    assert copies["bob", "INBOX"].endswith(spam.replace(b"\r\n", b"\n"))
    assert all(copy.count(b"X-Spam-Status") == 1 for copy in copies.values())
    assert [site.daemon.metric(name) for name in names] == [before[0] + 1, before[1] + 3]
    alias = {"team": "passed"} if route == "after the milter" else {}
    site.wait_for_record(spam, **alias, **dict.fromkeys(["ann", "lax", "Bob+news"], "delivered"))


def test_an_alias_keeps_its_block_list_and_its_lack_of_a_quarantine(site):
    message = make_message(next(_numbers), is_spam=False)
    site.send("after the milter", message, "sales")
    assert set(site.copies(message, b"rule=blocked")) == {("ann", "Junk"), ("careful", "Junk")}


def test_a_full_mailbox_and_an_unknown_user_bounce_alone(site, spam):
    site.bounces.reset()
    site.send("alone", spam, "full", "ann", "gone", "bob")
    assert set(site.copies(spam)) == {("ann", "Junk"), ("bob", "INBOX")}
    [bounce] = site.bounces.wait_for()
    failed = re.findall(rb"Final-Recipient: rfc822; (\w+)@", bounce.data)
    assert sorted(failed) == [b"full", b"gone"]


def test_unusual_mail_arrives_whole_and_postfix_still_sends_its_notice(site):
    body = "Grüße\r\n.\r\n..\r\n" + "x" * 900
    message = make_message(next(_numbers), is_spam=False, body=body).replace(
        b"t: ", "t: ü".encode()
    )
    sender, to = "<a@example.net> BODY=8BITMIME SMTPUTF8", "<ann@example.org> NOTIFY=SUCCESS"
    site.bounces.reset()
    assert send(site.ports["alone"], message, sender, [to]).startswith(b"250")
    # As without nbmilter: Postfix says "delivered" only for a transport with flags=X.
    assert b"Action: relayed" in site.bounces.wait_for()[0].data
    assert site.copies(message)["ann", "INBOX"].endswith(message.replace(b"\r\n", b"\n"))


@pytest.mark.parametrize(("route", "option"), [("alone", ["--ham"]), ("after the milter", [])])
def test_released_mail_reaches_the_inbox(site, route, option):
    message = make_message(next(_numbers), is_spam=False)
    site.send(route, message, "careful")
    [held] = site.daemon.json("quarantine", "list")
    assert site.copies(message) == {}
    site.daemon.run("quarantine", "release", *option, held["id"])
    assert set(wait_until(lambda: site.copies(message))) == {("careful", "INBOX")}
    site.wait_for_record(message, careful="released")


def test_mail_for_several_is_stored_once_and_reaches_each_inbox_once(site):
    message = make_message(next(_numbers), is_spam=False)
    site.send("alone", message, "careful", "wary")
    [held] = site.daemon.json("quarantine", "list")
    site.daemon.run("quarantine", "release", held["id"], "--to", "wary@example.org")
    assert set(site.copies(message)) == {("wary", "INBOX")}
    site.daemon.run("quarantine", "release", held["id"])
    assert set(site.copies(message)) == {("careful", "INBOX"), ("wary", "INBOX")}
    assert len(list(site.dovecot.folder.glob("home/wary/Maildir/new/*"))) == 1


def test_a_colleague_who_signed_in_is_left_alone(site, route, spam):
    with Client(site.ports[route]) as client:
        client.command("XCLIENT ADDR=192.0.2.9 LOGIN=bob")
        client.command("EHLO pc.example.org")
        assert client.send(spam, "<bob@example.org>", ["<ann@example.org>"]).startswith(b"250")
    copies = wait_until(lambda: site.copies(spam))
    assert b"X-Spam" not in copies["ann", "INBOX"]


def test_a_move_to_junk_changes_only_that_users_copy(site):
    message = make_message(next(_numbers), is_spam=False)
    site.daemon.run("learn", "--ham", "-", stdin=message)
    site.send("alone", message, "cy")
    with site.dovecot.log_in("cy@example.org") as imap:
        imap.select("INBOX")
        assert imap.uid("MOVE", "1", "Junk")[0] == "OK"
    site.daemon.wait_for_model()
    site.send("after the milter", b"X-Again: 1\r\n" + message, "cy+news", "ann")
    assert set(site.copies(message, b"X-Again")) == {("ann", "INBOX"), ("cy", "Junk")}


def test_a_trap_is_logged_and_need_not_exist_in_dovecot(site, spam):
    site.send("alone", spam, "old", "ann")
    assert set(site.copies(spam)) == {("ann", "Junk")}
    wait_until(lambda: " trapped=old@example.org" in site.daemon.log(), "the log line")
