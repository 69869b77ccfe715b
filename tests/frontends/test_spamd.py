"""The spamd server with the real spamc, procmail, and the request that Exim sends."""

import re
import socket
import subprocess
import zlib

import pytest

from nbmilter.frontends.spamd import SpamdFrontend
from tests.support.frontends import HAM, SPAM, without_our_headers
from tests.support.requirements import PROJECT, need_program
from tests.support.smtp import connect

MBOX_LINE = b"From a@example.net  Mon Jan  5 12:00:00 2026\n"


@pytest.fixture
def spamc(frontends):
    program = need_program("spamc")

    def run(*options, message=b""):
        server = ["-d", "127.0.0.1", "-p", str(frontends.ports["spamd"])]
        command = [program, "-F", "/dev/null", *([] if "-U" in options else server), *options]
        result = subprocess.run(command, input=message, capture_output=True, timeout=60)
        return result.returncode, result.stdout

    return run


def ask(frontends, request, source=None):
    with connect(frontends.ports["spamd"], source) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_ping(spamc, frontends):
    assert spamc("-K") == (0, b"SPAMD/1.5 0\n")
    assert ask(frontends, b"PING SPAMC/1.5\r\n") == b"SPAMD/1.5 0 PONG\r\n"


def test_check_prints_the_score_and_exits_1_on_spam(spamc):
    assert spamc("-c", message=SPAM) == (1, b"13.7/5.0\n")
    assert spamc("-c", message=HAM) == (0, b"-13.7/5.0\n")


def test_compressed_message(frontends):
    message = SPAM + b"and more " * 300_000
    ask(frontends, b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + zlib.compress(message))
    assert frontends.scanned[0][0] == message


def test_symbols(spamc):
    assert spamc("-y", message=SPAM) == (0, b"NBMILTER_SPAM")


def test_reports(spamc):
    assert b"Spam probability is 0.0025" in spamc("-R", message=HAM)[1]
    assert spamc("-r", message=SPAM)[1].startswith(b"13.7/5.0\nContent analysis details")
    assert spamc("-r", message=HAM) == (0, b"")


@pytest.mark.parametrize("options", [[], ["--headers"]])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_process_and_headers_replace_the_verdict_and_nothing_else(spamc, options, newline):
    message = (SPAM + b"\r\n.caf\xe9\r\n").replace(b"\r\n", newline)
    status, output = spamc("-E", *options, message=b"X-Spam-Flag: NO" + newline + message)
    assert status == 1
    assert output.startswith(b"X-Spam-Flag: YES" + newline)
    assert without_our_headers(output) == message


@pytest.mark.parametrize("options", [[], ["--headers"]])
def test_mbox_line_stays_first(spamc, options):
    message = HAM.replace(b"\r\n", b"\n")
    status, output = spamc("-E", *options, message=MBOX_LINE + message)
    assert status == 0
    assert without_our_headers(output.removeprefix(MBOX_LINE)) == message


def test_failed_scan_is_not_spam_and_loses_forged_headers(spamc, frontends):
    frontends.scans_fail = True
    status, output = spamc("-E", "-x", message=b"X-Spam-Flag: YES\r\n" + SPAM)
    assert (status, without_our_headers(output)) == (0, SPAM)
    assert b"verdict=error" in output and b"X-Spam-Flag" not in output


def test_user_that_is_an_address_selects_its_thresholds(spamc, frontends):
    frontends.configure(recipients={"example.org": {"thresholds": {"tag": 0.999}}})
    assert spamc("-c", "-u", "U@Example.org", message=SPAM) == (0, b"13.7/15.7\n")


def test_nothing_is_rejected_or_quarantined(spamc, frontends):
    frontends.configure(thresholds={"quarantine": 0.95, "reject": 0.99})
    assert without_our_headers(spamc(message=SPAM)[1]) == SPAM
    assert frontends.wait_for_records()[0][:2] == ("spamd", "tag")


def test_unix_socket_is_governed_by_its_mode_alone(spamc, frontends, tmp_path):
    frontends.configure(
        allowed_clients=["192.0.2.1"], spamd={"allow_learn": True, "learn_clients": ["192.0.2.1"]}
    )
    path = str(tmp_path / "spamd.sock")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    frontends.serve(SpamdFrontend, listener)
    assert spamc("-U", path, "-c", message=SPAM)[0] == 1
    assert spamc("-U", path, "-L", "spam", message=SPAM)[0] == 0
    frontends.drain(0).result()
    assert (tmp_path / "spamd.sock").exists(), "other workers still listen on it"


@pytest.mark.parametrize(("label", "is_spam"), [("spam", True), ("ham", False), ("forget", None)])
def test_tell(spamc, frontends, label, is_spam):
    frontends.configure(spamd={"allow_learn": True})
    options = ("-L", label, "-u", "ann")
    assert spamc(*options, message=HAM) == (0, b"Message successfully un/learned\n")
    assert spamc(*options, message=HAM) == (0, b"Message was already un/learned\n")
    assert frontends.lessons[0] == (HAM, is_spam, "ann")


