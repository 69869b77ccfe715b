"""A private OpenDKIM and OpenDMARC with the shipped settings, and the one name server they ask."""

import base64
import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import dkim

from tests.support.daemon import free_port, wait_until
from tests.support.postfix import SNIPPETS
from tests.support.requirements import need_program, need_root

SUFFIX_LIST = Path("/usr/share/publicsuffix/public_suffix_list.dat")
SPF_HOST = "198.51.100.25"
_POLICY_SERVICE = f"""\
#!/bin/sh
while IFS== read -r name value; do
  case $name in
    client_address) client=$value; result=fail; [ $client != {SPF_HOST} ] || result=pass ;;
    sender) sender=$value ;;
    instance) instance=$value ;;
    "") action="PREPEND HEADER"
        [ "$instance" != "$answered" ] || action=DUNNO
        answered=$instance
        printf 'action=%s\\n\\n' "$action" ;;
  esac
done
"""


class Verifiers:
    """Each of `domains` publishes a key and a DMARC policy, and allows only SPF_HOST by SPF.

    `opendmarc` are lines in place of the shipped ones on SPF.
    """

    def __init__(self, domains, dmarc_policy="none", opendmarc=None):
        need_root()
        self._domains, self._policy, self._opendmarc = domains, dmarc_policy, opendmarc
        self._ports = {"8891": free_port(), "8893": free_port()}
        # resolv.conf can name no port, so each test process takes a loopback address of its own.
        self._name_server = f"127.53.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"
        self._running = contextlib.ExitStack()

    def __enter__(self):
        with self._running as running:
            self._folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
            self._key = _openssl("genrsa", "-traditional", "1024")
            self._start_name_server()
            self._start_milter("opendkim", "8891", f"Nameservers {self._name_server}")
            self._start_milter("opendmarc", "8893", *self._confined())
            self._running = running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def postfix_settings(self, filter_port):
        """The shipped main.cf settings. Put the shipped table beside them."""
        text = self._with_ports((SNIPPETS / "authentication.main.cf").read_text())
        return dict(re.findall(r"(?m)^(\w+) = ?(.*)", text.replace("10027", str(filter_port))))

    @property
    def milters(self):
        return self._with_ports("inet:127.0.0.1:8891, inet:127.0.0.1:8893")

    def signed(self, raw, domain):
        return dkim.sign(raw, b"key", domain.encode(), self._key) + raw

    def _with_ports(self, text):
        return re.sub(r"\b889[13]\b", lambda port: str(self._ports[port[0]]), text)

    def _start_name_server(self):
        public = base64.b64encode(_openssl("rsa", "-pubout", "-outform", "DER", stdin=self._key))
        command = [need_program("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--no-hosts"]
        command += ["--no-resolv", "--local=/#/", "--bind-interfaces"]
        command.append(f"--listen-address={self._name_server}")
        for domain in self._domains:
            command += [
                f"--txt-record=key._domainkey.{domain},v=DKIM1; p={public.decode()}",
                f"--txt-record=_dmarc.{domain},v=DMARC1; p={self._policy}",
                f"--txt-record={domain},v=spf1 ip4:{SPF_HOST} -all",
            ]
        self._start(command, (self._name_server, 53))

    def _confined(self):
        """OpenDMARC has no setting for its name server, but can have a root folder of its own."""
        (self._folder / "etc").mkdir()
        (self._folder / "etc/resolv.conf").write_text(f"nameserver {self._name_server}\n")
        suffixes = self._folder / SUFFIX_LIST.relative_to("/")
        suffixes.parent.mkdir(parents=True)
        shutil.copy(SUFFIX_LIST, suffixes)
        return [f"ChangeRootDirectory {self._folder}"]

    def _start_milter(self, name, port, *settings):
        shipped = self._with_ports((SNIPPETS / f"authentication.{name}.conf").read_text())
        if name == "opendmarc" and self._opendmarc is not None:
            shipped = re.sub(r"(?m)^SPF.*", "", shipped) + "\n".join(self._opendmarc)
        path = self._folder / f"{name}.conf"
        path.write_text("\n".join([shipped, *settings, ""]))
        option = "-x" if name == "opendkim" else "-c"
        self._start([need_program(name), "-f", option, path], ("127.0.0.1", self._ports[port]))

    def _start(self, command, address):
        log = self._folder / "log"
        with log.open("ab") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output)
        self._running.callback(process.wait)
        self._running.callback(process.kill)  # libmilter takes five seconds to stop.
        wait_until(lambda: process.poll() is not None or _is_listening(address), command[0])
        assert process.poll() is None, log.read_text()


def add_spf_service(postfix, program="policyd-spf", field="Received-SPF"):
    """Spawns a stand-in that answers in the words of policyd-spf 3.0. Returns its endpoint."""
    details = "client-ip=$client; helo=client.example; envelope-from=$sender; receiver=<UNKNOWN>"
    header, kind = f"Received-SPF: $result (mailfrom) identity=mailfrom; {details}", "SPF"
    if field == "Authentication-Results":
        result = "spf=$result (sender SPF authorized) smtp.mailfrom=${sender#*@}"
        header, kind = f"{field}: mx.example.org; {result} ({details})", "AR"
    script, config = postfix.folder / program, postfix.folder / f"{program}.conf"
    script.write_text(_POLICY_SERVICE.replace("HEADER", header))
    config.write_text(f"# Header_Type = None\nHeader_Type = {kind}\n")
    script.chmod(0o755)
    with (postfix.config_dir / "master.cf").open("a") as master_cf:
        master_cf.write(f"{program} unix - n n - 0 spawn\n  user=nobody argv={script} {config}\n")
    return f"unix:private/{program}"


def _openssl(*arguments, stdin=b""):
    command = [need_program("openssl"), *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


def _is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
