"""The console's process: serves the pages, and sends the notices. It yields to mail in all."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
import time
from pathlib import Path

import uvicorn
import uvloop

from nbmilter.console import notices
from nbmilter.console.pages import PAGES
from nbmilter.console.web import Console
from nbmilter.daemon import counters
from nbmilter.daemon.link import Parent
from nbmilter.errors import UserError
from nbmilter.learning.builder import ModelBuilder
from nbmilter.operations.release_requests import open_requests

_NICENESS = 5
_MOST_CONNECTIONS = 500
_SECONDS_TO_STOP = 3
"""For a page, and again for a notice. Mail waits while the daemon restarts."""
_NOTICE_PAUSE_SECONDS = 60
_PAUSE_AFTER_FAULT_SECONDS = 300


def _keep_notifying(parent: Parent, must_stop: threading.Event) -> None:
    while not must_stop.is_set():
        try:
            is_done = _notify(parent, must_stop)
        except Exception as error:  # The thread must live to try again.
            parent.log.fault("notice", str(error) if isinstance(error, UserError) else repr(error))
            is_done = False
        if is_done:
            parent.row[counters.NOTICES_RAN_AT] = time.time()
        must_stop.wait(_NOTICE_PAUSE_SECONDS if is_done else _PAUSE_AFTER_FAULT_SECONDS)


def _notify(parent: Parent, must_stop: threading.Event) -> bool:
    """Whether all that were due are out."""
    config, is_done, strangers = parent.config, True, 0
    parent.row[counters.RELEASE_REQUESTS] = len(open_requests(config))
    for sending in notices.send_notices(config) if notices.are_possible(config) else ():
        if sending.result == "sent":
            parent.log.info(
                "notice", recipient=sending.recipient, listed=sending.listed, sure=sending.counted
            )
        elif sending.result in ("refused", "failed"):
            parent.log.fault("notice", sending.describe())
            is_done &= sending.result == "refused"
        strangers += sending.result == "not_ours"
        if must_stop.is_set():
            return False
    parent.row[counters.WITHOUT_NOTICES] = strangers
    return is_done


async def _serve(parent: Parent) -> None:
    loop = asyncio.get_running_loop()
    settings = uvicorn.Config(
        Console(parent, PAGES),
        http="h11",
        ws="none",
        lifespan="off",
        access_log=False,  # A notice's address is its key.
        log_level="critical",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=_SECONDS_TO_STOP,
    )
    server = uvicorn.Server(settings)

    def stop(*_: object) -> None:
        server.should_exit = True

    def take_update() -> None:
        if not parent.receive():
            loop.remove_reader(parent.link)
            stop()

    def keep_beating() -> None:
        parent.beat()
        loop.call_later(1, keep_beating)

    # uvicorn raises the signal again once it has stopped, which would cut a notice short.
    signal.signal(signal.SIGTERM, stop)
    loop.add_reader(parent.link, take_update)
    keep_beating()
    must_stop = threading.Event()
    notifier = threading.Thread(target=_keep_notifying, args=[parent, must_stop], daemon=True)
    notifier.start()
    await server.serve([socket.socket(fileno=each) for each in parent.listeners.values()])
    must_stop.set()
    notifier.join(_SECONDS_TO_STOP)
    os._exit(0)  # A page's thread may still be at work.


def main() -> None:
    os.nice(_NICENESS)
    with contextlib.suppress(OSError):  # If memory runs out, the kernel takes this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    ModelBuilder.leaves_it_to_the_trainer = True
    uvloop.run(_serve(Parent()))


if __name__ == "__main__":
    main()
