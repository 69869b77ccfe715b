"""Read a CORPUS: a TREC index of message files, or a table of labels and texts.

Every line is checked before the first message is given out, and a bad one is named.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nbmilter.errors import UserError
from nbmilter.sources.files import Unreadable, read_one, why_not_mail
from nbmilter.sources.table import SEPARATORS, BadLine, read_table

_INDEX_LINE = re.compile(r"(spam|ham)\s+(.+)", re.IGNORECASE)
_LINES_TO_TELL_THE_FORMAT = 20
_BYTES_TO_TELL_BINARY = 1024


class LabelledMessage(NamedTuple):
    source: str
    raw: bytes
    is_spam: bool


def read_corpus(path: Path) -> Iterator[LabelledMessage]:
    """The messages in the order of the file. A table's row becomes a message with no headers."""
    try:
        text = _read_text(path)
        lines = [
            (number, line.strip())
            for number, line in enumerate(text.split("\n"), start=1)
            if line.strip() and not line.startswith("#")
        ]
        if not lines:
            raise UserError(f"{path} is empty")
        if _is_index(path, [line for _, line in lines[:_LINES_TO_TELL_THE_FORMAT]]):
            yield from _read_index(path, lines)
        else:
            for row in read_table(text):
                yield LabelledMessage(f"{path}:{row.line}", f"\n{row.text}\n".encode(), row.is_spam)
    except BadLine as error:
        raise UserError(f"{path}, line {error.line}: {error}") from error
    except IsADirectoryError as error:
        raise UserError(
            f"{path} is a folder; give a TREC index or a table, or use --spam and --ham"
        ) from error
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from error


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadLine(line, "this is not UTF-8 text; save the file as UTF-8") from error


def _is_index(path: Path, lines: list[str]) -> bool:
    """`ham<TAB>hello` could be either format, so what decides is whether a file is named."""
    entries = [entry for line in lines if (entry := _INDEX_LINE.fullmatch(line))]
    if any(_is_file(path.parent / entry[2]) for entry in entries):
        return True
    if len(entries) == len(lines) and all(re.fullmatch(r"\S+/\S+", e[2]) for e in entries):
        return True
    return bool(entries) and not any(mark in line for line in lines for mark in SEPARATORS)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises on a name that is too long.


def _read_index(path: Path, lines: list[tuple[int, str]]) -> Iterator[LabelledMessage]:
    files = []
    for number, line in lines:
        entry = _INDEX_LINE.fullmatch(line)
        if not entry:
            raise BadLine(number, f"expected `spam PATH` or `ham PATH`, not {line[:60]!r}")
        file = path.parent / entry[2]
        if not _is_file(file):
            raise BadLine(number, f"there is no file {str(file)!r}; paths start at the index")
        files.append((number, file, entry[1].lower() == "spam"))
    for number, file, is_spam in files:
        try:
            yield LabelledMessage(str(file), _read_message(file), is_spam)
        except Unreadable as error:
            raise BadLine(number, str(error)) from error


def _read_message(file: Path) -> bytes:
    """Some corpora hold texts without a header, but none holds pictures."""
    raw = read_one(str(file.absolute())).raw
    if b"\0" in raw[:_BYTES_TO_TELL_BINARY] and (reason := why_not_mail(raw)):
        raise Unreadable(str(file), reason)
    return raw
