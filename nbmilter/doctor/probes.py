"""Asks a listener whether it speaks its protocol. An open port alone may be another program's."""

import socket
import struct
from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.config.values import ListenAddress, TcpAddress

TIMEOUT = 5


class _Exchange(NamedTuple):
    request: bytes
    in_reply: bytes


_EXCHANGES = {
    "milter": _Exchange(struct.pack("!IcIII", 13, b"O", 6, 0x1FF, 0x1FFFFF), b"O\0\0\0\6"),
    "spamd": _Exchange(b"PING SPAMC/1.5\r\n\r\n", b"PONG"),
    "proxy": _Exchange(b"", b"220 "),
    "lmtp": _Exchange(b"", b"220 "),
    "metrics": _Exchange(b"GET /healthz HTTP/1.0\r\n\r\n", b" 200 "),
}


def connect(address: ListenAddress) -> socket.socket:
    if isinstance(address, TcpAddress):
        return socket.create_connection((address.host, address.port), TIMEOUT)
    client = socket.socket(socket.AF_UNIX)
    try:
        client.settimeout(TIMEOUT)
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
