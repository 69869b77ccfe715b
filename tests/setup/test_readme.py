"""The README's commands on a lived-in Postfix and Dovecot, with corpus mail, over two nights."""

import itertools
import re
import smtplib
import subprocess
import urllib.request

import pytest
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.sources.corpus import read_corpus
from nbmilter.store.journal import Journal
from tests.setup.test_dovecot import without_our_files
from tests.support.daemon import wait_until
from tests.support.requirements import need_corpus

USERS = ("ann", "bob", "cy")
SPAMASSASSIN = b"X-Spam-Flag: YES\nX-Spam-Status: Yes, score=9.1 required=5.0 tests=BAYES_99\n"
LISTED_USERS = {
    "2.3": "userdb {{\n  driver = passwd-file\n  args = {folder}/users\n}}\n",
    "2.4": "userdb passwd-file {{\n  passwd_file_path = {folder}/users\n}}\n",
}


class Server:
    def __init__(self, site, dovecot):
        self.site, self.dovecot = site, dovecot
        self.mail = ((each.raw, each.is_spam) for each in read_corpus(need_corpus("csdmc")))
        self._numbers = itertools.count()

    def run(self, *arguments):
        words = [*map(str, arguments), "-c", str(self.site.config_path)]
        result = CliRunner().invoke(nbmilter, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def night(self):
        return self.run("learn", "--doveadm", "--dovecot-config", self.dovecot.config)

    def store(self, raw, folder, flags):
        number = next(self._numbers)
        maildir = self.dovecot.folder / "home" / USERS[number % len(USERS)] / "Maildir"
        (maildir / folder / "cur").mkdir(parents=True, exist_ok=True)
        (maildir / folder / "cur" / f"{number}.M1.old:2,{flags}").write_bytes(raw)

    def live_in(self, has_filter):
        """Without a filter, people delete most spam. With one, they leave Junk unread."""
        spam = itertools.count()
        for raw, is_spam in itertools.islice(self.mail, 450):
            if not is_spam:
                self.store(raw, "", "S")
            elif not has_filter:
                self.store(raw, ".Trash" if next(spam) % 4 else ".Junk", "S")
            else:
                raw = SPAMASSASSIN + re.sub(
                    rb"(?m)^Subject: ?", b"Subject: ***SPAM*** ", raw, count=1
                )
                self.store(raw, *((".Junk", "") if next(spam) % 5 else ("", "S")))
        subprocess.run(["chown", "-R", "nobody:", self.dovecot.folder / "home"], check=True)

    def day(self):
        """The shares of spam and of ham that were tagged. People open it all, and junk the rest."""
        with Journal(self.site.config.state_dir) as journal:
            version = journal.head().version
        wait_until(lambda: self._served_version() == version, "the daemon to serve the lessons")
        labels, tagged = [], {True: [], False: []}
        with smtplib.SMTP("127.0.0.1", self.site.postfix.port, "client.example") as smtp:
            smtp.docmd("XCLIENT", "ADDR=192.0.2.9")
            for number, (raw, is_spam) in enumerate(itertools.islice(self.mail, 120)):
                raw = re.sub(rb"\r?\n", b"\r\n", re.sub(rb"\AFrom .*\n", b"", raw))
                user = USERS[number % len(USERS)]
                smtp.sendmail(f"s{number}@example.net", f"{user}@example.org", raw)
                labels.append(is_spam)
        self.site.postfix.wait_until_empty(60)
        for path in list(self.dovecot.folder.glob("home/*/Maildir/new/*")):
            raw = path.read_bytes()
            is_spam = labels[int(re.match(rb"Return-Path: <s(\d+)@", raw)[1])]
            tagged[is_spam].append(b"\nX-Spam-Flag: YES" in raw)
            folder = ".Junk" if is_spam and not tagged[is_spam][-1] else ""
            path.rename(path.parents[1] / folder / "cur" / f"{path.name}:2,S")
        assert len(tagged[True]) + len(tagged[False]) == len(labels)
        return [sum(each) / len(each) for each in tagged.values()]

    def _served_version(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        (address,) = self.site.config.metrics.listen
        with opener.open(f"http://{address}/metrics", timeout=10) as page:
            return float(re.search(rb"(?m)^nbmilter_model_version (\S+)", page.read())[1])


@pytest.mark.parametrize("has_filter", [False, True], ids=["no filter", "after SpamAssassin"])
def test_the_readmes_commands_give_a_filter_that_lasts(site, has_filter):
    dovecot = without_our_files(site, LISTED_USERS)
    static_users = r"userdb (static )?\{\n(  driver = static\n.*\n)?\}\n"
    dovecot.config.write_text(re.sub(static_users, "", dovecot.config.read_text()))
    lines = (f"{u}@example.org:x:65534:65534::{dovecot.folder}/home/{u}\n" for u in USERS)
    (dovecot.folder / "users").write_text("".join(lines))
    with dovecot:
        server = Server(site, dovecot)
        server.live_in(has_filter)
        lmtp = f"lmtp:inet:127.0.0.1:{dovecot.lmtp_port}"
        site.postconf("virtual_mailbox_domains=example.org", f"virtual_transport={lmtp}")
        site.boot()
        (site.folder / "units").mkdir()
        (site.folder / "units/nbmilter.service").touch()

        site.setup("postfix", "--mode", "milter")
        site.postfix.start()
        advice = re.search(r"until you teach (\d+) more spam\.", report := server.night())
        assert bool(advice) != has_filter, report
        if advice:
            deleted = sorted(dovecot.folder.glob("home/*/Maildir/.Trash/cur/*"))
            assert "starter" not in server.run("learn", "--spam", *deleted[: int(advice[1])])
        first_spam, first_ham = server.day()
        assert "tagged as spam, and not known to have been moved" in server.night()
        second_spam, second_ham = server.day()
    assert min(first_spam, second_spam) >= 0.7
    assert max(first_ham, second_ham) <= 0.02
