"""Teaching past messages by their ids, from the log's kept text or from the quarantine."""

import contextlib
import functools
from collections.abc import Iterable

from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning.builder import open_builder
from nbmilter.learning.teaching import KeptMessage, Submission, Summary, learn
from nbmilter.message.document import Message
from nbmilter.operations import messages
from nbmilter.operations.quarantine import find_held, quarantine_of
from nbmilter.policy import user_key
from nbmilter.store.clock import Clock
from nbmilter.store.journal import Author
from nbmilter.store.message_log import Record
from nbmilter.store.quarantine import Catalogue, Folder, NotHeld
from nbmilter.store.records import Text


class NothingToTeach(UserError):
    """The message is on record, but its text is not kept and it is not held."""


def teach(
    config: Config, labels: Iterable[tuple[str, bool]], author: Author, *, force: bool = False
) -> Summary:
    """Each id comes with whether it is spam. All are taught, as one `version`, or none.

    A user can teach only their own mail, and casts their own vote.
    """
    user, held = author.user if author.teacher == "user" else None, HeldMail(config)
    given = [_submission(config, held, name, is_spam, user) for name, is_spam in labels]
    with open_builder(config) as builder:
        Clock.read(config.state_dir)  # So that the record knows the time on these lessons.
        return learn(builder, given, author, force=force)


class HeldMail:
    """Reads the messages of records that are still held, with one look at each folder."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._catalogue = functools.cache(self._list)

    def raw(self, record: Record) -> bytes | None:
        for name, fate in dict.fromkeys((each.held_as, each.fate) for each in record.copies):
            with contextlib.suppress(NotHeld, FileNotFoundError):
                if name:
                    folder = "trapped" if fate == "trapped" else "quarantine"
                    return self._catalogue(folder).find(name).read()
        return None

    def _list(self, folder: Folder) -> Catalogue:
        return quarantine_of(self._config, folder).catalogue()


def kept_message(record: Record, packed: bytes) -> Message:
    text, identity = Text(packed), bytes.fromhex(record.identity)
    return Message(text.document, identity, record.message_id or "", record.is_gtube, text.sender)


def _submission(
    config: Config, held: HeldMail, name: str, is_spam: bool, user: str | None
) -> Submission:
    try:
        record = messages.find(config, name, None if user is None else user_key(config, user))
    except messages.NotOnRecord as unknown:
        try:
            return Submission(find_held(config, name, user=user).read(), is_spam)
        except NotHeld:
            raise unknown from None
    if packed := messages.kept_text(config, record):
        return Submission(b"", is_spam, kept=KeptMessage(kept_message(record, packed), record.time))
    if raw := held.raw(record):
        return Submission(raw, is_spam)
    label, wider = (
        "spam" if is_spam else "ham",
        "all" if config.lookback.text else "doubtful or all",
    )
    advice = f" To teach later mail by its id, set lookback.text to {wider}."
    raise NothingToTeach(
        f"{name} cannot be taught: its text is not kept, and it is not in the quarantine. "
        f"Save it from the recipient's mailbox, and run `nbmilter learn --{label} FILE`."
        + advice
        * (config.lookback.text != "all")
    )
