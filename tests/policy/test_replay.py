"""Replay, over a log that the daemon's own recorder has written."""

import dataclasses
import json
import time

import pytest
import yaml
from click.testing import CliRunner

from nbmilter.classifiers.protocol import Assessment
from nbmilter.cli import nbmilter
from nbmilter.config.loader import ConfigError, load_config
from nbmilter.daemon.sightings import Recorder, Sighting
from nbmilter.frontends.service import Treatment
from nbmilter.learning.builder import current_snapshot
from nbmilter.operations.replay import blocking_rules, config_with, replay
from nbmilter.scanner import Scanner
from nbmilter.scoring.model import ServedModel
from nbmilter.store.message_log import MessageLog
from tests.policy.test_rules import ANN, BOB, ENVELOPE, EXE, FILLER, PROGRAMS, configured, mail

MAILER = "rules: [{name: bulk, header: {X-Mailer: bulk}, then: spam}]"


class Site:
    def __init__(self, folder, **settings):
        self.path = folder / "nbmilter.yaml"
        self.settings = {"state_dir": ".", "authentication": {"trusted": "mx"}} | settings
        self.path.write_text(yaml.safe_dump(self.settings))
        self.config = load_config(self.path)
        self._model = ServedModel(current_snapshot(self.config))

    def receive(self, message, log_odds=-3.0, days_ago=0, **changes):
        envelope = dataclasses.replace(ENVELOPE, **changes)
        self._model.content = lambda _: Assessment(log_odds, lambda _: [])
        scan = Scanner(self.config, self._model).scan(message.encode(), envelope)
        treatments = [Treatment(each, scan.verdict, "passed", None) for each in envelope.recipients]
        recorder, when = Recorder(self.config), time.time() - days_ago * 86400
        record = recorder.record(Sighting("milter", scan, envelope, treatments, when))
        with MessageLog(self.config.state_dir) as log:
            log.add([(record, recorder.text(record, scan.message))], 100)
        return record

    def replay(self, lines):
        return replay(self.config, config_with(self.config, lines), None)

    def run(self, *arguments):
        return CliRunner().invoke(nbmilter, ["replay", *map(str, arguments), "-c", self.path])


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_threshold_a_list_and_a_rule(site):
    site.receive(mail(subject="Doubtful"), 1.0)
    site.receive(mail(author="a@pest.top"))
    site.receive(mail(EXE))
    for lines, transition in {
        "thresholds: {tag: 0.7}": ("unsure", "spam"),
        "policy: {block: {from: '*.top'}}": ("ham", "spam"),
        yaml.safe_dump({"rules": [PROGRAMS]}): ("ham", "quarantine"),
    }.items():
        result = site.replay(lines)
        assert (result.messages, result.transitions, result.unjudged) == (3, {transition: 1}, {})


def test_a_first_rule_on_links_is_tried_on_bare_names_too(site):
    site.receive(mail("\nSee www.parcel.top, or www.good.example."))
    site.receive(mail("\nWrite to me@www.parcel.top"))
    result = site.replay("rules: [{name: parcels, link: '*.top', then: spam}]")
    assert (result.transitions, result.unjudged) == ({("ham", "spam"): 1}, {})


def test_recipients_share_a_verdict_and_queued_mail_is_not_rejected(site):
    site.receive(mail(EXE, subject="1"))
    site.receive(mail(EXE, subject="2"), is_queued=True)
    site.receive(mail(EXE, subject="3"), recipients=(ANN, BOB))
    lines = yaml.safe_dump({"recipients": {ANN: {"rules": [PROGRAMS | {"then": "reject"}]}}})
    labels = [each.copies[0].after.label for each in site.replay(lines).changes]
    assert labels == ["spam", "quarantine", "reject"]


def test_proof_moves_with_the_threshold(site):
    forged = "Authentication-Results: mx; dmarc=fail header.from=good.example\n"
    assert site.receive(mail(head=forged)).judgement.verdict == "spam"
    assert site.replay("thresholds: {tag: 0.999}").changed == 0


def test_a_rule_that_is_taken_away_gives_the_score_back(tmp_path):
    site = Site(tmp_path, rules=[PROGRAMS])
    site.receive(mail(EXE), 1.0)
    assert replay(site.config, configured(), None).transitions == {("quarantine", "unsure"): 1}


