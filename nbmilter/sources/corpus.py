"""Read a CORPUS: a TREC index of message files, or a table of labels and texts.

Every line is checked before the first message is given out, and a bad one is named.

A table is read as people save it. Cells are split by tabs, commas or semicolons. A title, a header
row, empty rows and further columns are allowed, and the columns may come in any order. No other row
is ever skipped: it is a `BadLine`.
"""

import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nbmilter.errors import UserError
from nbmilter.sources.files import Unreadable, read_one, why_not_mail
from nbmilter.sources.selection import Taken

_INDEX_LINE = re.compile(r"(spam|ham)\s+(.+)", re.IGNORECASE)
_LINES_TO_TELL_THE_FORMAT = 20
_BYTES_TO_TELL_BINARY = 1024

_SEPARATORS = "\t,;"

_IS_SPAM = dict.fromkeys(("spam", "junk", "1", "1.0", "true", "yes"), True) | dict.fromkeys(
    ("ham", "not spam", "nonspam", "non-spam", "0", "0.0", "-1", "false", "no"), False
)
_LABEL_HEADINGS = ("label", "labels", "class", "category", "target", "is_spam", "type", "v1")
_TEXT_HEADINGS = ("text", "message", "body", "content", "sms", "msg", "email", "v2")
_SAMPLE_ROWS = 200
_LARGEST_CELL = 2**31 - 1


def read_corpus(path: Path) -> Iterator[Taken]:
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
                yield Taken(f"{path}:{row.line}", f"\n{row.text}\n".encode(), row.is_spam)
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
    return bool(entries) and not any(mark in line for line in lines for mark in _SEPARATORS)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises on a name that is too long.


def _read_index(path: Path, lines: list[tuple[int, str]]) -> Iterator[Taken]:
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
            yield Taken(str(file), _read_message(file), is_spam)
        except Unreadable as error:
            raise BadLine(number, str(error)) from error


def _read_message(file: Path) -> bytes:
    """Some corpora hold texts without a header, but none holds pictures."""
    raw = read_one(str(file.absolute())).raw
    if b"\0" in raw[:_BYTES_TO_TELL_BINARY] and (reason := why_not_mail(raw)):
        raise Unreadable(str(file), reason)
    return raw


class BadLine(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class Row(NamedTuple):
    line: int
    is_spam: bool
    text: str


class _TableRow(NamedTuple):
    line: int
    cells: list[str]

    def word(self, column: int) -> str:
        return _word(self.cells[column]) if column < len(self.cells) else ""

    @property
    def width(self) -> int:
        """The number of cells, less the empty ones that a spreadsheet pads a row with."""
        return max((n for n, cell in enumerate(self.cells, start=1) if cell.strip()), default=0)


def read_table(text: str) -> list[Row]:
    """`text` has LF line ends."""
    separator = _find_separator(text)
    records = [record for record in _split(text, separator) if record.width]
    if not records:
        raise BadLine(1, "the table has no rows")
    label_column = _find_label_column(records[:_SAMPLE_ROWS])
    header, records = _split_header(records, label_column)
    width = header.width if header else max(2, min(record.width for record in records))
    text_column = _find_text_column(header, records[:_SAMPLE_ROWS], label_column, width)
    # In the last column, a separator that was typed without quotes is part of the text.
    text_end = None if text_column >= width - 1 else text_column + 1

    rows = []
    for record in records:
        label = record.word(label_column)
        if len(record.cells) <= max(label_column, text_column):
            raise BadLine(record.line, f"expected a label and a text, split by {separator!r}")
        if label not in _IS_SPAM:
            raise BadLine(record.line, f"{label[:40]!r} is not a label; write spam or ham, 1 or 0")
        body = separator.join(record.cells[text_column : text_end or record.width])
        rows.append(Row(record.line, _IS_SPAM[label], body.strip()))
    return rows


def _word(cell: str) -> str:
    return cell.strip().strip("\"'").lower()


def _find_separator(text: str) -> str:
    """The one that sets a label apart on the most lines."""
    lines = text.split("\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS]

    def labelled_lines(separator: str) -> int:
        rows = [line.split(separator) for line in lines if separator in line]
        return sum(any(_word(cell) in _IS_SPAM for cell in cells) for cells in rows)

    return max(_SEPARATORS, key=labelled_lines)


def _split(text: str, separator: str) -> list[_TableRow]:
    try:
        return _split_quoted(text, separator)
    except BadLine:
        if separator != "\t":
            raise
    # Tab-separated files often mean their quotes literally.
    return [_TableRow(n, line.split("\t")) for n, line in enumerate(text.split("\n"), start=1)]


def _split_quoted(text: str, separator: str) -> list[_TableRow]:
    csv.field_size_limit(_LARGEST_CELL)
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
    # Two stray quotes can pair up, and make one valid cell of the rows between them.
    swallowed_rows = re.compile(rf".*(?:\n+(?:(?:spam|ham){separator}|[01]\t).*)+", re.IGNORECASE)
    problem = 'a quote is not closed; put the text in quotes and write each " inside it as ""'
    records, line = [], 1
    try:
        for cells in reader:
            if any(swallowed_rows.fullmatch(cell) for cell in cells):
                raise BadLine(line, problem)
            records.append(_TableRow(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadLine(line, problem) from error
    return records


def _find_label_column(records: list[_TableRow]) -> int:
    def likeness(column: int) -> tuple[int, bool]:
        words = [record.word(column) for record in records]
        return sum(word in _IS_SPAM for word in words), "spam" in words or "ham" in words

    return max(range(max(len(record.cells) for record in records[:20])), key=likeness)


def _split_header(
    records: list[_TableRow], label_column: int
) -> tuple[_TableRow | None, list[_TableRow]]:
    """The header row, if there is one, and the rows below it and any title."""
    labels = [record.word(label_column) for record in records]
    first = next((n for n, label in enumerate(labels) if label in _IS_SPAM), None)
    if first is None:
        raise BadLine(records[0].line, "no row has a label; write spam or ham, then the text")
    # A column of ones and zeros may itself be headed "spam".
    if labels[first] == "spam" and {"0", "1"} & set(labels[first + 1 : first + 2]):
        first += _names_columns(records[first])
    for position in reversed(range(first)):
        if _names_columns(records[position]):
            return records[position], records[position + 1 :]
    for record in records[:first]:
        if record.width > 1 or record.word(0).startswith(("spam ", "ham ")):
            raise BadLine(
                record.line,
                f"{record.word(label_column)[:40]!r} is not a label; write spam or ham, "
                "or in a header row name the columns label and text",
            )
    return None, records[first:]


def _names_columns(record: _TableRow) -> bool:
    headings = _LABEL_HEADINGS + _TEXT_HEADINGS
    return record.width > 1 and any(_word(cell) in headings for cell in record.cells)


def _find_text_column(
    header: _TableRow | None, records: list[_TableRow], label_column: int, width: int
) -> int:
    columns = [column for column in range(width) if column != label_column]
    named = [column for column in columns if header and header.word(column) in _TEXT_HEADINGS]
    return max(named or columns, key=lambda c: sum(len(record.word(c)) for record in records))
