"""From cells of text to columns, numbers, dates, labels and probabilities."""

import numpy as np
import pandas as pd
import pytest

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io import Columns, ReadOptions, Table, labelled_rows
from pp_scope.io.probabilities import read_probabilities


def table(options=None, **columns):
    cells = pd.DataFrame(columns, dtype=object)
    return Table("in.csv", cells.set_axis(cells.index + 2), options or ReadOptions())


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-0.25"],
        ["1234,5", "-0,25"],
        ["1,234.5", "-.25"],
        ["1.234,5", "−0,25"],
        ["1\u202f234,5", "0,25-"],
        ["1'234.50", "(0.25)"],
        ["$1,234.50", "-25%"],
        [" 1.2345E3 ", "－０．２５"],
    ],
)
def test_spellings_of_numbers(cells):
    assert table(x=cells).numbers("x").tolist() == [1234.5, -0.25]


def test_a_doubtful_decimal_mark_names_the_flag_that_settles_it():
    with pytest.raises(InputError, match=r"in.csv, row 3, column 'x': '1,234'.*`decimal="):
        table(x=["5", "1,234"]).numbers("x")
    assert table(ReadOptions(decimal=","), x=["1,234"]).numbers("x").tolist() == [1.234]
    assert table(ReadOptions(decimal="."), x=["1,234"]).numbers("x").tolist() == [1234]


def test_decimal_commas_in_another_column_put_a_point_in_doubt():
    assert table(x=["4.000", "12"], other=["a, b", "0.5"]).numbers("x").tolist() == [4, 12]
    with pytest.raises(InputError, match=r"'4.000'.*`decimal="):
        table(x=["4.000", "12"], other=["1.234,5", "0,5"]).numbers("x")


def test_a_stray_word_among_numbers_is_reported_and_a_spreadsheets_error_is_a_gap():
    assert table(x=["1", "2", "#DIV/0!"]).is_numeric("x")
    with pytest.warns(ScopeWarning, match="row 4.*is not a number"):
        assert not table(x=["1", "2", "about 3"]).is_numeric("x")


@pytest.mark.parametrize("cell", ["NaN", "inf", "1e999", "#DIV/0!", "about 3", ""])
def test_what_is_not_a_finite_number_is_refused_by_row_and_column(cell):
    with pytest.raises(InputError, match=r"in.csv, row 3, column 'x'.*not a finite number"):
        table(x=["1", cell]).numbers("x")


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15",
        "2024/3/15",
        "15.03.2024",
        "3/15/2024",
        "3/15/24 12:00 AM",
        "15 March 2024",
        "Mar 15, 2024",
        "15-Mar-24",
        "20240315",
        "2024年3月15日",
        "45366",  # Excel's serial number
        "1710460800",  # Unix time, in seconds and in milliseconds
        "1710460800000",
        "2024-03-15T02:00:00+02:00",
        "Thu, 14 Mar 2024 19:00:00 EST",
        "Fri Mar 15 2024 01:00:00 GMT+0100 (CET)",
    ],
)
def test_spellings_of_dates(cell):
    assert table(x=[cell]).dates("x")[0] == np.datetime64("2024-03-15")


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("202403011015", "2024-03-01T10:15"),
        ("2024030110", "2024-03-01T10"),
        ("20240301101530", "2024-03-01T10:15:30"),
        ("20240301T101530Z", "2024-03-01T10:15:30"),
        ("2024-01-08/2024-01-14", "2024-01-08"),
        ("2024Q2", "2024-04-01"),
        ("2024-W02", "2024-01-08"),
        ("2024-03", "2024-03-01"),
        ("2024-03-01 10:00:00 UTC +01:00", "2024-03-01T09"),
        ("2024-03-01 10:00:00.5 -0330 NST", "2024-03-01T13:30:00.5"),
        ("2024-03-01T10:00+01:00[Europe/Paris]", "2024-03-01T09"),
        ("Wed Oct 10 20:19:24 +0000 2018", "2018-10-10T20:19:24"),
        ("10/Oct/2000:13:55:36 -0700", "2000-10-10T20:55:36"),
        ("Tuesday, March 5th, 2024 at 3 p.m. PST", "2024-03-05T23"),
        ("1710460800000000000", "2024-03-15"),
    ],
)
def test_every_part_of_a_moment_counts(cell, moment):
    assert table(x=[cell]).dates("x")[0] == np.datetime64(moment)


