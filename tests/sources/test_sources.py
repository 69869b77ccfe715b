import bz2
import gzip
import io
import lzma
import mailbox
import random
import re
import subprocess
import sys

import lz4.block
import lz4.frame
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.errors import UserError
from nbmilter.sources import files
from nbmilter.sources.files import read_source, unwrap_report
from tests.support.requirements import need_program

POSTMARK = b"From ann@example.net Mon Jan  5 10:00:00 2026\n"


def message(number, body=b"Hello.\n"):
    return b"Subject: number %d\n\n%b" % (number, body)


def raws(source):
    return [each.raw for each in read_source(str(source))]


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def test_a_message_file_is_read_whole_and_unchanged(tmp_path):
    raw = message(1, b">From here\n\n" + POSTMARK + b"Subject: quoted\n" + b"x" * 200_000)
    path = written(tmp_path / "one.eml", raw)
    assert [each[:2] for each in read_source(str(path))] == [(str(path), raw)]


def test_an_mbox_from_the_standard_library_gives_its_messages_back(tmp_path):
    originals = [message(n, b"One.\n\nFrom here on, two.\n") for n in range(3)]
    box = mailbox.mbox(tmp_path / "mbox")
    for raw in originals:
        box.add(raw)
    box.close()
    found = [each[:2] for each in read_source(str(tmp_path / "mbox"))]
    assert found == [(f"{tmp_path}/mbox:{n + 1}", raw) for n, raw in enumerate(originals)]


_lines = st.sampled_from([b"", b"text", b"From here", b">From there", b">>From ", POSTMARK[:-1]])


@given(
    bodies=st.lists(st.lists(_lines, max_size=6), min_size=1, max_size=5),
    line_end=st.sampled_from([b"\n", b"\r\n"]),
    block=st.integers(64, 300),
)
def test_mboxrd_comes_back_exactly_wherever_the_blocks_end(bodies, line_end, block):
    originals = [message(n, b"\n".join([*lines, b""])) for n, lines in enumerate(bodies)]
    quoted = [re.sub(rb"(?m)^(>*From )", rb">\1", raw) for raw in originals]
    mbox = b"".join(POSTMARK + raw + b"\n" for raw in quoted).replace(b"\n", line_end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK", block)
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(mbox)))
        assert raws("-") == [raw.replace(b"\n", line_end) for raw in originals]


@pytest.mark.parametrize(
    "postmark",
    [
        b"From - Mon Jan 05 10:00:00 2026",
        b"From 1712@xxx Mon Jan 05 10:00:00 +0000 2026",
        b'From "a b"@example.net  Mon Jan  5 10:00 EST 2026',
        b"From ann at example.net  Mon Jan  5 10:00:00 2026",
        b"From MAILER-DAEMON Mon, 5 Jan 2026 10:00:00 +0000",
        b"From ann@example.net",
        b"From ",
    ],
)
def test_every_usual_separator_splits(tmp_path, postmark):
    mbox = b"".join(postmark + b"\n" + message(n) + b"\n" for n in range(2))
    assert raws(written(tmp_path / "mbox", mbox)) == [message(0), message(1)]


@pytest.mark.parametrize(
    "body",
    [b"From the minutes\nNote: none\n", b"From 10:30 on Mon\nPlace: here\n", POSTMARK + b"Hi.\n"],
)
def test_an_unquoted_from_in_a_body_does_not_split(tmp_path, body):
    assert raws(written(tmp_path / "mbox", POSTMARK + message(1, body))) == [message(1, body)]


