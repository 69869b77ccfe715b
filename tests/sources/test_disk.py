"""`learn --mailboxes` on Maildirs and mboxes that the test writes."""

import json
import os
import shutil

import pytest

from nbmilter.errors import UserError
from nbmilter.learning import teaching
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message
from nbmilter.sources import files
from nbmilter.sources.mailboxes.disk import find_users
from nbmilter.store.journal import Journal
from nbmilter.store.ledger import Ledger
from tests.sources.test_sources import POSTMARK, written
from tests.support.learner import Learner
from tests.support.mail import make_message

OUR_TAG = (
    b"X-Spam-Flag: YES\r\n"
    b"X-Spam-Status: Yes, score=7.9 required=5.0 probability=0.9700 verdict=spam model=4\r\n"
)
OUR_PASS = b"X-Spam-Status: No, score=-3.0 required=5.0 probability=0.2 verdict=ham model=4\r\n"
OTHER_TAGS = [
    b"X-Spam-Flag: YES",
    b"X-Spam-Status: Yes, score=9.1 tagged_above=2 required=6.31\r\n\ttests=[BAYES_99=3.5]",
    b"x-spam: yes",
    b"X-Rspamd-Action: add header",
    b"X-Spamd-Result: default: True [16.10 / 15.00];",
    b"X-SPAM-LEVEL: Spam detection results:  12",
    b"X-Bogosity: Spam, tests=bogofilter, spamicity=1.000000",
    b"X-Example-MailScanner-SpamCheck: spam, SpamAssassin (score=9)",
    b"X-Barracuda-Spam-Status: Yes",
    b"X-DSPAM-Result: Spam",
    b"X-MS-Exchange-Organization-SCL: 6",
    b"Subject: SPAM: an offer",
    b"Subject: *****SPAM***** an offer",
    b"Subject: *** SPAM *** an offer",
    b"Subject: {Spam?} an offer",
    b"Subject: [Possible Spam (7.1)] an offer",
    b"Subject: =?utf-8?Q?=5BSPAM=5D_caf=C3=A9?=",
]
NO_TAGS = [
    b"X-Spam-Flag: NO",
    b"X-Spam-Status: No, score=1.1 required=5.0 tests=BAYES_50",
    b"X-Spam-Checked: yes",
    b"X-AntiSpam: yes",
    b"X-Spam-Report: Spam detection software, running on the system mx",
    b"X-Rspamd-Action: no action",
    b"X-SPAM-LEVEL: Spam detection results:  0",
    b"X-Example-MailScanner-SpamCheck: not spam",
    b"X-MS-Exchange-Organization-SCL: -1",
    b"Subject: Re: [SPAM] an offer",
    b"Subject: [spam-talk] minutes",
    b"Subject: Spam: what shall we do?",
]


class Server(Learner):
    def __init__(self, folder):
        super().__init__(folder)
        self.root = folder / "vmail"
        self.learning = ["learn", "--mailboxes", f"{self.root}/%d/%n/Maildir"]
        self.filed = 0

    def folder(self, user, name=""):
        return self.root / "example.org" / user / "Maildir" / name

    def file(self, user, folder, flags="S", top=b""):
        self.filed += 1
        name = f"cur/{self.filed}.M1.host,S=1:2,{flags}" if flags else f"new/{self.filed}.M1.host"
        raw = top + make_message(self.filed, "Junk" in folder)
        return written(self.folder(user, folder) / name, raw)

    def learn(self, *more):
        result = self.json(*self.learning, *more)
        return result["spam"], result["ham"]

    def move(self, path, user, folder):
        (place := self.folder(user, folder) / path.parent.name).mkdir(parents=True, exist_ok=True)
        return path.rename(place / path.name)

    def moves(self):
        """The labels of the votes that settle a sender."""
        with Journal(self.state_dir) as journal:
            return sorted(vote.is_spam for vote in journal.votes.current() if vote.is_move)

    def table(self, *more):
        rows = self.json(*self.learning, "--dry-run", *more)["folders"]
        return {(row["user"], row["folder"]): (row["spam"], row["ham"]) for row in rows}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # This machine's own Dovecot has no say.
    server = Server(tmp_path)
    server.file("ann", "")
    server.file("bob", ".Junk")
    return server


