"""The shipped Dovecot files, in a private Dovecot, driven over LMTP and IMAP."""

import itertools
import re
import smtplib
import subprocess

import pytest

from nbmilter.reading.reader import GTUBE
from tests.support.daemon import Daemon, wait_until
from tests.support.dovecot import Dovecot
from tests.support.mail import make_message, train

# What a site that uses Sieve already may have set.
OWN_SETTINGS = {
    "2.3": """\
plugin {{
  sieve = ~/own.sieve
  sieve_plugins = sieve_extprograms
  sieve_extensions = +special-use +editheader +vnd.dovecot.pipe
  sieve_pipe_bin_dir = {folder}/own-programs
}}
""",
    "2.4": """\
sieve_script personal {{
  path = ~/own.sieve
}}
sieve_extensions {{
  editheader = yes
  vnd.dovecot.pipe = yes
}}
sieve_pipe_bin_dir = {folder}/own-programs
""",
}
_numbers = itertools.count(1000)


def filtered(dovecot, message):
    spamc = ["spamc", "-x", "-s", "10000000", "-d", "127.0.0.1", "-p"]
    command = [*spamc, str(dovecot.daemon.ports["spamd"])]
    return subprocess.run(command, input=message, capture_output=True, check=True).stdout


def score(dovecot, message):
    return float(re.search(rb"X-Spam-Score: (\S+)", filtered(dovecot, message))[1])


class User:
    def __init__(self, dovecot):
        self.dovecot, self.address = dovecot, f"user{next(_numbers)}@example.org"
        self.imap = dovecot.log_in(self.address)

    def receive(self, message):
        with smtplib.LMTP("127.0.0.1", self.dovecot.lmtp_port, "localhost") as lmtp:
            lmtp.sendmail("sender@example.net", self.address, filtered(self.dovecot, message))

    def count(self, mailbox):
        return int(self.imap.select(mailbox)[1][0])

    def move(self, source, destination):
        self.imap.create(destination)
        assert self.count(source) == 1
        assert self.imap.uid("MOVE", "1:*", destination)[0] == "OK"


@pytest.fixture(scope="module")
def dovecot(tmp_path_factory):
    daemon = train(Daemon(tmp_path_factory.mktemp("daemon"), spamd={"allow_learn": True}))
    with daemon, Dovecot(daemon, OWN_SETTINGS) as dovecot:
        yield dovecot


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
    # From strangers, since one report of a sender who is known from ham is doubted.
    message, similar = (
        make_message(next(_numbers), False, f"{text} {end}").replace(
            b"@ham.example.net", b"@new.test"
        )
        for end in "ab"
    )
    (spam, ham), at_first = lessons(dovecot), score(dovecot, similar)
    user.receive(message)

    user.move("INBOX", "Junk")
    assert lessons(dovecot) == (spam + 1, ham), dovecot.log()
    dovecot.daemon.wait_for_model()
    after_spam = score(dovecot, similar)
    assert after_spam > at_first + 1
    assert b"X-Spam-Flag: YES" in filtered(dovecot, message)

    user.move("Junk", "INBOX")
    assert lessons(dovecot) == (spam, ham + 1), dovecot.log()
    dovecot.daemon.wait_for_model()
    assert score(dovecot, similar) < after_spam - 1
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


def test_a_users_script_keeps_the_sites_extensions_and_programs(dovecot, user):
    home = dovecot.folder / "home" / user.address.partition("@")[0]
    program = dovecot.folder / "own-programs" / "archive"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nexec /bin/cat > {home}/archived\n")
    program.chmod(0o755)
    assert user.count("Papierkorb") == 0
    (home / "own.sieve").write_text(
        'require ["copy", "editheader", "fileinto", "special-use", "vnd.dovecot.pipe"];\n'
        'addheader "X-Own" "1"; pipe :copy "archive"; fileinto :specialuse "\\\\Trash" "INBOX";\n'
    )
    user.receive(make_message(next(_numbers), is_spam=False))
    assert user.count("Papierkorb") == 1, dovecot.log()
    assert b"X-Own: 1" in (home / "archived").read_bytes()
