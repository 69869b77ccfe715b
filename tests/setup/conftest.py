import os
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.config.loader import load_config
from nbmilter.setup import service, systemd
from tests.support.daemon import free_port
from tests.support.frontends import Frontends
from tests.support.postfix import Postfix
from tests.support.requirements import PROJECT, need_root
from tests.support.smtp import Sink

DEBIAN = Path("/usr/share/postfix")
# Says that there is no systemd, or with the file `booted`, runs a real daemon as systemd would.
SYSTEMCTL = """\
#!/bin/sh
cd {folder}
[ -e booted ] || {{ echo offline; exit 1; }}
echo "$*" >> calls
is_active() {{ [ -e pid ] && grep -qs serve /proc/$(cat pid)/cmdline; }}
stop() {{ is_active && kill $(cat pid); while is_active; do sleep 0.05; done; }}
start() {{ stop; {python} -m nbmilter serve -c {config} >> log 2>&1 & echo $! > pid; }}
case "$*" in
  is-failed*) [ -e "$2.failed" ] && echo failed ;;
  is-*.timer) [ -e timers ] ;;
  enable*.timer) touch timers ;;
  *.timer*) rm -f timers ;;
  *LoadState*) [ -e units/nbmilter.service ] && echo loaded || echo not-found ;;
  is-active*) is_active ;;
  is-enabled*) [ -e enabled ] ;;
  enable*) touch enabled ;;
  disable*) rm -f enabled; stop ;;
  stop*) stop ;;
  restart*) [ -e broken ] || start ;;
  try-restart*) ! is_active || start ;;
esac
"""


class Site:
    """Debian's stock Postfix, the sample config, and front ends that stand for the daemon."""

    def __init__(self, folder, sink, frontends):
        self.folder, self.sink, self.frontends = folder, sink, frontends
        self.postfix = postfix = Postfix(None, 0, sink.port)
        self.etc = postfix.config_dir
        master = (DEBIAN / "master.cf.dist").read_text()
        self.border = f"127.0.0.1:{postfix.port}"
        (self.etc / "master.cf").write_text(
            master.replace("\nsmtp      inet", f"\n{self.border} inet")
        )
        private = (self.etc / "main.cf").read_text().splitlines()
        (self.etc / "main.cf").write_text((DEBIAN / "main.cf.debian").read_text())
        self.postconf(*private)

        ports = frontends.ports
        self.config_path = folder / "etc" / "nbmilter.yaml"
        self.config_path.parent.mkdir()
        self.config_path.write_text((PROJECT / "conf/nbmilter.yaml").read_text())
        self.edit_config("/var/lib/nbmilter", folder / "state")
        self.edit_config("#workers: 2", "workers: 1")
        self.edit_config("127.0.0.1:10025", f"127.0.0.1:{ports['proxy']}")
        self.edit_config("127.0.0.1:10026", postfix.reinject_address)
        self.edit_config("127.0.0.1:9725", f"127.0.0.1:{free_port()}")
        self.edit_config("unix:/run/dovecot/lmtp", sink.address)
        for name in ("milter", "spamd"):
            self.edit_config(
                f"{name}:\n  listen: off", f"{name}:\n  listen: 127.0.0.1:{ports[name]}"
            )
        self.milter = f"inet:127.0.0.1:{ports['milter']}"
        frontends.configure(proxy={"relay": postfix.reinject_address})

    def edit_config(self, old, new):
        text = self.config_path.read_text()
        assert old in text
        self.config_path.write_text(text.replace(old, str(new)))

    @property
    def config(self):
        return load_config(self.config_path)

    def postconf(self, *arguments):
        output = self.postfix.run("postconf", *arguments)
        self.postfix.backdate()
        return output.strip()

    def setup(self, *arguments, status=0, input=None):
        options = ["-c", self.config_path, "--postfix-config", self.etc]
        words = ["setup", *map(str, [*arguments, *options]), *([] if input else ["--yes"])]
        result = CliRunner().invoke(nbmilter, words, input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def files(self, *more):
        """Every file's content and mode, and every folder."""
        paths = (p for top in (self.etc, self.config_path.parent, *more) for p in top.rglob("*"))
        return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in paths}

    def boot(self):
        """From now on there is a systemd, and the listeners are free for a real daemon."""
        (self.folder / "booted").touch()
        for name in ("proxy", "milter", "spamd"):
            new = "off" if name != "proxy" else f"127.0.0.1:{free_port()}"
            self.edit_config(f"127.0.0.1:{self.frontends.ports[name]}", new)


@pytest.fixture
def site(monkeypatch):
    need_root()
    with tempfile.TemporaryDirectory() as name, Sink() as sink:
        folder = Path(name)
        sink.script["LHLO"] = lambda _: b"250-sink\r\n250-8BITMIME\r\n250 DSN"
        (folder / "bin").mkdir()
        with Frontends(folder, sink.address) as frontends:
            site = Site(folder, sink, frontends)
            systemctl = SYSTEMCTL.format(
                folder=folder, python=sys.executable, config=site.config_path
            )
            for program, text in {
                "systemctl": systemctl,
                "systemd-sysusers": "#!/bin/sh\n",
            }.items():
                (folder / "bin" / program).write_text(text)
                (folder / "bin" / program).chmod(0o755)
            monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
            monkeypatch.setattr(systemd, "UNIT_FOLDER", folder / "units")
            monkeypatch.setattr(service, "SYSUSERS_FOLDER", folder / "units")
            try:
                yield site
            finally:
                site.postfix.remove()
                systemd.attempt("systemctl", "stop", "nbmilter")
