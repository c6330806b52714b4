"""A batch's inputs: a CSV, TSV or JSONL file with one row for each, as people really save it."""

import csv
import io
import json
from pathlib import Path

from harness.errors import InputError
from harness.formats.inputs import read_text

Row = dict[str, str]
MAX_FILE_BYTES = 500_000_000


def read_inputs(file: Path) -> list[Row]:
    text = read_text(file, MAX_FILE_BYTES)
    suffix = file.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        rows = _json_lines(text, file)
    elif suffix in (".csv", ".tsv"):
        rows = _table(text, file)
    else:
        raise InputError(f"{file}: the name of an inputs file must end in .csv, .tsv or .jsonl")
    if not rows:
        raise InputError(f"{file}: holds no inputs")
    return rows


def _json_lines(text: str, file: Path) -> list[Row]:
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
        for name, value in values.items():
            if isinstance(spelt[name], str):
                row[name] = spelt[name]
            elif value is not None:
                row[name] = json.dumps(value, ensure_ascii=False)
        rows.append(row)
    return rows


def _table(text: str, file: Path) -> list[Row]:
    """The first row names the parameters. Blank rows and unnamed, empty columns are left out."""
    csv.field_size_limit(MAX_FILE_BYTES)
    header_line = text.lstrip().partition("\n")[0]
    # In much of the world a spreadsheet saves CSV with semicolons. No name can hold one.
    separator = next((mark for mark in "\t;" if mark in header_line), ",")
    if file.suffix.lower() == ".tsv":
        separator = "\t"
    if header_line.startswith("sep=") and len(header_line) == 5:  # Excel's own hint
        separator, text = header_line[-1], text.replace(header_line, "", 1)

    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    names: list[str] = []
    rows = []
    try:
        for cells in reader:
            if not "".join(cells).strip():
                continue
            if names:
                rows.append(_row(names, cells, f"{file}:{reader.line_num}"))
            else:
                names = [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{file}:{reader.line_num}: a quote is out of place: {error}") from None
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"{file}: two columns are named '{name}'")
    return rows


def _row(names: list[str], cells: list[str], where: str) -> Row:
    """A blank cell gives no value, so the parameter keeps its default or is missed."""
    row = {}
    for index, cell in enumerate(cells):
        if index < len(names) and names[index]:
            row[names[index]] = cell.rstrip(" ")  # Nobody sees these spaces in a spreadsheet.
        elif cell.strip():
            raise InputError(
                f"{where}: a cell has no column; quote a cell that holds the separator"
            )
    for name in filter(None, names):
        if name not in row:
            raise InputError(f"{where}: the row ends before the column '{name}'")
    return {name: cell for name, cell in row.items() if cell.strip()}
