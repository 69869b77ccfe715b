"""A private Dovecot that listens on no port: just enough for doveadm to find its users."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.daemon import wait_until
from tests.support.requirements import missing, need_program, need_root

_CONFIG = """\
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = none
ssl = no
mail_fsync = never
mail_location = maildir:~/Maildir
mail_plugins = zlib mail_crypt
plugin {{
  mail_crypt_global_private_key = <{folder}/private.pem
  mail_crypt_global_public_key = <{folder}/public.pem
  mail_crypt_save_version = 0
}}
passdb {{
  driver = passwd-file
  args = {folder}/users
}}
userdb {{
  driver = passwd-file
  args = {folder}/users
  default_fields = uid=nobody gid=nogroup home={folder}/home/%d/%n
}}
namespace inbox {{
  inbox = yes
  separator = /
  mailbox "Rubbish heap" {{
    special_use = \\Junk
  }}
  mailbox Gone {{
    special_use = \\Trash
  }}
}}
namespace team {{
  type = public
  separator = /
  prefix = Team/
  location = maildir:{folder}/home/team
}}
"""


class DovecotStore:
    def __init__(self, folder, users):
        """`users` maps each address to its own settings, such as `mail=mdbox:~/mdbox`."""
        self.home, self.config = folder / "home", folder / "dovecot.conf"
        self.home.mkdir()
        shutil.chown(self.home, "nobody")
        self.config.write_text(_CONFIG.format(folder=folder))
        lines = [
            f"{user}:x::::::{' '.join(f'userdb_{each}' for each in settings)}\n"
            for user, settings in users.items()
        ]
        (folder / "users").write_text("".join(lines))
        for arguments in (
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out private.pem",
            "pkey -in private.pem -pubout -out public.pem",
        ):
            subprocess.run([need_program("openssl"), *arguments.split()], cwd=folder, check=True)

    def doveadm(self, *arguments, input=None, check=True):
        command = [need_program("doveadm"), "-c", self.config, *arguments]
        return subprocess.run(command, input=input, capture_output=True, check=check).stdout

    def save(self, user, folder, *messages, flags=None):
        """The flags are set on all that the folder then holds."""
        self.doveadm("mailbox", "create", "-u", user, folder, check=False)
        for message in messages:
            self.doveadm("save", "-u", user, "-m", folder, input=message)
        if flags:
            self.doveadm("flags", "add", "-u", user, flags, "mailbox", folder, "all")


@contextlib.contextmanager
def dovecot_store(users):
    need_root()
    dovecot = need_program("dovecot")
    if not subprocess.check_output([dovecot, "--version"]).startswith(b"2.3"):
        missing("needs Dovecot 2.3")
    # Not under pytest's own folder, which the mail user cannot enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        store = DovecotStore(folder, users)
        with subprocess.Popen([dovecot, "-F", "-c", store.config]) as process:
            try:
                wait_until((folder / "run" / "auth-userdb").exists, "Dovecot to start")
                yield store
            finally:
                process.terminate()