def test_only_what_a_person_has_decided_is_a_vote(server):
    server.file("ann", ".Junk", flags="")
    server.file("ann", ".Junk", top=OUR_TAG)
    server.file("ann", "", top=OUR_TAG)
    server.file("ann", ".Archive.2025")
    assert server.table() == {
        ("ann@example.org", "INBOX"): (0, 1),
        ("ann@example.org", "Archive/2025"): (0, 1),
        ("ann@example.org", "Junk"): (1, 0),
        ("bob@example.org", "Junk"): (1, 0),
    }
    server.file("ann", ".Junk", flags="", top=OUR_TAG)
    server.file("ann", ".Junk", flags="", top=b"X-Spam-Status: Yes, score=9\n")
    server.file("ann", ".Junk", flags="ST")
    server.file("ann", "", flags="")
    server.file("ann", "", flags="Sb")
    written(server.folder("ann") / "dovecot-keywords", b"0 work\n1 $Junk\n")
    for folder in (".Trash", ".Entw&APw-rfe", ".Sent Items", ".Team", ".Spam-old"):
        server.file("ann", folder)
    written(server.folder("ann", ".Team") / "dovecot-shared", b"")
    server.folder("ann", ".Bob").symlink_to(server.folder("bob", ".Junk"))
    assert server.learn() == (3, 2)
    assert server.moves() == []


@pytest.mark.parametrize("tag", OTHER_TAGS)
def test_another_filters_tag_is_spam_in_junk_and_nothing_in_the_inbox(server, tag):
    server.file("cy", "", top=tag + b"\r\n")
    server.file("cy", ".Junk", flags="", top=tag + b"\r\n")
    table = server.table()
    assert (table["cy@example.org", "INBOX"], table["cy@example.org", "Junk"]) == ((0, 0), (1, 0))


@pytest.mark.parametrize("tagged", [tag for tag in OTHER_TAGS if tag.startswith(b"Subject")])
def test_another_filters_subject_tag_is_not_learned(tagged):
    subject = b"Subject: caf\xc3\xa9" if b"caf" in tagged else b"Subject: an offer"
    one, other = (read_message(top + b"\r\n\r\nHello", Site()) for top in (tagged, subject))
    assert one.document == other.document


def test_what_only_resembles_a_tag_is_none(server):
    for field in NO_TAGS:
        server.file("cy", "", top=field + b"\r\n")
    assert server.table()["cy@example.org", "INBOX"] == (0, len(NO_TAGS))


def test_our_own_verdicts_are_learned_only_when_asked(server):
    for flags in ("", "S"):
        server.file("cy", ".Junk", flags, OUR_TAG)
    server.file("cy", ".Junk", top=b"X-Spam-Flag: YES\r\nX-Spam-Report: 7.9 NBMILTER_SPAM\r\n")
    server.file("cy", "", top=OUR_TAG)
    assert "Skipped 3: tagged by nbmilter itself" in server.run(*server.learning)
    assert server.learn("--own-verdicts") == (3, 0)
    assert server.moves() == []


@pytest.mark.parametrize("tag", [OUR_TAG, OTHER_TAGS[0] + b"\r\n"])
def test_a_false_positive_that_left_junk_is_ham_and_a_move(server, tag):
    rescued = server.file("cy", ".Junk", flags="", top=tag)
    server.learn()
    server.move(rescued, "cy", "")
    assert (server.learn(), server.counts(), server.moves()) == ((0, 1), (1, 2), [False])
    assert server.learn() == (0, 0)


def test_a_person_can_vouch_for_tagged_mail_but_a_mail_program_cannot(server):
    for user in ("cy", "di"):
        written(server.folder(user) / "dovecot-keywords", b"0 $NotJunk\n")
    marked, answered = (server.file("cy", "", top=OUR_TAG) for _ in range(2))
    for _ in range(11):
        server.file("di", "", flags="Sa", top=OUR_TAG)
    assert server.learn() == (1, 1)
    marked.rename(f"{marked}a")
    answered.rename(f"{answered}R")
    assert (server.learn(), server.moves()) == ((0, 2), [False])


def test_junk_is_a_move_only_if_it_is_known_to_have_been_elsewhere(server):
    server.file("cy", ".Junk", top=OUR_PASS)
    server.file("cy", ".Junk", top=OUR_PASS + b"Subject: [SPAM] by a filter before ours\r\n")
    unread = server.file("cy", "", flags="", top=OUR_TAG)
    assert (server.learn(), server.moves()) == ((3, 1), [True])
    server.move(unread, "cy", ".Junk")
    assert (server.learn(), server.moves()) == ((1, 0), [True, True])


def test_spam_that_a_user_reported_and_left_in_the_inbox_stays_spam(server):
    server.run("learn", "--user", "cy@example.org", "--spam", server.file("cy", ""))
    assert (server.learn(), server.counts()) == ((1, 1), (2, 1))


def test_a_folder_that_changes_its_role_has_moved_nothing(server):
    server.file("cy", ".Caught", top=OUR_TAG)
    server.learn("--folder", "Caught=spam")
    assert server.learn() == (0, 0)


