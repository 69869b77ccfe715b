"""The message log: a record of each recent message, which `lookback` bounds in age and size."""

from nbmilter.store.message_log.database import MessageLog
from nbmilter.store.message_log.query import Query
from nbmilter.store.message_log.record import Copy, Judgement, Record

__all__ = ["Copy", "Judgement", "MessageLog", "Query", "Record"]
