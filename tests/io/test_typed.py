"""JSON, Parquet, workbooks and mail: what their cells and layouts become."""

import json
import mailbox
from decimal import Decimal
from email.message import EmailMessage
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from pp_scope.batch.columns import read_inputs
from pp_scope.errors import InputError
from pp_scope.features.alignment import to_pandas
from pp_scope.io import read_table, reading, source
from pp_scope.io.reading import read_chunks
from tests.io.saving import arrow, chosen, filled, npz, shown, workbook

pytestmark = pytest.mark.filterwarnings("ignore:.*left out of the inputs")
FRAME = pd.DataFrame({"text": ["it hums", "no power", "thanks"], "site": ["007", "a/b", "007"]})


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["list", "noted", "wrapped", "columns", "index", "split", "table", "records"])
def test_every_layout_of_a_table_in_json_gives_its_rows(read, orient, indent):
    own = {"list": FRAME.to_dict("list"), "wrapped": {"count": 3, "items": FRAME.to_dict("records")}}
    own["noted"] = own["list"] | {"version": 1}
    table = read("a.json", json.dumps(own.get(orient) or json.loads(FRAME.to_json(orient=orient)), indent=indent))
    assert {name: table.text(name) for name in FRAME} == FRAME.to_dict("list")


def test_columns_in_json_keep_their_ids_whatever_their_index(read):
    assert read("a.json", '{"id": {"5": 1.10, "9": 1.1}, "n": {"5": 1}}').text("id") == ["1.10", "1.1"]


def test_json_may_number_its_columns(read):
    assert read("a.json", pd.DataFrame([[0.5, 2]]).to_json(orient="split")).numbers("0").tolist() == [0.5]


def test_objects_with_the_same_keys_may_differ_further_in(read):
    rows = ['{"m": {"a": 1.10}}', '{"m": {"a": {"b": "\\uD83D"}}}', '{"m": "\\\\ud83d"}']
    expected = {"m.a": ["1.10", "", ""], "m.a.b": ["", "\ufffd", ""], "m": ["", "", "\\ud83d"]}
    assert shown(read("a.jsonl", "\n".join(rows))).to_dict("list") == expected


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
    assert shown(read("a.parquet", frame.to_parquet())).to_numpy().tolist() == expected


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv"])
def test_vectors_read_back_from_any_format(read, name):
    vectors = np.array([[0.5, -2], [0.125, 3]], np.float32)
    frame = pd.DataFrame({"text": [*"abc"], "v": [*vectors, None]})
    content = {"a.parquet": frame.to_parquet(), "a.csv": frame.to_csv()}.get(name)
    table = read(name, content or frame.to_json(orient="records", lines=True), decimal=",")
    np.testing.assert_array_equal(table.vectors("v"), [*vectors, [np.nan] * 2])


SAVED = {
    "a.parquet": pd.DataFrame.to_parquet,
    "a.arrow": arrow,
    "a.jsonl": lambda frame: frame.to_json(orient="records", lines=True, double_precision=15),
    "a.xlsx": lambda frame: workbook(data=[list(frame), *frame.itertuples(index=False)]),
    "a.npz": lambda frame: npz(**{name: column.tolist() for name, column in frame.items()}),
}


@pytest.mark.parametrize("name", SAVED)
def test_typed_numbers_are_never_text(read, name, monkeypatch):
    table = read(name, SAVED[name](pd.DataFrame({"size": [1.234, 1000.5], "n": [1, 2], "y": ["a", "b"]})), decimal=",")
    monkeypatch.setattr("pp_scope.io.table.as_texts", None)
    assert table.data["size"].type == pa.float64()
    assert read_inputs(table, chosen(table, numeric=["size", "n"])).to_numpy().tolist() == [[1.234, 1], [1000.5, 2]]


def test_a_matrix_and_wide_columns_share_the_memory_that_they_were_read_into(read, monkeypatch):
    monkeypatch.setattr("pp_scope.batch.columns.SHARED_BYTES", 0)
    X = np.random.default_rng(0).normal(size=(5, 70)).astype(np.float32)
    wide = pd.DataFrame(X).add_prefix("f").assign(y=[*"ababa"]).to_parquet()
    for table in (read("a.npz", npz(X=X, y=[*"ababa"], names=[*"abc"])), read("a.parquet", wide)):
        inputs, first = read_inputs(table, chosen(table, label="label")), table.data[0].chunk(0)
        np.testing.assert_array_equal(inputs.to_numpy(), X, strict=True)
        assert np.shares_memory(inputs.iloc[:, 0].to_numpy(), getattr(first, "values", first).to_numpy())