def test_what_cannot_be_judged_is_counted_with_its_reason(tmp_path):
    site = Site(tmp_path, policy={"allow": {"senders": "friend.example"}})
    site.receive(mail(subject="1"), sender="a@friend.example")
    site.receive(mail(*FILLER[:100], subject="2"))
    results = {
        "exempt": replay(site.config, configured(), None),
        "header field": site.replay(MAILER),
        "attachments": site.replay(yaml.safe_dump({"rules": [PROGRAMS | {"attachment": "*.bat"}]})),
    }
    for words, result in results.items():
        assert result.changed == 0 and [words in each for each in result.unjudged] == [True]


def test_kept_text_answers_for_header_fields(tmp_path):
    site = Site(tmp_path, lookback={"text": "all"})
    site.receive(mail(head="X-Mailer: Bulk\n", subject="1"))
    site.receive(mail(subject="2"))
    result = site.replay(MAILER)
    assert (result.changed, result.unjudged) == (1, {})


def test_a_live_rule_that_stays_needs_no_text(tmp_path):
    site = Site(tmp_path, **yaml.safe_load(MAILER))
    site.receive(mail(head="X-Mailer: Bulk\n", subject="1"))
    site.receive(mail(subject="2"), 1.0)
    result = site.replay("thresholds: {tag: 0.7}")
    assert (result.changed, result.unjudged) == (1, {})


def test_what_is_live_already_is_no_news(tmp_path):
    Site(tmp_path).receive(mail(EXE))
    site = Site(tmp_path, rules=[PROGRAMS])
    result = site.replay("thresholds: {tag: 0.95}")
    assert (result.changed, result.already_live) == (0, 1)
    assert replay(site.config, site.config, None).changed == 1


def test_the_command(site, tmp_path):
    site.receive(mail(EXE, subject="Old"), days_ago=8)
    site.receive(mail(EXE, subject="New"))
    edited, added = tmp_path / "edited.yaml", tmp_path / "added.yaml"
    edited.write_text(
        yaml.safe_dump(site.settings | {"rules": [PROGRAMS], "model": {"min_messages": 9}})
    )
    added.write_text(yaml.safe_dump({"rules": [PROGRAMS]}))
    shown = site.run(edited).output
    assert "ham -> quarantine" in shown and "New" in shown and "Old" not in shown
    assert "model.min_messages" in shown
    result = json.loads(site.run(added, "--add", "--since", "9d", "--json").output)
    assert [each["subject"] for each in result["changes"]] == ["New", "Old"]


def test_typed_lines_are_laid_over_the_live_config():
    live = configured(
        rules=[PROGRAMS, PROGRAMS | {"name": "kept"}],
        policy={"block": {"from": "a.example"}, "subject_tag": "SPAM"},
        recipients={
            "example.org": {"thresholds": {"unsure": 0.6}},
            ANN: {"allow": {"from": "b.example"}},
        },
    )
    lines = """
        thresholds: {tag: 0.95}
        policy: {block: {from: c.example}}
        rules: [{name: new, subject: x, then: +1}, {name: programs, subject: y, then: spam}]
    """
    changed = config_with(live, lines.replace("\n", "\r\n"))
    assert [each.name for each in changed.rules] == ["new", "programs", "kept"]
    assert changed.policy.block.from_ == ("a.example", "c.example") and changed.policy.subject_tag
    own = changed.recipients[ANN]
    assert (own.thresholds.unsure, own.thresholds.tag, own.allow.from_) == (
        0.6,
        0.95,
        ("b.example",),
    )


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("", "nothing to try"),
        ("state_dir: /etc", ":1: state_dir: cannot be tried"),
        ("thresholds: {tag: 0.1}", "below"),
    ],
)
def test_only_policy_can_be_typed(lines, words):
    with pytest.raises(ConfigError, match=words):
        config_with(configured(), lines)


@pytest.mark.parametrize(
    "text",
    ["Parcel", '*** "x"? \\ #\u2028then: ham', "包裹？ 🧑‍🚀\U0001fae8", "long? " * 200, "off"],
)
def test_each_suggested_rule_blocks_that_message_and_no_other(site, text):
    name = text.replace("\\", "").replace('"', "")
    parts = f'Content-Type: a/b; name="{name}.Bat"\n\n.', "\nhttp://bücher.top/x"
    record = site.receive(mail(*parts, subject=text, author="*?@pest.example"))
    site.receive(mail(author="ab@pest.example"))
    suggestions = blocking_rules(record)
    assert {each.field for each in suggestions} == {"from", "subject", "link", "attachment"}
    for each in suggestions:
        assert [change.record.identity for change in site.replay(each.lines).changes] == [
            record.identity
        ], each
