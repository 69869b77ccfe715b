"""A private Postfix on loopback, wired to the filter by the snippets in conf/postfix."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.daemon import free_port, wait_until
from tests.support.requirements import PROJECT, need_program, need_root

MODES = ("after-queue", "before-queue", "milter")
SNIPPETS = PROJECT / "conf" / "postfix"

_STOCK_SERVICES = """\
smtp inet n - n - - smtpd
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
verify unix - - n - 1 verify
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
relay unix - - n - - smtp
showq unix n - n - - showq
error unix - - n - - error
retry unix - - n - - error
discard unix - - n - - discard
lmtp unix - - n - - lmtp
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""

# What sites put in main.cf for the Internet. Each harms the way to the filter or back.
OUTBOUND_SETTINGS = {
    "smtp_bind_address": "127.0.0.5",
    "smtp_tls_security_level": "encrypt",
    "smtp_tls_wrappermode": "yes",
    "smtp_tls_policy_maps": "static:encrypt",
    "smtp_tls_per_site": "static:MUST",
    "smtp_always_send_ehlo": "no",
    "smtp_never_send_ehlo": "yes",
    "smtp_discard_ehlo_keywords": "dsn, 8bitmime",
    "smtp_discard_ehlo_keyword_address_maps": "static:xforward",
    "smtp_reply_filter": "regexp:{ {/^4(.*)/ 5$$1} }",
    "smtp_delivery_status_filter": "regexp:{ {/^4(.*)/ 5$$1} }",
    "smtp_data_done_timeout": "20s",
    "smtp_header_checks": "regexp:{ {/^Received:/ IGNORE} }",
    "smtp_mime_header_checks": "regexp:{ {/^MIME-Version:/ IGNORE} }",
    "smtp_nested_header_checks": "static:IGNORE",
    "smtp_body_checks": "static:IGNORE",
    "smtp_generic_maps": "static:noreply@example.org",
    "smtp_quote_rfc821_envelope": "no",
    "default_destination_rate_delay": "5m",
    "default_transport_rate_delay": "5m",
    "default_destination_concurrency_limit": "1",
    "default_destination_recipient_limit": "1",
}
INBOUND_SETTINGS = {
    "smtpd_upstream_proxy_protocol": "haproxy",
    "smtpd_tls_security_level": "encrypt",
    "smtpd_tls_wrappermode": "yes",
    "smtpd_client_restrictions": "reject",
    "smtpd_helo_restrictions": "reject",
    "smtpd_sender_restrictions": "reject",
    "smtpd_recipient_restrictions": "reject",
    "smtpd_relay_restrictions": "reject",
    "smtpd_data_restrictions": "reject",
    "smtpd_end_of_data_restrictions": "reject",
    "smtpd_reject_unlisted_sender": "yes",
    "smtpd_command_filter": "static:NOOP",
    "smtpd_discard_ehlo_keywords": "silent-discard, dsn",
    "smtpd_discard_ehlo_keyword_address_maps": "static:smtputf8",
    "smtpd_client_event_limit_exceptions": "192.0.2.0/24",
    "smtpd_recipient_limit": "1",
}