@pytest.mark.parametrize("cell", ["2024-03-01 2024-03-07", "2024-03-01 10:00 IST", "2024-03-01 10:00-11:00 am", "1 2"])
def test_a_date_with_a_part_that_is_not_understood_is_refused(cell):
    with pytest.raises(InputError, match="is not a date"):
        table(x=[cell]).dates("x")


def test_a_column_has_one_format():
    with pytest.raises(InputError, match=r"row 4.*in the column's format.*write all its dates alike$"):
        table(x=["20240301", "20240302", "45366"]).dates("x")
    mixed = ["13/02/2024", "14/02/2024", "2024-01-02"]  # A spreadsheet may have swapped the last one's day and month.
    with pytest.raises(InputError, match=r"row 4.*or pass `date_order`"):
        table(x=mixed).dates("x")
    assert table(ReadOptions(date_order="dmy"), x=mixed).dates("x")[2] == np.datetime64("2024-01-02")


def test_day_and_month_are_settled_by_the_column_or_by_the_flag_and_never_guessed():
    with pytest.raises(InputError, match=r"row 2, column 'x'.*`date_order='dmy'` or `date_order='mdy'`"):
        table(x=["01/02/2024"]).dates("x")
    assert table(x=["01/02/2024", "13/02/2024"]).dates("x")[0] == np.datetime64("2024-02-01")
    assert table(ReadOptions(date_order="mdy"), x=["01/02/2024"]).dates("x")[0] == np.datetime64("2024-01-02")


@pytest.mark.parametrize(
    "pattern",
    [
        "10:30 %d/%m/%Y",
        "%a %d/%m/%Y",
        "%A, %d.%m.%Y 10:30",
        "10:30 AM, %m-%d-%Y",
        "%d %m %Y",
        "%d/%m/%y",
        "%d/%m/%YT10:30",
    ],
)
def test_one_order_holds_for_the_whole_column_wherever_the_date_stands_in_the_cell(pattern):
    days = pd.to_datetime(["2024-03-04", "2024-03-13", "2024-04-02"])
    assert (table(x=days.strftime(pattern)).dates("x").astype("datetime64[D]") == days).all()


@pytest.mark.parametrize(
    "cells", [["24/03/15", "24/04/16"], ["24.03.15", "24.04.16"], ["15-03-24", "16-03-24"], ["24/03/15"]]
)
def test_a_short_year_that_may_come_first_is_not_guessed(cells):
    with pytest.raises(InputError, match="`date_order='dmy'` or `date_order='ymd'`"):
        table(x=cells).dates("x")


@pytest.mark.parametrize("cell", ["30/02/2024", "March 5", "12:30", "soon", "240301", "02/14/2024"])
def test_what_is_not_a_date_is_refused(cell):
    with pytest.raises(InputError, match=r"row 4, column 'x'.*is not a date"):
        table(x=["13/02/2024", "14/02/2024", cell]).dates("x")


def test_columns_are_found_loosely_and_a_near_miss_is_suggested():
    found = table(**{"Customer ID": ["1"], "Label": ["a"]})
    assert found.column("customer_id") == "Customer ID"
    with pytest.raises(InputError, match=r"no column 'lable'; did you mean 'Label'\?.*--label"):
        found.column("lable", "--label")
    with pytest.raises(InputError, match="could be 'Text' or 'TEXT'"):
        table(Text=["a"], TEXT=["b"]).column("text")


def test_labels_stay_as_typed_and_rows_without_one_are_counted():
    with (
        pytest.warns(ScopeWarning, match="is taken for a class"),
        pytest.warns(match=r"2 row\(s\) have no label.*row 4"),
    ):
        rows, labels = labelled_rows(table(label=["007", "NA", "", "None", " ", "-1", "NA"]))
    assert labels.tolist() == ["007", "NA", "None", "-1", "NA"]
    assert list(rows.cells.index) == [2, 3, 5, 7, 8]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "a"], "only one class, 'a'"),
        (["", ""], "no labels"),
        (list(map(str, range(50))), "look like ids"),
    ],
)
def test_a_column_that_cannot_be_the_label_is_refused(labels, message):
    with pytest.raises(InputError, match=f"in.csv, column 'label': .*{message}"):
        labelled_rows(table(label=labels))


