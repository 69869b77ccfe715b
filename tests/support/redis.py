"""A private redis-server on loopback."""

import socket
import subprocess

from tests.support.daemon import free_port, wait_until
from tests.support.requirements import need_program

PASSWORD = "s3cret-pass"


class Redis:
    """It saves only on SAVE, so after a kill it comes back empty or out of date."""

    def __init__(self, folder, *options, scheme="redis", query=""):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"{scheme}://:{PASSWORD}@127.0.0.1:{self.port}/0{query}"
        ports = ["--port", 0, "--tls-port"] if scheme == "rediss" else ["--port"]
        settings = ["--bind", "127.0.0.1", "--dir", folder, "--save", "", "--requirepass", PASSWORD]
        program = need_program("redis-server")
        self._command = list(map(str, [program, *ports, self.port, *settings, *options]))
        self.process = None

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(self._is_listening, "redis-server to start")
        return self

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
