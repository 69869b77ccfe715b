"""bogofilter, with its built-in defaults and a private word list."""

import subprocess
from pathlib import Path

from benchmarks.corpus import Entry
from benchmarks.machine import output_of, program, scratch

VERDICTS = (0, 1, 2)
"""The exit codes that are not failures."""


def version() -> str:
    return output_of(program("bogofilter"), "-V").split()[2]


class Bogofilter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.command = [program("bogofilter"), "-C", "-d", str(folder)]
        subprocess.run(
            [program("bogoutil"), "-C", "-l", folder / "wordlist.db"], input=b"", check=True
        )

    def _run(self, *options: str, paths: list[Path]) -> str:
        names = "".join(f"{path}\n" for path in paths)
        result = subprocess.run(
            [*self.command, "-b", *options], input=names, capture_output=True, text=True
        )
        if result.returncode not in VERDICTS:
            raise RuntimeError(f"bogofilter failed: {result.stderr}")
        return result.stdout

    def learn(self, entries: list[Entry]) -> None:
        for option, is_spam in (("-s", True), ("-n", False)):
            if paths := [entry.path for entry in entries if entry.is_spam == is_spam]:
                self._run(option, paths=paths)

    def unlearn(self, entry: Entry) -> None:
        self._run("-S" if entry.is_spam else "-N", paths=[entry.path])

    def scores(self, paths: list[Path]) -> list[float]:
        return [float(line.split()[-1]) for line in self._run("-TT", paths=paths).splitlines()]


def online_scores(entries: list[Entry]) -> list[float]:
    with scratch(in_memory=True) as folder:
        bogofilter = Bogofilter(folder)
        scores = []
        for entry in entries:
            scores.append(bogofilter.scores([entry.path])[0])
            bogofilter.learn([entry])
        return scores
