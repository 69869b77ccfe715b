"""The secret behind `message/seal.py`: `lmtp.secret`, or else a random one in the state folder."""

import functools
import secrets
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.message.seal import Seal
from nbmilter.store.files import locked, replacing_state

KEY_NAME = "seal.key"


def seal_key(config: Config) -> bytes | None:
    """None until one is made."""
    if config.lmtp.secret:
        return config.lmtp.secret.encode()
    try:
        return _stored(config.state_dir / KEY_NAME)
    except OSError:
        return None


def make_seal_key(config: Config) -> None:
    """Unless there is one. Raises OSError."""
    if seal_key(config):
        return
    path = config.state_dir / KEY_NAME
    with locked(path.with_suffix(".lock")):
        if not seal_key(config):
            with replacing_state(path) as file:
                file.write(secrets.token_hex().encode())


def seal_fields(
    config: Config,
    raw: bytes,
    rule: str,
    recipients: tuple[str, ...],
    is_tagged: bool = False,
    names_recipients: bool = False,
) -> list[tuple[str, str]]:
    """The seal as header fields; none without a key."""
    if not (key := seal_key(config)):
        return []
    seal = Seal.make(key, raw, rule, recipients, has_subject_tag=is_tagged)
    return [seal.field, *(seal.recipient_fields(key, recipients) if names_recipients else ())]


@functools.cache  # So that mail does not wait for the disk. A failure is not cached.
def _stored(path: Path) -> bytes:
    if key := path.read_bytes().strip():
        return key
    raise OSError(f"{path} is empty")
