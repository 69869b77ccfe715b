"""Look-back's batches, without a daemon."""

import asyncio
from types import SimpleNamespace

from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.config.schema import Config
from nbmilter.daemon.writers import LookbackWriter
from nbmilter.policy import Verdict
from nbmilter.scanner import Scan
from nbmilter.store.lookback import Lookback


def record(folder, explainers):
    """The errors, once a message for each explainer has been remembered under its number."""
    errors = []
    parent = SimpleNamespace(
        config=Config(state_dir=folder),
        beat=lambda: None,
        log=SimpleNamespace(fault=lambda kind, _: errors.append(kind)),
    )

    async def run():
        recorder = LookbackWriter(parent)
        for number, explain in enumerate(explainers):
            scan = Scan(Verdict("ham", "pass", -3.0, 0.9, "7"), 9, None, Assessment(-3.0, explain))
            facts = {"queue_id": f"Q{number}", "next_queue_id": None, "message_id": "-"}
            recorder.remember(scan, facts)
            await asyncio.sleep(0)
        await recorder.close()

    asyncio.run(run())
    return errors


def saying(phrase):
    return lambda _: [Evidence("text", phrase, -3.0)]


def evidence(folder, count):
    with Lookback(folder) as store:
        return [[each["evidence"] for each in store.find(f"Q{number}")] for number in range(count)]


def test_each_verdict_keeps_its_own_evidence_and_the_last_batch_is_written_at_the_end(tmp_path):
    phrases = [f"phrase {number}" for number in range(60)]
    assert record(tmp_path, map(saying, phrases)) == []
    assert evidence(tmp_path, 60) == [[[["text", phrase, -3.0]]] for phrase in phrases]


def test_evidence_that_fails_costs_no_verdict(tmp_path):
    assert record(tmp_path, [saying("a"), lambda _: 1 / 0, saying("b")]) == ["internal"]
    assert evidence(tmp_path, 3) == [[[["text", "a", -3.0]]], [[]], [[["text", "b", -3.0]]]]
