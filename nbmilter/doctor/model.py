"""Checks on what the site has learned."""

from collections.abc import Iterator

from nbmilter.config.schema import Config
from nbmilter.doctor.finding import Finding, problem
from nbmilter.doctor.postfix import Postfix
from nbmilter.doctor.routes import Route
from nbmilter.errors import UserError
from nbmilter.learning.status import read_status


def check_model(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
    try:
        status = read_status(config)
    except (UserError, OSError) as error:
        yield problem(
            "model-unreadable",
            f"The lessons cannot be read: {error}",
            "Mend the state folder, or restore a backup with `nbmilter model import`.",
        )
        return
    if status.model == "starter":
        yield problem(
            "starter-model",
            "The starter model is in service. It misses most spam, and never rejects or "
            f"quarantines. You have taught {status.spam_messages} spam and {status.ham_messages} "
            f"ham, of {config.model.min_messages} each.",
            "nbmilter learn --spam JUNK_FOLDER --ham INBOX",
        )
