"""JSON, Parquet, workbooks and mail: what their cells and layouts become."""

import json
import mailbox
from decimal import Decimal
from email.message import EmailMessage

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pp_scope.errors import InputError
from pp_scope.io import read_table, source
from tests.io.saving import workbook

FRAME = pd.DataFrame({"text": ["it hums", "no power", "thanks"], "site": ["007", "a/b", "007"]})


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["list", "noted", "wrapped", "columns", "index", "split", "table", "records"])
def test_every_layout_of_a_table_in_json_gives_its_rows(read, orient, indent):
    own = {"list": FRAME.to_dict("list"), "wrapped": {"count": 3, "items": FRAME.to_dict("records")}}
    own["noted"] = own["list"] | {"version": 1}
    table = read("a.json", json.dumps(own.get(orient) or json.loads(FRAME.to_json(orient=orient)), indent=indent))
    assert {name: table.text(name) for name in FRAME} == FRAME.to_dict("list")


def test_one_json_object_is_a_row_unless_it_holds_columns(read):
    assert read("a.jsonl", '{"text": "a", "replies": [{"by": "b"}]}').text("text") == ["a"]
    with pytest.raises(InputError, match="object of columns, which do not line up"):
        read("a.json", '{"text": ["a", "b"], "site": ["x"]}')


def test_parquet_cells_read_as_a_person_would_type_them(read):
    frame = pd.DataFrame(
        {
            "month": pd.PeriodIndex(["2024-01", None], freq="M"),
            "price": [Decimal("100.0000000000"), Decimal("0.0000000500")],
            "share": np.array([0.1, np.nan], np.float32),
            "kind": pd.Categorical([7.0, None]),
        }
    )
    expected = [["2024-01", "100", "0.1", "7"], ["", "0.00000005", "", ""]]
    assert read("a.parquet", frame.to_parquet()).cells.to_numpy().tolist() == expected


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv"])
def test_vectors_read_back_from_any_format(read, name):
    vectors = np.array([[0.5, -2], [0.125, 3]], np.float32)
    frame = pd.DataFrame({"text": [*"abc"], "v": [*vectors, None]})
    content = {"a.parquet": frame.to_parquet(), "a.csv": frame.to_csv()}.get(name)
    table = read(name, content or frame.to_json(orient="records", lines=True), decimal=",")
    np.testing.assert_array_equal(table.vectors("v"), [*vectors, [np.nan] * 2])


def test_the_limit_on_size_holds_for_cells_that_are_stored_once(read, monkeypatch, tmp_path):
    monkeypatch.setattr(source, "FREE_EXPANSION_BYTES", 2**20)
    pq.write_table(pa.table({"text": ["x" * 2000] * 2000}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"expands to more than \d MiB, over 200 times"):
        read_table(tmp_path / "a.parquet")


@pytest.mark.parametrize("marker", [True, False])
def test_a_partitioned_data_set_gives_its_rows(tmp_path, marker):
    FRAME.to_parquet(tmp_path, partition_cols=["site"])
    if marker:
        (tmp_path / "_SUCCESS").touch()
    assert sorted(read_table(tmp_path).cells.to_numpy().tolist()) == sorted(FRAME.to_numpy().tolist())


def test_parquet_parts_need_no_suffix(tmp_path):
    FRAME.to_parquet(tmp_path / "000000_0")
    assert read_table(tmp_path).cells.to_dict("list") == FRAME.to_dict("list")


def test_parts_are_read_in_order_and_matched_by_name(tmp_path):
    FRAME[:1].to_csv(tmp_path / "part-2.csv", index=False)
    FRAME[1:][["site", "text"]].to_csv(tmp_path / "part-10.csv", index=False)
    assert read_table(tmp_path).cells.to_dict("list") == FRAME.to_dict("list")


def test_parts_keep_repeated_names_and_match_names_loosely(tmp_path):
    (tmp_path / "part-1.csv").write_text("text,note,note\none,a,b\n")
    (tmp_path / "part-2.csv").write_text("Note,Text\nc,two\n")
    table = read_table(tmp_path)
    assert (table.text("text"), table.joined("note")) == (["one", "two"], ["a\nb", "c"])


def test_parts_with_semicolons_leave_a_doubtful_number_in_doubt(tmp_path):
    (tmp_path / "part-1.csv").write_text("text;size\none;1.234\n")
    with pytest.raises(InputError, match="`decimal="):
        read_table(tmp_path).numbers("size")


def test_a_workbook_reads_as_it_is_shown(read):
    rows = [["site", "text", "label"], ["north", "a_x000A_b", "#N/A"], [None, "c", "x"], [None, "d", "y"]]
    table = read("a.xlsx", workbook(lambda sheet: sheet.merge_cells("A2:A3"), data=rows))
    assert table.cells.to_numpy().tolist() == [["north", "a\nb", ""], ["north", "c", "x"], ["", "d", "y"]]


def test_a_formula_with_no_saved_value_is_refused_only_where_it_is_used(read):
    table = read("a.xlsx", workbook(data=[["text", "size"], ["a", "=LEN(A2)"], [None, "=SUM(B2)"]]))
    assert table.text("text") == ["a"]
    with pytest.raises(InputError, match=r"row 2, column 'size'.*formula with no saved value"):
        table.numbers("size", allow_missing=True)


def letter(body, **content):
    message = EmailMessage()
    message["Subject"], message["From"] = "Reçu", "ann@example.org"
    message.set_content(body, **content)
    message.add_attachment(b"\0\1", "application", "octet-stream")
    return message


LETTERS = [
    letter("Un café", cte="base64"),
    letter("Un café", cte="quoted-printable", charset="latin-1"),
    letter("<p>Un <b>café</b></p>", cte="base64", subtype="html"),
]


@pytest.mark.parametrize("suffix", [".eml", ""])
def test_a_folder_of_mail_is_decoded(tmp_path, suffix):
    (tmp_path / "ham").mkdir()
    for number, message in enumerate(LETTERS):
        (tmp_path / f"ham/{number}{suffix}").write_bytes(bytes(message))
    table = read_table(tmp_path)
    assert (table.text("text"), table.text("label")) == (["Reçu\n\nUn café"] * 3, ["ham"] * 3)


def test_a_saved_page_is_not_mail_and_a_lone_message_is_one_row(tmp_path):
    (tmp_path / "a").write_text("MIME-Version: 1.0\nServer: any\n\nhello")
    (tmp_path / "b").write_text("From ann Mon Mar  4 10:30:00 2024\nSubject: hi\n\nFrom here on\n")
    assert read_table(tmp_path).text("text") == [(tmp_path / "a").read_text(), "hi\n\nFrom here on"]


def test_an_mbox_file_gives_a_row_for_each_message(tmp_path):
    box = mailbox.mbox(tmp_path / "ham.mbox")
    for message in LETTERS:
        box.add(message)
    box.close()
    for table in (read_table(tmp_path / "ham.mbox"), read_table(tmp_path)):
        assert (table.text("text"), table.text("from")) == (["Reçu\n\nUn café"] * 3, ["ann@example.org"] * 3)
    assert (table.text("label"), table.text("id")) == (["ham"] * 3, ["ham.mbox", "ham.mbox#2", "ham.mbox#3"])
