"""Python and the commands read the same table alike, and an instrument's file gives what the clean file gives."""

import datetime
import io
import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pp_scope import InputError, ScopeClassifier, ScopeWarning, load
from pp_scope.features.alignment import as_inputs
from pp_scope.io import read_table
from tests.io.saving import arrow, chosen, npz, workbook
from tests.support.cli import read_csv, refusal, run

#: Probabilities are written with nine digits, but a last digit of a number can move a fit in single precision.
CLOSE = 1e-5
ROWS = 60
LABELS = np.repeat(["idle", "load"], ROWS // 2)  # in order, so that a counter would tell the class
RNG = np.random.default_rng(0)
#: A synthetic log.
CLEAN = pd.DataFrame((20 + RNG.normal(size=(ROWS, 3)) + (LABELS == "load")[:, None]).round(2), columns=[*"tpv"])
LOG = CLEAN.assign(label=LABELS)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(X, y=LABELS, **parameters):
    return ScopeClassifier("flat", **parameters).fit(X, y)


def saved(content, name):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def fit(content, *flags, name="train.csv"):
    """What the command said. It leaves the file `model`."""
    return run("fit", saved(content, name), "--all-columns", "--preset", "flat", "-o", "model", *flags).stderr


def predicted(content, name="new.csv"):
    run("predict", "model", saved(content, name), "-o", "out.csv")
    return read_csv("out.csv").filter(like="p_").to_numpy()


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


@pytest.fixture(scope="module")
def clean():
    return fitted(CLEAN).predict_proba(CLEAN)


FORMATS = {
    "a.csv": csv,
    "semicolons.csv": lambda frame: csv(frame, sep=";", decimal=","),
    "a.tsv": lambda frame: csv(frame, sep="\t"),
    "a.jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "a.json": lambda frame: frame.to_json(orient="columns"),
    "a.parquet": pd.DataFrame.to_parquet,
    "a.arrow": arrow,
    "a.xlsx": lambda frame: workbook(
        data=[list(frame), *frame.astype(object).where(frame.notna(), None).values.tolist()]
    ),
    "a.npz": lambda frame: npz(
        **{name: c.fillna("").tolist() if c.dtype.kind == "O" else c.astype(float) for name, c in frame.items()}
    ),
}
KINDS = {
    "floats": lambda rng, n: pd.Series(rng.normal(size=n).round(4)),
    "integers": lambda rng, n: pd.Series(rng.integers(-5, 9, n), dtype="Int64"),
    "truths": lambda rng, n: pd.Series(rng.random(n) < 0.5, dtype="boolean"),
    "words": lambda rng, n: pd.Series(rng.choice(["red", "dark blue", "é", "7", "7.0"], n), dtype=object),
    "codes": lambda rng, n: pd.Series(rng.choice(["007", "012", "345"], n), dtype=object),
    "prose": lambda rng, n: pd.Series(map(" ".join, rng.choice(["it", "hums,", "no", "power"], (n, 5))), dtype=object),
    "volts": lambda rng, n: pd.Series([f"{value:.2f} mV" for value in rng.normal(size=n)], dtype=object),
}


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=3, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4), st.sampled_from([0, 0.2]), st.integers(0, 999))
@example(list(KINDS), 0.2, 0)
def test_python_and_the_commands_give_the_same_probabilities_in_every_format(tmp_path_factory, name, kinds, gaps, seed):
    rng, y, folder = np.random.default_rng(seed), ["a", "b"] * 12, tmp_path_factory.mktemp("same")
    X = pd.DataFrame({f"{kind}{at}": KINDS[kind](rng, 24).mask(rng.random(24) < gaps) for at, kind in enumerate(kinds)})
    data, out = saved(FORMATS[name](X.assign(label=y)), folder / name), folder / "out.csv"
    (model := fitted(X, y)).save(folder / "python")
    run("fit", data, "--all-columns", "--preset", "flat", "-o", folder / "command")
    assert_allclose(load(folder / "command").predict_proba(X), model.predict_proba(X), atol=CLOSE)
    run("predict", folder / "python", data, "-o", out)
    assert_allclose(read_csv(out)[["p_a", "p_b"]], model.predict_proba(X), atol=CLOSE)


