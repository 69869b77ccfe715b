"""The shipped Dovecot files, in a private Dovecot, driven over LMTP and IMAP."""

import imaplib
import itertools
import os
import re
import shutil
import smtplib
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from nbmilter.mail.reader import GTUBE
from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.mail import make_message, train
from tests.support.requirements import PROJECT, need_program, need_root

SHIPPED = PROJECT / "conf" / "dovecot"
ACCOUNTS = {
    "2.3": """\
mail_location = maildir:~/Maildir
passdb {{
  driver = static
  args = password=secret
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={folder}/home/%n
}}
""",
    "2.4": """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
mail_driver = maildir
mail_path = ~/Maildir
mail_home = {folder}/home/%{{user}}
mail_uid = nobody
mail_gid = nogroup
passdb static {{
  password = secret
}}
userdb static {{
}}
""",
}
DOVECOT_CONF = """\
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
listen = 127.0.0.1
protocols = imap lmtp
ssl = no
mail_fsync = never
namespace inbox {{
  inbox = yes
  mailbox Junk {{
    auto = create
  }}
  mailbox Papierkorb {{
    special_use = \\Trash
    auto = create
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = {imap_port}
  }}
  inet_listener imaps {{
    port = 0
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
!include {folder}/95-nbmilter.conf
"""
_numbers = itertools.count(1000)


class Dovecot:
    def __init__(self, folder, daemon):
        self.folder, self.daemon = folder, daemon
        self.imap_port, self.lmtp_port = free_port(), free_port()
        self.config = folder / "dovecot.conf"
        version = subprocess.check_output([need_program("dovecot"), "--version"], text=True)[:3]
        self.config.write_text((ACCOUNTS[version] + DOVECOT_CONF).format(**vars(self)))
        (folder / "home").mkdir()
        shutil.chown(folder / "home", "nobody")
        scripts = shutil.copytree(SHIPPED / "sieve", folder / "nbmilter")
        shipped = (SHIPPED / version / "95-nbmilter.conf").read_text()
        (folder / "95-nbmilter.conf").write_text(shipped.replace("/etc/dovecot", str(folder)))
        teach = scripts / "nbmilter-teach"
        teach.write_text(teach.read_text().replace("783", str(daemon.ports["spamd"])))
        # Dovecot compiles a script again unless the binary is the newer file.
        for script in scripts.glob("*.sieve"):
            os.utime(script, (1, 1))
            subprocess.run([need_program("sievec"), "-c", self.config, script], check=True)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.lmtp_port)) == 0

    def filtered(self, message):
        spamc = ["spamc", "-x", "-s", "10000000", "-d", "127.0.0.1", "-p"]
        command = [*spamc, str(self.daemon.ports["spamd"])]
        return subprocess.run(command, input=message, capture_output=True, check=True).stdout

    def score(self, message):
        return float(re.search(rb"X-Spam-Score: (\S+)", self.filtered(message))[1])

    def log(self):
        return (self.folder / "log").read_text()


class User:
    def __init__(self, dovecot):
        self.dovecot, self.address = dovecot, f"user{next(_numbers)}@example.org"
        self.imap = imaplib.IMAP4("127.0.0.1", dovecot.imap_port, timeout=30)
        self.imap.login(self.address, "secret")

    def receive(self, message):
        with smtplib.LMTP("127.0.0.1", self.dovecot.lmtp_port, "localhost") as lmtp:
            lmtp.sendmail("sender@example.net", self.address, self.dovecot.filtered(message))

    def count(self, mailbox):
        return int(self.imap.select(mailbox)[1][0])

    def move(self, source, destination):
        self.imap.create(destination)
        assert self.count(source) == 1
        assert self.imap.uid("MOVE", "1:*", destination)[0] == "OK"


@pytest.fixture(scope="module")
def dovecot(tmp_path_factory):
    need_root()
    need_program("spamc")
    daemon = train(Daemon(tmp_path_factory.mktemp("daemon"), spamd={"allow_learn": True}))
    # Not under pytest's own folder, which the mail user cannot enter.
    with daemon, tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        dovecot = Dovecot(Path(folder), daemon)
        with subprocess.Popen([need_program("dovecot"), "-F", "-c", dovecot.config]) as process:
            try:
                wait_until(dovecot.is_listening, "Dovecot to listen")
                yield dovecot
            finally:
                process.terminate()


@pytest.fixture
def user(dovecot):
    user = User(dovecot)
    yield user
    user.imap.logout()


def lessons(dovecot):
    status = dovecot.daemon.json("status")
    return status["spam_messages"], status["ham_messages"]


def test_moves_teach_and_the_next_similar_message_scores_differently(dovecot, user):
    text = "orchid tincture quarterly telescope offer expires"
    message, similar = (make_message(next(_numbers), False, f"{text} {end}") for end in "ab")
    (spam, ham), at_first = lessons(dovecot), dovecot.score(similar)
    user.receive(message)

    user.move("INBOX", "Junk")
    assert lessons(dovecot) == (spam + 1, ham), dovecot.log()
    dovecot.daemon.wait_for_model()
    after_spam = dovecot.score(similar)
    assert after_spam > at_first + 1
    assert b"X-Spam-Flag: YES" in dovecot.filtered(message)

    user.move("Junk", "INBOX")
    assert lessons(dovecot) == (spam, ham + 1), dovecot.log()
    dovecot.daemon.wait_for_model()
    assert dovecot.score(similar) < after_spam - 1
    assert "Error" not in dovecot.log()


@pytest.mark.parametrize("bin", ["Trash", "trash", '"Deleted Items"', "Papierkorb", "Junk.Old"])
def test_tagged_mail_is_filed_and_neither_that_nor_deleting_it_teaches(dovecot, user, bin):
    before = lessons(dovecot)
    user.receive(make_message(next(_numbers), True, GTUBE))
    assert user.count("INBOX") == 0
    user.move("Junk", bin)
    assert lessons(dovecot) == before


def test_one_users_lessons_can_be_taken_back_even_of_large_messages(dovecot, user):
    spam, ham = lessons(dovecot)
    user.receive(make_message(next(_numbers), False, "meeting agenda minutes\r\n" * 30_000))
    user.move("INBOX", "Junk")
    assert lessons(dovecot) == (spam + 1, ham), dovecot.log()
    dovecot.daemon.run("model", "undo", "--user", user.address)
    assert lessons(dovecot) == (spam, ham)


def test_a_refused_lesson_is_logged_and_the_move_succeeds(dovecot, user):
    dovecot.daemon.configure(spamd={"allow_learn": False})
    try:
        user.receive(make_message(next(_numbers), is_spam=False))
        user.move("INBOX", "Junk")
        assert user.count("Junk") == 1
        wait_until(lambda: "nbmilter-teach" in dovecot.log(), "Dovecot to log the failure", 5)
    finally:
        dovecot.daemon.configure(spamd={"allow_learn": True})
