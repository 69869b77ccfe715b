"""The batches in which a worker writes the message log, without a daemon."""

import asyncio
import time
from types import SimpleNamespace

from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.config.schema import Config
from nbmilter.daemon.sightings import Sighting
from nbmilter.daemon.writers import RecordWriter
from nbmilter.frontends.service import Treatment
from nbmilter.policy import Envelope, Verdict
from nbmilter.scanner import Scan
from nbmilter.scoring.score import Score
from nbmilter.store.message_log import MessageLog, Query

SPAM = Verdict("spam", "tag", 3.0, 0.9, "7")


def record(folder, explainers, verdict=SPAM):
    """The errors, once a message for each explainer has been noticed under its number."""
    errors = []
    parent = SimpleNamespace(
        config=Config(state_dir=folder),
        beat=lambda: None,
        log=SimpleNamespace(fault=lambda kind, _: errors.append(kind)),
    )

    async def run():
        writer, treatments = RecordWriter(parent), [Treatment("a@example.org", verdict, "passed")]
        for number, explain in enumerate(explainers):
            scan = Scan(verdict, 9, None, Score(3.0, Assessment(3.0, explain), [], []))
            envelope = Envelope(queue_id=f"Q{number}")
            writer.notice(Sighting("milter", scan, envelope, treatments, time.time()))
            await asyncio.sleep(0)
        await writer.close()

    asyncio.run(run())
    return errors


def saying(phrase):
    return lambda _: [Evidence("text", phrase, 3.0)]


def phrases(folder, count):
    with MessageLog(folder) as log:
        found = [log.search(Query(id=f"Q{number}")) for number in range(count)]
    return [[phrase for _, phrase, _ in record.phrases] for (record,) in found]


def test_each_record_keeps_its_own_evidence_and_the_last_batch_is_written_at_the_end(tmp_path):
    said = [f"phrase {number}" for number in range(60)]
    assert record(tmp_path, map(saying, said)) == []
    assert phrases(tmp_path, 60) == [[phrase] for phrase in said]


def test_evidence_that_fails_costs_no_record(tmp_path):
    assert record(tmp_path, [saying("a"), lambda _: 1 / 0, saying("b")]) == ["internal"]
    assert phrases(tmp_path, 3) == [["a"], [], ["b"]]


def test_no_phrase_of_ham_is_kept(tmp_path):
    assert record(tmp_path, [saying("private")], Verdict("ham", "pass", -3.0, 0.9, "7")) == []
    assert phrases(tmp_path, 1) == [[]]
