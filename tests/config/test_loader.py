import re
import subprocess
import sys
from pathlib import Path

import pytest

from nbmilter.config.loader import ConfigError, find_config, load_config, schema_keys
from nbmilter.config.schema import LISTENERS, Config, ListenerSettings, Thresholds
from nbmilter.config.values import MaildirAddress, TcpAddress, UnixAddress, network
from tests.support.requirements import PROJECT


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        path = tmp_path / "nbmilter.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path)

    return load_text


@pytest.mark.parametrize("text", ["", "\n\n", "# nothing\n", "---\n", "{}", "thresholds:\n"])
def test_an_empty_file_gives_the_defaults(load, text):
    assert load(text) == Config()


@pytest.mark.parametrize(
    "text",
    [
        "thresholds:\n  tag: 0.95\n",
        "thresholds:\r\n  tag: 0.95\r\n",
        "thresholds:\r  tag: 0.95\r",
        "\ufeffthresholds:\n  tag: 0.95",
        "thresholds:\t\n  tag:\t0.95\t# comment\n\t\n\t# comment\n",
        "Thresholds:\n  TAG: '0.95'\n",
        "thresholds:\n  tag: 95%\n",
        "thresholds:\n  tag: 95 %\n",
        "thresholds:\n  tag: 0,95\n",
        "thresholds:\n  tag: .95\n",
        "thresholds:\n  tag: 9.5e-1\n",
        "thresholds: {tag: 0.95, reject: OFF, quarantine: no}\n",
    ],
)
def test_thresholds_as_people_type_them(load, text):
    assert load(text).thresholds == Thresholds(tag=0.95)


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ("thresholds: {unsure: 1e-3}", "thresholds.unsure", 0.001),
        ("thresholds: {reject: 99.9%}", "thresholds.reject", 0.999),
        ("limits: {message_size: 10M}", "limits.message_size", 10 * 2**20),
        ("limits: {message_size: 1.5 mb}", "limits.message_size", 1.5 * 2**20),
        ("limits: {message-size: 10240000}", "limits.message_size", 10240000),
        ("retention:\n  max_messages: 100,000", "retention.max_messages", 100_000),
        ("retention: {max_age: 2 weeks}", "retention.max_age", 14 * 86400),
        ("retention: {max_age: 6mo}", "retention.max_age", 180 * 86400),
        ("quarantine: {keep: 1 Month}", "quarantine.keep", 30 * 86400),
        ("retention: {history: 6min}", "retention.history", 360),
        ("limits: {idle_time: 6m}", "limits.idle_time", 360),
        ("milter: {socket_mode: 0660}", "milter.socket_mode", 0o660),
        ("milter: {listen: '[::1]:25'}", "milter.listen", (TcpAddress("::1", 25),)),
        (
            "learning:\n  traps:\n    -a@b.org\n    -c-d.org",
            "learning.traps",
            ("a@b.org", "c-d.org"),
        ),
        (
            "learning: {traps: [-a@b.org, 'mailto:c@b.org']}",
            "learning.traps",
            ("-a@b.org", "c@b.org"),
        ),
        ("users: {logins: {}}", "users.logins", ()),
        ("proxy: off", "proxy.listen", ()),
        ("metrics: {listen: OFF}", "metrics.listen", ()),
        ("lookback: no", "lookback.messages", None),
        ("policy: {dry_run: Yes}", "policy.dry_run", True),
        ("own_hosts: MX1.example.org, mx2", "own_hosts", ("mx1.example.org", "mx2")),
        (
            "allowed_clients: 127.0.0.1 [::1]/128",
            "allowed_clients",
            (network("127.0.0.1"), network("::1")),
        ),
        ("model: {features: [ngrams, Words]}", "model.features", ("words", "ngrams")),
    ],
)
def test_values_as_people_type_them(load, text, key, expected):
    assert {name: value for name, _, value in schema_keys(load(text))}[key] == expected


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("workers: 1\nthreshold:\n  tag: 0.9\n", 2, "did you mean 'thresholds'"),
        ("thresholds:\nreject: 0.99\n", 2, "thresholds.reject"),
        ("thresholds:\n  tag: 0.9\n  TAG: 0.8\n", 3, "already set on line 2"),
        ("thresholds:\n  tag: 90\n", 2, "0.9 or 90%"),
        ("thresholds:\n  tag: .nan\n", 2, "not understood"),
        ("thresholds:\n  tag: -0.1\n", 2, "not understood"),
        ("thresholds:\n  tag:\n", 2, "missing"),
        ("thresholds:\n  tag:0.9\n", 2, "space after the colon"),
        ("thresholds:\n\ttag: 0.9\n", 2, "tab"),
        ("thresholds:\n  tag: 0.9\n  reject: 0.8\n", 3, "below tag"),
        ("thresholds: {unsure: 0, tag: 0, reject: 0}\n", 1, "all mail"),
        ("thresholds: {tag: 0,9}\n", 1, "decimal comma"),
        ("recipients:\n  a.org:\n    thresholds: {reject: 0.6}\n", 3, "below tag"),
        ("recipients:\n  a.org: {}\n  A.ORG: {}\n", 3, "duplicate"),
        ("policy:\n  subject_tag: [SPAM]\n", 2, "quote"),
        ('policy:\n  reject_text: "a\\r\\n250 ok"\n', 2, "one line"),
        ("proxy:\n  listen: 10025\n", 2, "HOST:PORT"),
        ("proxy:\n  listen: 127.0.0.1:70000\n", 2, "65535"),
        ("proxy:\n  relay: 127.0.0.1:10025\n", 2, "itself"),
        ("allowed_clients: [0.0.0.0/0]\n", 1, "open relay"),
        ("allowed_clients:\n", 1, "could not connect"),
        ("proxy:\n  relay: localhost:10025\n", 2, "itself"),
        ("workers: 1\nmilter: {listen: '127.0.0.1:10025'}\n", 2, "both listen"),
        ("milter: on\n", 1, "expected keys here: listen"),
        ("policy:\n  allow:\n    senders:\n      - @a.example\n", 4, "quotes"),
        ("policy:\n  allow: {senders: [192.0.2.1]}\n", 2, "clients"),
        ("policy:\n  allow: {recipients: [postmaster]}\n", 2, "never match"),
        ("policy: {reject_text: 550 5.7.1 No}\n", 1, "leave out the codes"),
        ("state_dir: ~no-such-user/state\n", 1, "no known home"),
        ("thresholds.tag: 0.95\n", 1, "`tag:` indented"),
        ("workers: 0\n", 1, "1 to 256"),
        ("retention: {max_age: 30}\n", 1, "30d"),
        ("limits:\n  message_size: 10,000K\n", 2, "comma"),
        ("model:\n  classifier: gaussian\n  features: [ngrams]\n", 3, "measurements"),
        ("model:\n  classifier: svm\n  smoothing: 2\n", 3, "no effect"),
        ("model: {classifier: bayes}\n", 1, "choose from"),
        ("workers: 1\nproxy: {listen: 'x\n", 2, "not valid YAML"),
        (b"workers: 1\n# caf\xe9\n", 2, "UTF-8"),
        ("workers: 1".encode("utf-16"), 1, "UTF-8"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(load, text, line, words):
    with pytest.raises(ConfigError) as refusal:
        load(text)
    assert f"nbmilter.yaml:{line}: " in str(refusal.value)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["http://:hunter2@host", "redis://:hunter2/x@host", "'redis://:hunter2@"]
)
def test_an_error_never_shows_a_password(load, url):
    with pytest.raises(ConfigError) as refusal:
        load(f"cluster:\n  url: {url}\n")
    assert "hunter2" not in str(refusal.value)


