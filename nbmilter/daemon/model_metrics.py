"""What /metrics and /healthz say about the model in service."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric

from nbmilter.daemon.gauges import gauge, labelled_gauge
from nbmilter.store.model_info import ModelInfo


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


def model_problems(info: ModelInfo) -> list[str]:
    """Any of these makes /healthz say "degraded"."""
    return []
