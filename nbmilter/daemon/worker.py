"""A worker process: runs the front ends on the shared sockets until it is told to stop."""

import asyncio
import gc
import os
import select
import signal
import socket
from typing import Any

import uvloop

from nbmilter.daemon.filtering import WorkerService
from nbmilter.daemon.link import Parent
from nbmilter.frontends.listener import Capacity, Listener
from nbmilter.frontends.lmtp import LmtpFrontend
from nbmilter.frontends.milter import MilterFrontend
from nbmilter.frontends.proxy import ProxyFrontend
from nbmilter.frontends.spamd import SpamdFrontend
from nbmilter.store.snapshot import SnapshotError

DRAIN_SECONDS = 60
_FRONTENDS: dict[str, type[Listener]] = {
    "proxy": ProxyFrontend,
    "milter": MilterFrontend,
    "spamd": SpamdFrontend,
    "lmtp": LmtpFrontend,
}


async def _work(parent: Parent) -> None:
    loop = asyncio.get_running_loop()
    must_stop = asyncio.Event()
    service = WorkerService(parent)

    def take_update() -> None:
        try:
            has_supervisor = parent.receive()
        except SnapshotError as error:
            # Half a change must never score a message. Our replacement gets the whole.
            parent.log.fault("internal", str(error))
            os._exit(1)
        if has_supervisor:
            service.refresh()
            parent.beat()
        else:
            loop.remove_reader(parent.link)
            must_stop.set()

    def keep_beating() -> None:
        parent.beat()
        loop.call_later(1, keep_beating)

    def report(_loop: object, context: dict[str, Any]) -> None:
        parent.log.fault("internal", f"{context['message']}: {context.get('exception')!r}")

    loop.set_exception_handler(report)
    loop.add_signal_handler(signal.SIGTERM, must_stop.set)
    capacity = Capacity(service)
    frontends: list[Listener] = []
    for label, descriptor in parent.listeners.items():
        frontends.append(_FRONTENDS[label.split()[0]](service, capacity))
        await frontends[-1].start(socket.socket(fileno=descriptor))
    loop.add_reader(parent.link, take_update)
    gc.freeze()  # What exists now lives for good, so collections need not look at it.
    keep_beating()

    await must_stop.wait()
    await asyncio.gather(*(frontend.drain(DRAIN_SECONDS) for frontend in frontends))
    await service.close()


def main() -> None:
    parent = Parent()
    if not parent.wait_for("model"):
        return
    while select.select([parent.link], [], [], 0)[0]:  # All that came while we started.
        if not parent.receive():
            return
    uvloop.run(_work(parent))


if __name__ == "__main__":
    main()
