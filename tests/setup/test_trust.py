"""`setup postfix` behind a real OpenDKIM and OpenDMARC."""

import json

import pytest
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message
from nbmilter.setup.trust import border_table
from tests.support.postfix import Postfix
from tests.support.smtp import Client, send
from tests.support.verifiers import SPF_HOST, Verifiers, add_spf_service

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


def findings(site):
    options = ["-c", site.config_path, "--postfix-config", site.etc, "--json"]
    report = json.loads(CliRunner().invoke(nbmilter, ["doctor", *map(str, options)]).stdout)
    return {f"{each['severity']} {each['code']}" for each in report["findings"]}


def trust(site, name):
    with site.config_path.open("a") as config:
        config.write(f"authentication:\n  trusted: [gateway.example, {name}]\n")


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("receive_override_options=no_header_body_checks", "cannot be removed"),
        ("content_filter=maildrop", "returns through the service pickup"),
    ],
)
def test_verifiers_are_not_trusted_where_the_border_cannot_work(site, setting, reason):
    site.postconf("smtpd_milters=inet:127.0.0.1:8891", setting)
    assert reason in site.setup("postfix", "--dry-run")
    output = site.setup("postfix")
    assert "not trusted" in output and reason in output
    assert site.config.authentication.trusted == () and not site.postconf("-h", "header_checks")


def test_nor_while_another_instance_lets_forgeries_in(site):
    site.postconf("smtpd_milters=inet:127.0.0.1:8891")
    site.setup("postfix")
    assert site.config.authentication.trusted == ("mx.example.org",)
    second = Postfix(None, 0, site.sink.port)
    try:
        second.backdate()
        site.etc = second.config_dir
        assert f"the Postfix of {site.etc} lets forgeries in" in site.setup("postfix")
        assert site.config.authentication.trusted == ()
    finally:
        second.remove()


def test_debians_opendmarc_has_no_source_of_spf_and_is_not_trusted(site):
    with Verifiers([], opendmarc=[]) as verifiers:
        site.postconf(f"smtpd_milters={verifiers.milters}")
        assert "warning dmarc-without-spf" in findings(site)
        trust(site, "mx.example.org")
        assert "problem dmarc-without-spf" in findings(site)
        assert "no source of SPF" in site.setup("postfix")
        assert site.config.authentication.trusted == ("gateway.example",)
        site.postconf("smtpd_recipient_restrictions=check_policy_service inet:127.0.0.1:10023")
        assert "[dmarc-without-spf]" in site.setup("postfix")
        assert site.config.authentication.trusted == ("gateway.example", "mx.example.org/dkim")


def test_a_local_port_for_webmail_is_no_way_back_from_our_proxy(site):
    site.postconf("smtpd_milters=inet:127.0.0.1:8891")
    site.postconf("-M", "127.0.0.1:10587/inet=127.0.0.1:10587 inet n - y - - smtpd")
    assert "not trusted" not in site.setup("postfix", "--mode", "after-queue")
    assert site.config.authentication.trusted == ("mx.example.org",)


def test_the_table_of_an_earlier_release_is_reported_and_mended(site):
    own = "/^X-Mine:/ IGNORE\n"
    old = "/^Authentication-Results:.*mx\\.example\\.org/ IGNORE\n/^Received-SPF:/ IGNORE\n"
    (table := site.etc / "authentication.header_checks").write_text(old + own)
    policy = add_spf_service(site.postfix, field="Authentication-Results")
    trust(site, "mx.example.org")
    with Verifiers([]) as verifiers:
        site.postconf(
            f"smtpd_milters={verifiers.milters}",
            f"smtpd_sender_restrictions=check_policy_service {policy}",
            "header_checks=regexp:$config_directory/authentication.header_checks",
        )
        assert "problem spf-removed" in findings(site)
        site.setup("postfix")
        assert table.read_text() == border_table({"mx.example.org": True}) + own
        assert not any("spf" in finding for finding in findings(site))
        assert "Nothing to change" in site.setup("postfix")


@pytest.mark.parametrize("sender", ['"a b"', '"a (b)"', r'"a\"b"'])
def test_the_spf_result_of_an_odd_sender_stays(site, sender):
    (table := site.etc / "table").write_text(border_table({"mx.example.org": True}))
    details = f"client-ip={SPF_HOST}; envelope-from={sender}@timber.example; receiver=<UNKNOWN>"
    field = f"Authentication-Results: mx.example.org; {SPF_PASS} ({details})"
    found = site.postfix.run("postmap", "-q", field, f"unionmap:{{regexp:{table}, static:stays}}")
    assert found == "stays\n"


