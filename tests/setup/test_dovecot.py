"""`setup dovecot` on a private Dovecot, with real deliveries and moves."""

import base64
import contextlib
import email.utils
import re
import shutil
import smtplib
import socket
import subprocess
import time
import types

import pytest

from nbmilter.doctor.dovecot import read_dovecot
from nbmilter.doctor.examination import examine
from nbmilter.frontends.spamd import SpamdFrontend
from nbmilter.setup import dovecot as setup_dovecot
from nbmilter.setup.sieve import learn_script
from nbmilter.sources.folders import NAMES, FolderRole, levels_of, role_of
from nbmilter.sources.mailboxes.doveadm import Doveadm
from nbmilter.store.journal import Journal
from tests.support.daemon import free_port, wait_until
from tests.support.dovecot import SHIPPED, Dovecot
from tests.support.frontends import HAM
from tests.support.mail import make_message

USER = "u@example.org"
DAEMONS_GROUP = "mail"
JUNK_IS_SPAM = """\
namespace inbox {{
  mailbox "Spam Mail" {{
    special_use = \\Junk
    auto = create
  }}
}}
"""
LIVED_IN = {
    "2.3": JUNK_IS_SPAM
    + """\
mail_plugins = zlib
protocol lmtp {{
  mail_plugins = $mail_plugins sieve
}}
plugin {{
  sieve_extensions = +editheader
  sieve_before = {folder}/own.sieve
  imapsieve_mailbox1_name = Archive
  imapsieve_mailbox1_before = file:{folder}/own.sieve
}}
""",
    "2.4": JUNK_IS_SPAM
    + """\
protocol lmtp {{
  mail_plugins {{
    sieve = yes
  }}
}}
sieve_extensions {{
  editheader = yes
}}
sieve_script own {{
  type = before
  path = {folder}/own.sieve
}}
""",
}


MORE_FOLDERS = """\
namespace inbox {{
  prefix = PREFIX
  mailbox "Rubbish (heap)" {{
    special_use = \\Junk
  }}
  mailbox Gone {{
    special_use = \\Trash
  }}
  mailbox "Spam archive" {{
    special_use = \\Archive
  }}
}}
"""


def without_our_files(site, own_settings=None, include="!include_try conf.d/*.conf"):
    dovecot = Dovecot(types.SimpleNamespace(ports=site.frontends.ports), own_settings)
    shutil.rmtree(dovecot.folder / "nbmilter")
    (ours := dovecot.folder / "95-nbmilter.conf").unlink()
    (etc := dovecot.folder / "etc").mkdir()
    (etc / "conf.d").mkdir()
    text = dovecot.config.read_text().replace(f"!include {ours}", include)
    dovecot.config = etc / "dovecot.conf"
    dovecot.config.write_text(text)
    (dovecot.folder / "own.sieve").write_text('require "editheader"; addheader "X-Own" "1";\n')
    return dovecot


def serve_on_a_socket(site, dovecot):
    """As the daemon does once it is restarted."""
    path, listener = dovecot.folder / "spamd", socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    shutil.chown(path, group=DAEMONS_GROUP)
    path.chmod(0o660)
    listener.listen()
    site.frontends.serve(SpamdFrontend, listener)
    site.frontends.configure(spamd={"allow_learn": True})
    site.edit_config(f"127.0.0.1:{site.frontends.ports['spamd']}", f"unix:{path}")


def set_up(site, dovecot, *more, status=0):
    return site.setup("dovecot", "--dovecot-config", dovecot.config, *more, status=status)


def deliver(dovecot, message):
    with smtplib.LMTP("127.0.0.1", dovecot.lmtp_port, "localhost") as lmtp:
        lmtp.sendmail("s@example.net", USER, message)


def on_the_wire(name):
    """In IMAP's modified UTF-7."""

    def shifted(run):
        return "&" + base64.b64encode(run[0].encode("utf-16-be"), b"+,").decode().rstrip("=") + "-"

    return '"' + re.sub(r"[^ -~]+", shifted, name) + '"'


