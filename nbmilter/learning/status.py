"""What a site's model is and how much room it takes."""

from dataclasses import dataclass
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.learning.keeper import current_snapshot
from nbmilter.store.files import daemon_is_running
from nbmilter.store.journal import Journal
from nbmilter.store.snapshot import SNAPSHOT_NAME


@dataclass(frozen=True)
class Status:
    model: str
    """The version, or `starter` while the site's lessons sit on the starter model."""
    version: int
    spam_messages: int
    ham_messages: int
    min_messages: int
    classifier: str
    features: tuple[str, ...]
    updated: float | None
    state_dir: str
    model_bytes: int
    journal_bytes: int
    daemon_running: bool


def read_status(config: Config) -> Status:
    info = current_snapshot(config).info
    return Status(
        model=info.name,
        version=info.head.version,
        spam_messages=info.spam_messages,
        ham_messages=info.ham_messages,
        min_messages=config.model.min_messages,
        classifier=info.recipe.settings.classifier,
        features=info.recipe.settings.features,
        updated=info.created or None,
        state_dir=str(config.state_dir),
        model_bytes=_size(config.state_dir / SNAPSHOT_NAME),
        journal_bytes=_size(config.state_dir / Journal.FILE_NAME),
        daemon_running=daemon_is_running(config.state_dir),
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