@pytest.mark.parametrize("index", [None, "ticket"])
def test_the_index_of_a_frame_is_no_feature(read, tmp_path, index):
    frame = pd.DataFrame({"size": [0.5, 1.5, 2.5], "label": [*"aba"]}, pd.Index([2, 0, 1], name=index))
    tables = [read("a.parquet", frame.to_parquet()), read("a.csv", frame.rename_axis(None).to_csv())]
    (tmp_path / "parts").mkdir()
    frame.to_parquet(tmp_path / "parts/0.parquet")
    for table in [*tables, read_table(tmp_path / "parts")]:
        assert filled(chosen(table, all_columns=True, label="label")) == {"numeric": ["size"]}
    assert list(to_pandas(pa.Table.from_pandas(frame))) == ["size", "label"]
    assert not index or tables[0].text(index) == ["2", "0", "1"]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv"])
def test_vectors_are_found_and_one_with_missing_values_keeps_its_gaps(read, name):
    frame = pd.DataFrame({"v": [[None, None], [0.5, None], None, [], [0.25, -2.0]], "label": [*"ababa"]})
    table = read(name, SAVED.get(name, pd.DataFrame.to_csv)(frame))
    columns = chosen(table, all_columns=True, label="label")
    assert filled(columns) == {"vectors": ["v"]}
    gap = [np.nan] * 2
    np.testing.assert_array_equal(read_inputs(table, columns)["v"].tolist(), [gap, [0.5, np.nan], gap, gap, [0.25, -2]])


def test_types_tell_codes_from_numbers_and_dates_keep_their_zone(read):
    when = pd.to_datetime(["2024-03-01T10:00+01:00", None])
    frame = pd.DataFrame({"zip": ["90210", "10001"], "kind": pd.Categorical([1, 2]), "when": when})
    table = read("a.parquet", frame.assign(user=[{"age": 30}, None]).to_parquet())
    assert filled(chosen(table, all_columns=True)) == {"categorical": ["zip", "kind"], "numeric": ["user.age"]}
    assert table.dates("when").astype("datetime64[h]").astype(str).tolist() == [
        "2024-03-01T09",
        "NaT",
    ]


def test_a_column_whose_type_changes_between_blocks_becomes_text(read, tmp_path, monkeypatch):
    monkeypatch.setattr("pp_scope.io.source.BLOCK_CHARACTERS", 1)
    monkeypatch.setattr(reading, "CHUNK_ROWS", 2)
    rows = [{"id": 2**53 + 1, "n": 1}, {"id": 7, "n": 2.5, "text": "\ud83d"}, {"id": "a", "n": None, "text": "😀"}]
    table = read("a.jsonl", "\n".join(map(json.dumps, rows)))
    assert shown(table).to_numpy().tolist() == [[str(2**53 + 1), "1", ""], ["7", "2.5", "\ufffd"], ["a", "", "😀"]]
    assert [chunk.rows.tolist() for chunk in read_chunks(tmp_path / "a.jsonl")] == [[1, 2], [3]]


def test_the_limit_on_size_holds_for_cells_that_are_stored_once(read, monkeypatch, tmp_path):
    monkeypatch.setattr(source, "FREE_EXPANSION_BYTES", 2**20)
    pq.write_table(pa.table({"text": ["x" * 2000] * 2000}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"expands to more than \d MiB, over 200 times"):
        read_table(tmp_path / "a.parquet")


COUNT = 2**19
COUNTED = pa.proxy_memory_pool(pa.default_memory_pool())  # It must outlive whatever it allocated.
RUNS = {
    "floats": lambda: pa.array(np.zeros(COUNT)),
    "vectors": lambda: pa.FixedSizeListArray.from_arrays(np.zeros(COUNT), 2**12),
    "lists of texts": lambda: pa.array([["x" * 2000] * 10] * 200),
    "bytes": lambda: pa.array([b"x" * 2000] * 2000),
}


@pytest.mark.parametrize("values", RUNS)
@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather], ids=["parquet", "arrow"])
def test_the_limit_on_size_holds_before_the_memory_is_taken(monkeypatch, tmp_path, values, write):
    monkeypatch.setattr(source, "FREE_EXPANSION_BYTES", 2**20)
    write(pa.table({"x": RUNS[values]()}), tmp_path / "a", compression="zstd")
    usual = pa.default_memory_pool()
    pa.set_memory_pool(COUNTED)
    try:
        with pytest.raises(InputError, match=r"expands to more than \d MiB"):
            read_table(tmp_path / "a")
    finally:
        pa.set_memory_pool(usual)
    assert COUNTED.max_memory() < 2**20  # Each column unpacks to four times that.


def test_the_limit_on_size_counts_the_empty_cells_of_a_workbook(read, monkeypatch):
    monkeypatch.setattr(source, "FREE_EXPANSION_BYTES", 2**20)
    with pytest.raises(InputError, match="expands to more than"):
        read("a.xlsx", workbook(lambda sheet: sheet.cell(1, 2**14, "far"), data=[["text"], *[["a"]] * 50]))


