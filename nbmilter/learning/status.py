"""What a site's model is and how much room it takes."""

from dataclasses import dataclass
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.learning.builder import current_info
from nbmilter.learning.checks import describe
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
    doubted_votes: int = 0
    expiry_waiting: int = 0
    """Lessons that are due to expire, and wait for `model expire`."""
    on_starter: bool = False
    warning: str | None = None
    """If the model has declined, or a new one was mended or held back."""


def read_status(config: Config) -> Status:
    info = current_info(config)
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
        doubted_votes=info.doubted_votes,
        expiry_waiting=info.health.expiry_waiting,
        on_starter=info.recipe.on_starter,
        warning=describe(info.health, with_cure=True) if info.health.needs_attention else None,
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
