from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pp_scope import InputError
from pp_scope.streams import cut_windows

moments = st.lists(st.datetimes(datetime(1965, 1, 1), datetime(1975, 1, 1)), min_size=1, max_size=20)


def names_of(times, every, X=None):
    windows = cut_windows(times, every, X)
    return [windows.names[code] if code >= 0 else None for code in windows.codes]


@given(moments, st.integers(1, 400))
def test_days_are_counted_from_the_first_midnight(times, days):
    first = min(times).date()
    starts = [first + timedelta((time.date() - first).days // days * days) for time in times]
    windows = cut_windows(pd.to_datetime(times), f"{days}d")
    assert windows.starts[windows.codes].astype("datetime64[D]").tolist() == starts


@given(moments, st.sampled_from([("1w", "W"), ("1mo", "M"), ("quarter", "Q"), ("1y", "Y"), ("1h", "h")]))
def test_calendar_windows_are_the_periods_of_pandas(times, units):
    times = pd.to_datetime(times)
    windows = cut_windows(times, units[0])
    assert (windows.starts[windows.codes] == times.to_period(units[1]).start_time).all()
    assert windows.names == sorted(set(windows.names))


@pytest.mark.parametrize(
    ("every", "name"),
    [
        ("1d", "2024-02-29"),
        ("30 days", "2024-02-29..2024-03-29"),
        ("2W", "2024-02-26..2024-03-10"),
        ("month", "2024-02"),
        ("1q", "2024-01..2024-03"),
        ("6h", "2024-02-29T12:00"),
        ("15min", "2024-02-29T13:30"),
    ],
)
def test_names(every, name):
    assert names_of(["2024-02-29 13:44"], every) == [name]


def test_dates_in_any_form_and_blanks():
    late = pd.Timestamp("2024-01-31 23:00", tz="America/New_York")
    times = [date(2024, 1, 5), "5 March 2024", None, "", pd.NaT, late]
    assert names_of(times, "1mo") == ["2024-01", "2024-03", None, None, None, "2024-02"]
    assert names_of(pd.Series([late]), "1mo") == ["2024-02"]
    assert names_of([None], "1mo") == [None]


@pytest.mark.parametrize("every", ["", "30", "0d", "-1d", "1m", "1.5d", "soon", "99999999999d"])
def test_a_bad_length_is_refused(every):
    with pytest.raises(InputError, match="`every` must be"):
        cut_windows(["2024-01-01"], every)


def test_bad_times_are_refused():
    with pytest.raises(InputError, match="'soon' is not a date"):
        cut_windows(["2024-01-01", "soon"], "1d")
    with pytest.raises(InputError, match="a date for each row"):
        cut_windows("date", "1d")
    with pytest.raises(InputError, match="needs X"):
        cut_windows(["2024-01-01"], "auto")


def topical(topics, seed=0):
    """Each text has eight common words, and two of its topic's twenty."""
    rng = np.random.default_rng(seed)
    return [
        " ".join([*(f"w{i}" for i in rng.zipf(1.5, 8)), *(f"{topic}{i}" for i in rng.integers(20, size=2))])
        for topic in topics
    ]


def hourly(count):
    return pd.date_range("2024-01-01", periods=count, freq="h")


def cuts(X):
    return np.flatnonzero(np.diff(cut_windows(hourly(len(X)), "auto", X).codes)) + 1


def test_auto_finds_each_change_even_where_a_topic_returns():
    lengths = [300, 100, 300, 150, 200]
    found = cuts(topical(np.repeat(list("ababc"), lengths)))
    np.testing.assert_allclose(found, np.cumsum(lengths)[:-1], atol=5)  # 5% of the shortest segment


def test_auto_finds_more_topics_than_it_has_dimensions():
    found = cuts(topical(np.repeat([f"t{number}x" for number in range(40)], 80)))
    np.testing.assert_allclose(found, 80 * np.arange(1, 40), atol=4)  # 5% of a segment


def test_auto_leaves_steady_streams_whole():
    topics = np.random.default_rng(0).choice(list("abc"), (20, 400))
    # At the promised rate of 1%, two alarms in twenty streams have a probability of 0.017.
    assert sum(len(cuts(topical(stream, seed))) > 0 for seed, stream in enumerate(topics)) <= 1


@pytest.mark.parametrize("texts", [[""] * 90, ["the same"] * 90, [f"w{i}" for i in range(90)], ["alone"]])
def test_auto_finds_nothing_where_there_is_nothing(texts):
    assert not len(cuts(texts))


def test_auto_keeps_a_day_together_whatever_the_order_of_rows():
    texts, days = np.array(topical("a" * 208 + "b" * 192)), hourly(400).normalize()
    order = np.random.default_rng(0).permutation(400)
    names = names_of(days[order], "auto", texts[order])
    assert names == ["from 2024-01-01" if row < 216 else "from 2024-01-10" for row in order]


def test_auto_reads_categories_and_measurements():
    rng, second = np.random.default_rng(0), np.arange(400) >= 200
    senders = pd.DataFrame({"sender": (rng.integers(6, size=400) + 6 * second).astype(str), "size": 1.0})
    np.testing.assert_allclose(cuts(senders), [200], atol=10)  # 5% of a segment
    np.testing.assert_allclose(cuts(rng.normal(size=(400, 3)) + 2 * second[:, None]), [200], atol=10)


@pytest.mark.parametrize(("every", "frequency"), [("1s", "1s"), ("250ms", "250ms"), ("30 seconds", "30s")])
def test_windows_of_seconds_and_milliseconds_are_those_of_pandas(every, frequency):
    times = pd.Timestamp("2025-03-01 09:59:58") + pd.to_timedelta(np.arange(300)[::-1] * 137, "ms")
    windows = cut_windows(times, every)
    assert (windows.starts[windows.codes] == times.floor(frequency)).all()
    assert list(pd.to_datetime(windows.names)) == sorted(set(times.floor(frequency)))


@pytest.mark.parametrize("every", [2, "2rows", "2 rows"])
def test_a_count_of_rows_goes_by_time_and_then_by_position(every):
    times = ["2025-01-02", "2025-01-01", None, "2025-01-02", "2025-01-02", "2025-01-03"]
    assert names_of(times, every) == ["rows 1..2", "rows 1..2", None, "rows 3..4", "rows 3..4", "rows 5..6"]
