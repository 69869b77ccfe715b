"""Finding past messages."""

import contextlib
from collections.abc import Iterator

from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.store.message_log import MessageLog, Query, Record


@contextlib.contextmanager
def opened_log(config: Config) -> Iterator[MessageLog | None]:
    """None while `lookback` is off, or no message has been logged."""
    if config.lookback.messages and (config.state_dir / MessageLog.FILE_NAME).exists():
        with MessageLog(config.state_dir) as log:
            yield log
    else:
        yield None


def require_log(config: Config) -> None:
    if not config.lookback.messages:
        raise UserError("no messages are on record, as lookback is off")


def search(config: Config, query: Query) -> Iterator[Record]:
    """Newest first."""
    require_log(config)
    with opened_log(config) as log:
        yield from log.each(query) if log else ()
