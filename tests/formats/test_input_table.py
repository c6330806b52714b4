"""Tables as spreadsheets and people save them."""

import csv
import io
import random

import pytest

from harness.errors import InputError
from harness.formats.input_table import read_inputs

CLEAN = 'word,note\ncafé,"x, y"\nb,2.50 €\n'
ROWS = [{"word": "café", "note": "x, y"}, {"word": "b", "note": "2.50 €"}]
TABS = "word\tnote\r\ncafé\tx, y\r\nb\t2.50 €\r\n"


@pytest.fixture
def read(tmp_path):
    def read(name, content, params=("word", "note")):
        file, warnings = tmp_path / name, []
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_inputs(file, params, warnings.append), "\n".join(warnings)

    return read


@pytest.mark.parametrize(
    "name, content, warning",
    [
        (
            "in.csv",
            b'\xef\xbb\xbfword,note\r\ncaf\xc3\xa9,"x, y"\r\n\r\n,\r\nb,2.50 \xe2\x82\xac',
            "",
        ),
        ("in.csv", CLEAN.encode("cp1252"), "is read as Windows-1252"),
        ("in.csv", CLEAN.encode("utf-16"), ""),
        ("in.csv", CLEAN.replace("\n", "\r"), ""),
        ("in.txt", TABS.encode("utf-16"), ""),
        ("in.tsv", TABS, ""),
        ("in.tsv", CLEAN.replace(" ", "\xa0"), ""),
        ("in.tsv", TABS.replace("x, y", '"x, y"'), ""),
        ("in.tsv", '"word"\t"note"\n"café"\t"x, y"\n"b"\t"2.50 €"', ""),
        ("in.CSV", "word;note;\ncafé;x, y;\nb;2.50 €;\n", ""),
        ("in.csv", "sep=|\nword | note\ncafé|x, y\nb|2.50 €\n", ""),
        ("in.csv", ',Word, NOTE\n,café , "x, y"\n,b\xa0,2.50 € \n', ""),
        ("in.csv", f"My words; 2026,\n,\n{CLEAN}", "in line 3 is left out: My words; 2026"),
        ("in.csv", f"Word\n{CLEAN}", "left out: Word"),
        (
            "in.csv",
            CLEAN.replace("\nb", "\nword,note\nb"),
            "in.csv:3: the header stands here again",
        ),
        ("in.jsonl", '{"Word": "café", "note": "x, y"}\r\n\r\n{"word": "b", "note": "2.50 €"}', ""),
    ],
)
def test_a_table_gives_the_same_rows_however_it_was_saved(read, name, content, warning):
    rows, warned = read(name, content)
    assert rows == ROWS and warning in warned and bool(warned) == bool(warning)


def test_a_number_in_jsonl_keeps_its_spelling(read):
    assert read("in.jsonl", '{"word": 2.50, "note": null}')[0] == [{"word": "2.50"}]


@pytest.mark.parametrize(
    "notes",
    [
        ['"Never again," she said.', "b"],
        ['"It opens here', "and goes on", 'and closes here"'],
        ['"Hello"', '5" nails'],
        ['"Hello"', "b"],
    ],
)
def test_a_plain_tsv_keeps_its_quotes_and_its_rows(read, notes):
    rows, warned = read("in.tsv", "word\tnote\n" + "\n".join(f"a\t{note}" for note in notes))
    assert [row["note"] for row in rows] == notes and not warned


def test_rows_that_two_stray_quotes_join_are_named(read):
    rows, warned = read("in.csv", 'word,note\na,"x\nb,y\nc,z"\nd,w')
    assert len(rows) == 2 and "lines 2 to 4 are read as one row" in warned


@pytest.mark.parametrize(
    "name, content, said",
    [
        ("in.csv", "word\na,b", "in.csv:2: a cell has no column"),
        ("in.csv", "Title\n\nword,note\na", "in.csv:4: the row ends before the column 'note'"),
        ("in.csv", 'word\n"a\nb', "a quote is out of place in the row after line 1"),
        ("in.csv", "word,word\na,b", "two columns"),
        ("in.csv", "word\n", "no inputs"),
        ("in.csv", "", "no inputs"),
        ("in.csv", bytes(range(256)), "save it as UTF-8"),
        ("in.jsonl", '[{"word": "a"}]', "in.jsonl:1: expected one JSON object"),
        ("in.csv", "word\nПривет".encode("cp1251"), "save it as UTF-8"),
        ("in.csv", "word\n東京はどこ".encode("shift_jis"), "save it as UTF-8"),
        ("in.xlsx", "", "save the inputs as a .csv"),
    ],
)
def test_what_cannot_be_read_is_named(read, name, content, said):
    with pytest.raises(InputError, match=said):
        read(name, content)


WESTERN = [
    "Zürich",
    "¿Qué?",
    "Œuvre – “ça”",
    "½ × 3°",
    "a, b; c",
    'say "hi"',
    "two\nlines",
    "£5",
    "x",
]
OTHERS = ["東京はどこ？", "Привет", "🙂🎉", "∑ x² ≤ ∞", "مرحبا"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_what_a_spreadsheet_writes_is_read_back(read, encoding):
    chance = random.Random(encoding)
    cells = WESTERN if encoding == "cp1252" else WESTERN + OTHERS
    for _ in range(100):
        rows = [chance.choices(cells, k=2) for _ in range(chance.randint(1, 4))]
        text = io.StringIO()
        csv.writer(text, delimiter=chance.choice(",;\t")).writerows([["word", "note"], *rows])
        found, _ = read("in.csv", text.getvalue().encode(encoding))
        assert [list(row.values()) for row in found] == rows
