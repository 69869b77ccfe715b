"""Dovecot's configuration as `doveconf` reports it."""

import re
from dataclasses import dataclass
from pathlib import Path

from nbmilter.doctor.programs import run


@dataclass(frozen=True)
class Dovecot:
    file: Path
    version: str
    """Such as 2.3."""
    settings: dict[str, str]
    """A setting inside blocks has their names in front, as in `namespace inbox/prefix`."""

    @property
    def base_dir(self) -> Path:
        return Path(self.value("base_dir"))

    @property
    def lets_anyone_teach(self) -> bool:
        return any(
            int(mode, 8) & 0o002
            for key, mode in self.settings.items()
            if re.fullmatch(r"service nbmilter-teach/unix_listener .*/mode", key)
        )

    def value(self, name: str) -> str:
        """Also of a setting that 2.4 leaves out of the full listing."""
        return run("doveconf", "-c", self.file, "-h", name).strip()

    def words(self, name: str) -> list[str]:
        """A list, which 2.3 writes on a line and 2.4 as a block of `word = yes`."""
        in_block = (key for key, value in self.settings.items() if value == "yes")
        return self.settings.get(name, "").split() + [
            key.removeprefix(f"{name}/") for key in in_block if key.startswith(f"{name}/")
        ]

    def as_seen_by(self, protocol: str) -> "Dovecot":
        return read_dovecot(self.file, protocol)

    def plugins(self, protocol: str) -> set[str]:
        seen = self.as_seen_by(protocol)
        return {*seen.words("mail_plugins"), *seen.words(f"protocol {protocol}/mail_plugins")}


def read_dovecot(file: Path | None, protocol: str | None = None) -> Dovecot:
    options = ["-c", str(file.absolute())] if file else []
    output = run("doveconf", *options, *(["-f", f"protocol={protocol}"] if protocol else []), "-a")
    title = re.match(r"# (\d+\.\d+)\S* [^:]*: (.*)", output)
    assert title, "doveconf starts with its version and its file"
    settings, blocks = {}, list[str]()
    for line in map(str.strip, output.splitlines()):
        name, equals, value = line.partition(" =")
        if equals:
            settings["/".join([*blocks, name])] = _unquoted(value.strip())
        elif line.endswith("{"):
            blocks.append(line.removesuffix("{").strip().replace('"', ""))
        elif line == "}":
            blocks.pop()
    return Dovecot(Path(title[2]), title[1], settings)


def _unquoted(value: str) -> str:
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if value.startswith('"') else value