def test_an_address_inherits_from_its_domain_and_a_domain_from_the_site(load):
    config = load(
        "recipients:\n"
        "  Boss@Example.org: {thresholds: {tag: 0.97}}\n"
        "  example.org: {thresholds: {reject: 0.99}}\n"
        "thresholds: {unsure: 0.6}\n"
    )
    assert config.recipients["boss@example.org"].thresholds == Thresholds(0.6, 0.97, None, 0.99)


def test_relative_paths_start_at_the_files_folder(load, tmp_path):
    config = load("state_dir: s\nproxy: {listen: 'unix:p', relay: 'maildir:m'}")
    assert config.state_dir == tmp_path / "s"
    assert config.proxy.listen == (UnixAddress(tmp_path / "p"),)
    assert config.proxy.relay == MaildirAddress(tmp_path / "m")


def test_the_option_beats_the_environment(monkeypatch):
    monkeypatch.setenv("NBMILTER_CONFIG", "/from/environment")
    assert find_config(None) == Path("/from/environment")
    assert find_config(Path("/given")) == Path("/given")


@pytest.mark.parametrize("opening", ["[", "- ", "{a: "])
def test_endless_nesting_is_refused(load, opening):
    with pytest.raises(ConfigError, match="nested too deeply"):
        load(opening * 100_000)


def test_the_manual_is_current():
    command = [sys.executable, PROJECT / "scripts/document_keys.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_manual_lists_every_key():
    pages = ("configuration.md", "classifiers.md")
    manual = "".join((PROJECT / "docs" / each).read_text() for each in pages)
    repeated = ("shadow.", "policy.block.")
    names = [name for name, _, _ in schema_keys(Config()) if not name.startswith(repeated)]
    unlisted = [name for name in names if f"`{name}`" not in manual]
    for section, _, key in (name.partition(".") for name in unlisted):
        assert section in LISTENERS and f"`*.{key}`" in manual, f"{section}.{key}"


def test_the_manual_names_all_that_needs_a_restart():
    manual = (PROJECT / "docs/configuration.md").read_text()
    sentence = re.search(r"Only (`state_dir`[^.]*)need a restart\.", manual)[1]
    shared = [name for name, _, _ in schema_keys(ListenerSettings())]
    assert re.findall(r"`(\w+)`", sentence) == ["state_dir", "workers", *shared]
    named = {"state_dir", "workers", *(f"{each}.{key}" for each in LISTENERS for key in shared)}
    assert {name for name, key, _ in schema_keys(Config()) if key.needs_restart} == named
