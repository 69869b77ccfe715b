"""Asks other programs: runs commands such as postconf, and greets listeners.

A listener must answer in its protocol, since an open port alone may be another program's.
"""

import os
import shutil
import socket
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.config.values import ListenAddress, TcpAddress
from nbmilter.errors import UserError

_COMMAND_SECONDS = 60
_LISTENER_SECONDS = 5


def find_program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin")


def attempt(name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    program = find_program(name)
    if program is None:
        raise UserError(f"{name} was not found; run this where it is installed")
    try:
        return subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
            # systemd has limits of its own, and gives the daemon minutes to start.
            timeout=None if name == "systemctl" else _COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"{name} did not finish in {_COMMAND_SECONDS} seconds") from None


def run(name: str, *arguments: str | Path) -> str:
    """Its output. A failure is a UserError."""
    result = attempt(name, *arguments)
    if result.returncode != 0:
        raise UserError(f"{name} failed: {result.stderr.strip() or 'its log says why'}")
    return result.stdout


class _Exchange(NamedTuple):
    request: bytes
    in_reply: bytes


_EXCHANGES = {
    "milter": _Exchange(struct.pack("!IcIII", 13, b"O", 6, 0x1FF, 0x1FFFFF), b"O\0\0\0\6"),
    "spamd": _Exchange(b"PING SPAMC/1.5\r\n\r\n", b"PONG"),
    "proxy": _Exchange(b"", b"220 "),
    "lmtp": _Exchange(b"", b"220 "),
    "metrics": _Exchange(b"GET /healthz HTTP/1.0\r\n\r\n", b" 200 "),
    "console": _Exchange(b"GET /sign-in HTTP/1.0\r\n\r\n", b" 200 "),
}


def connect(address: ListenAddress) -> socket.socket:
    if isinstance(address, TcpAddress):
        return socket.create_connection((address.host, address.port), _LISTENER_SECONDS)
    client = socket.socket(socket.AF_UNIX)
    try:
        client.settimeout(_LISTENER_SECONDS)
        client.connect(str(address.path))
    except OSError:
        client.close()
        raise
    return client


def answers(section: str, address: ListenAddress) -> bool:
    exchange = _EXCHANGES[section]
    return exchange.in_reply in _reply_to(exchange.request, address)


def has_other_proxy(config: Config) -> bool:
    """Ours is on by default, at the port that spampd, ClamSMTP and many a guide use too."""
    greetings = (_reply_to(b"", address) for address in config.proxy.listen)
    return any(each.startswith(b"220") and b" nbmilter" not in each for each in greetings)


def _reply_to(request: bytes, address: ListenAddress) -> bytes:
    try:
        with connect(address) as client:
            client.sendall(request)
            return client.recv(4096)
    except OSError:
        return b""
