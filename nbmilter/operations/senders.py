"""The senders that a user has allowed, blocked or settled by moves, named as people type them."""

from collections.abc import Sequence

from nbmilter.config import values
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning import choices
from nbmilter.learning.builder import open_builder
from nbmilter.message.addresses import addresses_in, plain_address
from nbmilter.policy import user_key
from nbmilter.store.journal import Author, Journal


def listed(config: Config, user: str) -> list[choices.Choice]:
    """The latest first."""
    if not Journal.exists(config.state_dir):
        return []
    with Journal(config.state_dir) as journal:
        return choices.choices_of(config, journal, user)


def choose(
    config: Config, user: str, typed: Sequence[str], origin: str, *, is_spam: bool
) -> tuple[list[str], int]:
    """Block or allow. Returns the senders as they are stored, and how many choices were new."""
    senders = list(map(_sender, typed))
    with open_builder(config) as builder:
        return senders, choices.choose(builder, user, senders, is_spam=is_spam, origin=origin)


def forget(config: Config, user: str, typed: Sequence[str] | None, origin: str) -> int:
    """Withdraw the moves and choices on these senders, or on all. Returns how many."""
    if not Journal.exists(config.state_dir):
        return 0
    wanted = (
        None if typed is None else [spelling for each in typed for spelling in _spellings(each)]
    )
    author = Author(origin, user_key(config, user), is_user=True)
    with open_builder(config) as builder:
        return choices.forget_senders(builder, user, wanted, author)


def _sender(typed: str) -> str:
    """Also as it is pasted from a header: `Shop <news@shop.example>` or `<talk.example.org>`."""
    pasted = addresses_in(typed.encode(errors="replace")) if "<" in typed else []
    try:
        return values.address_or_domain(pasted[0] if len(pasted) == 1 else typed.strip())
    except ValueError as error:
        reason = str(error).removesuffix("; list it under clients")
        raise UserError(f"{reason}. A sender is an address, a domain or a List-Id") from None


def _spellings(typed: str) -> list[str]:
    """As it is listed, or as `choose` takes it."""
    try:
        return [typed.strip().lower(), plain_address(_sender(typed))]
    except UserError:
        return [typed.strip().lower()]
