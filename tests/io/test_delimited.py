"""Text files that could be misread without a word: each gives the right cells, or a refusal that names the row."""

import pytest

from pp_scope.batch.columns import read_inputs
from pp_scope.errors import InputError, ScopeWarning
from tests.io.saving import chosen, shown


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("text_first", [False, True])
@pytest.mark.parametrize("between", [0, 3000])
def test_a_stray_quote_that_a_later_one_closes_is_refused(read, separator, text_first, between):
    texts = ["fine", '"Never again', *["it hums"] * between, 'a cable of 6"', "last"]
    rows = [["id", "text"], *([f"n{row}", text] for row, text in enumerate(texts))]
    content = "".join(separator.join(row[::-1] if text_first else row) + "\n" for row in rows)
    with pytest.raises(InputError, match=r"row 3: a quote joins.*`no_quotes=True`"):
        read("a.txt", content)
    assert read("a.txt", content, no_quotes=True).text("text") == texts


@pytest.mark.parametrize("text", ["\nBo", "Dear Ann\nthanks, Bo", "Hi,\nsee you,\nBo"])
def test_quoted_prose_is_not_taken_for_rows(read, text):
    assert read("a.csv", f'id,text\n1,"{text}"\n2,ok\n').text("text") == [text, "ok"]


def test_lines_like_rows_are_one_cell_in_a_file_that_needs_its_quotes(read):
    assert read("a.csv", 'id,text\n1,"cost\n1,000"\n2,"yes, do"\n').text("text") == ["cost\n1,000", "yes, do"]


def test_a_lone_cell_of_many_lines_in_a_file_of_one_column_is_reported(read):
    with pytest.warns(ScopeWarning, match="row 2: a quote joins 3 lines"):
        read("a.csv", 'text\n"Never\nit hums\na cable of 6"\nlast\n')


@pytest.mark.parametrize(
    "content",
    [
        "body,queue,\nit hums,x,seen\nno power,y,seen\n",
        "# of calls,body,queue\n1,it hums,x\n2,no power,y\n",
        "body,queue,2024\nit hums,x,many\nno power,y,few\n",
        "body,queue,,\nit hums,x,body,a\nno power,y,link,b\n",
    ],
)
def test_the_header_is_the_row_that_holds_the_wanted_columns(read, content):
    assert read("a.csv", content, ["body", "queue"]).text("body") == ["it hums", "no power"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Saved by,Ann\nbody,queue\nit hums,x\n", "row 2 was taken"),
        ("Weekly, by queue\nbody;queue\nit hums;x\n", "row 2 was taken"),
        ('"body"\t"queue"\n"first"\t"it hums"\t"x"\n', "R's row name"),
        ('\ufeff"body","queue"\n"first","it hums","x"\n', "R's row name"),
        ("body,queue\n1,it hums,x\n", "R's row name"),
    ],
)
def test_a_header_that_is_out_of_place_is_found_and_reported(read, content, message):
    with pytest.warns(ScopeWarning, match=message):
        assert read("a.csv", content, ["body"]).text("body") == ["it hums"]


def test_a_cell_that_holds_a_wanted_name_is_no_header(read):
    assert read("a.csv", "body,kind\nit hums,text\nno power,text\n").columns == ["body", "kind"]


@pytest.mark.parametrize("separator", ",;|")
def test_one_column_keeps_its_separators_even_if_every_row_has_one(read, separator):
    texts = [f"Well{separator} it hums", f"No{separator} it is off", f"Yes{separator}twice"]
    assert read("a.csv", "\n".join(["message", *texts]), ["message"]).text("message") == texts


@pytest.mark.parametrize("second", ["label,id,text", "Label,ID,Text", "\ufefflabel,id,text"])
def test_joined_files_may_order_their_columns_differently(read, second):
    with pytest.warns(ScopeWarning, match=r"2 row\(s\) repeat the header"):
        table = read("a.csv", f"id,text,label\n1,one,x\n{second}\ny,2,two\nid,text,label\n3,three,z\n")
    assert shown(table).to_numpy().tolist() == [["1", "one", "x"], ["2", "two", "y"], ["3", "three", "z"]]


def test_rows_that_happen_to_spell_the_header_backwards_are_data(read):
    assert read("a.csv", "a,b\nb,a\nx,y\n").text("a") == ["b", "x"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text,label\n1,one,x\ntext,label\ntwo,y\n", "row 3: a second header"),
        ("id,text,label\n1,one,x\nid,text,site\n2,two,y\n", "row 3: a second header"),
        ("text,label,note\nfine,x,seen\nWell, it hums,y,\n", "row 3: 4 cells"),
        ("text,label,note\nfine,x,\nit cost 1,200,y,\n", "row 3: 4 cells"),
        ("text,label,\nfine,x,\nWell, it hums,y,\n", "row 3: 4 cells"),
        ("id,text\n1,Well, it hums\n2,No, it is off\n", "row 2: 3 cells"),
    ],
)
def test_cells_that_would_land_in_the_wrong_column_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", content)


