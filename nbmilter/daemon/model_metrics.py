"""What /metrics and /healthz say about the model in service."""

import itertools
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric

from nbmilter.daemon.gauges import gauge, labelled_gauge
from nbmilter.store.model_info import ModelInfo
from nbmilter.store.records import TEACHERS


def model_metrics(info: ModelInfo) -> Iterator[Metric]:
    corrections = CounterMetricFamily(
        "nbmilter_corrections", "Single lessons that the model had wrong.", labels=["label"]
    )
    corrections.add_metric(["ham"], info.false_positives)
    corrections.add_metric(["spam"], info.false_negatives)
    yield corrections
    lessons = {"spam": info.spam_messages, "ham": info.ham_messages}
    yield labelled_gauge("model_messages", "The site's lessons in the model.", "label", lessons)
    yield gauge("model_timestamp_seconds", "When the model last changed.", info.created)
    yield gauge("model_version", "The version in service.", info.head.version)
    yield gauge("model_starter", "1 while the starter serves.", info.recipe.on_starter)
    yield from _teaching(info)


def _teaching(info: ModelInfo) -> Iterator[Metric]:
    votes = CounterMetricFamily("nbmilter_votes", "Votes cast here.", labels=["teacher", "label"])
    for labels in itertools.product(TEACHERS, ("ham", "spam")):
        votes.add_metric(labels, info.votes_cast.get(" ".join(labels), 0))
    yield votes
    health = info.health
    yield gauge("doubted_votes", "Lessons that get under half their weight.", info.doubted_votes)
    yield gauge("known_ham_tagged_ratio", "Of a sample of ham lessons.", health.ham_tagged)
    yield gauge("known_spam_missed_ratio", "Of a sample of spam lessons.", health.spam_missed)
    yield gauge("model_declined", "1 if too many of those are wrong.", health.needs_attention)
    causes: dict[str, int] = {teacher: teacher == health.suspect for teacher in TEACHERS}
    yield labelled_gauge("model_decline_cause", "1 for the likely cause.", "teacher", causes)
    yield gauge("expiry_waiting_lessons", "Lessons awaiting `model expire`.", health.expiry_waiting)


def model_problems(info: ModelInfo) -> list[str]:
    """Any of these makes /healthz say "degraded"."""
    problems = {
        "the model gets too many of its own lessons wrong; run `nbmilter doctor`": (
            info.health.has_declined
        ),
        "a new model was mended or held back; run `nbmilter doctor`": info.health.remedy,
        "a large expiry waits for `nbmilter model expire`": info.health.expiry_waiting,
    }
    return [text for text, is_so in problems.items() if is_so]