def test_the_ledger_of_format_1_has_its_tagged_junk_looked_at_again(server):
    rescued = server.file("cy", ".Junk", flags="", top=OUR_TAG)
    kept = server.file("cy", ".Junk", flags="", top=OUR_TAG)
    server.learn()
    with Ledger(server.state_dir) as ledger, ledger.writing():
        for owner, folders in ledger.sql.execute("SELECT * FROM pages").fetchall():
            old = json.dumps({name: record[:5] for name, record in json.loads(folders).items()})
            ledger.sql.execute("REPLACE INTO pages VALUES (?, ?)", [owner, old])
        ledger.sql.execute("PRAGMA user_version = 1")
    kept.write_bytes(kept.read_bytes().replace(b"probability", b"tests"))
    server.move(rescued, "cy", "")
    result = server.json(*server.learning)
    assert (result["spam"], result["ham"], result["read_before"]) == (1, 1, 2)


def test_a_dry_run_shows_the_table_and_makes_no_file(server):
    server.file("ann", ".a\x1b[2Jb", flags="")
    lines = [line.split() for line in server.run(*server.learning, "--dry-run").splitlines()]
    assert ["ann@example.org", "INBOX", "0", "1", "0"] in lines
    assert ["ann@example.org", "a\\x1b[2Jb", "0", "0", "0", "1", "not", "read", "yet"] in lines
    assert not server.state_dir.exists()


def test_the_admin_can_say_what_a_folder_holds(server):
    server.file("ann", ".Missed")
    server.file("ann", ".Sent")
    roles = ["--folder", "missed=spam", "--folder", "Sent=ham", "--folder", "INBOX=skip"]
    assert server.learn(*roles) == (2, 1)


def test_a_second_run_opens_only_what_has_changed(server, monkeypatch):
    read, filed = server.file("ann", ""), server.file("ann", ".Junk", flags="", top=OUR_TAG)
    unread = server.file("ann", "", flags="")
    server.learn()
    opened, read_one = [], files.read_one
    monkeypatch.setattr(files, "read_one", lambda path: opened.append(path) or read_one(path))
    read.rename(f"{read}F")
    assert (server.learn(), opened) == ((0, 0), [])
    for path in (filed, unread):
        os.renames(path, path.parent.with_name("cur") / f"{path.name}:2,S")
    assert (server.learn(), len(opened)) == ((0, 1), 1)


def test_a_move_there_and_back_is_followed(server):
    inbox = server.file("bob", "")
    junk = server.folder("bob", ".Junk") / "cur" / inbox.name
    server.learn()
    inbox.rename(junk)
    assert (server.learn(), server.counts()) == ((1, 0), (2, 1))
    junk.rename(inbox)
    assert (server.learn(), server.counts()) == ((0, 1), (1, 2))


def test_no_mailbox_swamps_the_rest_on_any_night(server):
    server.file("bob", "")
    for _ in range(230):
        newest = server.file("hoarder", "")
    assert server.table()["hoarder@example.org", "INBOX"] == (0, 200)
    assert server.learn("--per-user", 1) == (1, 3)
    assert server.learn() == (0, 0)
    assert server.json("forget", newest)["forgotten"] == 1
    assert server.learn("--reread", "--per-user", 3) == (0, 3)


def test_the_filters_own_filing_uses_up_no_limit(server):
    for _ in range(5):
        server.file("bob", ".Junk", flags="", top=OUR_TAG)
        server.file("ann", "", top=OUR_TAG)
    assert server.learn("--per-user", 1) == (1, 1)


def test_a_run_that_fails_settles_nothing(server, monkeypatch):
    def refuse(builder, lessons, *_, **__):
        list(lessons)
        raise UserError("no")

    with monkeypatch.context() as patch:
        patch.setattr(teaching, "learn", refuse)
        server.refusal(*server.learning)
    assert server.learn() == (1, 1)


@pytest.mark.parametrize("fate", ["deleted", "older copy", "imported"])
def test_a_replaced_journal_is_taught_again(server, tmp_path, fate):
    server.learn()
    server.run("model", "export", tmp_path / "backup")
    shutil.copy(server.state_dir / Journal.FILE_NAME, tmp_path / "copy")
    server.file("ann", "")
    server.learn()
    if fate == "imported":
        server.run("model", "import", tmp_path / "backup")
    else:
        Journal.delete(server.state_dir)
    if fate == "older copy":
        shutil.copy(tmp_path / "copy", server.state_dir / Journal.FILE_NAME)
    server.learn()
    assert server.counts() == (1, 2)


