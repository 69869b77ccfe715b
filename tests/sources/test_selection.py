import base64
import gzip
import io
import tarfile
from pathlib import Path

import pytest

from nbmilter.errors import UserError
from nbmilter.learning.teaching import Submission
from nbmilter.sources.folders import FolderRole, levels_of, name_on_disk, role_of
from nbmilter.sources.selection import Tally, attached_messages, given_as_both, select
from tests.sources.test_sources import POSTMARK, message, written
from tests.support.learner import Learner
from tests.support.mail import write_messages
from tests.support.site import LocalSite

STORES = Path(__file__).parent / "stores"


def chosen(spam=(), ham=(), **options):
    """The spam, the ham, and the count of each reason for skipping."""
    tally = Tally()
    taken = list(
        select([(str(each),) for each in spam], [(str(each),) for each in ham], tally, **options)
    )
    by_label = [[each.raw for each in taken if each.is_spam == label] for label in (True, False)]
    return *by_label, tally.total().skipped


def mbox(*messages):
    return b"".join(POSTMARK + raw + b"\n" for raw in messages)


def tar_of(content):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        member = tarfile.TarInfo("From: x")
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"%PDF-1.7\n%\xe2\xe3\n", "not mail"),
        (b"Some notes on this folder.\n", "not mail"),
        (b"From the desk of Ann\nwith love\n", "not mail"),
        (b"BEGIN:VCARD\nVERSION:3.0\nEND:VCARD\n", "not mail"),
        (b"date: 2026-01-05\nname: backup\n", "not mail"),
        (message(2).decode().encode("utf-16"), "not mail"),
        (gzip.compress(b"\x89PNG\r\n\x1a\n"), "not mail"),
        (gzip.compress(message(2))[:-9], "damaged"),
        (b"!BDN\0\0\0\0", "Outlook"),
        (b"PK\x03\x04\x14\0", "archive"),
        (tar_of(message(2)), "archive"),
        (b"900\n" + message(2), "emlx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_mail_is_counted_beside_mail_and_refused_alone(tmp_path, content, reason):
    good, bad = written(tmp_path / "1", message(1)), written(tmp_path / "2", content)
    spam, _, skipped = chosen([tmp_path])
    assert spam == [message(1)]
    assert [(reason in why, count) for why, count in skipped.items()] == [(True, 1)]
    with pytest.raises(UserError, match=reason):
        chosen([bad], [good])


def test_learn_says_what_it_skipped(tmp_path):
    site, source = Learner(tmp_path), STORES / "folder-with-other-files"
    assert f"(first: {source}/photo.png)" in site.run("learn", "--spam", source)
    assert sum(site.json("learn", "--spam", source)["skipped"].values()) == 2


def test_an_mbox_that_is_damaged_half_way_stops_the_run(tmp_path):
    packed = gzip.compress(mbox(*(message(n, b"x" * 50_000 + b"\n") for n in range(9))))
    written(tmp_path / "mbox.gz", packed[:-9])
    with pytest.raises(UserError, match="damaged"):
        chosen([tmp_path])


@pytest.mark.parametrize(
    ("field", "is_kept"),
    [
        (b"X-Mozilla-Status: 0008", False),
        (b"X-Mozilla-Status: 1011", True),
        (b"X-Mozilla-Status2: 00200000", False),
        (b"X-Status: AD", False),
        (b"X-Status: Delivered", True),
        (b"X-Evolution: 0000002a-0012", False),
        (b"X-Evolution: 00000002-0010", True),
        (b"X-Gmail-Labels: Trash,Opened", False),
        (b"X-Gmail-Labels: Archived,\n Spam", False),
        (b"X-Gmail-Labels: =?UTF-8?Q?Ge=C3=B6ffnet,Papierkorb?=", False),
        (b"X-Gmail-Labels: Inbox,Spam research", True),
    ],
)
def test_marks_in_a_header_count_in_an_mbox_alone(tmp_path, field, is_kept):
    raw = field + b"\n" + message(1)
    assert chosen(ham=[written(tmp_path / "mbox", mbox(raw))])[1] == [raw] * is_kept
    assert chosen(ham=[written(tmp_path / "1.eml", raw)])[1] == [raw]


def test_a_deleted_emlx_is_skipped(tmp_path):
    for flags in (1, 3):
        properties = b"<?xml?><plist><key>flags</key>\n<integer>%d</integer></plist>" % flags
        raw = message(flags)
        written(tmp_path / f"{flags}.emlx", b"%d  \n%b%b" % (len(raw), raw, properties))
    assert chosen([tmp_path]) == ([message(1)], [], {"deleted": 1})


def test_takeout_can_be_given_as_both(tmp_path):
    site, takeout = Learner(tmp_path), STORES / "google-takeout" / "all.mbox"
    site.run("learn", "--spam", takeout, "--ham", takeout)
    assert site.counts() == (2, 1)


def test_the_inner_source_decides_under_any_of_its_names(tmp_path):
    written(tmp_path / "mail" / "a", message(0))
    written(tmp_path / "mail" / "odd" / "b", message(1))
    (tmp_path / "link").symlink_to(tmp_path / "mail" / "odd")
    outer, inner = [tmp_path / "mail"], [tmp_path / "link"]
    assert chosen(inner, outer)[:2] == ([message(1)], [message(0)])
    assert chosen(outer, inner)[:2] == ([message(0)], [message(1)])
    assert given_as_both([(f"{tmp_path}/link",)], [(f"{tmp_path}/mail/odd/",)])


def test_junk_and_trash_inside_the_ham_are_not_ham(tmp_path):
    for name in ("Junk", "Trash.sbd/old", "Courrier ind&AOk-sirable/cur/1", "a/Spam.mbox/1.emlx"):
        written(tmp_path / name, mbox(message(0)))
    written(tmp_path / "spam.eml", message(1))
    assert chosen(ham=[tmp_path])[1] == [message(1)]
    assert chosen(ham=[tmp_path / "Junk"])[1] == [message(0)]


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("INBOX", FolderRole.KEPT),
        (".Archives.2024", FolderRole.KEPT),
        (".INBOX.spam", FolderRole.JUNK),
        ("Junk Email", FolderRole.JUNK),
        ("[Gmail]/Spam", FolderRole.JUNK),
        (".&BCEEPwQwBDw-", FolderRole.JUNK),
        (".Junk.2024", FolderRole.JUNK),
        (".Junk.Not spam", FolderRole.UNCLEAR),
        ("Spam-old", FolderRole.UNCLEAR),
        (".Trash.Junk", FolderRole.TRASH),
        (".Gel&APY-schte Elemente", FolderRole.TRASH),
        ("ELEMENTS ENVOYES", FolderRole.SENT),
        ("下書き", FolderRole.DRAFTS),
        ("Shared/ann/Junk", FolderRole.SHARED),
        ("R&-D", FolderRole.KEPT),
    ],
)
def test_a_folder_is_known_by_its_name(name, role):
    assert role_of(levels_of(name_on_disk(name))) is role


