from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from nbmilter.cli.from_spamassassin import from_spamassassin_command
from nbmilter.config.loader import parse_config
from nbmilter.policy import Envelope, decide
from nbmilter.setup.spamassassin_files import owner_of

SAMPLES = Path(__file__).with_name("spamassassin")
ALICE = SAMPLES / "home/alice/.spamassassin/user_prefs"


@pytest.fixture(autouse=True)
def site_config(tmp_path, monkeypatch):
    path = tmp_path / "nbmilter.yaml"
    path.write_text("{}")
    monkeypatch.setenv("NBMILTER_CONFIG", str(path))
    monkeypatch.chdir(tmp_path)
    return path


def invoke(*arguments):
    return CliRunner().invoke(from_spamassassin_command, [str(each) for each in arguments])


def run(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.exception
    return result.stdout


def converted(text, name="local.cf"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return run(name)


def left_out(output):
    return output.partition("# Not carried over:\n")[2].splitlines()


def test_a_lived_in_site():
    bob = SAMPLES / "vmail/example.com/bob/user_prefs"
    output = run(ALICE, SAMPLES / "local.cf", bob, "--domain", "example.org")
    allowed = "bank.example billing@partner.example news.example shop.example signed.example"
    blocked = ["nuisance@example.net", "offers-*@bulk.example", "pest.example"]
    assert yaml.safe_load(output) == {
        "thresholds": {"tag": 0.946},
        "policy": {
            "subject_tag": "*****SPAM*****",
            "allow": {
                "from": allowed.split(),
                "recipients": ["abuse@example.org", "sales@example.org"],
            },
            "block": {"from": blocked, "senders": blocked},
        },
        "authentication": {"own_networks": ["192.168.0.0/17", "2001:db8::/32"]},
        "recipients": {
            "alice@example.org": {
                "thresholds": {"tag": 0.971},
                "allow": {"from": ["mum@family.example"]},
                "block": {"from": ["ex.example"], "senders": ["ex.example"]},
            },
            "bob@example.com": {"thresholds": {"tag": 0.853}},
        },
    }
    places = [line.split(": ")[0].removeprefix("# ") for line in left_out(output)]
    site = [f"{SAMPLES}/local.cf:{number}" for number in (4, 8, 14, 20, 21, 22, 28)]
    assert places == [f"{ALICE}:4", *site, f"{bob}:2"]
    assert "authentication.trusted" in output and "backup MX" in output


@pytest.mark.parametrize("score", [-2, 0, 0.1, 3.3, 5, 6.31, 15, 40])
def test_the_required_score_shows_as_the_same_points(score):
    config = parse_config(converted(f"required_score {score}"), Path("made"))
    assert decide(config, Envelope(), 0.0, "1").required == round(score, 1)


def test_a_score_that_nothing_reaches():
    assert yaml.safe_load(converted("required_score 9999")) == {"thresholds": {"tag": 1}}


@pytest.mark.parametrize(
    ("template", "tag"),
    [
        ("[SPAM]", "[SPAM]"),
        ("[SPAM _SCORE(0)_/_REQD_]", "[SPAM]"),
        ("*** SPAM [_HITS_] ***", "*** SPAM ***"),
        (r"\#Müll: # a comment", "#Müll:"),
    ],
)
def test_subject_tags(template, tag):
    output = converted(f"rewrite_header subject {template}")
    assert parse_config(output, Path("made")).policy.subject_tag == tag


@pytest.mark.parametrize(
    ("written", "networks"),
    [
        ("10/8 172.16. 192.168.001.1", "10.0.0.0/8 172.16.0.0/16 192.168.1.1/32"),
        ("10.0.1.0/255.255.255.0 [2001:db8::]/48", "10.0.1.0/24 2001:db8::/48"),
        ("10.0.0.0-10.0.2.255", "10.0.0.0/23 10.0.2.0/24"),
        ("10.0.1.200 !10.0.1.128/25 10.0.1/24", "10.0.1.0/25 10.0.1.200/32"),
        ("10/8\nclear_msa_networks\nmsa_networks 192.0.2.1", "192.0.2.1/32"),
    ],
)
def test_networks(written, networks):
    settings = yaml.safe_load(converted(f"msa_networks {written}"))
    assert settings == {"authentication": {"own_networks": networks.split()}}


@pytest.mark.parametrize(
    ("text", "networks"),
    [
        ("trusted_networks 10/8 192.0.2.7\ninternal_networks 192.0.2.7", "10.0.0.0/8"),
        ("internal_networks 10.0.0.0/9\ntrusted_networks 10/8", "10.128.0.0/9"),
        ("trusted_networks 10/8\ninternal_networks !10.1/16 10/8", "10.1.0.0/16"),
        ("trusted_networks 10/8\ninternal_networks 10/8\nmsa_networks 10.0.0.5", "10.0.0.5/32"),
        ("trusted_networks 10/8\ninternal_networks 0/0", ""),
        ("trusted_networks 10/8 192.0.2.7", ""),
        ("trusted_networks 10/8\ninternal_networks 10.0.0.1\nclear_internal_networks", ""),
        ("trusted_networks 10/8\ninternal_networks 10.0.0.1\nclear_trusted_networks", ""),
        ("trusted_networks 11.0.0.1 10.0.0.1\ninternal_networks 10.0.0.1", ""),
    ],
)
def test_no_relay_of_outside_mail_becomes_an_own_network(text, networks):
    output = converted(text)
    config = parse_config(output, Path("made"))
    assert list(map(str, config.authentication.own_networks)) == networks.split()
    assert left_out(output)


def test_a_blocked_address_is_blocked_as_the_envelope_sender_too():
    text = "blocklist_from *@pest.example\nwelcomelist_from *@bank.example"
    config = parse_config(converted(text), Path("made"))
    for sender, rule in {"a@pest.example": "blocked", "a@bank.example": None}.items():
        assert decide(config, Envelope(sender, ("u@example.org",)), 0.0, "1").rule == rule


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("required_score 4,5", "write a number"),
        ("whitelist_from *@*", "every address"),
        (r"header A Subject =~ /\d{5}/", "says more than"),
        ("header A Subject =~ /(a|b/", "says more than"),
        ("header A Subject =~ /.*/", "says more than"),
        ("header A Subject =~ /" + "(a|b)" * 30 + "/", "says more than"),
        ("header A Subject =~ /" + "(" * 2000 + "/", "says more than"),
        ("header A Subject =~ /URGENT/", "capitals"),
        ("header A Subject !~ /a/", "only `HEADER"),
        ("header A ALL =~ /a/", "cannot test ALL"),
        ("header __A Subject =~ /a/", "meta rule"),
        (r"uri A /evil\.example\/login/", "not its path"),
        (r"uri A /\.exe$/", "not its path"),
        ("score BAYES_99 4", "no rule of this name"),
        ("blacklist_from pest.example", "matches no address"),
        ("whitelist_from", "lists nothing"),
        ("whitelist_from_dkim *@shop.example mailer.example", "own signature"),
        ("trusted_networks 0/0", "all mail"),
        ("trusted_networks 127.0.0.1", "loopback"),
        ("trusted_networks mx.example.org", "not an IP address"),
        ("rewrite_header From spam", "only the subject"),
        ("rewrite_header Subject _SCORE_", "fixed text"),
        (b"rewrite_header Subject M\xfcll", "not UTF-8"),
        ("include absent.cf", "No such file"),
        ("include local.cf", "circle"),
        ("odd\x1b[2J\N{LINE SEPARATOR}workers: 1", "no such setting"),
    ],
)
def test_a_line_that_cannot_be_carried_over_is_named(line, reason):
    output = converted(line)
    assert yaml.safe_load(output) is None
    (remark,) = left_out(output)
    assert remark.startswith("# local.cf:1: ") and reason in remark