class Client:
    def __init__(self, site, dovecot, imap, prefix):
        self.site, self.dovecot, self.imap, self._prefix = site, dovecot, imap, prefix

    def folder(self, name):
        name = on_the_wire(name if name == "INBOX" else self._prefix + name)
        self.imap.create(name)
        return name

    def append(self, name, message, flags=None):
        assert self.imap.append(self.folder(name), flags, None, message)[0] == "OK"

    def move(self, source, destination):
        """The labels that it taught."""
        self.imap.select(self.folder(source))
        assert self.imap.uid("MOVE", "1:*", self.folder(destination))[0] == "OK"
        return self.taught()

    def empty(self, name):
        self.imap.select(self.folder(name))
        self.imap.store("1:*", "+FLAGS", "\\Deleted")
        self.imap.expunge()
        return self.taught()

    def taught(self):
        lessons, self.site.frontends.lessons = self.site.frontends.lessons, []
        assert all(user == USER for _, _, user in lessons)
        return [is_spam for _, is_spam, _ in lessons]


@contextlib.contextmanager
def client_after_setup(site, prefix=""):
    own = dict.fromkeys(LIVED_IN, MORE_FOLDERS.replace("PREFIX", prefix))
    with without_our_files(site, own) as dovecot:
        serve_on_a_socket(site, dovecot)
        set_up(site, dovecot)
        wait_until(lambda: "SIGHUP" in dovecot.log(), "Dovecot to reload")
        teach = dovecot.config.with_name("nbmilter") / "nbmilter-teach"
        teach.write_text(teach.read_text().replace("notes=/tmp", f"notes={dovecot.folder}/tmp"))
        with dovecot.log_in(USER) as imap:
            yield Client(site, dovecot, imap, prefix)
        assert "Error" not in dovecot.log().partition("SIGHUP")[2], dovecot.log()


@pytest.mark.parametrize("is_lived_in", [False, True])
def test_spam_is_filed_and_moves_teach_until_undo(site, is_lived_in):
    include = "!include_try conf.d/*.conf" + "\nmail_fsync = never" * is_lived_in
    junk = '"Spam Mail"' if is_lived_in else "Junk"
    with without_our_files(site, LIVED_IN if is_lived_in else None, include) as dovecot:
        serve_on_a_socket(site, dovecot)
        before, command = site.files(dovecot.config.parent), ["dovecot", "--dovecot-config"]
        preview = site.setup(*command, dovecot.config)
        for path in dovecot.config.parent.rglob("*"):
            if path.is_file() and path not in before and path.suffix != ".svbin":
                assert all(word in preview for word in path.read_text().split())
        assert (site.config.spamd.allow_learn, site.config.spamd.learn_clients) == (True, ())
        assert "Nothing to change" in site.setup(*command, dovecot.config)
        assert (dovecot.config.parent / "conf.d/95-nbmilter.conf").exists() != is_lived_in

        wait_until(lambda: "SIGHUP" in dovecot.log(), "Dovecot to reload")
        with smtplib.LMTP("127.0.0.1", dovecot.lmtp_port, "localhost") as lmtp:
            lmtp.sendmail("s@example.net", "u@example.org", b"X-Spam-Flag: YES\r\n" + HAM)
        with dovecot.log_in("u@example.org") as imap:
            assert imap.select(junk)[1] == [b"1"], dovecot.log()
            assert (b"X-Own: 1" in imap.fetch("1", "(BODY[])")[1][0][1]) == is_lived_in
            imap.uid("MOVE", "1:*", "INBOX")
            imap.select("INBOX")
            imap.uid("MOVE", "1:*", junk)
        taught = [lesson[1:] for lesson in site.frontends.lessons]
        assert taught == [(False, "u@example.org"), (True, "u@example.org")], dovecot.log()
        settings = read_dovecot(dovecot.config)
        if is_lived_in and settings.version == "2.3":
            assert settings.settings["plugin/imapsieve_mailbox1_name"] == "Archive"
            assert settings.plugins("imap") == {"zlib", "imap_sieve"}

        site.setup(*command, dovecot.config, "--undo")
        assert site.files(dovecot.config.parent) == before