def test_words_in_a_column_of_numbers_are_empty_cells_with_a_warning_in_both():
    gaps = LOG.assign(v=LOG["v"].mask(LOG.index.isin([0, 40])))
    content = csv(gaps.assign(v=gaps["v"].astype(object).fillna({0: "<0.05", 40: "ERR"})))
    expected = fitted(gaps[[*CLEAN]]).predict_proba(gaps)
    assert "'<0.05', 'ERR' (see --missing)" in fit(content)
    assert_allclose(predicted(content), expected, atol=CLOSE)
    assert "'<0.05', 'ERR'" in run("predict", "model", "new.csv", "-o", "out.csv").stderr
    frame = pd.read_csv(io.StringIO(content))[[*CLEAN]]
    with pytest.warns(ScopeWarning, match="'<0.05', 'ERR'"):
        assert_allclose(fitted(frame).predict_proba(frame), expected, atol=CLOSE)


def test_a_few_whole_numbers_beside_words_are_categories():
    assert fitted(CLEAN.assign(kids=["0", "1", "2", "3+"] * 15)).input_columns_["categorical"] == ["kids"]


@pytest.mark.parametrize(("first", "later"), [("{}", "{}.0"), ("{}.0", "{}")])
def test_a_whole_number_is_one_category_and_one_name_with_or_without_a_point(first, later):
    def table(form):
        return pd.DataFrame(
            {"gear": [form.format(gear) for gear in np.repeat([10, 20], 30)], form.format(1100): LOG["t"]}
        )

    fit(csv(table(first).assign(label=LABELS)), "--categorical", "gear")
    expected = load("model").predict_proba(table(first))
    assert_allclose(predicted(csv(table(later))), expected, atol=CLOSE)
    assert_array_equal(load("model").predict_proba(table(later)), expected)


@pytest.mark.parametrize("truths", [("False", "True"), ("FALSE", "TRUE"), ("false", "true"), ("0", "1")])
def test_a_model_with_a_column_of_booleans_reads_any_spelling_of_them(truths):
    X = CLEAN.assign(on=LABELS == "load")
    (model := fitted(X)).save("model")
    assert_allclose(predicted(csv(X.assign(on=np.repeat(truths, 30)))), model.predict_proba(X), atol=CLOSE)


def test_floats_in_columns_of_objects_are_numbers(clean):
    X = LOG.T.T[[*CLEAN]]
    assert_allclose(fitted(X).predict_proba(X), clean, atol=CLOSE)


@pytest.mark.parametrize("dtype", [float, int, object])
def test_masked_cells_are_empty(dtype):
    whole, mask = (100 * CLEAN.to_numpy()).round(), np.eye(ROWS, 3, dtype=bool)
    masked, gaps = np.ma.array(np.where(mask, -5, whole).astype(dtype), mask=mask), np.where(mask, np.nan, whole)
    assert_array_equal(fitted(masked).predict_proba(masked), fitted(gaps).predict_proba(gaps))


@pytest.mark.parametrize("table", [pl.DataFrame, pd.DataFrame])
def test_days_are_refused_as_other_dates_are(table):
    with pytest.raises(InputError, match="column 'day' holds dates"):
        fitted(table({"t": LOG["t"].tolist(), "day": [datetime.date(2024, 3, 1)] * ROWS}))


HEADERS = {
    "units": "t,p,v,label\ndegC,m/s2,mV,\n",
    "units with digits": "t,p,v,label\n0.1 degC,10^3 Pa,1/s,\n",
    "one unit": "t,p,v,label\n,,mV,text\n",
    "units in brackets": "t,p,v,label\n[°C],[1],[-],[text]\n",
    "names, units and types": "t,p,v,label\nair,inlet,sensor 1,state\n°C,hPa,µV,\nfloat,float,float,string\n",
    "TOA5": '"TOA5","mast","CR1000","1234","CR1000.Std.32","CPU:a.CR1","5678","Table1"\n"t","p","v","label"\n'
    '"Deg C","mbar","mV",""\n"Avg","Avg","Max","Smp"\n',
}


@pytest.mark.parametrize("header", HEADERS)
def test_the_further_rows_of_a_header_are_skipped_even_when_a_logger_starts_again(clean, header):
    content = "".join(HEADERS[header] + csv(part, header=False) for part in (LOG[:45], LOG[45:]))
    assert "hold units or the like, and were skipped" in fit(content)
    assert_allclose(predicted(content), clean, atol=CLOSE)