def test_an_mbox_is_read_lazily(monkeypatch):
    stream = io.BytesIO((POSTMARK + message(1) + b"\n") * 100_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    assert next(read_source("-"))[:2] == ("-:1", message(1))
    assert stream.tell() < 100_000


def test_the_folder_record_of_an_imap_server_is_no_message(tmp_path):
    record = b"X-IMAP: 1 2\nSubject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA\n\nx\n\n"
    mbox = POSTMARK + record + POSTMARK + message(1)
    assert raws(written(tmp_path / "mbox", mbox)) == [message(1)]


def test_a_maildir_is_cur_and_new_alone(tmp_path):
    names = ["new/1", "cur/2:2,S", "new/3", "tmp/4", ".Junk/cur/5", "dovecot.index", "cur/.nfs6"]
    for number, name in enumerate(names):
        written(tmp_path / name, message(number))
    assert raws(tmp_path) == [message(0), message(1), message(2)]


def test_a_message_that_is_deleted_meanwhile_is_passed_over(tmp_path):
    paths = [written(tmp_path / "new" / str(number), message(number)) for number in range(3)]
    messages = read_source(str(tmp_path))
    next(messages)
    paths[1].unlink()
    assert [each.raw for each in messages] == [message(2)]


def test_a_folder_is_read_by_name_with_its_subfolders_and_mboxes(tmp_path):
    written(tmp_path / "c", POSTMARK + message(2) + b"\n" + POSTMARK + message(3))
    written(tmp_path / "b" / "inner.eml", message(1))
    written(tmp_path / "a.eml", message(0))
    for name in (".DS_Store", "c.msf", "dovecot-uidlist"):
        written(tmp_path / name, b"not mail")
    written(tmp_path / "empty", b"")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert raws(tmp_path) == [message(number) for number in range(4)]


def test_a_source_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*nowhere: No such file"):
        raws(tmp_path / "nowhere")


def dovecot_lz4(content, chunk=65536):
    pieces = (content[start : start + chunk] for start in range(0, len(content), chunk))
    blocks = [lz4.block.compress(piece, store_size=False) for piece in pieces]
    sized = b"".join(len(block).to_bytes(4) + block for block in blocks)
    return b"Dovecot-LZ4\r\x2a\x9b\xc5" + chunk.to_bytes(4) + sized


PACKERS = {
    "gzip": gzip.compress,
    "bzip2": lambda content: bz2.compress(content, 1),
    "xz": lambda content: lzma.compress(content, preset=0),
    "zstd": zstandard.compress,
    "lz4": lz4.frame.compress,
    "dovecot-lz4": dovecot_lz4,
}
LONG_MESSAGES = [
    message(n, random.Random(n).randbytes(40_000).hex().encode() + b"\n") for n in (1, 2)
]


@pytest.mark.parametrize("name", PACKERS)
def test_a_compressed_message_or_mbox_is_unpacked_unless_it_is_cut_short(tmp_path, name):
    pack = PACKERS[name]
    assert raws(written(tmp_path / "one", pack(LONG_MESSAGES[0]))) == LONG_MESSAGES[:1]
    mbox = pack(b"".join(POSTMARK + raw + b"\n" for raw in LONG_MESSAGES))
    assert raws(written(tmp_path / "mbox", mbox)) == LONG_MESSAGES
    with pytest.raises(UserError, match="cut is compressed, and damaged or cut short"):
        raws(written(tmp_path / "cut", mbox[:-100]))


@pytest.mark.parametrize("name", ["gzip", "bzip2", "xz", "zstd", "lz4"])
def test_an_archive_that_was_appended_to_is_read_to_its_end(tmp_path, name):
    packed = b"".join(PACKERS[name](POSTMARK + raw + b"\n") for raw in LONG_MESSAGES)
    assert raws(written(tmp_path / "mbox", packed)) == LONG_MESSAGES


def test_unpacking_is_bounded_for_a_file_and_for_a_message(tmp_path, monkeypatch):
    bomb = zstandard.compress(message(1)) + zstandard.compress(bytes(2**24)) * 1000
    with pytest.raises(UserError, match="over 100 times smaller"):
        raws(written(tmp_path / "bomb", bomb))
    monkeypatch.setattr(files, "MAX_MESSAGE", 2**17)
    mbox = b"".join(POSTMARK + raw + b"\n" for raw in LONG_MESSAGES)
    assert len(raws(written(tmp_path / "mbox", gzip.compress(mbox)))) == 2
    with pytest.raises(UserError, match="too large"):
        raws(written(tmp_path / "one", gzip.compress(LONG_MESSAGES[0] * 4)))


def with_length(number, body, error=0):
    return b"Content-Length: %d\n" % (len(body) + error) + message(number, body)


@given(
    bodies=st.lists(st.lists(st.booleans(), max_size=4), min_size=1, max_size=4),
    block=st.integers(64, 300),
)
def test_content_length_keeps_an_unquoted_mbox_inside_its_message(bodies, block):
    inner = {True: b"\n" + POSTMARK + message(9), False: b"text\n"}
    originals = [with_length(n, b"".join(map(inner.get, body))) for n, body in enumerate(bodies)]
    mbox = b"".join(POSTMARK + raw + b"\n" for raw in originals)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK", block)
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(mbox)))
        assert raws("-") == originals


@pytest.mark.parametrize("error", [-3, 30, 10_000_000])
def test_a_wrong_content_length_swallows_nothing(tmp_path, error):
    originals = [with_length(0, b"Hello.\n", error), message(1), message(2)]
    mbox = b"".join(POSTMARK + raw + b"\n" for raw in originals)
    assert raws(written(tmp_path / "mbox", mbox)) == originals


@pytest.mark.parametrize("prefix", [b"\xef\xbb\xbf", b"\r\n", b"\xef\xbb\xbf\n\n"])
def test_what_an_editor_puts_before_a_message_is_dropped(tmp_path, prefix):
    assert raws(written(tmp_path / "one.eml", prefix + message(1))) == [message(1)]


@pytest.mark.parametrize("report_safe", [1, 2])
def test_the_original_comes_out_of_a_real_spamassassin_report(tmp_path, report_safe):
    original = b"From: ann@example.net\n" + message(1)
    settings = f"required_score -100\nreport_safe {report_safe}\nuse_bayes 0\nbody A_RULE /./\n"
    rules = written(tmp_path / "rules" / "local.cf", settings.encode()).parent
    written(rules / "init.pre", b"loadplugin Mail::SpamAssassin::Plugin::Check\n")
    command = [need_program("spamassassin"), "-L", "-x", "-C", rules, "--siteconfigpath", rules]
    report = subprocess.run(
        command, input=original, capture_output=True, check=True, env={"HOME": str(tmp_path)}
    ).stdout
    assert b"x-spam-type=original" in report
    assert unwrap_report(report) == original

    forwarded = b"Content-Type: message/rfc822\n\n" + report
    assert unwrap_report(forwarded) == forwarded
