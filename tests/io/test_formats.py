"""Every way of saving one table reads as that table."""

import bz2
import csv
import errno
import gzip
import io
import json
import lzma
import sys
import tempfile
from datetime import date

import openpyxl
import pandas as pd
import pytest

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io import read_table, reading, source
from pp_scope.io.reading import read_chunks
from tests.io.saving import arrow, npz, shown, workbook

HEADER = ["id", "text", "label"]
ROWS = [
    ["007", "Café, s'il vous plaît", "NA"],
    ["1.10", 'She said "no"; twice', "None"],
    ["a9", "two\nlines", "null"],
    ["", "", "NA"],
]


def delimited(separator=",", end="\n", rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **dialect).writerows(rows)
    return text.getvalue()


def cells(table):
    return [list(row) for row in zip(*map(table.text, HEADER), strict=True)]


CLEAN = delimited()
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in OBJECTS)
SAME = {
    "clean.csv": CLEAN,
    "tabs.tsv": delimited("\t"),
    "tabs.csv": delimited("\t"),
    "semicolons.csv": delimited(";"),
    "pipes.txt": delimited("|"),
    "crlf.csv": delimited(end="\r\n"),
    "all-quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "no-final-newline.csv": CLEAN.rstrip(),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-unmarked.csv": CLEAN.encode("utf-16-be"),
    "header-case.csv": delimited(rows=[[" ID", "Text ", "LABEL"], *ROWS]),
    "empty-rows.csv": delimited(rows=[[], HEADER, ["", "", ""], *ROWS[:2], [], *ROWS[2:], []]),
    "trailing-separator.csv": delimited(rows=[[*row, ""] for row in (HEADER, *ROWS)]),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed-unnamed.csv": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "packed.jsonl.xz": lzma.compress(JSON_LINES.encode()),
    "lines.jsonl": JSON_LINES,
    "lines-unnamed": JSON_LINES,
    "array.json": json.dumps(OBJECTS, indent=1),
    "table.parquet": pd.DataFrame(OBJECTS).to_parquet(),
    "table.feather": arrow(pd.DataFrame(OBJECTS)),
    "arrays.npz": npz(**dict(zip(HEADER, zip(*ROWS, strict=True), strict=True))),
    "BOOK.XLSX": workbook(data=[HEADER, *ROWS]),
}
WARNED = {
    "declared.csv": ("sep=;\n" + delimited(";"), "row 2 was taken as the header"),
    "western.csv": (CLEAN.encode("cp1252"), "Windows-1252"),
    "title.csv": ("Export of 3 March\n\n" + CLEAN, "row 3 was taken as the header"),
    "title.xlsx": (workbook(data=[["Export"], [], HEADER, *ROWS]), "row 3 was taken as the header"),
    "joined.csv": (delimited(rows=[HEADER, *ROWS[:2], HEADER, *ROWS[2:]]), "repeat the header"),
    "notes.xlsx": (workbook(notes=[["see data"]], data=[HEADER, *ROWS]), "only its largest sheet"),
}
REFUSED = {
    "empty.csv": (b"", "is empty"),
    "header.csv": ("id,text\n", "no rows of data"),
    "ragged.csv": ("id,text\n1,a\n2,b\n3,c,d\n4,e\n", "row 4: 3 cells, but the header has 2"),
    "open-quote.csv": ('id,text\n1,"a\nb"\n2,"cut short\n', r"row 3 \(line 4\).*`no_quotes=True`"),
    "cyrillic.csv": ("id,text\n1,Привет как дела\n".encode("cp1251"), "line 2.*`encoding`"),
    "mixed.csv": ("id,text\n1,éé\n".encode() + b"2,\xe9\n", "line 3: not valid text in utf-8"),
    "cut-wide.csv": ("id,text\n1,a\n".encode("utf-16")[:-1], "line 2: not valid text"),
    "broken.jsonl": ('{"text": "a"}\n{"text": }\n', "line 2, character 10"),
    "scalars.jsonl": ('{"text": "a"}\n5\n', "row 2: expected an object"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-12], "damaged or cut short"),
    "cut.parquet": (SAME["table.parquet"][:-20], "not a readable parquet"),
    "cut.xlsx": (SAME["BOOK.XLSX"][:900], "not a readable xlsx"),
    "old.xls": (b"\xd0\xcf\x11\xe0" + bytes(600), "save it as xlsx"),
    "two.xlsx": (workbook(a=[HEADER, *ROWS], b=[HEADER, *ROWS]), "`sheet`"),
    "cut.npz": (SAME["arrays.npz"][:-40], "not a readable npz"),
    "cut.arrow": (SAME["table.feather"][:-40], "not a readable arrow"),
    "pickled.npz": (npz(X=[[1, 2]], y=[None]), r"'y' is pickled.*y.astype\(str\)"),
    "uneven.npz": (npz(X=[[1, 2]], y=[1, 0]), r"1 rows, but 'y' has the shape \(2,\)"),
    "twice.svm": ("1 1:2 1:3\n", "row 1: '1:3' .*its index is a repeat"),
    "pairs.svm": ("1 1:2\n0 3:x\n", "row 2: '3:x' is not index:number"),
}