@pytest.mark.parametrize("settings", [{}, {"allow_learn": True, "learn_clients": ["127.0.0.2"]}])
def test_tell_is_refused_unless_allowed(spamc, frontends, settings):
    frontends.configure(spamd=settings)
    assert spamc("-x", "-L", "spam", message=SPAM)[0] != 0
    assert (frontends.lessons, frontends.error_kinds) == ([], ["client_denied"])


def test_lesson_that_is_not_stored_is_not_acknowledged(spamc, frontends):
    async def fail(*_):
        raise OSError("disk full")

    frontends.configure(spamd={"allow_learn": True})
    frontends.teach = fail
    assert spamc("-L", "spam", message=SPAM)[0] != 0
    assert frontends.error_kinds == ["learn"]


def test_refused_message_comes_back_whole(spamc, frontends):
    frontends.configure(limits={"message_size": "1K"})
    message = HAM + b"x" * 400_000
    assert spamc(message=message) == (0, message)
    assert spamc("-x", message=message)[0] != 0


def test_procmail_recipe_in_the_docs_files_spam(frontends, tmp_path):
    recipe = re.search(r"```procmail\n(.*?)```", (PROJECT / "docs/migrating.md").read_text(), re.S)[
        1
    ]
    spamc = f"{need_program('spamc')} -d 127.0.0.1 -p {frontends.ports['spamd']}"
    rc = tmp_path / "procmailrc"
    rc.write_text(f"MAILDIR={tmp_path}\nDEFAULT=Inbox/\n" + recipe.replace("spamc", spamc))
    for message in (SPAM, b"X-Spam-Flag: YES\r\n" + HAM):
        mail = MBOX_LINE + message.replace(b"\r\n", b"\n")
        subprocess.run([need_program("procmail"), "-m", rc], input=mail, check=True, timeout=60)
    assert b"jackpot" in next(tmp_path.glob(".Junk/new/*")).read_bytes()
    assert b"At noon?" in next(tmp_path.glob("Inbox/new/*")).read_bytes()


def test_exims_request_gets_the_only_form_that_it_parses(frontends):
    message = MBOX_LINE + SPAM.replace(b"\r\n", b"\n")
    head = b"REPORT SPAMC/1.2\r\nUser: nobody\r\nContent-length: %d\r\n\r\n" % len(message)
    form = rb"SPAMD/1\.1 0 EX_OK\r\nSpam: True ; 13\.7 / 5\.0\r\n\r\nContent analysis"
    assert re.match(form, ask(frontends, head + message))


def test_request_without_a_length_runs_to_the_end_of_input(frontends):
    assert b"Spam: True" in ask(frontends, b"CHECK SPAMC/1.2\n\n" + SPAM)


def test_tell_is_answered_after_the_client_stops_sending(frontends):
    frontends.configure(spamd={"allow_learn": True})
    request = b"TELL SPAMC/1.5\r\nMessage-class: ham\r\nSet: local\r\n\r\n" + HAM
    assert b"DidSet: local" in ask(frontends, request)


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"GET / HTTP/1.1\r\n", 76),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", 76),
        (b"CHECK SPAMC/1.5\r\nContent-length: 99\r\n\r\nshort", 76),
        (b"CHECK SPAMC/1.5\r\n" + b"User: u\r\n" * 10_000, 76),
        (b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\nplain", 65),
        (b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + zlib.compress(SPAM)[:-8], 65),
        (b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + zlib.compress(bytes(2**22)), 75),
        (b"TELL SPAMC/1.5\r\nSet: local\r\n\r\n" + SPAM, 76),
    ],
    ids=["verb", "length", "short", "head", "zlib", "cut zlib", "inflated", "no class"],
)
def test_bad_request_gets_an_exit_code(frontends, request_bytes, status):
    frontends.configure(spamd={"allow_learn": True}, limits={"message_size": "1M"})
    assert ask(frontends, request_bytes).startswith(b"SPAMD/1.1 %d " % status)
    assert frontends.scanned == frontends.lessons == []


@pytest.mark.parametrize("start", [b"", MBOX_LINE])
@pytest.mark.parametrize("gap", [b"\n\n", b"\r\n\n", b"\n\r\n", b"\r\n\r\n", b"\n\r\n\n"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_headers_loses_nothing_where_line_ends_are_mixed(spamc, start, gap, newline):
    message = start + b"Subject: a" + gap + b"First" + newline * 2 + b"Second" + newline
    output = spamc("-x", "--headers", message=message)[1]
    assert start + without_our_headers(output.removeprefix(start)) == message


def test_ping_fails_for_a_client_that_is_turned_away(spamc, frontends):
    frontends.configure(limits={"connections": 1})
    with connect(frontends.ports["spamd"]):
        assert spamc("-K")[0] != 0
    frontends.configure(allowed_clients=["192.0.2.1"])
    assert spamc("-K")[0] != 0
    assert frontends.error_kinds == ["limit", "client_denied"]