def test_columns_that_are_lined_up_with_spaces_are_read(clean):
    fit(LOG.to_string(index=False), name="train.txt")
    assert_allclose(predicted(CLEAN.to_string(index=False), "new.txt"), clean, atol=CLOSE)


def test_a_column_in_two_units_names_the_one_that_it_does_not_read():
    cells = [f"{value} mV" if row % 3 else f"{value / 1000} V" for row, value in enumerate(LOG["v"])]
    assert " V', ..., not in mV" in fit(csv(LOG.assign(v=cells)))


def test_a_first_row_whose_readings_all_failed_is_a_row(read):
    assert len(read("a.csv", "t,p,v,label\nERR,ERR,ERR,idle\n" + csv(LOG, header=False))) == ROWS + 1


@pytest.mark.parametrize(
    "form", ["{:.2f} mV", "{:.2f}°C", "{:07.2f}", "+{:.2f} m/s²", "{:.2f} %RH", "{:.2f} deg C", "{:.3E}"]
)
@pytest.mark.parametrize("decimal", ".,")
def test_numbers_with_a_unit_or_zeros_in_front_are_numbers(clean, form, decimal):
    cells = [form.format(value).replace(".", decimal) for value in LOG["v"]]
    content = csv(LOG.assign(v=cells))
    assert "warning" not in fit(content)
    assert_allclose(predicted(content), clean, atol=CLOSE)
    assert_allclose(fitted(CLEAN.assign(v=cells)).predict_proba(CLEAN), clean, atol=CLOSE)


def test_another_unit_than_in_training_is_never_read_as_that_one():
    fitted(CLEAN.assign(v=CLEAN["v"].map("{} mV".format))).save("model")
    with pytest.warns(ScopeWarning, match="count as missing: '0.02 V', not in mV"):
        proba = load("model").predict_proba(CLEAN.assign(v="0.02 V"))
    assert_array_equal(proba, load("model").predict_proba(CLEAN.assign(v=np.nan)))


STEPS = np.arange(ROWS)
JITTER = RNG.random(ROWS) / 10
BOOKKEEPING = {
    "RECORD": STEPS,
    "restarted": STEPS % 20 + 1,
    "newest first": 900 - 3 * STEPS,
    "shuffled": RNG.permutation(STEPS) + 501,
    "with gaps": np.cumsum(RNG.integers(1, 50, ROWS)),
    "two devices": np.where(STEPS % 2, STEPS // 2, STEPS // 2 + 2),
    "ten a second": STEPS // 3,
    "time_s": np.cumsum(JITTER**3),
    "DOY": 61 + STEPS // 25,
    "hours": np.repeat(["10:15", "10:30"], 30),
    "SampleID": RNG.integers(0, 10**5, ROWS),
    "elapsed": (STEPS / 2 + JITTER).round(3),
    "unix": 1_700_000_000 + RNG.integers(0, 10**6, ROWS),
    "unix ms": 1_700_000_000_000 + 997 * STEPS,
    "excel": 45300 + STEPS // 25,
    "excel with hours": 45300 + np.cumsum(JITTER),
    "packed": 20240301 + RNG.integers(0, 3, ROWS),
    "TIMESTAMP": pd.date_range("2024-03-01", periods=ROWS, freq="10min").astype(str),
    "clock": pd.date_range("2024-03-01", periods=ROWS, freq="7s").strftime("%H:%M:%S"),
    "key": [str(uuid.uuid5(uuid.NAMESPACE_OID, str(step))) for step in STEPS],
    "vial": [f"S{step:04}" for step in STEPS],
    "uptime": np.cumsum(JITTER).round(4),
    "unix of 1995": 8e8 + np.cumsum(500 * JITTER).round(3),
    "devices in turn": np.where(STEPS % 3, STEPS - STEPS // 3, STEPS // 3),
}


@pytest.mark.parametrize("name", BOOKKEEPING)
def test_counters_clocks_and_ids_are_left_out_and_named(clean, name):
    assert f"left out of the inputs: {name!r}" in fit(csv(LOG.assign(**{name: BOOKKEEPING[name]})))
    assert_allclose(load("model").predict_proba(CLEAN), clean, atol=CLOSE)


@pytest.mark.parametrize("rows", [200, 5000])
def test_counters_and_clocks_that_run_for_each_scope_in_turn_are_left_out(rows):
    rng = np.random.default_rng(0)
    scope = rng.choice([*"abcd"], rows, p=[0.5, 0.3, 0.1, 0.1])
    steps = pd.DataFrame({"n": 1, "skipping": rng.integers(1, 40, rows), "s": rng.exponential(size=rows)})
    running = steps.groupby(scope).cumsum().assign(excel=lambda own: 45300 + own["s"] / 100)
    drifting = (np.linspace(0, 100, rows) + rng.normal(0, 3, rows)).round()
    log = running.assign(drifting=drifting, v=rng.normal(size=rows), site=scope, label=rng.choice(2, rows))
    with pytest.warns(ScopeWarning, match="left out of the inputs: 'n'.*'skipping'.*'s'.*'excel'"):
        columns = chosen(read_table(saved(csv(log), "a.csv")), "label", ["site"], all_columns=True, scope="site")
    assert columns["numeric"] == ["drifting", "v"]


def test_measurements_that_resemble_them_are_kept_and_the_advice_works():
    alike = {
        "sorted": np.sort(RNG.normal(size=ROWS)),
        "counts": RNG.integers(0, 4096, ROWS),
        "income": RNG.integers(37_000, 50_000, ROWS),
        "sorted with ties": np.sort(RNG.geometric(0.1, ROWS)),
        "gear": 1 + STEPS // 15,
        "index": RNG.normal(1.33, 0.01, ROWS),
    }
    assert "left out" not in fit(csv(LOG.assign(**alike, RECORD=STEPS)), "--numeric", "RECORD")
    assert set(load("model").input_columns_["numeric"]) == {*CLEAN, *alike, "RECORD"}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (STEPS, "a counter"),
        (BOOKKEEPING["key"], "ids"),
        ([f"{step} {step}" for step in STEPS], "nearly all its values"),
    ],
)
def test_python_reads_such_a_column_but_names_it(cells, message):
    with pytest.warns(ScopeWarning, match=f"column 'more' .*{message}"):
        assert fitted(CLEAN.assign(more=cells)).n_features_in_ == 4


