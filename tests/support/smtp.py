"""An SMTP sink and an SMTP client that change no byte and can misbehave on request."""

import contextlib
import re
import socket
import socketserver
import threading
from dataclasses import dataclass, field, replace

from tests.support.daemon import wait_until

EXTENSIONS = (
    b"PIPELINING",
    b"SIZE",
    b"8BITMIME",
    b"SMTPUTF8",
    b"DSN",
    b"XFORWARD NAME ADDR PORT PROTO HELO IDENT SOURCE",
)
HANG_UP = object()
"""In a Sink's script: close the connection instead of replying."""
STALL = object()
"""In a Sink's script: say nothing until the client gives up."""


@dataclass
class Delivery:
    mail: bytes = b""
    """The whole command, as are those in `rcpts` and `xforwards`."""
    rcpts: list = field(default_factory=list)
    xforwards: list = field(default_factory=list)
    data: bytes = b""


class Sink:
    """Keeps in `deliveries` each message that it answered with 250.

    `script` maps a verb, CONNECT, BODY (content begins to arrive) or END (the final dot) to what
    happens instead of the usual: a reply, HANG_UP, STALL, or a function from the command to one
    of these or None. Greeted with LHLO it speaks LMTP: END, and a delivery, are for each recipient.
    """

    def __init__(self, port=0, extensions=EXTENSIONS):
        self.port = port
        self.extensions = extensions
        self.script = {}
        self.deliveries = []
        self.commands = []
        self.connection_count = 0
        self.sockets = set()
        self.crashes = []
        self.current = threading.local()
        """For a script's END: its `delivery`, and in `rcpts` the one RCPT that LMTP answers for."""
        self._server = None

    def start(self):
        self._server = _Server(("127.0.0.1", self.port), _SinkSession)
        self._server.sink = self
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        self.drop_connections()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def drop_connections(self, last_words=b""):
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                connection.sendall(last_words)
                connection.shutdown(socket.SHUT_RDWR)

    def reset(self):
        self.drop_connections()
        self.script, self.deliveries, self.commands = {}, [], []
        self.extensions, self.connection_count = EXTENSIONS, 0

    def wait_for(self, count=1, seconds=30):
        wait_until(lambda: len(self.deliveries) >= count, f"{count} deliveries", seconds)
        return self.deliveries


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024


