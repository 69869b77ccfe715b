"""A private Dovecot on loopback, with the files of conf/dovecot, that teaches a daemon."""

import imaplib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.daemon import free_port, wait_until
from tests.support.requirements import PROJECT, need_program, need_root

SHIPPED = PROJECT / "conf" / "dovecot"
ACCOUNTS = {
    "2.3": """\
mail_location = maildir:~/Maildir
passdb {{
  driver = static
  args = password=secret
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={folder}/home/%n
}}
""",
    "2.4": """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
mail_driver = maildir
mail_path = ~/Maildir
mail_home = {folder}/home/%{{user | username}}
mail_uid = nobody
mail_gid = nogroup
passdb static {{
  password = secret
}}
userdb static {{
}}
""",
}
DOVECOT_CONF = """\
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
listen = 127.0.0.1
protocols = imap lmtp
ssl = no
mail_fsync = never
namespace inbox {{
  inbox = yes
  mailbox Junk {{
    auto = create
  }}
  mailbox Papierkorb {{
    special_use = \\Trash
    auto = create
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = {imap_port}
  }}
  inet_listener imaps {{
    port = 0
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
{own_settings}
!include {folder}/95-nbmilter.conf
"""


class Dovecot:
    """Every user exists. `own_settings` maps a version to what the site set before our file.

    `with Dovecot(...)` starts and removes it.
    """

    def __init__(self, daemon, own_settings=None):
        need_root()
        need_program("spamc")
        self._program = need_program("dovecot")
        version = subprocess.check_output([self._program, "--version"], text=True)[:3]
        self.daemon = daemon
        self.imap_port, self.lmtp_port = free_port(), free_port()
        # Not under pytest's own folder, which the mail user cannot enter.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="nbmilter-dovecot-"))
        folder.chmod(0o755)
        self.own_settings = own_settings[version].format(folder=folder) if own_settings else ""
        self.config = folder / "dovecot.conf"
        self.config.write_text((ACCOUNTS[version] + DOVECOT_CONF).format(**vars(self)))
        (folder / "home").mkdir()
        shutil.chown(folder / "home", "nobody")
        shipped = (SHIPPED / version / "95-nbmilter.conf").read_text()
        shipped = shipped.replace("  extra_groups = nbmilter\n", "")
        (folder / "95-nbmilter.conf").write_text(shipped.replace("/etc/dovecot", str(folder)))
        scripts = shutil.copytree(SHIPPED / "sieve", folder / "nbmilter")
        teach = scripts / "nbmilter-teach"
        text = teach.read_text().replace("/usr/bin/nbmilter", str(self.config))
        text = text.replace('--socket "$socket"', f"--dest 127.0.0.1 -p {daemon.ports['spamd']}")
        (folder / "tmp").mkdir()
        (folder / "tmp").chmod(0o1777)
        teach.write_text(text.replace("notes=/tmp", f"notes={folder}/tmp"))
        # Dovecot compiles a script again unless the binary is the newer file.
        for script in scripts.glob("*.sieve"):
            os.utime(script, (1, 1))
            subprocess.run([need_program("sievec"), "-c", self.config, script], check=True)

    def __enter__(self):
        self._process = subprocess.Popen([self._program, "-F", "-c", self.config])
        try:
            wait_until(self._is_listening, "Dovecot to listen")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _is_listening(self):
        with socket.socket() as lmtp, socket.socket() as imap:
            probes = {lmtp: self.lmtp_port, imap: self.imap_port}
            return not any(probe.connect_ex(("127.0.0.1", port)) for probe, port in probes.items())

    def log_in(self, user):
        imap = imaplib.IMAP4("127.0.0.1", self.imap_port, timeout=30)
        imap.login(user, "secret")
        return imap

    def log(self):
        return (self.folder / "log").read_text()