@pytest.mark.parametrize("code", [-999, -99.9, 0, np.inf, "ERR"])
def test_a_declared_code_is_an_empty_cell_then_and_afterwards(code):
    gaps = CLEAN.mask(np.arange(3 * ROWS).reshape(ROWS, 3) % 7 == 0).assign(site=["a", "b", None] * 20)
    coded, expected = (
        gaps.astype(object).map(lambda cell: code if pd.isna(cell) else cell),
        fitted(gaps).predict_proba(gaps),
    )
    assert_allclose(fitted(coded, missing_values=code).predict_proba(coded), expected, atol=CLOSE)
    content = csv(coded.assign(label=LABELS))
    assert "warning" not in fit(content, "--missing", code, "--missing", "other")
    assert_allclose(predicted(content), expected, atol=CLOSE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_matrix_takes_codes_too_and_is_left_unchanged(dtype):
    gaps = CLEAN.mask(np.eye(ROWS, 3, dtype=bool)).to_numpy(dtype)
    coded = np.nan_to_num(gaps, nan=-99.9)
    assert_array_equal(fitted(coded, missing_values=[-99.9]).predict_proba(coded), fitted(gaps).predict_proba(gaps))
    assert not np.isnan(coded).any()


def test_a_comma_in_a_code_is_not_guessed_at():
    assert "repeat the flag" in refusal("fit", "a.csv", "--missing", "-99,9", "-o", "model")


HUGE = "1" + "0" * 400


@pytest.mark.parametrize("trained_on", [CLEAN, CLEAN.to_numpy()], ids=["frame", "matrix"])
def test_a_bad_json_body_is_an_input_error(trained_on):
    model = fitted(trained_on)
    bodies = ['[{"a":1},5]', '[5,{"a":1}]', "[[1,2,{}]]", "[[1,2,[3]]]", "[[]]", "[{}]", "{}", "5", "null", "true"]
    for body in (
        *bodies,
        '{"t":1}',
        f"[[1,2,{HUGE}]]",
        f'[{{"t":1,"p":2,"v":{HUGE}}}]',
        f'{{"t":[{HUGE}],"p":[1],"v":[1]}}',
    ):
        with pytest.raises(InputError):
            model.predict_proba(json.loads(body))


def test_two_calls_share_no_index_whose_table_threads_could_race_to_fill():
    assert not as_inputs(["one"]).columns.is_(as_inputs(["two"]).columns)
