"""Which mailboxes a command was asked to read."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nbmilter.errors import UserError
from nbmilter.sources.folders import Role
from nbmilter.sources.mailboxes import disk
from nbmilter.sources.mailboxes.doveadm import Doveadm
from nbmilter.sources.mailboxes.server import Mailbox


@dataclass(frozen=True)
class Request:
    patterns: tuple[str, ...] = ()
    user_mask: str | None = None
    """The users to read through doveadm, if any."""
    dovecot_config: Path | None = None
    roles: Mapping[str, Role] = field(default_factory=dict)
    """What the admin says that folders hold, by `folder_key`."""
    per_user: int | None = None
    own_verdicts: bool = False
    """Take as spam what lies in Junk only because nbmilter tagged it."""

    def mailboxes(self) -> Iterator[Mailbox]:
        if self.user_mask:
            yield from Doveadm(self.dovecot_config).find_mailboxes(self.user_mask, self.roles)
        if self.patterns:
            roles = {**self._special_uses(), **self.roles}
            for pattern in self.patterns:
                yield from disk.find_mailboxes(pattern, roles)

    def _special_uses(self) -> dict[str, Role]:
        """These are in Dovecot's configuration, not in a Maildir. There may be no Dovecot here."""
        with contextlib.nullcontext() if self.dovecot_config else contextlib.suppress(UserError):
            return Doveadm(self.dovecot_config).layout().roles
        return {}
