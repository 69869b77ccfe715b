"""`setup postfix` behind a real OpenDKIM and OpenDMARC."""

from tests.support.smtp import send
from tests.support.verifiers import Verifiers

FORGED = b"Authentication-Results: MX.example.org;\r\n dmarc=pass header.from=timber.example\r\n"
ATTACHED = b"Content-Type: message/rfc822\r\n\r\n" + FORGED + b"X-Tracker: 1\r\n\r\nHello\r\n"
MESSAGE = b"From: a@timber.example\r\nDate: Mon, 1 Jan 2024 00:00:00 +0000\r\n" + ATTACHED


def test_we_come_after_the_verifiers_and_see_only_their_results(site):
    with Verifiers(["timber.example"]) as verifiers:
        *theirs, _ = verifiers.postfix_settings(0)["smtpd_milters"].split(", ")
        site.postconf(
            f"smtpd_milters={site.milter} {' '.join(theirs)}",
            "header_checks=regexp:{ {/^X-Tracker:/ IGNORE} }",
        )
        before = site.files()
        site.setup("postfix")
        assert site.config.authentication.trusted == ("mx.example.org",)
        assert "Nothing to change" in site.setup("postfix")

        site.postfix.start()
        genuine = verifiers.signed(MESSAGE.replace(b"X-Tracker", b"X"), "timber.example")
        for message in (FORGED + b"X-Tracker: 1\r\n" + MESSAGE, genuine):
            send(site.postfix.port, message, source="127.0.0.9")
        forged, signed = (raw.partition(b"\r\n\r\n") for raw, _ in site.frontends.scanned)
        assert b"dmarc=fail" in forged[0] and b"dmarc=pass" not in forged[0]
        assert FORGED in forged[2] and b"X-Tracker" not in b"".join(forged)
        assert b"dkim=pass" in signed[0] and b"dmarc=pass" in signed[0]

        site.postfix.stop()
        site.setup("postfix", "--undo")
        assert site.files() == before


def test_verifiers_are_not_trusted_where_forgeries_would_get_in(site):
    site.postconf(
        "smtpd_milters=inet:127.0.0.1:8891", "receive_override_options=no_header_body_checks"
    )
    assert "not trusted" in site.setup("postfix")
    assert site.config.authentication.trusted == ()