@pytest.mark.parametrize("prefix", ["", "INBOX."])
def test_a_move_takes_a_folder_for_what_learn_takes_it(site, prefix):
    names = """Junk.Old, Junk.Not spam, Junk.Deleted, Rubbish (heap), Rubbish (heap).2025, Gone,
        Gone.Junk, Spam archive, Spam-old, Work, Work.Spam, Junkers, Binder, Sent Items, _Junk,
        Junk Email, Gelöschte Elemente, GELÖSCHTE OBJEKTE, Elements supprimes, Корзина, СПАМ,
        Удалённые, Старый спам, Работа, İstenmeyen, Boîte d'envoi"""
    names = re.split(r",\s+", names) + [each[-3].title() for each in NAMES.values()]
    with client_after_setup(site, prefix) as client:
        declared = Doveadm(client.dovecot.config).layout().roles
        roles = {name: role_of(levels_of(prefix + name), declared) for name in names}
        assert roles["Rubbish (heap).2025"] is roles["Junk.Old"] is FolderRole.JUNK
        assert roles["Gelöschte Elemente"] is roles["Корзина"] is roles["Gone"] is FolderRole.TRASH
        client.append("INBOX", HAM, "(\\Seen $Label1)")
        for name, role in roles.items():
            taught = [client.move("INBOX", name), client.move(name, "Junk")]
            taught += [client.move("Junk", name), client.move(name, "INBOX")]
            expected = {
                FolderRole.JUNK: [[True], [], [], [False]],
                FolderRole.KEPT: [[], [True], [False], []],
            }
            assert taught == expected.get(role, [[], [True], [], []]), name
        client.imap.select("INBOX")
        (flags,) = client.imap.fetch("1:*", "FLAGS")[1]
        assert flags.replace(b" \\Recent", b"") == b"1 (FLAGS (\\Seen $Label1))"


def test_a_move_by_append_teaches_and_an_upload_does_not(site):
    large = make_message(1, False, "meeting agenda minutes\r\n" * 10_000)
    with client_after_setup(site) as client:
        deliver(client.dovecot, large)
        for source, destination, taught in [
            ("INBOX", "Junk", [True]),
            ("Junk", "Work", [False]),
            ("Work", "INBOX", []),
            ("INBOX", "Junk", [True]),
            ("Junk", "Gone", []),
        ]:
            client.append(destination, large)
            assert client.empty(source) == taught, (source, destination)

        for number in range(2, 5):
            client.append("INBOX", b"X-Spam-Flag: YES\r\n" + make_message(number, True))
            client.append("Junk", make_message(number + 10, True))
        assert client.empty("Junk") == []
        assert client.move("INBOX", "Junk") == [True] * 3
        assert client.empty("Junk") == []


@pytest.mark.parametrize(("days", "taught"), [(7, [True]), (10, [])])
def test_old_mail_is_uploaded_and_deleted_without_running_a_program(site, days, taught):
    arrived = email.utils.formatdate(time.time() - days * 86400)
    message = f"Received: from a by b;\r\n\t{arrived}\r\n".encode() + make_message(1, False)
    with client_after_setup(site) as client:
        client.append("INBOX", message)
        client.append("Junk", message)
        assert client.empty("INBOX") == taught
        assert any(client.dovecot.folder.rglob("tmp/nbmilter-teach/*")) == bool(taught)
        assert client.move("Junk", "INBOX") == [False]


def test_no_other_local_user_can_reach_either_socket(site):
    with client_after_setup(site) as client:
        for path in ("spamd", "run/nbmilter-teach"):
            check = ["/usr/bin/test", "-w", client.dovecot.folder / path]
            assert subprocess.run(check).returncode == 0
            assert subprocess.run(check, user="nobody", group="nogroup", extra_groups=[]).returncode


