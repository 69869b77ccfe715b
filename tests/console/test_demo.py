"""`make run`."""

import socket
import subprocess
import sys

from tests.support.requirements import PROJECT


def test_while_its_port_is_taken_it_changes_and_sends_nothing(tmp_path):
    (folder := tmp_path / ".demo").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        (folder / "nbmilter.yaml").write_text(f"state_dir: state\nproxy:\n  listen: {address}\n")
        command = [sys.executable, PROJECT / "scripts" / "demo.py", "--samples", "yes"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert f"{address} is in use" in result.stderr
    assert not (folder / "state").exists()