class _SinkSession(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    is_lmtp = False

    def handle(self):
        self.sink = self.server.sink
        self.sink.connection_count += 1
        self.sink.sockets.add(self.connection)
        try:
            with contextlib.suppress(OSError):
                self.converse()
        except Exception as error:
            self.sink.crashes.append(error)
        finally:
            self.sink.sockets.discard(self.connection)

    def converse(self):
        self.send(self.reply_to("CONNECT", b"", b"220 sink.example ESMTP"))
        delivery = Delivery()
        while line := self.rfile.readline().removesuffix(b"\r\n"):
            self.sink.commands.append(line)
            verb = line.split()[0].upper().decode(errors="replace")
            reply = self.reply_to(verb, line, self.usual_reply(verb))
            self.send(reply)
            if verb == "QUIT":
                return
            if reply.startswith(b"354"):
                self.receive(delivery)
            if verb in ("DATA", "RSET"):
                delivery = Delivery()
            elif verb == "MAIL":
                delivery.mail = line
            elif verb == "RCPT" and reply.startswith(b"2"):
                delivery.rcpts.append(line)
            elif verb == "XFORWARD":
                delivery.xforwards.append(line)

    def usual_reply(self, verb):
        if verb in ("EHLO", "LHLO"):
            self.is_lmtp = verb == "LHLO"
            lines = [b"250-" + line + b"\r\n" for line in (b"sink.example", *self.sink.extensions)]
            return b"".join(lines) + b"250 ENHANCEDSTATUSCODES"
        return {"DATA": b"354 Go on", "QUIT": b"221 2.0.0 Bye"}.get(verb, b"250 2.0.0 Ok")

    def receive(self, delivery):
        """Like Postfix, it takes a dot after a bare LF for the end."""
        self.rfile.peek()
        self.reply_to("BODY", b"", None)
        lines = []
        while (line := self.rfile.readline()) not in (b".\r\n", b".\n"):
            if not line:
                raise ConnectionError
            lines.append(line.removeprefix(b"."))
        delivery.data = b"".join(lines)
        copies = [replace(delivery, rcpts=[rcpt]) for rcpt in delivery.rcpts]
        for each in copies if self.is_lmtp else [delivery]:
            self.answer(each)

    def answer(self, delivery):
        self.sink.current.rcpts = delivery.rcpts if self.is_lmtp else None
        self.sink.current.delivery = delivery
        usual = b"250 2.0.0 Ok: queued as SINK%d" % len(self.sink.deliveries)
        reply = self.reply_to("END", delivery.data, usual)
        if reply.startswith(b"2"):
            self.sink.deliveries.append(delivery)
        self.send(reply)

    def reply_to(self, verb, line, usual):
        reply = self.sink.script.get(verb)
        reply = reply(line) if callable(reply) else reply
        if reply is STALL:
            self.rfile.read()
        if reply in (STALL, HANG_UP):
            raise ConnectionError
        return reply or usual

    def send(self, reply):
        self.wfile.write(reply + b"\r\n")


def connect(address, source=None, timeout=60):
    """To a loopback port, optionally from another loopback address, or to a Unix socket's path."""
    if isinstance(address, int):
        connection = socket.create_connection(
            ("127.0.0.1", address), timeout, source and (source, 0)
        )
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    else:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(timeout)
        connection.connect(str(address))
    return connection


def to_crlf(message):
    message = re.sub(rb"\r?\n", b"\r\n", message)
    return message if message.endswith(b"\r\n") else message + b"\r\n"


def dot_stuffed(message):
    """The DATA for a CRLF message, with the final dot."""
    return (b"\r\n" + message).replace(b"\r\n.", b"\r\n..")[2:] + b".\r\n"


class Client:
    """A reply is its lines as bytes, less the last CRLF. A closed connection raises OSError."""

    def __init__(self, address, source=None, timeout=60, hello=b"EHLO"):
        self.socket = connect(address, source, timeout)
        self._input = self.socket.makefile("rb")
        self.greeting = self.reply()
        if self.greeting.startswith(b"220"):
            self.features = self.command(hello + b" client.example.net")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self.command(b"QUIT")
        self.close()

    def close(self):
        self._input.close()
        self.socket.close()

    def reply(self):
        lines = []
        while not lines or lines[-1][3:4] == b"-":
            lines.append(self._input.readline())
            if not lines[-1]:
                raise ConnectionError("the server closed the connection")
        return b"".join(lines).removesuffix(b"\r\n")

    def command(self, line):
        self.socket.sendall((line.encode() if isinstance(line, str) else line) + b"\r\n")
        return self.reply()

    def begin(self, sender="<sender@example.net>", recipients=("<user@example.org>",)):
        """Up to DATA. Arguments go as given, brackets and parameters included. The last reply."""
        reply = self.command(f"MAIL FROM:{sender}")
        if reply.startswith(b"2"):
            reply = min(self.command(f"RCPT TO:{recipient}") for recipient in recipients)
        if reply.startswith(b"2"):
            reply = self.command("DATA")
        if reply[:3] not in (b"354", b"421"):
            self.command("RSET")
        return reply

    def send(self, message, *envelope, **named_envelope):
        """The reply to the message, or to the command that stopped it."""
        reply = self.begin(*envelope, **named_envelope)
        if not reply.startswith(b"354"):
            return reply
        self.socket.sendall(dot_stuffed(message))
        return self.reply()


def send_lmtp(address, message, *recipients, sender="<sender@example.net>", xforward=None):
    """Each recipient's last reply, in order. If the connection is lost, the rest get 421."""
    with Client(address, hello=b"LHLO") as client:
        if xforward:
            client.command(f"XFORWARD {xforward}")
        if not (reply := client.command(f"MAIL FROM:{sender}")).startswith(b"2"):
            return [reply] * len(recipients)
        replies = [client.command(f"RCPT TO:<{each}>") for each in recipients]
        accepted = [place for place, reply in enumerate(replies) if reply.startswith(b"2")]
        if accepted and (invitation := client.command("DATA")).startswith(b"354"):
            client.socket.sendall(dot_stuffed(message))
        for place in accepted:
            replies[place] = b"421 the connection was lost"
            with contextlib.suppress(OSError):
                replies[place] = client.reply() if invitation.startswith(b"354") else invitation
        return replies


def send(address, message, *envelope, source=None, **named_envelope):
    """One message on a connection of its own."""
    with Client(address, source) as client:
        if not client.greeting.startswith(b"220"):
            return client.greeting
        return client.send(message, *envelope, **named_envelope)