@pytest.mark.parametrize(
    ("line", "condition"),
    [
        (
            r"header A Subject =~ /^Your (parcel|order)\s+is.*held/i",
            {"subject": ["Your parcel is*held*", "Your order is*held*"]},
        ),
        (r"header A Subject =~ /\bwhy\?$/i", {"subject": [r"why\?", r"* why\?"]}),
        (r"header A From:addr =~ /\@pest\.example$/i", {"from": ["*@pest.example"]}),
        (
            "header A X-Mailer =~ m{bulk ?mail}i",
            {"header": {"X-Mailer": ["*bulkmail*", "*bulk mail*"]}},
        ),
        ("header A exists:X-Ad", {"header": {"X-Ad": ["*"]}}),
        (r"uri A /^https?:\/\/[^\/]*\.top\//", {"link": ["*.top"]}),
        (r"uri A /bit\.ly\//i", {"link": ["*bit.ly"]}),
    ],
)
def test_simple_rules_are_carried_over(line, condition):
    output = converted(f"score A 1 2 3 2.5\n{line}\ndescribe A Unwanted")
    assert yaml.safe_load(output) == {"rules": [{"name": "A", **condition, "then": "+2.5"}]}
    assert not left_out(output)


def test_wildcards_are_carried_over():
    output = converted("blocklist_from *@*.ru a?c@pest.example *@*.ads.example")
    assert yaml.safe_load(output)["policy"]["block"] == {
        "from": ["*.ru", "a?c@pest.example", "ads.example"],
        "senders": ["*.ads.example", "*.ru", "a?c@pest.example"],
    }