def test_doctor_finds_a_socket_that_is_open_to_all(site):
    with without_our_files(site) as dovecot:
        serve_on_a_socket(site, dovecot)
        assert "Any local user" not in set_up(site, dovecot)
        ours = dovecot.config.with_name("conf.d") / "95-nbmilter.conf"
        ours.write_text(ours.read_text().replace("0660", "0666"))
        findings = examine(site.config, site.etc, dovecot.config).findings
        assert "teaching-open" in [finding.code for finding in findings]


def test_moves_log_no_error_once_nbmilter_is_gone(site, monkeypatch, tmp_path):
    monkeypatch.setattr("nbmilter.__file__", str(tmp_path / "gone"))
    with client_after_setup(site) as client:
        (client.dovecot.folder / "spamd").unlink()
        client.append("INBOX", make_message(1, False, "minutes\r\n" * 50_000))
        assert client.move("INBOX", "Junk") == []


def test_a_rerun_closes_what_an_earlier_release_left_open(site, monkeypatch):
    with without_our_files(site) as dovecot:
        monkeypatch.setattr(setup_dovecot, "SOCKET", dovecot.folder / "run/nbmilter/spamd")
        (scripts := dovecot.config.with_name("nbmilter")).mkdir()
        (scripts / "learn-ham.sieve").write_text("keep;")
        site.edit_config("allow_learn: false", "allow_learn: true")
        both = f"[127.0.0.1:{site.frontends.ports['spamd']}, unix:{setup_dovecot.SOCKET}]"
        assert both in set_up(site, dovecot, status=1)

        site.boot()
        (site.folder / "units").mkdir()
        (site.folder / "units/nbmilter.service").touch()
        port = free_port()
        site.edit_config("spamd:\n  listen: off", f"spamd:\n  listen: 127.0.0.1:{port}")
        assert "needs its client in spamd.learn_clients" in set_up(site, dovecot)
        assert not list(scripts.glob("learn-ham*"))
        spamc = ["spamc", "-d", "127.0.0.1", "-p", str(port), "-L", "spam", "-u", "boss"]
        assert subprocess.run(spamc, input=HAM, capture_output=True).returncode == 74

        wait_until(lambda: "SIGHUP" in dovecot.log(), "Dovecot to reload")
        deliver(dovecot, HAM)
        with dovecot.log_in(USER) as imap:
            Client(site, dovecot, imap, "").move("INBOX", "Junk")
        with Journal(site.config.state_dir) as journal:
            assert [vote.name for vote in journal.votes.current()] == [USER], dovecot.log()


@pytest.mark.parametrize("owner", ["site", "user"])
def test_sieve_is_not_turned_on_where_that_would_wake_a_script(site, owner):
    own = {
        "site": {
            "2.3": "plugin {{\n sieve_after = {folder}/own.sieve\n}}",
            "2.4": "sieve_script own {{\n type = after\n path = {folder}/own.sieve\n}}",
        },
        "user": {
            "2.3": "plugin {{\n sieve = file:~/sieve;active=~/.dovecot.sieve\n}}",
            "2.4": "sieve_script personal {{\n path = ~/sieve\n active_path = ~/.dovecot.sieve\n}}",
        },
    }
    with without_our_files(site, own[owner]) as dovecot:
        serve_on_a_socket(site, dovecot)
        if owner == "user":
            (dovecot.folder / "home/u").mkdir()
            (dovecot.folder / "home/u/.dovecot.sieve").write_text("discard;")
        before = site.files(dovecot.config.parent)
        assert "Sieve is off at delivery" in set_up(site, dovecot, status=1)
        assert site.files(dovecot.config.parent) == before


def test_the_shipped_script_is_the_one_that_setup_would_write():
    advice = "run `python -m nbmilter.setup.sieve > conf/dovecot/sieve/learn.sieve`"
    assert (SHIPPED / "sieve/learn.sieve").read_text() == learn_script({}), advice