def test_opendmarc_is_not_trusted_if_a_stranger_can_get_past_policyd_spf(site):
    def trusted_with(earlier):
        site.postconf(f"smtpd_recipient_restrictions={earlier}, check_policy_service {policy}")
        site.setup("postfix")
        return site.config.authentication.trusted

    policy = add_spf_service(site.postfix)
    with Verifiers([], opendmarc=[]) as verifiers:
        site.postconf(f"smtpd_milters={verifiers.milters}")
        assert trusted_with("permit_dnswl_client list.example") == ("mx.example.org/dkim",)
        assert trusted_with("reject_rbl_client list.example") == ("mx.example.org",)
        site.postconf("mynetworks=127.0.0.0/8 198.51.100.25")  # A backup MX.
        assert trusted_with("permit_mynetworks") == ("mx.example.org/dkim",)
        site.postconf("mynetworks=127.0.0.0/8 [::ffff:127.0.0.0]/104 [::1]/128")
        config = site.postfix.folder / "policyd-spf.conf"
        stock = config.read_text() + "skip_addresses = 127.0.0.0/8,::ffff:127.0.0.0/104,::1"
        config.write_text(stock)
        assert trusted_with("permit_mynetworks") == ("mx.example.org",)
        for exemption in (",198.51.100.25", "\nDomain_Whitelist = forwarder.example"):
            config.write_text(stock + exemption)
            assert "problem forged-results" in findings(site)
        assert trusted_with("permit_mynetworks") == ("mx.example.org/dkim",)


PASSES = "dkim=pass header.d=timber.example; dmarc=pass header.from=timber.example"
SPF_PASS = "spf=pass smtp.mailfrom=a@timber.example"
FORGERIES = [
    f"Received-SPF: pass identity=mailfrom; client-ip={SPF_HOST}; envelope-from=a@timber.example",
    *(
        f"Authentication-Results: {value}"
        for value in (
            f"mx.example.org; {PASSES}",
            f"mx.example.org; {SPF_PASS}",
            f"mx.example.org; {SPF_PASS}; {PASSES}",
            f'mx.example.org; spf=none a="("; {PASSES} b=")"',
            f"mx.example.org; spf=none (\\() ; {PASSES} ())",
            f'mx.example.org; spf=none ("); {PASSES} (")',
            f"mx.example.org; spf=none (()\\\\); {PASSES} (())",
            f'mx.example.org 1 "; spf=none ("; {PASSES} ())',
            f"mx.example.org; none {PASSES}",
            f"mx.example.org./1A2B 1; {PASSES}",
            f'(a;b) "MX.example.org"; {PASSES}',
            f"mx.exam\\ple.org; {PASSES}",
            f"mx (x) .example.org; {PASSES}",
            f"mx.example. org; {PASSES}",
        )
    ),
]


@pytest.mark.parametrize(
    ("opendmarc", "field", "trusted", "spf_only"),
    [
        (None, None, [""], "passed"),
        (None, "Authentication-Results", ["/dkim", "/dmarc"], "passed"),
        ([], "Received-SPF", [""], "passed"),
        ([], "Authentication-Results", ["/dkim"], "unknown"),
        (["SPFSelfValidate true"], None, ["/dkim"], "unknown"),
    ],
)
def test_no_forgery_is_believed(site, opendmarc, field, trusted, spf_only):
    def proof(source, forgery=None):
        with Client(site.postfix.port) as client:
            client.command(f"XCLIENT ADDR={source}")
            client.command("EHLO client.example")
            fields = f"{forgery}\r\n".encode() if forgery else b""
            assert client.send(fields + MESSAGE, "<a@timber.example>").startswith(b"250")
        reading = Site(trusted=site.config.authentication.trusted)
        return read_message(site.frontends.scanned[-1][0], reading).sender.proof

    if field:
        policy = add_spf_service(site.postfix, field=field)
        site.postconf(f"smtpd_sender_restrictions=check_policy_service {policy}")
    with Verifiers(["timber.example"], opendmarc=opendmarc) as verifiers:
        site.postconf(f"smtpd_milters={verifiers.milters}", "relay_domains=example.org")
        site.setup("postfix")
        assert site.config.authentication.trusted == tuple(f"mx.example.org{e}" for e in trusted)
        site.postfix.start()
        assert proof(SPF_HOST) == spf_only
        assert [each for each in FORGERIES if proof("203.0.113.9", each) == "passed"] == []
