"""Runs the manual's `console` examples. As a program, it writes their output into the pages."""

import contextlib
import re
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.manual.scene import copy_of, set_the_scene
from tests.support.daemon import NBMILTER
from tests.support.requirements import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
SESSION = re.compile(r"(?ms)(?<=^```console\n).*?(?=^```)")
_STEP = re.compile(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)")
_PLACES = {"/var/lib/nbmilter": "state", "/var/backups/nbmilter": "backups"}


def with_real_output(page, scene, folder):
    """The page's text, after its commands have run in order on a copy of the scene."""
    daemon = copy_of(scene, folder)

    def run(step):
        program, *words = shlex.split(step[1])
        if program == "cat":
            (folder / words[0]).write_text(step[2])
            return step[0]
        assert program == "nbmilter", step[1]
        words = [_in(folder, each) for each in words] + ["-c", daemon.config_path] * (
            "-c" not in words
        )
        with daemon if words[0] == "status" else contextlib.nullcontext():
            output = subprocess.run(
                [*NBMILTER, *words], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            ).stdout.decode()
        output = output.replace(f"cli@{socket.gethostname()}", "cli@mx")
        for usual, name in _PLACES.items():
            output = output.replace(str(folder / name), usual)
        return f"$ {step[1]}\n{output.replace(f'{folder}/', '')}"

    return SESSION.sub(lambda session: _STEP.sub(run, session[0]), page.read_text(encoding="utf-8"))


def _in(folder, word):
    """A backup's name has its date, so that stands for any."""
    for usual, name in _PLACES.items():
        word = word.replace(usual, str(folder / name))
    if dated := re.search(r"\d{4}-\d\d-\d\d(?=\.jsonl)", word):
        (word,) = Path(word).parent.glob(Path(word).name.replace(dated[0], "*"))
    return word


def main():
    with tempfile.TemporaryDirectory() as name:
        set_the_scene(scene := Path(name, "scene"))
        for page in PAGES:
            page.write_text(with_real_output(page, scene, Path(name, page.stem)), encoding="utf-8")


if __name__ == "__main__":
    main()