@pytest.mark.parametrize("name", SAME)
def test_reads_as_the_clean_file(read, name):
    assert cells(read(name, SAME[name])) == ROWS


@pytest.mark.parametrize("name", WARNED)
def test_a_guess_reads_as_the_clean_file_and_is_reported(read, name):
    content, message = WARNED[name]
    with pytest.warns(ScopeWarning, match=message):
        assert cells(read(name, content)) == ROWS


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_is_one_line_that_names_file_and_cause(read, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message) as caught:
        read(name, content)
    assert name in str(caught.value) and "\n" not in str(caught.value)


def test_flags_settle_what_detection_cannot(read):
    assert read("a.csv", REFUSED["cyrillic.csv"][0], encoding="cp1251").text("text") == ["Привет как дела"]
    assert read("b.csv", 'id,text\n1,"a\n2,b\n', no_quotes=True).text("text") == ['"a', "b"]
    assert read("c.csv", "id:text\n1:a\n", separator=":").text("text") == ["a"]
    assert read("d.csv", "a,b\nid,text\n1,x\n", header_row=2).text("text") == ["x"]
    assert read("e.xlsx", workbook(a=[["text"], ["x"]], b=[["text"], ["y"]]), sheet="B").text("text") == ["y"]
    assert read("f.csv", JSON_LINES, format="jsonl").columns == HEADER


@pytest.mark.parametrize(
    "name", ["clean.csv", "packed.csv.gz", "lines.jsonl", "table.parquet", "table.feather", "arrays.npz", "BOOK.XLSX"]
)
def test_standard_input_takes_any_format(monkeypatch, name):
    content = SAME[name].encode() if isinstance(SAME[name], str) else SAME[name]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert cells(read_table("-")) == ROWS


@pytest.mark.parametrize("header", ["text", "message"])
def test_commas_in_a_file_of_one_column_are_text(read, header):
    assert read("a.csv", f"{header}\nwell, yes\nno\na, b, c\n").text(header) == ["well, yes", "no", "a, b, c"]


def test_quotes_in_unquoted_tsv_are_text(read):
    table = read("a.tsv", 'id\ttext\n1\t"Jaws" was good\n2\t"so he said\n3\tfine\n')
    assert table.text("text") == ['"Jaws" was good', '"so he said', "fine"]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize(
    "footer",
    [
        [["Total", "", 300]],
        [["", "Grand total:", "$1,200"]],
        [[], ["Tickets by queue"], ["Ann's copy"]],
        [["Total", "", 300], [], ["Generated 1 March", "10:00", "by Ann"], ["Page 1 of 1"]],
        [["(4 rows)"]],
    ],
)
def test_totals_and_footers_are_skipped_unless_the_user_counts_them(read, name, footer):
    rows = [HEADER, *ROWS[:3], *footer]
    content = workbook(data=rows) if name == "a.xlsx" else delimited(rows=[(row + [""] * 3)[:3] for row in rows])
    with pytest.warns(ScopeWarning, match="totals or a footer.*`footer_rows`"):
        assert cells(read(name, content)) == ROWS[:3]
    assert cells(read(name, content, footer_rows=sum(map(bool, footer)))) == ROWS[:3]
    assert len(read(name, content, footer_rows=0)) == 3 + sum(map(bool, footer))


