"""A batch's inputs: a CSV, TSV or JSONL file with one row for each, as people really save it."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice, zip_longest
from math import inf
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.formats.inputs import plain_lines, plain_spaces, read_bytes

Row = dict[str, str]
Warn = Callable[[str], None]
Line = tuple[int, list[str]]  # the number of a row's first line, and its cells
MAX_FILE_BYTES = 500_000_000
MAX_ROWS_ABOVE_HEADER = 30
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # The first that fits is taken.
_NO_WESTERN_TEXT = re.compile(rb"[\x80-\xff]{5}")  # Nearly any bytes fit cp1252.
TABLES = (".csv", ".tsv", ".tab", ".txt")
_QUOTED_BY_A_PROGRAM = re.compile(r'"(?:[^"]|"")*"')
_QUOTED_WITHOUT_NEED = re.compile(r'"[^",;]+"')


def read_inputs(file: Path, params: Collection[str], warn: Warn) -> list[Row]:
    """Read the rows, with each parameter under its own name, unless its cell is blank."""
    suffix = file.suffix.lower()
    if suffix not in (*TABLES, ".jsonl", ".ndjson"):
        raise InputError(f"{file}: save the inputs as a .csv, .tsv, .txt or .jsonl file")
    text = _text(file, warn)
    if suffix in TABLES:
        rows = _table(plain_spaces(text), file, params, warn)
    else:
        rows = _json_lines(text, file, params)
    if not rows:
        raise InputError(f"{file}: holds no inputs")
    return rows


def _text(file: Path, warn: Warn) -> str:
    from charset_normalizer import from_bytes

    data = read_bytes(file, MAX_FILE_BYTES)
    # The library's score for odd text is switched off, since it misjudges short tables.
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=inf, preemptive_behaviour=False)
    match = min(matches, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    is_western = match is not None and match.encoding == "cp1252"
    if match is None or "\0" in str(match) or (is_western and _NO_WESTERN_TEXT.search(data)):
        raise InputError(f"{file}: is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    if is_western:
        warn(f"{file} is read as Windows-1252; if its letters come out wrong, save it as UTF-8")
    return plain_lines(str(match))


def _json_lines(text: str, file: Path, params: Collection[str]) -> list[Row]:
    """A number keeps its spelling, so 1.10 stays 1.10. A null leaves the parameter's default."""
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            values, spelt = json.loads(line), json.loads(line, parse_float=str)
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict):
            raise InputError(f"{file}:{number}: expected one JSON object on each line")
        row = {}
        names = _column_names(list(values), params, f"{file}:{number}")
        for name, value, as_spelt in zip(names, values.values(), spelt.values(), strict=True):
            if isinstance(as_spelt, str):
                row[name] = as_spelt
            elif value is not None:
                row[name] = json.dumps(value, ensure_ascii=False)
        rows.append(row)
    return rows


def _table(text: str, file: Path, params: Collection[str], warn: Warn) -> list[Row]:
    """Every line that is not blank becomes a part of a row, or is named in a warning."""
    csv.field_size_limit(MAX_FILE_BYTES)
    # A table with one column is taken to have the first of these.
    separators = ",;\t|" if file.suffix.lower() == ".csv" else "\t,;|"
    if hint := re.match(r'"?sep=(.)"?$', text, re.MULTILINE):  # Excel's own
        separators, text = hint[1], text[hint.end() :]
    start, separator = _find_header(text, separators, params)
    *above, body = text.split("\n", start - 1)
    if title := " ".join(" ".join(above).replace(separator, " ").split()):
        warn(f"{file}: what stands above the header in line {start} is left out: {title:.80}")
    lines = _lines(body, start, separator, file, warn)
    if not lines:
        return []

    header = [cell.strip() for cell in lines[0][1]]
    names = _column_names(header, params, f"{file}:{start}")
    rows = []
    for number, cells in lines[1:]:
        if len(header) > 1 and [cell.strip() for cell in cells] == header:
            warn(f"{file}:{number}: the header stands here again, and is left out")
        else:
            rows.append(_row(names, cells, params, f"{file}:{number}"))
    for name, heading in zip(names, header, strict=True):
        if not heading and not any(row[name] for row in rows):
            for row in rows:
                del row[name]
    return rows


