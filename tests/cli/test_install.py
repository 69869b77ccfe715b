import os
import subprocess
import sys
import zipfile

from tests.support.daemon import Daemon
from tests.support.mail import make_message
from tests.support.requirements import PROJECT
from tests.support.smtp import send


def test_the_built_wheel_serves_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    daemon = Daemon(tmp_path / "daemon")
    daemon.start(cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    try:
        assert send(daemon.ports["proxy"], make_message(1, False)).startswith(b"250")
    finally:
        daemon.stop()
    (delivered,) = (daemon.maildir / "new").iterdir()
    assert b" model=starter" in delivered.read_bytes()