IDS = [UUID(int=7), UUID("c9a646d3-9c61-4cb7-bfcd-ee2522c8f633")]


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16), pa.binary()], ids=str)
def test_a_uuid_is_read_as_it_is_typed(tmp_path, kind):
    pq.write_table(pa.table({"id": pa.array([each.bytes for each in IDS], kind)}), tmp_path / "a")
    assert read_table(tmp_path / "a").text("id") == list(map(str, IDS))


@pytest.mark.parametrize("write", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_the_types_of_polars_are_read(tmp_path, write):
    columns = {"text": ["it hums", None], "tags": [["a", "b"], []], "by": [{"name": "Ann"}, {"name": "Bo"}]}
    getattr(pl.DataFrame(columns).with_columns(kind=pl.Series(["7", "8"], dtype=pl.Categorical)), write)(tmp_path / "a")
    expected = {"text": ["", "it hums"], "tags": ["[]", '["a", "b"]'], "by.name": ["Bo", "Ann"], "kind": ["8", "7"]}
    assert shown(read_table(tmp_path / "a").take([1, 0])).to_dict("list") == expected


@pytest.mark.parametrize("marker", [True, False])
def test_a_partitioned_data_set_gives_its_rows(tmp_path, marker):
    FRAME.to_parquet(tmp_path, partition_cols=["site"])
    if marker:
        (tmp_path / "_SUCCESS").touch()
    assert sorted(shown(read_table(tmp_path)).to_numpy().tolist()) == sorted(FRAME.to_numpy().tolist())


def test_parquet_parts_need_no_suffix(tmp_path):
    FRAME.to_parquet(tmp_path / "000000_0")
    assert shown(read_table(tmp_path)).to_dict("list") == FRAME.to_dict("list")


def test_parts_are_read_in_order_and_matched_by_name(tmp_path):
    FRAME[:1].to_csv(tmp_path / "part-2.csv", index=False)
    FRAME[1:][["site", "text"]].to_csv(tmp_path / "part-10.csv", index=False)
    assert shown(read_table(tmp_path)).to_dict("list") == FRAME.to_dict("list")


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
    assert shown(table).to_numpy().tolist() == [["north", "a\nb", ""], ["north", "c", "x"], ["", "d", "y"]]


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


def test_every_message_of_an_odd_mbox_file_is_whole(read):
    opening, body = b"From ann@example.org Mon Jan  1 00:00:00 2024\n", "Hi,\n\nFrom Monday 9:00 on\nNote: closed"
    messages = [
        b"Subject: a\nContent-Type: text/plain; name*\n\n" + body.encode() + b"\n>From me\n",
        b"Subject: =?windows-874?Q?=E4=B7=C2?=\nContent-Type: text/plain; charset=windows-874\n\n\xe4\xb7\xc2\n",
        b'Subject: c\nTo: <[\nContent-Type: text/plain; charset="ISO-8859-1"\n\nit\x92s\n',
    ]
    table = read("a.mbox", content := b"\n".join(opening + message for message in messages))
    assert read("b.mbox", content.replace(b"\n", b"\r")).text("subject") == ["a", "ไทย", "c"]
    assert table.text("text") == [f"a\n\n{body}\nFrom me", "ไทย\n\nไทย", "c\n\nit’s"]


def test_a_part_needs_no_headers_and_an_empty_line_is_no_message(read):
    opening = "\nFrom ann@example.org Mon Jan  1 00:00:00 2024\nSubject: a\n"
    parts = "Content-Type: multipart/mixed; boundary=x\n\n--x\n\nit hums\n--x--\n"
    assert read("a.mbox", opening + parts).text("text") == ["a\n\nit hums"]


def test_an_mbox_file_gives_a_row_for_each_message(tmp_path):
    box = mailbox.mbox(tmp_path / "ham.mbox")
    for message in LETTERS:
        box.add(message)
    box.close()
    for table in (read_table(tmp_path / "ham.mbox"), read_table(tmp_path)):
        assert (table.text("text"), table.text("from")) == (["Reçu\n\nUn café"] * 3, ["ann@example.org"] * 3)
    assert (table.text("label"), table.text("id")) == (["ham"] * 3, ["ham.mbox", "ham.mbox#2", "ham.mbox#3"])


@pytest.mark.parametrize("plain", ["", " \n"])
def test_a_mail_whose_plain_part_is_empty_gives_its_html(read, plain):
    (message := EmailMessage()).set_content(plain)
    message.add_alternative("<p>It <b>hums</b></p>", subtype="html")
    assert read("a.eml", bytes(message)).text("text") == ["It hums"]
