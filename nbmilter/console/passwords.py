"""Whether a password is right: the admin's by its stored hash, and a user's by asking IMAP."""

import contextlib
import hashlib
import hmac
import imaplib
import ipaddress
import re
import secrets
import socket
import ssl
import unicodedata
from pathlib import Path

from nbmilter.config.values import TcpAddress
from nbmilter.errors import UserError
from nbmilter.store.files import make_state_dir, replacing_state

FILE_NAME = "console.password"
SHORTEST, LONGEST = 8, 1000

_STORED = re.compile(rb"scrypt ([0-9a-f]{32}) ([0-9a-f]{64})\s*")
_IMAPS_PORT = 993
_IMAP_SECONDS = 20
"""Dovecot makes a client wait for up to 15 s after several wrong passwords."""


class ImapFault(Exception):
    """The server gave no answer about the password."""


def hash_of(password: str) -> bytes:
    """As it is stored. Refuses one that is too short."""
    if not SHORTEST <= len(password) <= LONGEST:
        raise UserError(f"the password must have {SHORTEST} to {LONGEST} characters")
    salt = secrets.token_hex(16).encode()
    return b"scrypt %s %s\n" % (salt, _stretched(password, salt))


def store_hash(state_dir: Path, hashed: bytes) -> None:
    make_state_dir(state_dir)
    with replacing_state(state_dir / FILE_NAME) as file:
        file.write(hashed)


def stored_hash(state_dir: Path) -> bytes | None:
    """None if it is missing or malformed."""
    with contextlib.suppress(OSError):
        if _STORED.fullmatch(hashed := (state_dir / FILE_NAME).read_bytes()):
            return hashed
    return None


def fits(hashed: bytes, password: str) -> bool:
    _, salt, digest = hashed.split()
    return hmac.compare_digest(digest, _stretched(password, salt))


def _stretched(password: str, salt: bytes) -> bytes:
    # A terminal and a browser may compose an accented letter differently.
    typed = unicodedata.normalize("NFC", password).encode(errors="replace")
    return hashlib.scrypt(typed, salt=salt, n=2**14, r=8, p=5, dklen=32).hex().encode()


def imap_accepts(server: TcpAddress, login: str, password: str) -> bool:
    # A NUL would shift the fields of SASL PLAIN, one of which asks to act as another user.
    if not password or "\0" in login + password:
        return False
    try:
        with _connect(server) as imap:
            return _authenticate(imap, f"\0{login}\0{password}".encode(errors="replace"))
    except (OSError, imaplib.IMAP4.error) as error:
        raise ImapFault(f"console.imap, {server}: {error}") from None


def _connect(server: TcpAddress) -> imaplib.IMAP4:
    """A password leaves this machine only over TLS, to a server with a valid certificate."""
    context = ssl.create_default_context()
    found = socket.getaddrinfo(server.host, server.port, type=socket.SOCK_STREAM)
    is_local = all(ipaddress.ip_address(each[4][0]).is_loopback for each in found)
    if server.port == _IMAPS_PORT:
        if is_local:  # No certificate names loopback.
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        imap: imaplib.IMAP4 = imaplib.IMAP4_SSL(
            server.host, server.port, ssl_context=context, timeout=_IMAP_SECONDS
        )
    else:
        imap = imaplib.IMAP4(server.host, server.port, _IMAP_SECONDS)
    try:
        if is_local and not ipaddress.ip_address(imap.sock.getpeername()[0]).is_loopback:
            raise OSError("the name no longer stands for this machine")
        if not is_local and server.port != _IMAPS_PORT:
            imap.starttls(context)
    except BaseException:
        with contextlib.suppress(OSError):
            imap.shutdown()
        raise
    return imap


def _authenticate(imap: imaplib.IMAP4, credentials: bytes) -> bool:
    if "AUTH=PLAIN" not in imap.capabilities:
        raise imap.error("it does not offer AUTH=PLAIN")
    try:
        imap.authenticate("PLAIN", lambda _: credentials)
    except imap.abort:
        raise
    except imap.error as refusal:
        # The server's own words are not passed on, as they could quote the password.
        if "[UNAVAILABLE]" in str(refusal):
            raise imap.error("it cannot check passwords now") from None
        return False
    return True