@pytest.mark.parametrize("content", ["text,label\none,x,\ntwo,,\n", "text,label\none,x,\ntwo,y\n"])
def test_a_separator_at_the_end_of_a_row_shifts_nothing(read, content):
    assert read("a.csv", content).text("text") == ["one", "two"]


@pytest.mark.parametrize(
    "text", ["„Spaß“ haben", "«\u00a0café\u00a0»", "“CAFÉ”", "€5", "£3 – ½ off", "¿Sí?", "Größe…", "20°C ± 1", "não"]
)
def test_windows_1252_is_read_even_where_its_bytes_happen_to_spell_utf_8(read, text):
    with pytest.warns(ScopeWarning, match="Windows-1252"):
        assert read("a.csv", f"text,label\n{text},x\n".encode("cp1252")).text("text") == [text]


@pytest.mark.parametrize("text", ["«\u00a0été\u00a0»", "«\u00a0à\u00a0côté\u00a0»", "5\u00a0€\u00a0–\u00a0ok", "“……”"])
@pytest.mark.parametrize("rows", [1, 20])
def test_runs_of_western_punctuation_are_no_other_script(read, text, rows):
    with pytest.warns(ScopeWarning, match="Windows-1252"):
        assert read("a.csv", ("text,label\n" + f"{text},x\n" * rows).encode("cp1252")).text("text") == [text] * rows


@pytest.mark.parametrize(
    ("text", "encoding"), [("Принтер не работает", "cp1251"), ("打印机坏了", "gbk"), ("プリンターが壊れた", "sjis")]
)
def test_another_script_is_not_taken_for_windows_1252(read, text, encoding):
    with pytest.raises(InputError, match=r"line 502.*`encoding`"):
        read("a.csv", ("text,label\n" + "plain words,x\n" * 500 + f"{text},x\n").encode(encoding))


@pytest.mark.parametrize("text", ["«\u00a0été\u00a0»", "€5", "padded".ljust(40, "\0")])
@pytest.mark.parametrize("rows", [1, 20])
def test_valid_utf_8_is_never_taken_for_another_encoding(read, text, rows):
    assert read("a.csv", "text,label\n" + f"{text},x\n" * rows).text("text") == [text] * rows


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"])
@pytest.mark.parametrize("first", ["a", "ab"])
def test_wide_text_is_read_wherever_its_sample_ends(read, encoding, first):
    texts = [first, *["ok 😀😀😀😀😀😀"] * 500]
    assert read("a.csv", "\n".join(["text", *texts]).encode(encoding)).text("text") == texts


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["метка", "标签"])
def test_wide_text_needs_no_mark_in_any_script(read, encoding, name):
    assert read("a.csv", f"{name},text\nx,не работает\n".encode(encoding)).text("text") == ["не работает"]


@pytest.mark.parametrize("start", ["text\nit’s off\n", "text\n打印机\n", "text\nok 😀\n", "\ufefftext\nplain\n"])
def test_utf_8_with_a_stray_byte_is_not_taken_for_windows_1252(read, start):
    with pytest.raises(InputError, match=r"line 3: not valid text in utf-8.*`encoding`"):
        read("a.csv", start.encode() + b"caf\xe9\n")


def test_columns_of_one_name_are_all_read_as_text_but_never_as_labels(read):
    table = read("a.csv", "Key,Comment,Comment,Comment\nA,one,two,\nB,,,three\n", ["Comment"])
    for columns in (chosen(table, text=["comment"]), chosen(table, all_columns=True, label="Key")):
        assert read_inputs(table, columns) == ["one\ntwo", "three"]
    with pytest.raises(InputError, match="two different columns named 'Comment'"):
        table.categories("Comment")


def test_a_name_that_only_looks_like_a_repeat_is_a_column_of_its_own(read):
    table = read("a.csv", "text,text (2),size,size (2024)\none,uno,1,2\ntwo,dos,3,4\n")
    assert read_inputs(table, chosen(table)) == ["one", "two"]
    assert chosen(table, all_columns=True)["numeric"] == ["size", "size (2024)"]


@pytest.mark.parametrize(("name", "content"), [("a.csv", "site,text\n"), ("a.jsonl", ""), ("a.json", "[]")])
def test_a_file_with_no_rows_may_be_allowed(read, name, content):
    table = read(name, content, ["site", "text"], allow_empty=True)
    assert (len(table), table.columns) == (0, ["site", "text"])
