import os
import subprocess
import sys
import zipfile

import pytest

from nbmilter.shipped import shipped_file
from tests.support.daemon import Daemon
from tests.support.mail import make_message
from tests.support.requirements import PROJECT
from tests.support.smtp import send


def build(target, source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder / target]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    (built,) = (folder / target).iterdir()
    return built


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a process that has only the wheel, built from the sdist as pip does."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["tar", "-xf", build("sdist", PROJECT, folder)], cwd=folder, check=True)
    (source,) = folder.glob("nbmilter-*")
    zipfile.ZipFile(build("wheel", source, folder)).extractall(folder / "site")
    return os.environ | {"PYTHONPATH": str(folder / "site")}


def test_the_wheel_holds_each_shipped_file(installed, tmp_path):
    code = "from nbmilter.shipped import shipped_file; print(shipped_file(''))"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=installed)
    root = found.decode().strip()
    assert root.startswith(installed["PYTHONPATH"])
    for name in ("conf", "systemd"):
        assert shipped_file(name) == PROJECT / name
        subprocess.run(["diff", "--recursive", PROJECT / name, f"{root}/{name}"], check=True)


def test_the_built_wheel_serves_outside_the_checkout(installed, tmp_path):
    daemon = Daemon(tmp_path / "daemon")
    daemon.start(cwd=tmp_path, env=installed)
    try:
        assert send(daemon.ports["proxy"], make_message(1, False)).startswith(b"250")
    finally:
        daemon.stop()
    (delivered,) = (daemon.maildir / "new").iterdir()
    assert b" model=starter" in delivered.read_bytes()
