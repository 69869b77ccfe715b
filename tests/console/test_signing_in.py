"""Who gets in, and what a request must bring before it changes anything."""

import socket
import ssl
import subprocess
import threading

import pytest

from nbmilter.config.values import TcpAddress
from nbmilter.console import passwords, sessions
from nbmilter.console.pages import PAGES
from tests.console.conftest import PASSWORD
from tests.console.mail import spam
from tests.support.daemon import free_port, wait_until
from tests.support.requirements import need_program

pytestmark = pytest.mark.xdist_group("console")


def is_in(visitor):
    return visitor.get("/messages").url.path == "/messages"


def test_loopback_is_no_login_on_any_page(site):
    visitor = site.visitor()
    del visitor.headers["X-Forwarded-For"]
    for page in (each for each in PAGES if each.audience != "anyone"):
        answer = visitor.request(page.method, page.path.format(id="1"))
        assert answer.url.path == "/sign-in", page.path


def test_a_user_gets_no_page_of_the_admins(site, ann):
    user = site.visitor(ann)
    fields = {"form_token": user.form_token}
    for page in (each for each in PAGES if each.audience == "admin"):
        answer = user.request(page.method, page.path.format(id="1"), data=fields)
        assert answer.status_code == 403, page.path


@pytest.mark.parametrize("stored", [None, b"", b"scrypt  ", PASSWORD.encode()])
def test_a_missing_or_malformed_hash_lets_nobody_in(site, stored):
    path = site.daemon.state_dir / passwords.FILE_NAME
    before, earlier = path.read_bytes(), site.visitor("admin", PASSWORD)
    path.unlink() if stored is None else path.write_bytes(stored)
    try:
        for password in ("", "admin", PASSWORD):
            answer = site.visitor().sign_in("admin", password)
            assert answer.status_code == 403
            assert "nbmilter console password" in answer.text
        assert not is_in(earlier)
    finally:
        path.write_bytes(before)


def test_a_short_password_is_refused_and_the_old_one_stays(site):
    refusal = site.daemon.run("console", "password", stdin=b"short\n", check=False)
    assert refusal.returncode != 0
    assert "8 to 1000 characters" in refusal.stderr
    assert is_in(site.admin)


def test_guessing_is_throttled_from_any_address(site, ann):
    # An empty password is refused without Dovecot, which would make the test wait.
    statuses = [site.visitor().sign_in(ann, "").status_code for _ in range(6)]
    assert statuses == [403] * 5 + [429]
    assert site.visitor().sign_in(ann.upper(), "secret").headers["Retry-After"]


def test_one_client_cannot_guess_at_every_name():
    throttle = sessions.Throttle()
    for number in range(30):
        throttle.begin(f"user{number}", "192.0.2.1")
    with pytest.raises(sessions.Throttled):
        throttle.begin("another", "192.0.2.1")
    throttle.begin("another", "192.0.2.2")


def test_a_users_password_is_checked_by_dovecot_and_kept_nowhere(site, ann):
    visitor = site.visitor()
    assert visitor.sign_in(ann, "n0t-her-passw0rd").status_code == 403
    assert not is_in(visitor)
    wait_until(lambda: "sign_in_refused" in site.daemon.log(), "the log line")
    for path in filter(lambda each: each.is_file(), site.daemon.folder.rglob("*")):
        assert b"n0t-her-passw0rd" not in path.read_bytes(), path


@pytest.mark.parametrize("login", ["ann+x@example.org", "<ann@example.org>", "a\0ann@example.org"])
def test_a_login_that_only_resembles_a_user_is_refused(site, login):
    assert site.visitor().sign_in(login, "secret").status_code == 403


def test_while_dovecot_is_away_nobody_is_told_that_their_password_is_wrong(site, ann):
    imap = site.daemon.settings["console"]["imap"]
    site.daemon.configure(console={"imap": f"127.0.0.1:{free_port()}"})
    try:
        wait_until(lambda: site.visitor().sign_in(ann, "secret").status_code == 503, "the fault")
    finally:
        site.daemon.configure(console={"imap": imap})
        wait_until(lambda: site.visitor().sign_in("x@example.org", "secret").is_success, "Dovecot")


