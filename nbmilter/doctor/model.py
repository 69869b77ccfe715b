"""Checks on what the site has learned."""

from collections.abc import Iterator

from nbmilter.config.schema import Config
from nbmilter.doctor.finding import Finding, problem
from nbmilter.doctor.postfix import Postfix
from nbmilter.doctor.routes import Route
from nbmilter.errors import UserError
from nbmilter.learning.ageing import describe_waiting, expiry_waiting
from nbmilter.learning.builder import ModelBuilder
from nbmilter.learning.checks import describe, examine
from nbmilter.learning.status import read_status
from nbmilter.store.journal import Journal
from nbmilter.store.model_info import stored_health


def check_model(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
    for doubt in config.doubts:
        yield problem("short-retention", doubt, "Mend that. Until then, nothing is deleted by age.")
    try:
        status = read_status(config)
        yield from _check_lessons(config) if status.version else ()
    except (UserError, OSError) as error:
        yield problem(
            "model-unreadable",
            f"The lessons cannot be read: {error}",
            "Mend the state folder, or restore a backup with `nbmilter model import`.",
        )
        return
    if status.on_starter:
        yield problem(
            "starter-model",
            "The starter model is in service. It misses most spam, and never rejects or "
            f"quarantines. You have taught {status.spam_messages} spam and {status.ham_messages} "
            f"ham, of {config.model.min_messages} each.",
            "nbmilter learn --spam JUNK_FOLDER --ham INBOX",
        )


def _check_lessons(config: Config) -> Iterator[Finding]:
    with Journal(config.state_dir) as journal:
        served = ModelBuilder(config, journal).published()
        health = stored_health(journal)
        health = examine(journal, served, health)[0] if served else health
        waiting = expiry_waiting(journal, config.retention)
    if health.needs_attention:
        look = "Look at `nbmilter model teachers` and `nbmilter model history`"
        fix = f"{look}, then: {health.cure}" if health.cure else f"{look}."
        yield problem("model-declined", describe(health), fix)
    if waiting:
        yield problem("expiry-waiting", describe_waiting(waiting), "nbmilter model expire")