def test_a_password_is_not_repeated():
    assert "hunter2" not in converted("bayes_sql_password hunter2")


def test_an_included_file_is_read_in_its_place():
    Path("more.cf").write_text("required_score 5\n")
    output = converted("required_score 7\ninclude more.cf\n")
    assert yaml.safe_load(output) == {"thresholds": {"tag": 0.9}}
    assert left_out(output) == ["# local.cf:1: required_score 7: more.cf:1 replaces it"]


def test_a_user_reaches_no_further_than_their_own_mail():
    Path("private").write_text("hidden\n")
    text = "include ../private\nblacklist_to *@example.org\ntrusted_networks 10/8\n"
    output = converted(text, "eve@example.org/user_prefs")
    assert yaml.safe_load(output) is None
    assert len(left_out(output)) == 3 and "hidden" not in output


def test_windows_line_ends_tabs_and_commas():
    text = "\ufeff\r\n\tBLACKLIST_FROM\ta@pest.example, <b@pest.example>\r\n"
    blocked = yaml.safe_load(converted(text))["policy"]["block"]["from"]
    assert blocked == ["a@pest.example", "b@pest.example"]


def test_utf_16_is_refused():
    Path("local.cf").write_text("required_score 5", encoding="utf-16")
    assert "save it as UTF-8" in str(invoke("local.cf").exception)


@pytest.mark.parametrize(
    ("path", "owner"),
    [
        ("/home/Anna.Smith/.spamassassin/user_prefs", "anna.smith"),
        ("/var/vmail/example.org/bob/Maildir/.spamassassin/user_prefs", "bob@example.org"),
        ("/home/example.org/homes/bob/.spamassassin/user_prefs", "bob@example.org"),
        ("/var/lib/spamassassin/bob@example.org/user_prefs", "bob@example.org"),
        ("/srv/prefs/bob@example.org.prefs", "bob@example.org"),
        ("/var/lib/amavis/.spamassassin/user_prefs", None),
        ("/etc/spamassassin/user_prefs", None),
    ],
)
def test_the_path_says_whose_a_file_is(path, owner):
    assert owner_of(Path(path)) == owner


@pytest.mark.parametrize(
    ("config", "recipients"),
    [
        ("users: {logins: {alice: anna@example.com}}", ["anna@example.com"]),
        ("authentication: {own_domains: [a.org, b.org]}", ["alice@a.org", "alice@b.org"]),
    ],
)
def test_the_config_gives_a_login_its_address(site_config, config, recipients):
    site_config.write_text(config)
    assert list(yaml.safe_load(run(ALICE))["recipients"]) == recipients


def test_a_login_without_a_domain_is_not_guessed():
    assert ["give --domain" in line for line in left_out(run(ALICE))] == [True] * 4
