"""A TREC index as a list of labelled files, since the peers read their mail from disk."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from nbmilter.errors import UserError


@dataclass(frozen=True)
class Entry:
    path: Path
    is_spam: bool

    @property
    def label(self) -> str:
        return "spam" if self.is_spam else "ham"


@dataclass(frozen=True)
class Corpus:
    index: Path
    entries: list[Entry]

    @property
    def name(self) -> str:
        """The index's folder. TREC keeps its indexes one level down, as in trec07p/full/index."""
        folder = self.index.parent
        is_nested = not self.entries[0].path.resolve().is_relative_to(folder)
        return f"{folder.parent.name}-{folder.name}" if is_nested else folder.name

    @property
    def has_both_classes(self) -> bool:
        return len({entry.is_spam for entry in self.entries}) == 2

    def fingerprint(self) -> str:
        """Changes with any label, any message and their order."""
        digest = hashlib.sha256()
        for entry in self.entries:
            digest.update(entry.label.encode() + hashlib.sha256(entry.path.read_bytes()).digest())
        return digest.hexdigest()[:12]


def read_index(index: Path) -> Corpus:
    index = index.resolve()
    entries = []
    for number, line in enumerate(index.read_text("utf-8-sig").splitlines(), start=1):
        if not line.strip():
            continue
        label, *rest = line.strip().split(maxsplit=1)
        if label.lower() not in ("spam", "ham") or not rest:
            raise UserError(f"{index}:{number}: expected `spam PATH` or `ham PATH`")
        path = index.parent / rest[0]
        if not path.is_file():
            raise UserError(f"{index}:{number}: there is no file {path}")
        entries.append(Entry(path, label.lower() == "spam"))
    if not entries:
        raise UserError(f"{index}: it lists no mail")
    return Corpus(index, entries)


def write_index(index: Path, entries: list[Entry]) -> Path:
    index.write_text("".join(f"{entry.label} {entry.path}\n" for entry in entries))
    return index