@pytest.mark.parametrize("offers_tls", [False, True])
def test_a_password_leaves_the_machine_only_over_verified_tls(monkeypatch, tmp_path, offers_tls):
    key, heard = tmp_path / "key.pem", []
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout {0} -out {0}"
    subprocess.run([need_program("openssl"), *request.format(key).split()], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key)

    def serve(listener):
        with listener.accept()[0] as connection, connection.makefile("rb") as lines:
            connection.sendall(b"* OK ready\r\n")
            for line in lines:
                tag, verb = line.split()[:2]
                heard.append(verb)
                offers = b"* CAPABILITY IMAP4rev1 AUTH=PLAIN" + b" STARTTLS" * offers_tls
                connection.sendall(b"%s\r\n%s OK done\r\n" % (offers, tag))
                if verb == b"STARTTLS":
                    with pytest.raises(OSError, match=r"alert|reset"):
                        context.wrap_socket(connection, server_side=True)
                    return

    # The server is on loopback, and is taken for one elsewhere.
    monkeypatch.setattr("ipaddress.IPv4Address.is_loopback", False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = threading.Thread(target=serve, args=[listener])
        server.start()
        with pytest.raises(passwords.ImapFault, match="CERTIFICATE" if offers_tls else "TLS"):
            passwords.imap_accepts(TcpAddress(*listener.getsockname()), "ann", "secret")
        server.join()
    assert heard == [b"CAPABILITY"] + [b"STARTTLS"] * offers_tls


def test_signing_out_ends_the_session_itself(site, ann):
    user, thief = site.visitor(ann), site.visitor()
    thief.cookies = user.cookies
    assert is_in(thief)
    user.press("/sign-out")
    assert not is_in(thief)


def test_erasing_a_user_signs_them_out_and_a_successor_can_sign_in(site, ann, bob):
    gone, colleague = site.visitor(ann), site.visitor(bob)
    site.daemon.run("erase", "--user", ann, "--yes")
    assert (is_in(gone), is_in(colleague), is_in(site.visitor(ann))) == (False, True, True)


@pytest.mark.parametrize("back", ["//evil.example", "/\\evil.example", "http://evil.example"])
def test_signing_in_leads_only_to_our_own_pages(site, ann, back):
    answer = site.visitor().post(
        "/sign-in",
        data={"name": ann, "password": "secret", "back": back},
        headers={"Host": "evil.example", "X-Forwarded-Proto": "https"},
        follow_redirects=False,
    )
    assert answer.headers["Location"] == "/"
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(answer.headers["Set-Cookie"].split("; "))


@pytest.mark.parametrize(
    ("fields", "headers"),
    [
        ({"form_token": ""}, {}),
        ({"form_token": "\N{SNOWMAN}"}, {}),
        ({}, {"Sec-Fetch-Site": "cross-site"}),
        ({}, {"Sec-Fetch-Site": "same-site"}),
        ({}, {"Origin": "https://evil.example"}),
        ({}, {"Origin": "null"}),
    ],
)
def test_another_site_cannot_press_a_button(site, ann, fields, headers):
    held_id = site.hold(spam(), ann)
    form = {"form_token": site.admin.form_token, "id": held_id, "action": "release"} | fields
    assert site.admin.post("/quarantine", data=form, headers=headers).status_code == 403
    assert site.admin.get(f"/quarantine/{held_id}").is_success


def test_a_form_past_the_limit_is_refused(site):
    assert site.visitor().sign_in("admin", "x" * 300_000).status_code == 413


def test_behind_a_proxys_path_every_link_has_that_path(site):
    site.daemon.configure(console={"url": "https://mail.example.org/spam"})
    try:
        wait_until(lambda: 'href="/spam/messages"' in site.admin.get("/").text, "the new address")
        assert site.admin.get("/spam/static/console.css").is_success
        moved = site.visitor().get("/spam/review", follow_redirects=False)
        assert moved.headers["Location"] == "/spam/sign-in?back=%2Freview"
    finally:
        site.daemon.configure(console={"url": site.url})
        wait_until(lambda: 'href="/messages"' in site.admin.get("/").text, "the old address")