def _find_header(text: str, separators: str, params: Collection[str]) -> tuple[int, str]:
    """The line and the separator with which the most parameters are named, or the first line."""
    wanted = set(map(_key, params))
    scores = {}
    for separator in separators:
        for number, cells in islice(_read(text, 1, separator), MAX_ROWS_ABOVE_HEADER):
            named = len(wanted.intersection(map(_key, cells)))
            width = max(index for index, cell in enumerate(cells, 1) if cell.strip())
            # A title that happens to be a parameter's name is narrower than the header.
            scores[number, separator] = (named, width if named else 0, -number, width)
    return max(scores, key=scores.__getitem__, default=(1, separators[0]))


def _lines(text: str, start: int, separator: str, file: Path, warn: Warn) -> list[Line]:
    plain = list(_read(text, start, separator, quoting=csv.QUOTE_NONE))
    if separator == "\t" and plain and _has_quotes_as_text(plain):
        return plain
    lines: list[Line] = []
    try:
        lines.extend(_read(text, start, separator, strict=True))
    except csv.Error as error:
        if separator == "\t":
            return plain
        after = f" after line {lines[-1][0]}" if lines else ""
        raise InputError(f"{file}: a quote is out of place in the row{after}: {error}") from None

    # Two stray quotes make one row of all the lines between them.
    widths = {number: len(cells) for number, cells in plain}
    for number, cells in lines:
        last = number + "".join(cells).count("\n")
        if last > number and widths.get(number) == widths.get(last) == len(cells):
            warn(f"{file}: lines {number} to {last} are read as one row, as a quote spans them")
            break
    return lines


def _has_quotes_as_text(lines: list[Line]) -> bool:
    """Some programs quote the cells of a TSV as in a CSV, and others write each as it is."""
    header = lines[0][1]
    if any(cell.startswith('"') for cell in header):
        return False
    with_quotes = [cell for _, cells in lines for cell in cells if '"' in cell]
    if all(map(_QUOTED_BY_A_PROGRAM.fullmatch, with_quotes)):
        return any(map(_QUOTED_WITHOUT_NEED.fullmatch, with_quotes))
    # A quoted cell of several lines would leave one of those lines short.
    return len(header) > 1 and all(len(cells) == len(header) for _, cells in lines)


def _read(text: str, start: int, separator: str, **dialect: Any) -> Iterator[Line]:
    """The rows that are not blank. The text begins at the line `start` of its file."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    number = start
    for cells in reader:
        if "".join(cells).strip():
            yield number, cells
        number = start + reader.line_num


def _column_names(headings: list[str], params: Collection[str], where: str) -> list[str]:
    """The column `Ticket text` gives the parameter `ticket_text`. Any other keeps its name."""
    names: list[str] = []
    for number, heading in enumerate(headings, 1):
        alike = [name for name in params if _key(name) == _key(heading)]
        name = alike[0] if len(alike) == 1 and alike[0] not in headings else heading
        if name in names and name in params:
            raise InputError(f"{where}: two columns are named '{name}'")
        if name in names or not name:
            name = f"{name} (column {number})".strip()
        names.append(name)
    return names


def _key(name: str) -> str:
    return "_".join(re.split(r"[\s_-]+", name.strip().casefold()))


def _row(names: list[str], cells: list[str], params: Collection[str], where: str) -> Row:
    if "".join(cells[len(names) :]).strip():
        raise InputError(f"{where}: a cell has no column; quote a cell that holds the separator")
    row = {}
    for name, cell in zip_longest(names, cells[: len(names)]):
        if cell is None and name in params:
            raise InputError(f"{where}: the row ends before the column '{name}'")
        if cell and cell.strip():
            row[name] = cell.rstrip(" ")  # Nobody sees these spaces in a spreadsheet.
        elif name not in params:
            row[name] = ""
    return row