def multipart(*parts, kind=b"mixed", boundary=b"b"):
    top = b'From: ann@example.org\nContent-Type: multipart/%b;\n boundary="%b"\n\n' % (
        kind,
        boundary,
    )
    return (
        top + b"".join(b"--%b\n%b\n" % (boundary, part) for part in parts) + b"--%b--\n" % boundary
    )


def test_every_kind_of_attached_message_comes_out_exactly():
    nested = multipart(b"Content-Type: message/rfc822\n\n" + message(9), boundary=b"b2")
    originals = [nested, message(1, b"caf\xe9\n"), message(2), message(3)]
    cover = multipart(
        b"\nPlease block these.",
        b"Content-Type: Message/RFC822\n\n" + originals[0],
        b"Content-Type: application/octet-stream\nContent-Transfer-Encoding: BASE64\n"
        b"Content-Disposition: attachment; filename*=utf-8''%C3%A4.EML\n\n"
        + base64.encodebytes(originals[1]),
        multipart(b"\n" + originals[2], b"\n" + originals[3], kind=b"digest", boundary=b"d (1)"),
        b"Content-Type: image/png\n\nPNG",
    )
    assert attached_messages(cover) == originals


def test_a_report_without_an_attachment_teaches_nothing(tmp_path):
    part = b"Content-Type: message/rfc822\n\n" + message(1)
    written(tmp_path / "inline", message(0))
    written(tmp_path / "bounce", multipart(part, kind=b"report; report-type=delivery-status"))
    with pytest.raises(UserError, match="forward as an attachment"):
        chosen([tmp_path], attached=True)
    written(tmp_path / "report", multipart(part))
    spam, _, skipped = chosen([tmp_path], attached=True)
    assert (spam, skipped.total()) == ([message(1)], 2)


def test_attached_messages_can_be_forgotten(tmp_path):
    site, reports = Learner(tmp_path), STORES / "reports-forwarded-as-attachments"
    site.run("learn", "--attached", "--spam", reports)
    assert site.json("forget", "--attached", reports)["forgotten"] == 2


def test_garbage_that_the_first_release_learned_can_be_forgotten(tmp_path):
    site = Learner(tmp_path)
    names = ["maildir-encrypted", "maildir-lz4-or-bzip2", "dovecot-dbox", "apple-mail"]
    files = [path for name in names for path in (STORES / name).rglob("*") if path.is_file()]
    contents = filter(None, map(Path.read_bytes, files))
    LocalSite(site.state_dir).learn(
        [Submission(raw, True, is_corpus_text=True) for raw in contents]
    )
    assert site.json("forget", *(STORES / name for name in names))["forgotten"] == 7
    assert site.counts() == (0, 0)


def test_a_shell_pattern_gives_many_paths(tmp_path):
    site, junk = Learner(tmp_path), write_messages(tmp_path / "junk", range(4), True)
    (junk / "README").write_text("Old spam.\n")
    box = tmp_path / "Maildir"
    for number, name in enumerate(["cur", "new", "tmp", ".Lists/cur", ".Junk/cur", "../other"]):
        write_messages(box / name, [number], False)
    given = ["--spam", *junk.iterdir(), f"--ham={box}/cur", *box.glob("[!c]*"), box / ".."]
    output = site.run("learn", *given)
    assert site.counts() == (4, 3)
    assert "Skipped 1: not mail" in output and "Skipped 1: a junk folder" in output
    assert site.json("eval", "online", *given)["tested"] == 7
    assert "as both" in site.refusal("learn", *given, junk / "000001.eml")
    assert "no mail" in site.refusal("learn", "--spam", junk / "README", site.config)
    assert "No such file" in site.refusal("learn", "--spam", junk, tmp_path / "none*")
