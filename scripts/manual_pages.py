"""Write nbmilter.1 from the commands, and nbmilter.yaml.5 from the schema, into a folder."""

import inspect
import itertools
import os
import re
import sys
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import click
from document_keys import _VARYING, as_written

from nbmilter.cli import nbmilter
from nbmilter.config.loader import schema_keys
from nbmilter.config.schema import Config

_FILES = {
    "/etc/nbmilter/nbmilter.yaml": "The configuration, unless `-c` or `$NBMILTER_CONFIG` names "
    "another file.",
    "/var/lib/nbmilter": "Lessons, the model and the quarantine.",
    "/usr/share/doc/nbmilter": "The whole manual, starting at README.md.",
}
_ABOUT_COMMANDS = """\
nbmilter filters mail as a milter, an SMTP proxy or an LMTP proxy, and answers `spamc`. Run its
commands as root or as the user `nbmilter`. Each takes `--help`."""
_ABOUT_CONFIG = """\
The file is YAML in UTF-8, and every key is optional. A dot in a name below stands for a level of
indentation: `thresholds.tag` is `tag` under `thresholds`. A saved change is live within two
seconds. `nbmilter check-config` names the line of any error.

Write a probability as `0.9` or `90%`, a switch as `on` or `off`, a size as `10M`, a length of time
as `90s`, `15min`, `12h`, `30d` or `6mo`, and a list as `[a, b]`. A relative path starts at the
file's folder. Quote text that starts with `[`, `@`, `*` or `%`."""
_ABOUT_RECIPIENTS = """\
Each key under `recipients` is an address or a domain. It takes `thresholds`, and `allow` and
`block` with `from` and `senders`. An address beats its domain, and a domain beats the site."""
_ABOUT_RULES = """\
A list, for the site or under an entry of `recipients`. Each rule has a `name`, conditions, and
`then`: ham, spam, quarantine, reject, or points such as +3. The conditions are `from`, `sender`,
`recipient`, `client`, `list`, `subject`, `link`, `attachment` and `header`. All must hold, and any
entry of a list may. Patterns take * and ?, ignore letter case, and match the whole value."""


def roff(text: str) -> str:
    """As plain text, with what is between backticks in bold."""
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    text = re.sub(r"[^\0-\x7f]", lambda found: rf"\[u{ord(found[0]):04X}]", text)
    text = re.sub(r"`([^`]+)`", r"\\fB\1\\fR", text)
    return re.sub(r"(?m)^(?=\.)", r"\\&", text)


def paragraphs(text: str) -> Iterator[str]:
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        if paragraph.startswith("\b\n"):  # click's mark for lines that must not be filled.
            yield from (".PP", ".nf", roff(paragraph[2:]), ".fi")
        else:
            yield from (".PP", roff(paragraph))


def item(name: str, text: str) -> tuple[str, ...]:
    return ".TP", roff(f"`{name}`"), roff(text)


def page(name: str, section: int, summary: str, body: list[str], see_also: str) -> str:
    built = time.gmtime(float(os.environ.get("SOURCE_DATE_EPOCH") or time.time()))
    date = time.strftime("%Y-%m-%d", built)
    lines = [
        f'.TH {name.upper()} {section} {date} "nbmilter {version("nbmilter")}"',
        *(".nh", ".ad l", ".SH NAME", roff(f"{name} - {summary}")),
        *body,
        ".SH FILES",
        *itertools.chain.from_iterable(itertools.starmap(item, _FILES.items())),
        *(".SH SEE ALSO", roff(see_also)),
    ]
    return "\n".join(lines) + "\n"


def commands(group: click.Group, parent: click.Context) -> Iterator[str]:
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        if command is None or command.hidden:
            continue
        context = click.Context(command, parent, name)
        if isinstance(command, click.Group):
            yield from commands(command, context)
            continue
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        yield f".SS {roff(usage)}"
        yield from paragraphs(command.help or "")
        for parameter in command.params:
            if record := parameter.get_help_record(context):
                yield from item(*record)


def keys() -> Iterator[str]:
    def section_of(name: str) -> str:
        return name.partition(".")[0] if "." in name else "General"

    for section, group in itertools.groupby(
        schema_keys(Config()), lambda each: section_of(each[0])
    ):
        yield f".SS {section}"
        for name, key, value in group:
            default = "" if name in _VARYING else f" Default: `{as_written(key, value)}`."
            restart = " Needs a restart." if key.needs_restart else ""
            yield from item(name, f"{key.help}{default}{restart}")
    yield from (".SS recipients", *paragraphs(_ABOUT_RECIPIENTS))
    yield from (".SS rules", *paragraphs(_ABOUT_RULES))


def main() -> None:
    folder = Path(sys.argv[1])
    usage = [
        *(
            ".SH SYNOPSIS",
            roff("`nbmilter` COMMAND [OPTIONS]"),
            ".br",
            roff("`nbmilter --version`"),
        ),
        *(".SH DESCRIPTION", *paragraphs(_ABOUT_COMMANDS)),
        *(".SH COMMANDS", *commands(nbmilter, click.Context(nbmilter, info_name="nbmilter"))),
    ]
    (folder / "nbmilter.1").write_text(
        page("nbmilter", 1, "a naive Bayes spam filter for Postfix", usage, "`nbmilter.yaml`(5)")
    )
    reference = [".SH DESCRIPTION", *paragraphs(_ABOUT_CONFIG), ".SH KEYS", *keys()]
    (folder / "nbmilter.yaml.5").write_text(
        page("nbmilter.yaml", 5, "the configuration of nbmilter", reference, "`nbmilter`(1)")
    )


if __name__ == "__main__":
    main()