class Postfix:
    """Takes mail on `port`, and sends all of it, bounces too, to the sink.

    `mode` is one of MODES, or None for no filter. `filter_port` is the proxy's or the milter's.
    The proxy's next hop is `reinject_address`. Other keywords are main.cf settings, and come last.
    The files are in `config_dir` from the start. `with Postfix(...)` starts and removes it.
    """

    def __init__(self, mode, filter_port, sink_port, reinject_port=None, **settings):
        need_root()
        self._program = Path(need_program("postfix"))
        self.mode = mode
        self.port = free_port()
        self.reinject_port = reinject_port or free_port()
        self.reinject_address = f"127.0.0.1:{self.reinject_port}"
        # Not under pytest's own folder, which the postfix user cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="nbmilter-postfix-"))
        self.folder.chmod(0o755)
        self.config_dir = self.folder / "etc"
        for name in ("etc", "queue", "data"):
            (self.folder / name).mkdir()
        shutil.chown(self.folder / "data", "postfix")
        self._filter_port = filter_port
        self._write_master_cf()
        self._write_main_cf(sink_port, settings)

    def _snippet(self, file_name):
        path = SNIPPETS / f"{self.mode}.{file_name}"
        ports = {
            "10025": self._filter_port,
            "10026": self.reinject_port,
            "10027": self._filter_port,
        }
        text = path.read_text() if path.exists() else ""
        return re.sub(r"\b1002[567]\b", lambda port: str(ports[port[0]]), text)

    def _write_master_cf(self):
        stock, snippet = _STOCK_SERVICES, self._snippet("master.cf")
        if "\nsmtp inet" in snippet:
            stock = stock.partition("\n")[2]
        text = re.sub(r"(?m)^smtp inet", f"127.0.0.1:{self.port} inet", stock + snippet)
        (self.config_dir / "master.cf").write_text(text)

    def _write_main_cf(self, sink_port, settings):
        shipped = dict(re.findall(r"(?m)^(\w+) = ?(.*)", self._snippet("main.cf")))
        private = {
            "compatibility_level": "3.6",
            "queue_directory": self.folder / "queue",
            "data_directory": self.folder / "data",
            "maillog_file": self.folder / "log",
            "maillog_file_prefixes": self.folder,
            "myhostname": "mx.example.org",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "mynetworks": "127.0.0.0/8",
            "mydestination": "",
            "alias_maps": "",
            "alias_database": "",
            "local_recipient_maps": "",
            "relayhost": f"[127.0.0.1]:{sink_port}",
            "smtpd_peername_lookup": "no",
            "smtp_dns_support_level": "disabled",
            # The last step, to the sink, changes nothing either.
            "smtp_line_length_limit": 0,
            # Clients are on loopback, but stand for remote ones. XCLIENT lets them say which.
            "local_header_rewrite_clients": "",
            "smtpd_authorized_xclient_hosts": "127.0.0.0/8",
            "in_flow_delay": 0,
        }
        lines = [f"{name} = {value}\n" for name, value in (private | shipped | settings).items()]
        (self.config_dir / "main.cf").write_text("".join(lines))

    def run(self, program, *arguments):
        """One of Postfix's commands, such as postconf, postqueue or postsuper. Its output."""
        self.backdate()
        command = [self._program.with_name(program), "-c", self.config_dir, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stderr + self.log()
        return result.stdout

    def backdate(self):
        """Postfix waits for a config file that is newer than a second or two."""
        for path in self.config_dir.iterdir():
            os.utime(path, (time.time() - 60,) * 2)

    def start(self):
        self.run("postfix", "start")
        wait_until(self._is_listening, "Postfix to listen")
        return self

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @property
    def master(self):
        """The master's psutil process, or None if it is not running."""
        try:
            process = psutil.Process(int((self.folder / "queue/pid/master.pid").read_text()))
            return process if Path(process.cwd()) == self.folder / "queue" else None
        except (OSError, ValueError, psutil.Error):
            return None

    def stop(self):
        # This is what `postfix stop` does, but that then sleeps for whole seconds.
        if master := self.master:
            master.terminate()
            wait_until(lambda: self.master is None, "Postfix to stop")

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.remove()
            raise

    def __exit__(self, *_):
        self.remove()

    def log(self):
        path = self.folder / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    def queued(self, *queues):
        """The ids of the messages in these queues; by default, in any."""
        queues = queues or ("incoming", "active", "deferred", "hold")
        walks = (os.walk(self.folder / "queue" / queue) for queue in queues)
        return [name for walk in walks for _, _, names in walk for name in names]

    def flush(self):
        """Try deferred mail again now."""
        self.run("postqueue", "-f")

    def wait_until_empty(self, seconds=30):
        # A file that moves between queues can escape one look.
        wait_until(lambda: not self.queued() and not self.queued(), "an empty queue", seconds)


def postfix_for(daemon, mode, sink, **settings):
    """A Postfix, not yet started, in front of this daemon, whose next hop it becomes."""
    filter_port = daemon.ports["milter" if mode == "milter" else "proxy"]
    postfix = Postfix(mode, filter_port, sink.port, **settings)
    daemon.configure(proxy={"relay": postfix.reinject_address})
    return postfix
