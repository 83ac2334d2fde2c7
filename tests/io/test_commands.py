"""The commands tell the reader which columns they want, and show its advice as flags."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from pp_scope import ScopeClassifier
from tests.support.cli import read_csv, refusal, run

TEXTS = ["Well, the printer hums", "No, the invoice is wrong", "Yes, the printer hums", "So, the invoice is late"]


@pytest.fixture(scope="module")
def predict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    rows = [f'"{text}",,{label},seen' for text, label in zip(TEXTS, "tbtb", strict=True)]
    (folder / "train.csv").write_text("\n".join(["Note,Note,queue,", *rows * 3]))
    run("fit", folder / "train.csv", "--text", "note", "--label", "queue", "--preset", "flat", "-o", folder / "model")

    def arguments(content):
        (folder / "new.csv").write_text(content)
        return "predict", folder / "model", folder / "new.csv", "-o", folder / "out.csv"

    return arguments


@pytest.mark.parametrize(("texts", "labels"), [(TEXTS, "tbtb"), ([], "")])
def test_the_models_own_column_shows_the_header(predict, texts, labels):
    run(*(arguments := predict("\n".join(["note", *texts]))))
    assert read_csv(arguments[-1])["prediction"].tolist() == list(labels)


def test_a_refusal_names_the_flag(predict):
    assert "pass --no-quotes if" in refusal(*predict('id,note\n1,"Never\n2,it hums\n3,a cable of 6"\n'))
    arguments = predict("day,note\n24/03/15,a\n24/04/16,b\n")
    assert "--date-order dmy or --date-order ymd" in refusal(*arguments, "--time", "day", "--every", "7d")


def test_the_advice_on_a_footer_works(predict, tmp_path):
    arguments = *predict("day,note\n2024-03-15,it hums\nYhteensä,1\n"), "--time", "day", "--every", "7d"
    assert "--footer-rows 1" in refusal(*arguments)
    run(*arguments, "--footer-rows", 1)
    (path := tmp_path / "a.csv").write_text("text,label\n" + "it hums,t\nit is late,b\n" * 3 + "Yhteensä,6\n", "utf-8")
    arguments = "fit", path, "--preset", "flat", "-o", tmp_path / "model"
    assert "--footer-rows 1" in refusal(*arguments)
    assert json.loads(run(*arguments, "--footer-rows", 1, "--json").stdout)["classes"] == {"t": 3, "b": 3}


@pytest.mark.parametrize("form", ["a.npz", "columns.csv", "columns.parquet", "vector.csv", "vector.parquet"])
def test_measurements_need_no_flags(tmp_path, form):
    y, scopes = np.array(["a", "b"] * 20), np.repeat([1, 2], 20)
    X = np.random.default_rng(0).normal(size=(40, 3)) + np.where(y == "a", 5, -5)[:, None]
    data, model, out = tmp_path / form, tmp_path / "model", tmp_path / "out.csv"
    frame = (pd.DataFrame({"v": X.tolist()}) if "vector" in form else pd.DataFrame(X)).assign(label=y, scope=scopes)
    if form == "a.npz":
        np.savez(data, X=X, y=y, scope=scopes)
    else:
        getattr(frame.rename(columns=str), f"to_{data.suffix[1:]}")(data)
    run("fit", data, "--scope", "scope", "--preset", "flat", "-o", model)
    ScopeClassifier("flat").fit(X, y).save(in_python := tmp_path / "in_python")
    for fitted in (model, in_python):
        run("predict", fitted, data, "--scope", "scope", "-o", out)
        assert json.loads(run("score", out, data, "--json").stdout)["error"] == 0
        if form == "a.npz":
            np.savez(wider := tmp_path / "b.npz", X=np.hstack([X, X]), scope=scopes)
            assert "3 numbers a row" in refusal("predict", fitted, wider, "--scope", "scope", "-o", out)


def test_memory_follows_the_non_zeros_of_an_svmlight_file_and_not_its_largest_index(tmp_path):
    found = []
    for largest in (40, 2**24):
        data, model, out = tmp_path / "a.svm", tmp_path / "model", tmp_path / "out.csv"
        data.write_text(
            "".join(f"{row % 2} {1 + row % 2}:1 {5 + row % 7}:2 {largest - row % 3}:1\n" for row in range(20))
        )
        tracemalloc.start()
        run("fit", data, "--preset", "flat", "-o", model)
        run("predict", model, data, "-o", out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        found.append(read_csv(out)["p_1"])
    assert peak < 2**24  # less than a byte for each column
    np.testing.assert_allclose(*found, atol=1e-6)  # the same sums, in single precision
