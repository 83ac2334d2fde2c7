"""From cells of text to columns, numbers and dates."""

import numpy as np
import pandas as pd
import pytest

from pp_scope.batch.columns import read_inputs
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io import ReadOptions
from tests.io.saving import chosen, filled, table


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
        ("1st Sept. 2024", "2024-09-01"),
        ("2024Q2", "2024-04-01"),
        ("2024-W02", "2024-01-08"),
        ("Mar 15, 2024 24:00", "2024-03-16"),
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


@pytest.mark.parametrize(
    "cell",
    [
        "Mar 15, 2024 24:59",
        "Mar 15, 2024 10:60",
        "2024-03-15 10:60",
        "Mar 15, 2024 13:00 am",
        "2024-03-15 10:30:60",
        "2024-03-15 24:00:01",
        "2024-03-01 2024-03-07",
        "2024-03-01 10:00 IST",
        "2024-03-01 10:00-11:00 am",
        "1 2",
    ],
)
def test_a_date_with_a_part_that_is_not_understood_is_refused(cell):
    with pytest.raises(InputError, match="is not a date"):
        table(x=[cell]).dates("x")


def test_a_column_has_one_format():
    with pytest.raises(InputError, match=r"row 4.*in the column's format.*write all its dates alike"):
        table(x=["20240301", "20240302", "45366"]).dates("x")
    mixed = ["13/02/2024", "14/02/2024", "2024-01-02"]  # A spreadsheet may have swapped the last one's day and month.
    with pytest.raises(InputError, match=r"row 4.*or see `date_order`"):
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
    with pytest.warns(ScopeWarning, match=r"left out of the inputs: 'sent' \(dates\)"):
        columns = chosen(mail, all_columns=True, label="queue", reserved=["site"])
    assert filled(columns) == {"text": ["body"], "categorical": ["zip"], "numeric": ["size"]}
    np.testing.assert_array_equal(read_inputs(mail, columns)["size"], [1.5, np.nan])
    with pytest.raises(InputError, match="'queue' is the label"):
        chosen(mail, categorical=["queue"], label="queue")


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
    columns = chosen(rows, vectors=["v"])
    assert filled(columns) == {"text": ["text"], "vectors": ["v"]}
    assert (
        read_inputs(rows, columns)["v"][1].tolist() == [0.5, -2] and np.isnan(read_inputs(rows, columns)["v"][3]).all()
    )


@pytest.mark.parametrize(("cell", "message"), [("[1 ... 2]", "not a list of numbers"), ("[1]", "has 1 numbers")])
def test_a_bad_vector_is_refused_by_row(cell, message):
    with pytest.raises(InputError, match=f"row 3, column 'v'.*{message}"):
        table(v=["[1, 2]", cell]).vectors("v")


def test_padding_and_colours_make_no_new_category():
    assert set(table(x=["idle", "idle\0\0", "\x1b[1;32midle\x1b[0m", "\u200bidle "]).categories("x")) == {"idle"}
