"""An HTTP server whose clients cannot use up the process's descriptors or threads."""

import contextlib
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MOST_CLIENTS = 32
_PAUSE_AFTER_FAULT_SECONDS = 0.1


class BoundedServer(ThreadingHTTPServer):
    """When it is full the oldest client makes room, so idle ones never keep a scraper out."""

    def __init__(self, listener: socket.socket, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("", 0), handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._clients: list[socket.socket] = []
        self._change = threading.Condition()

    def get_request(self) -> tuple[socket.socket, Any]:
        with self._change:
            if len(self._clients) >= MOST_CLIENTS:
                with contextlib.suppress(OSError):
                    self._clients[0].shutdown(socket.SHUT_RDWR)
                self._change.wait_for(lambda: len(self._clients) < MOST_CLIENTS)
        try:
            client, address = self.socket.accept()
        except OSError:
            time.sleep(_PAUSE_AFTER_FAULT_SECONDS)  # The client still waits, so this would spin.
            raise
        with self._change:
            self._clients.append(client)
        return client, address

    def close_request(self, request: Any) -> None:
        with self._change:
            request.close()
            self._clients.remove(request)
            self._change.notify()

    def handle_error(self, request: object, client_address: object) -> None:
        """A scraper that hangs up is not worth a traceback in the log."""