@pytest.mark.parametrize("last", ["Total waste of money,0", "Total,bad", "no label yet,", "Report is wrong,1"])
def test_a_last_row_of_data_is_no_footer(read, last):
    assert len(read("a.csv", f"text,label\nfine,1\ngood,1\n{last}\n")) == 3


def test_total_may_be_a_class(read):
    assert len(read("a.csv", "size,label\n1,total\n2,partial\n3,total\n")) == 3


@pytest.mark.parametrize("before", [0, 3000])
def test_quotes_behind_backslashes(read, before):
    texts = ["fine"] * before + ['it says "no", twice', 'a 15"', "C:\\"]
    content = "text,label\n" + "".join(f"{json.dumps(text)},\\N\n" for text in texts)
    if before:
        with pytest.raises(InputError, match="`backslash_quotes=True`"):
            read("a.csv", content)
    table = read("a.csv", content, backslash_quotes=bool(before))
    assert table.text("text") == texts and set(table.text("label")) == {"\\N"}


def test_a_bare_quote_inside_a_quoted_cell_is_refused(read):
    with pytest.raises(InputError, match=r"row 3.*double the quotes inside a cell"):
        read("a.csv", 'id,text\n1,"well, yes"\n2,"a "big" one"\n')


def test_a_full_temporary_folder_is_named(read, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(source, "TemporaryDirectory", full)
    with pytest.raises(OSError, match=f"No space left.*{tempfile.gettempdir()}.*TMPDIR"):
        read("a.csv.gz", gzip.compress(CLEAN.encode()))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_row_of_units_is_skipped_and_reported(read, name):
    rows = [["id", "text", "height", "mass"], ["", "", "cm", "kg"], [1, "a", 170, 61.5], [2, "b", 182, "NA"]]
    with pytest.warns(ScopeWarning, match="hold units.*below row 1"):
        assert len(read(name, workbook(data=rows) if name == "a.xlsx" else delimited(rows=rows))) == 2


@pytest.mark.parametrize("first", ["a,NA,", "a,unknown,60", "a,$5,"])
def test_a_first_row_with_gaps_or_odd_numbers_is_not_taken_for_units(read, first):
    assert len(read("a.csv", f"text,height,mass\n{first}\nb,170,61\nc,182,80\n")) == 3


@pytest.mark.parametrize(("south", "north"), [(0, 4), (1, 3), (1, 30)])
def test_a_first_row_with_an_odd_id_is_not_taken_for_units(read, south, north):
    rows = ["south,=2,<b>", *["south,1,<b>"] * south, *(f"north,{row},a" for row in range(north))]
    assert read("a.csv", "\n".join(["site,id,label", *rows])).text("id") == [row.split(",")[1] for row in rows]


def test_units_are_skipped_where_a_logger_starts_again_after_a_few_rows(read):
    with pytest.warns(ScopeWarning, match="repeat the header"), pytest.warns(match="hold units"):
        table = read("a.csv", ("t,v\ndegC,mV\n" + "20.5,1.5\n" * 6) * 2)
    assert table.numbers("v").tolist() == [1.5] * 12


def test_typed_cells_read_as_they_are_shown(read):
    assert shown(read("a.jsonl", '{"id": 1.10, "n": 12345678901234567890, "m": {"x": null}}')).to_dict("list") == {
        "id": ["1.10"],
        "n": ["12345678901234567890"],
        "m.x": [""],
    }
    assert read("a.parquet", pd.DataFrame({"id": [7, None]}).to_parquet()).text("id") == ["7", ""]
    book = openpyxl.load_workbook(io.BytesIO(workbook(data=[["id", "day"], [7, date(2024, 2, 1)]])))
    book.active["A2"].number_format = "000"
    book.save(saved := io.BytesIO())
    assert shown(read("a.xlsx", saved.getvalue())).iloc[0].tolist() == ["007", "2024-02-01"]


def test_svmlight_gives_labels_groups_and_a_sparse_matrix(read):
    table = read("data", "# made by hand\n+1 qid:a 3:2 1:0.5 # note\n-1 qid:b 0:1e-1\n+1 qid:b\n")
    assert (table.text("label"), table.text("qid")) == (["+1", "-1", "+1"], ["a", "b", "b"])
    assert table.matrix().toarray().tolist() == [[0, 0.5, 0, 2], [0.1, 0, 0, 0], [0, 0, 0, 0]]
    with pytest.raises(InputError, match=r"row 2.*needs a width of 4, but the width is 3"):
        table.matrix(3)


def test_a_folder_gives_a_row_for_each_file(tmp_path):
    files = {
        "pages/ham/cornell/a.txt": b"plain <b> text",
        "pages/ham/.hidden": b"litter",
        "pages/ham/texas/logo.png": b"\x89PNG\r\n",
        "elsewhere/texas/b.html": b'<html><meta charset="koi8-r"><script>x()</script><p>\xc4<b>\xc1</b><p>no',
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "pages/spam").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "pages")
    with pytest.warns(ScopeWarning, match="1 file.*not text.*logo.png"):
        table = read_table(tmp_path / "pages")
    assert cells(table) == [
        ["ham/cornell/a.txt", "plain <b> text", "ham"],
        ["spam/texas/b.html", "да no", "spam"],
    ]
    assert table.text("folder2") == ["cornell", "texas"]


