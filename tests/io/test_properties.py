"""What the readers promise for any table, and for any bytes."""

import csv
import gzip
import io
import json
import warnings
from contextlib import suppress
from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io import read_table
from pp_scope.io.cells import quantity
from pp_scope.io.dates import PLAIN, readings
from pp_scope.io.output import as_spreadsheet_text, write_frames
from tests.io.saving import shown

HEADER = ["id", "text", "label"]
# U+FEFF is left out: at the start of a line it is taken for a byte-order mark.
CELLS = st.text(
    st.sampled_from(list(",;\t|\"'\n\r =+-@\\#ab01")) | st.characters(codec="utf-8", exclude_characters="\ufeff"),
    max_size=12,
)
TABLES = st.lists(
    st.tuples(st.sampled_from(["007", "NA", "1.10", "-"]), CELLS, CELLS).map(list), min_size=1, max_size=6
)
THOROUGH = settings(max_examples=200)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def read_back(path, content):
    path.write_bytes(content)
    return shown(read_table(path)).to_numpy().tolist()


@THOROUGH
@given(
    TABLES,
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([bytes, gzip.compress]),
)
def test_delimited_text_reads_back_whatever_its_dialect(folder, rows, separator, encoding, quoting, pack):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([HEADER, *rows])
    assert read_back(folder / "table", pack(text.getvalue().encode(encoding))) == rows


@given(TABLES, st.booleans())
def test_json_reads_back(folder, rows, ascii_only):
    objects = [json.dumps(dict(zip(HEADER, row, strict=True)), ensure_ascii=ascii_only) for row in rows]
    assert read_back(folder / "table", "\n".join(objects).encode()) == rows
    assert read_back(folder / "table", f"[{','.join(objects)}]".encode()) == rows


@given(TABLES, st.sampled_from(["csv", "tsv", "csv.gz", "jsonl", "parquet"]))
def test_what_is_written_reads_back(folder, rows, suffix):
    frame = pd.DataFrame(rows, columns=HEADER)
    write_frames(path := folder / f"out.{suffix}", [frame, frame])
    escape = as_spreadsheet_text if "sv" in suffix else str
    assert shown(read_table(path)).to_numpy().tolist() == [list(map(escape, row)) for row in rows] * 2


STARTS = [
    b"",
    b"id,text\n",
    b'{"text": ',
    b"[{",
    b"1 1:1 ",
    b"\xff\xfe",
    b"\x1f\x8b",
    b"PAR1\x15",
    b"PK\x03\x04xl/",
]
PIECES = st.sampled_from([b",", b'"', b"\n", b"\r", b"\t", b":", b"}", b"1", b"\0", b"# ", b" "]) | st.binary(
    max_size=4
)


@THOROUGH
@given(st.sampled_from(STARTS), st.lists(PIECES, max_size=20), st.sampled_from(["", ".tsv", ".jsonl", ".svm"]))
def test_any_bytes_give_a_table_of_text_or_a_refusal_that_names_the_file(folder, start, pieces, suffix):
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        try:
            rows = read_back(folder / f"junk{suffix}", start + b"".join(pieces))
        except InputError as error:
            assert "junk" in str(error) and "\n" not in str(error)
        else:
            assert rows and all(isinstance(cell, str) for row in rows for cell in row)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_reads_back_with_either_decimal_mark(value):
    assert quantity(repr(value), ".") == (value, "")
    assert quantity(f"{value:,}".translate(str.maketrans(".,", ",.")), ",") == (value, "")


@given(
    st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from([("%d/%m/%Y", "dmy"), ("%m/%d/%y", "mdy"), ("%Y.%m.%d", PLAIN), ("%b %d, %Y", PLAIN)]),
)
def test_a_date_reads_back(moment, spelling):
    pattern, order = spelling
    for clock in ("%H:%M:%S", "%I:%M:%S %p"):
        assert readings(moment.strftime(f"{pattern} {clock}"))[order] == moment.replace(microsecond=0)


@THOROUGH
@given(CELLS)
def test_no_cell_is_left_as_a_formula_and_the_documented_rule_undoes_the_escape(cell):
    written = as_spreadsheet_text(cell)
    is_number = False
    with suppress(ValueError):
        is_number = float(written) is not None
    assert is_number or not written.lstrip().startswith(tuple("=+-@"))
    escaped = written.startswith("'") and as_spreadsheet_text(written) != written
    assert (written[1:] if escaped else written) == cell
