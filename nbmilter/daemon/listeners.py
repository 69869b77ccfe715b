"""Binds the listening sockets, once, for all workers to share."""

import contextlib
import errno
import shutil
import socket
from collections.abc import Iterator

from nbmilter.config.schema import Listener
from nbmilter.config.values import ListenAddress, TcpAddress, UnixAddress
from nbmilter.errors import UserError

BACKLOG = 1024


@contextlib.contextmanager
def listening(
    name: str, settings: Listener, address: ListenAddress | None = None
) -> Iterator[socket.socket]:
    """Binds one of the listener's addresses, by default the first."""
    address = address or settings.addresses[0]
    try:
        listener = _tcp(address) if isinstance(address, TcpAddress) else _unix(address, settings)
    except (OSError, LookupError) as error:
        raise UserError(
            f"{name}.listen: cannot listen on {address}: {_explained(error)}"
        ) from error
    try:
        with listener:
            yield listener
    finally:
        if isinstance(address, UnixAddress) and _is_abandoned(address):
            address.path.unlink(missing_ok=True)


def _explained(error: Exception) -> str:
    if getattr(error, "errno", None) == errno.EAFNOSUPPORT:
        return "this machine has no IPv6; remove that address"
    if getattr(error, "errno", None) == errno.EADDRNOTAVAIL:
        return "this machine has no such address (for ::1, IPv6 is off); remove it"
    return str(error)


def _tcp(address: TcpAddress) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    listener = socket.create_server((address.host, address.port), family=family, backlog=BACKLOG)
    # Accepted sockets inherit it. Without it, every connection stalls for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _unix(address: UnixAddress, settings: Listener) -> socket.socket:
    if _is_abandoned(address):
        address.path.unlink()
    address.path.parent.mkdir(parents=True, exist_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(address.path))
        # Nobody can connect before listen(), so the permissions are in place in time.
        address.path.chmod(settings.socket_mode)
        if group := settings.socket_group:
            shutil.chown(address.path, group=int(group) if group.isdecimal() else group)
        listener.listen(BACKLOG)
    except BaseException:
        listener.close()
        raise
    return listener


def _is_abandoned(address: UnixAddress) -> bool:
    if not address.path.is_socket():
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(address.path)) == errno.ECONNREFUSED