def test_all_columns_are_sorted_by_kind_without_ids_dates_or_the_label():
    mail = table(
        id=["1", "2"],
        sent=["2024-01-05", "2024-02-01"],
        site=["a", "b"],
        body=["one two three four", "five six seven eight"],
        zip=["01234", "90210"],
        size=["1,5", "NA"],
        queue=["x", "y"],
    )
    columns = Columns.choose(mail, all_columns=True, label="queue", reserved=["site"])
    assert columns == Columns(text=("body",), categorical=("zip",), numeric=("size",))
    assert Columns.from_json(columns.to_json()) == columns
    np.testing.assert_array_equal(columns.inputs(mail)["size"], [1.5, np.nan])
    with pytest.raises(InputError, match="'queue' is the label"):
        Columns.choose(mail, categorical=["queue"], label="queue")


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["7.0", " 7", "8.00", "007", ""], ["7", "7", "8", "007", ""]),
        (["1.0", "1.1", "1.10", "2.0", "2"], ["1.0", "1.1", "1.10", "2", "2"]),
    ],
)
def test_a_whole_number_is_one_scope_with_or_without_a_point(cells, names):
    assert table(x=cells).scopes("x").tolist() == names


def test_vectors_are_inputs_beside_the_text_and_may_be_missing():
    rows = table(text=[*"abcd"], v=["[0.5, -2]", "[ 5.e-01\n -2. ]", "{0.5,-2}", ""])
    np.testing.assert_array_equal(rows.vectors("v"), [[0.5, -2]] * 3 + [[np.nan] * 2])
    columns = Columns.choose(rows, vectors=["v"])
    assert Columns.from_json(columns.to_json()) == columns == Columns(text=("text",), vectors=("v",))
    assert columns.inputs(rows)["v"][1].tolist() == [0.5, -2] and columns.inputs(rows)["v"][3] is None


@pytest.mark.parametrize(
    ("cell", "message"), [("[1 ... 2]", "not a list of numbers"), ("[1]", "has 1 numbers"), ("[1, inf]", "not finite")]
)
def test_a_bad_vector_is_refused_by_row(cell, message):
    with pytest.raises(InputError, match=f"row 3, column 'v'.*{message}"):
        table(v=["[1, 2]", cell]).vectors("v")


def test_probabilities_may_be_missing_rounded_top_k_or_a_hair_out_of_range():
    scores = table(p_a=["", "0.33", "0.8", "1.0000001"], p_b=["NA", "0.33", "", "-1e-9"], p_c=["", "0.33", "", "0"])
    expected = [[np.nan] * 3, [1 / 3] * 3, [0.8, 0.1, 0.1], [1, 0, 0]]
    np.testing.assert_allclose(read_probabilities(scores, ["p_"]), expected)


def test_logits_become_probabilities():
    scores = table(z_a=["0", "-inf", ""], z_b=[str(np.log(3)), "2", ""])
    expected = [[0.25, 0.75], [0, 1], [np.nan] * 2]
    np.testing.assert_allclose(read_probabilities(scores, ["z_"], logits=True), expected)
    np.testing.assert_allclose(read_probabilities(scores, ["b=z_b"], ["a", "b"], logits=True)[::2], expected[::2])


SCORES = table(p_spam=["0.25", "90%"], p_ham=["0.75", "0.1"], wild=["0.5", "1.5"], half=["0.75", "0.5"])


@pytest.mark.parametrize("columns", [["p_"], ["spam=p_spam", "ham=P ham"], ["spam=p_spam"]])
def test_probabilities_follow_the_classes_however_they_are_named(columns):
    frame = read_probabilities(SCORES, columns, ["ham", "spam"])
    assert list(frame.columns) == ["ham", "spam"]
    np.testing.assert_allclose(frame, [[0.75, 0.25], [0.1, 0.9]])


def test_one_probability_with_no_model_implies_the_other_class():
    assert list(read_probabilities(SCORES, ["spam=p_spam"]).columns) == ["not spam", "spam"]


@pytest.mark.parametrize(
    ("columns", "classes", "message"),
    [
        (["q_"], None, "no columns named 'q_'"),
        (["a=wild"], None, "row 3: 1.5 is not a probability"),
        (["a=p_spam", "b=half"], None, "row 3: the probabilities sum to 1.4"),
        (["p_"], ["ham", "spam", "eggs"], "no column for the class 'eggs'"),
        (["p_"], ["ham", "spams"], "did you mean 'spams'"),
        (["spam=p_spam", "Spam=p_ham"], ["ham", "spam"], "two columns for the class 'spam'"),
    ],
)
def test_wrong_probabilities_are_refused(columns, classes, message):
    with pytest.raises(InputError, match=message):
        read_probabilities(SCORES, columns, classes)
