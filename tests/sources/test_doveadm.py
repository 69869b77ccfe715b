"""Mail that a real Dovecot has stored, in each format, read through doveadm and from disk."""

import pytest

from nbmilter.sources.mailboxes.votes import MailboxRequest, MailboxVotes
from nbmilter.sources.selection import Tally
from tests.sources.test_disk import OUR_TAG
from tests.support.dovecot_store import dovecot_store
from tests.support.learner import Learner
from tests.support.mail import make_message

_MDBOX, _CRYPT = "mail=mdbox:~/Maildir", "mail_crypt_save_version=2"
ON_DISK = {
    "plain@disk.example": [],
    "mbox@disk.example": ["mail=mbox:~/Maildir"],
    **{f"{name}@disk.example": [f"zlib_save={name}"] for name in ("gz", "bz2", "lz4", "zstd")},
}
HIDDEN = {
    "mdbox@mdbox.example": [_MDBOX, "zlib_save=lz4"],
    "both@mdbox.example": [_MDBOX, _CRYPT, "zlib_save=zstd"],
    "sdbox@sdbox.example": ["mail=sdbox:~/Maildir"],
    "crypt@crypt.example": [_CRYPT],
}
USERS = [*ON_DISK, *HIDDEN]
# Not UTF-8, longer than a chunk of lz4, and with what doveadm and mbox put between messages.
AWKWARD = (
    b"caf\xe9\n\x0c\nuid: 2\nsize.physical: 1\ntext:\n"
    b"\nFrom a@example.net Mon Jan  5 10:00:00 2026\nSubject: inner\n\n" + b"long line\n" * 8000
)


def mail_of(user, is_spam):
    raw = make_message(USERS.index(user), is_spam).replace(b"\r\n", b"\n")
    return raw + AWKWARD if is_spam else raw


@pytest.fixture(scope="module")
def dovecot():
    with dovecot_store(ON_DISK | HIDDEN | {"eve@other.example": []}) as store:
        for user in USERS:
            store.save(user, "Rubbish heap", mail_of(user, True))
            store.save(user, "INBOX", mail_of(user, False), flags="\\Seen")
        for user in ("plain@disk.example", "mdbox@mdbox.example"):
            store.save(user, "Rubbish heap", OUR_TAG.replace(b"\r", b"") + make_message(90, True))
            store.save(user, "INBOX", make_message(91, False))
            for folder in ("Gone", "Entwürfe", "Team/News"):
                store.save(user, folder, make_message(92, False), flags="\\Seen")
        yield store


def votes(request):
    taken = MailboxVotes(request, Tally())
    return sorted((each.user, each.is_spam, each.raw.partition(b"\n\n")[2]) for each in taken)


def filed_by(users):
    return sorted(
        (user, is_spam, mail_of(user, is_spam).partition(b"\n\n")[2])
        for user in users
        for is_spam in (True, False)
    )


def test_doveadm_gives_every_users_votes_byte_for_byte(dovecot):
    found = votes(MailboxRequest(user_mask="*", dovecot_config=dovecot.config))
    assert [vote for vote in found if vote[0] in USERS] == filed_by(USERS)


def test_the_disk_gives_the_same(dovecot):
    pattern = f"{dovecot.home}/%d/%n/Maildir"
    found = votes(MailboxRequest((pattern,), dovecot_config=dovecot.config))
    assert [vote for vote in found if vote[0] in USERS] == filed_by(ON_DISK)


@pytest.mark.parametrize("domain", ["mdbox.example", "sdbox.example", "crypt.example"])
def test_what_only_dovecot_can_read_is_refused_with_the_way_forward(dovecot, tmp_path, domain):
    site, pattern = Learner(tmp_path), f"{dovecot.home}/{domain}/%n/Maildir"
    options = ["--mailboxes", pattern, "--dovecot-config", dovecot.config]
    assert "use --doveadm" in site.refusal("learn", *options)
    maildir = pattern.replace("%n", domain.partition(".")[0])
    assert "use --doveadm" in site.refusal("learn", "--ham", maildir)
    assert site.counts() == (0, 0)


def test_nights_through_doveadm(dovecot, tmp_path):
    site, user = Learner(tmp_path), "eve@other.example"
    learning = ["learn", "--doveadm", user, "--dovecot-config", dovecot.config]
    dovecot.save(user, "INBOX", *(make_message(n, False) for n in (70, 71, 72)), flags="\\Seen")
    files = (dovecot.home / "other.example" / "eve").rglob("*:2,S")
    (damaged,) = (path for path in files if b"ham-71@" in path.read_bytes())
    damaged.chmod(0)
    assert "Skipped 1: not read by doveadm" in site.run(*learning)
    assert site.counts() == (0, 2)
    damaged.chmod(0o600)
    result = site.json(*learning)
    assert (result["ham"], result["unchanged"], result["read_before"]) == (1, 0, 2)

    dovecot.save(user, "Junk")
    dovecot.doveadm("move", "-u", user, "Junk", "mailbox", "INBOX", "uid", "1")
    site.run(*learning)
    assert site.counts() == (1, 2)


def test_a_user_whose_mail_is_out_of_reach_is_named(dovecot, tmp_path, monkeypatch):
    monkeypatch.setenv("CONFIG_FILE", str(dovecot.config))
    home = dovecot.home / "mdbox.example" / "both"
    home.chmod(0)
    try:
        output = Learner(tmp_path).run("learn", "--dry-run", "--doveadm", "*@mdbox.example")
    finally:
        home.chmod(0o700)
    assert "Would teach 1 spam and 1 ham" in output
    assert "not listed by doveadm (first: both@mdbox.example" in output


@pytest.mark.parametrize("mask", ["nobody@other.example", "zz*"])
def test_a_mask_that_matches_nobody_is_refused(dovecot, tmp_path, mask):
    options = ["--doveadm", mask, "--dovecot-config", dovecot.config]
    assert mask in Learner(tmp_path).refusal("learn", *options)