def test_each_vote_is_its_users_and_conflicts_are_reported(server):
    shutil.copy(server.file("bob", ".Junk"), server.folder("ann") / "cur")
    assert "Conflicts: 1." in server.run(*server.learning)
    assert server.counts() == (1, 1)
    server.run("model", "undo", "--user", "bob@example.org")
    assert server.counts() == (0, 2)


@pytest.mark.parametrize("first_taught_by", ["a run", "a run whose ledger is lost", "the user"])
def test_an_undone_vote_is_not_cast_again_unless_asked(server, first_taught_by):
    junk = server.folder("bob", ".Junk")
    if first_taught_by == "the user":
        server.run("learn", "--user", "Bob@example.org", "--spam", junk)
    else:
        server.learn()
    if "lost" in first_taught_by:
        Ledger.delete(server.state_dir)
    server.run("model", "undo", "--user", "bob@example.org")
    server.file("bob", ".Junk")
    assert server.table()["bob@example.org", "Junk"] == (1, 0)
    server.learn()
    assert server.counts() == (1, 1)
    assert server.learn("--reread") == (1, 0)


def test_an_undone_move_is_not_followed_again(server):
    inbox = server.file("bob", "")
    server.learn()
    junk = inbox.rename(server.folder("bob", ".Junk") / "cur" / inbox.name)
    version = server.json("learn", "--user", "bob@example.org", "--spam", junk)["version"]
    server.run("model", "undo", version)
    assert (server.learn(), server.counts()) == ((0, 0), (1, 2))


def test_a_damaged_ledger_is_made_anew(server):
    server.learn()
    (server.state_dir / Ledger.FILE_NAME).write_bytes(b"damaged" * 1000)
    assert server.json(*server.learning)["unchanged"] == 2
    assert server.json(*server.learning)["read_before"] == 2


def test_an_unreadable_file_stops_nobody_and_is_tried_again(server):
    path = server.file("ann", "")
    raw = path.read_bytes()
    path.write_bytes(b"CRYPTED\x03\x07\x02")
    assert "Skipped 1: encrypted" in server.run(*server.learning)
    path.write_bytes(raw)
    assert server.learn() == (0, 1)


def test_mboxes_and_nested_maildirs_are_found(server, tmp_path, monkeypatch):
    def mbox(number, status):
        return POSTMARK + b"Status: %b\n" % status + make_message(number, False) + b"\n"

    spool = written(tmp_path / "spool" / "cy", mbox(101, b"RO") + mbox(102, b"O"))
    written(tmp_path / "home" / "cy" / "mail" / "Spam", mbox(103, b"O"))
    written(tmp_path / "home" / "di" / "mail" / "Old" / "Junk" / "new" / "1", make_message(1, True))
    server.learning = ["learn", "--mailboxes", f"{tmp_path}/spool/%u"]
    server.learning += ["--mailboxes", f"{tmp_path}/home/%u/mail"]
    expected = {("cy", "INBOX"): (0, 1), ("cy", "Spam"): (1, 0), ("di", "Old/Junk"): (1, 0)}
    assert server.table() == expected
    server.learn()
    with monkeypatch.context() as patch:
        patch.delattr(files, "read_file")
        assert server.learn() == (0, 0)
    spool.write_bytes(mbox(102, b"RO") + mbox(101, b"R"))
    result = server.json(*server.learning)
    assert (result["ham"], result["unchanged"]) == (1, 0)


@pytest.mark.parametrize(
    ("pattern", "user"),
    [
        ("{}/%d/%1n/%n/Maildir/", "ann@example.org"),
        ("maildir:{}//%Ld/*/%Ln/Maildir:LAYOUT=fs", "ann@example.org"),
        ("{}/%{{user | domain}}/a/%{{user | username}}", "ann@example.org"),
        ("./example.org/a/%u/Maildir", "ann"),
        ("{}/example.org/../%d/a/%n", "ann@example.org"),
    ],
)
def test_a_pattern_names_each_user_once(tmp_path, monkeypatch, pattern, user):
    (tmp_path / "example.org" / "a" / "ann" / "Maildir").mkdir(parents=True)
    (tmp_path / "alias.org").symlink_to("example.org")
    monkeypatch.chdir(tmp_path)
    assert [name for name, _ in find_users(pattern.format(tmp_path))] == [user]


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [("/example.org", "needs %u or %n"), ("/%h/Maildir", "cannot use %h"), ("/x/%u", "nothing")],
)
def test_a_pattern_that_finds_nobody_is_refused(server, pattern, problem):
    assert problem in server.refusal("learn", "--mailboxes", f"{server.root}{pattern}")


def test_eval_takes_a_server_and_leaves_no_state(server):
    result = server.json("eval", "online", *server.learning[1:])
    assert (result["spam"], result["ham"]) == (1, 1)
    assert not server.state_dir.exists()