@pytest.mark.parametrize("start", [b"Content-Transfer-Encoding: base64\n", b"\xef\xbb\xbf"])
def test_a_file_that_misstates_its_encoding_does_not_stop_a_folder(tmp_path, start):
    (tmp_path / "a.txt").write_bytes(start + b"caf\xe9")
    with pytest.warns(ScopeWarning, match="1 file.*Western European"):
        assert read_table(tmp_path).text("text")[0].endswith("café")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"trian.csv: no such file"):
        read_table(tmp_path / "trian.csv")


def test_a_long_cell_is_read_and_the_global_csv_limit_is_untouched(read):
    limit, text = csv.field_size_limit(), "word, " * 200_000
    assert read("a.csv", delimited(rows=[["id", "text"], ["1", text]])).text("text") == [text]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,text\n1,a\n2," + "x" * 200),
        ("b.csv", 'id,text\n1,a\n2,"' + "x\n" * 100 + '"'),
        ("c.json", json.dumps([{"text": "x" * 200}])),
        ("d.parquet", pd.DataFrame({"text": ["x" * 200]}).to_parquet()),
    ],
    ids=["line", "quoted", "json", "parquet"],
)
def test_a_cell_over_the_limit_is_refused(read, monkeypatch, name, content):
    monkeypatch.setattr(source, "MAX_CELL_CHARACTERS", 100)
    with pytest.raises(InputError, match="over the limit of 100 characters"):
        read(name, content)


def test_a_json_array_on_one_line_may_be_longer_than_a_cell(read, monkeypatch):
    monkeypatch.setattr(source, "MAX_CELL_CHARACTERS", 100)
    assert cells(read("a.json", json.dumps(OBJECTS * 5))) == ROWS * 5


def test_a_file_that_expands_too_far_is_refused(read, monkeypatch):
    monkeypatch.setattr(source, "FREE_EXPANSION_BYTES", 2**20)
    with pytest.raises(InputError, match="expands to more than 1 MiB"):
        read("a.csv.gz", gzip.compress(b"text\n" + b"a\n" * 2**20))


def test_chunks_keep_row_numbers_and_what_earlier_chunks_showed(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_ROWS", 2)
    (tmp_path / "a.tsv").write_text("day\tamount\n13/01/2024\t1,5\n14/01/2024\t2\n\n01/02/2024\t1.234\n")
    chunks = list(read_chunks(tmp_path / "a.tsv"))
    assert [list(shown(chunk).index) for chunk in chunks] == [[2, 3], [5]]
    assert [chunk.numbers("amount").tolist() for chunk in chunks] == [[1.5, 2], [1234]]
    assert [str(chunk.dates("day")[-1])[:10] for chunk in chunks] == ["2024-01-14", "2024-02-01"]


def test_a_later_chunk_cannot_change_the_decimal_mark_that_an_earlier_one_was_read_with(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_ROWS", 1)
    (tmp_path / "a.tsv").write_text("id\tamount\na\t1.234\nb\t1,5\n")
    with pytest.raises(InputError, match=r"row 3.*'1,5'.*`decimal`"):
        [chunk.numbers("amount") for chunk in read_chunks(tmp_path / "a.tsv")]
