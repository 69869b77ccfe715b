"""`setup dovecot` on a private Dovecot, with real deliveries and moves."""

import shutil
import smtplib
import types

import pytest

from nbmilter.doctor.dovecot import read_dovecot
from tests.support.daemon import wait_until
from tests.support.dovecot import Dovecot
from tests.support.frontends import HAM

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


def without_our_files(site, own_settings, include):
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


@pytest.mark.parametrize("is_lived_in", [False, True])
def test_spam_is_filed_and_moves_teach_until_undo(site, is_lived_in):
    site.frontends.configure(spamd={"allow_learn": True})
    include = "!include_try conf.d/*.conf" + "\nmail_fsync = never" * is_lived_in
    junk = '"Spam Mail"' if is_lived_in else "Junk"
    with without_our_files(site, LIVED_IN if is_lived_in else None, include) as dovecot:
        before, command = site.files(dovecot.config.parent), ["dovecot", "--dovecot-config"]
        site.setup(*command, dovecot.config)
        assert site.config.spamd.allow_learn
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
