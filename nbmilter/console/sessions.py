"""Who is signed in, and how often anyone may try. Both last only as long as the process."""

import contextlib
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.console import passwords
from nbmilter.errors import UserError
from nbmilter.policy import user_key
from nbmilter.policy.users import without_extension
from nbmilter.store.erasures import erasures, name_digest
from nbmilter.store.journal import Journal

ADMIN = "admin"

_IDLE_SECONDS = 2 * 3600
_LIFE_SECONDS = 12 * 3600
_MOST_SESSIONS_EACH = 20
_FREE_TRIES = {"name": 5, "client": 30}
"""An office shares one address, so a client gets more than a name."""
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 15, 600
_TRIES_REMEMBERED_SECONDS = 3600
_MOST_REMEMBERED = 100_000
_LONGEST_LOGIN = 320


class Refused(UserError):
    pass


class Throttled(Refused):
    def __init__(self, seconds: float) -> None:
        self.seconds = int(seconds) + 1
        super().__init__(f"There were too many attempts. Try again in {self.seconds} seconds.")


class Flash(NamedTuple):
    """What came of an action, for the next page."""

    text: str
    is_fault: bool = False
    version: int | None = None
    """Of the model, if the action can be undone."""


@dataclass
class Session:
    user: str | None
    """A `user_key`, or None for the admin."""
    granted_by: object
    """The admin's hash, or a user's `_standing`. The session ends when that changes."""
    form_token: str = field(default_factory=secrets.token_urlsafe)
    began: float = field(default_factory=time.monotonic)
    seen: float = field(default_factory=time.monotonic)
    flashes: list[Flash] = field(default_factory=list)

    @property
    def has_expired(self) -> bool:
        now = time.monotonic()
        return now - self.seen > _IDLE_SECONDS or now - self.began > _LIFE_SECONDS


class Throttle:
    """After a few wrong passwords, each further try waits twice as long as the last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tries: OrderedDict[tuple[str, Hashable], tuple[int, float]] = OrderedDict()

    def begin(self, name: Hashable, client: str) -> None:
        """A try counts as wrong until it succeeds, so many at once get no more turns."""
        keys, now = (("name", name), ("client", client)), time.monotonic()
        with self._lock:
            while self._tries and (
                len(self._tries) > _MOST_REMEMBERED
                or now - next(iter(self._tries.values()))[1] > _TRIES_REMEMBERED_SECONDS
            ):
                self._tries.popitem(last=False)
            if (wait := max(map(self._free_at, keys)) - now) > 0:
                raise Throttled(wait)
            for key in keys:
                self._tries[key] = self._tries.pop(key, (0, now))[0] + 1, now

    def succeed(self, name: Hashable, client: str) -> None:
        """One's own password does not clear a client's guesses at others'."""
        with self._lock:
            self._tries.pop(("name", name), None)
            if tried := self._tries.get(("client", client)):
                self._tries["client", client] = tried[0] - 1, tried[1]

    def _free_at(self, key: tuple[str, Hashable]) -> float:
        count, latest = self._tries.get(key, (0, 0.0))
        if (excess := count - _FREE_TRIES[key[0]]) < 0:
            return 0.0
        return latest + min(_FIRST_WAIT_SECONDS << min(excess, 20), _LONGEST_WAIT_SECONDS)


class Sessions:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_cookie: dict[str, Session] = {}
        self._throttle = Throttle()

    def sign_in(self, config: Config, login: str, password: str, client: str) -> str:
        """Returns the new session's cookie. Raises Refused or ImapFault."""
        login = login.strip()
        user = None if login.lower() == ADMIN else _user_of(config, login)
        hashed, server = passwords.stored_hash(config.state_dir), config.console.imap
        if user is None and hashed is None:
            raise Refused("The admin has no valid password. Set one: nbmilter console password")
        # A new password ends the admin's wait, so guessing cannot lock them out for good.
        name = user or hashed
        self._throttle.begin(name, client)
        if user is None:
            is_right = hashed is not None and passwords.fits(hashed, password)
        else:
            is_right = server is not None and passwords.imap_accepts(server, login, password)
        if not is_right:
            raise Refused("The name or the password is wrong.")
        self._throttle.succeed(name, client)
        return self._open(Session(user, _standing(config, user) if user else hashed))

    def find(self, config: Config, cookie: str) -> Session | None:
        if (session := self._by_cookie.get(cookie)) is None:
            return None
        user = session.user
        grantor = _standing(config, user) if user else passwords.stored_hash(config.state_dir)
        if session.has_expired or session.granted_by != grantor:
            self.sign_out(cookie)
            return None
        session.seen = time.monotonic()
        return session

    def sign_out(self, cookie: str) -> None:
        with self._lock:
            self._by_cookie.pop(cookie, None)

    def _open(self, session: Session) -> str:
        cookie = secrets.token_urlsafe()
        with self._lock:
            live = {key: each for key, each in self._by_cookie.items() if not each.has_expired}
            own = [key for key, each in live.items() if each.user == session.user]
            if len(own) >= _MOST_SESSIONS_EACH:
                del live[own[0]]
            self._by_cookie = live | {cookie: session}
        return cookie


def _standing(config: Config, user: str) -> object:
    """The server that vouches for the name, and its erasures: after one, it is a successor's."""
    times = []
    with contextlib.suppress(UserError, OSError):  # The pages will tell of such a fault.
        if Journal.exists(config.state_dir):
            with Journal(config.state_dir) as journal:
                times = [each.time for each in erasures(journal) if name_digest(user) in each.names]
    return config.console.imap, times


def _user_of(config: Config, login: str) -> str:
    """IMAP vouches only for the login as typed, so that must not stand for another's mailbox."""
    if not (login.isprintable() and 0 < len(login) <= _LONGEST_LOGIN):
        raise Refused("The name or the password is wrong.")
    name = login.lower()
    local = name.rpartition("@")[0] or name
    is_plain = local == without_extension(local, config.policy.recipient_delimiter)
    is_bare = name == name.strip("<>.")
    if not ((is_plain and is_bare) or name in config.users.logins.addresses):
        raise Refused("Sign in with your plain login, which has no address extension.")
    return user_key(config, login)
