"""Users' requests for held mail that only the admin may release."""

import contextlib

from nbmilter.config.schema import Config
from nbmilter.operations.quarantine import quarantine_of
from nbmilter.store.notices import Notices
from nbmilter.store.quarantine import Held, NotHeld


def ask_for(config: Config, held: Held) -> None:
    """`held` is as the user sees it, with only their own addresses."""
    with Notices(config.state_dir) as store:
        store.add_requests(held.id, held.envelope.recipients)


def decline(config: Config, held: Held) -> None:
    with Notices(config.state_dir) as store:
        store.drop_requests(held.id)


def open_requests(config: Config) -> dict[str, list[str]]:
    """By the message's id, those who have asked for it and for whom it is still held."""
    if not Notices.exists(config.state_dir):
        return {}
    with Notices(config.state_dir) as store:
        requests = sorted(store.requests())
    waiting: dict[str, list[str]] = {}
    for held_id, recipient in requests:
        with contextlib.suppress(NotHeld):
            if recipient in quarantine_of(config).with_id(held_id).envelope.recipients:
                waiting.setdefault(held_id, []).append(recipient)
    return waiting
