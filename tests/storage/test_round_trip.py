"""What is saved comes back the same, here and in a new process."""

import json
import subprocess
import sys
from copy import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from pp_scope import InputError, ScopeClassifier, load
from pp_scope.presets import PRESETS
from pp_scope.spellings import spelling
from tests.support import help_desk

NEW_PROCESS = """
import json, sys
from pp_scope import load

texts, said = json.load(sys.stdin), {}
for name in ("scope", "predictor"):
    served = load(name)
    said[name] = [served.predict_proba([text])[0].tolist() for text in texts]
said["imported"] = sorted({"jax", "sklearn", "numpyro"} & set(sys.modules))
said["model"] = load("model").predict_proba(texts).tolist()
print(json.dumps(said))
"""


def test_a_new_process_gives_the_same_probabilities_and_serves_without_jax(folder, model, texts):
    command = [sys.executable, "-c", NEW_PROCESS]
    said = json.loads(subprocess.check_output(command, cwd=folder, input=json.dumps(texts), text=True))
    scope = model.adapt(texts)
    assert said["imported"] == []
    np.testing.assert_array_equal(said["model"], scope.proba)
    for name in ("scope", "predictor"):  # one row at a time, sums may be taken in another order
        np.testing.assert_allclose(said[name], scope.predict_proba(texts), atol=1e-12)


def test_a_loaded_scope_still_explains_itself(folder, model, texts):
    scope, loaded = model.adapt(texts), load(folder / "scope")
    assert loaded.summary() == scope.summary()
    pd.testing.assert_frame_equal(loaded.features(), scope.features())
    pd.testing.assert_frame_equal(loaded.explain(3), scope.explain(3))


@pytest.mark.parametrize("name", ["model", "scope", "predictor"])
def test_saving_again_gives_the_same_bytes(folder, tmp_path, name):
    load(folder / name).save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset(tmp_path, texts, preset):
    train = help_desk.training()
    model = ScopeClassifier(preset).fit(train["text"], train["label"])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(texts), model.predict_proba(texts))


@pytest.mark.parametrize("local", [slice(1, None), {1, 2}, pd.Series([1, 2]), np.arange(1, 3), range(1, 3)], ids=type)
def test_local_columns_in_any_form(tmp_path, local):
    X = np.random.default_rng(0).normal(size=(30, 3))
    ScopeClassifier(C=1.0, strength=0.5, local_columns=local).fit(X, X[:, 0] > 0).save(tmp_path / "model")
    assert load(tmp_path / "model").adapt(X).local_names == ["1", "2"]


def test_a_base_is_left_out_and_given_again(tmp_path, texts):
    train = help_desk.training()
    base = make_pipeline(CountVectorizer(), MultinomialNB()).fit(train["text"], train["label"])
    scope = ScopeClassifier(base=base, strength=1.0).adapt(texts)
    scope.save(path := tmp_path / "scope")
    expected = scope.predict_proba(texts)
    np.testing.assert_array_equal(load(path, base=base).predict_proba(texts), expected)
    np.testing.assert_array_equal(load(path).predict_proba(texts, base.predict_proba(texts)), expected)
    with pytest.raises(InputError, match="pass base_proba, or base to load"):
        load(path).predict(texts)
    with pytest.raises(InputError, match="base has the classes"):
        load(path, base=MultinomialNB().fit(np.eye(2), [0, 1]))


LABELS = st.one_of(
    st.lists(kind, min_size=2, max_size=3, unique=True)
    for kind in (
        st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1).filter(
            lambda name: spelling(name) == name
        ),
        st.integers(-(2**63), 2**63 - 1),
        st.booleans(),
    )
)


@settings(max_examples=15)
@given(LABELS, st.lists(st.text(), min_size=6, max_size=6), st.sampled_from([list, pd.Series]))
def test_any_labels_and_words(folder, classes, extras, container):
    X = [f"word{row % len(classes)} {extra}" for row, extra in enumerate(extras)]
    model = ScopeClassifier(C=1.0).fit(X, container((classes * 3)[:6]), exact_labels=True)
    model.save(folder / "any")
    loaded = load(folder / "any")
    assert repr(loaded.classes_.tolist()) == repr(sorted(classes))
    np.testing.assert_array_equal(loaded.predict_flat_proba(X), model.predict_flat_proba(X))


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
KEYS = st.sampled_from(["type", "items", "fields", "file"]) | st.integers() | st.text()
PLAIN = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


def through_a_file(value, model, folder):
    carrier = copy(model)
    carrier.metadata_ = {"mine": value}
    carrier.save(folder / "any")
    return load(folder / "any").metadata_["mine"]


@given(PLAIN)
def test_any_plain_metadata_even_if_it_looks_like_a_record(folder, model, value):
    assert repr(through_a_file(value, model, folder)) == repr(value)


@given(
    arrays.arrays(arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), arrays.array_shapes(min_side=0, max_side=3))
)
def test_any_array(folder, model, array):
    loaded = through_a_file(array, model, folder)
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("kind", [sparse.csc_matrix, sparse.dok_array])
def test_a_sparse_matrix(folder, model, kind):
    dense = np.triu(np.arange(6.0).reshape(2, 3))
    np.testing.assert_array_equal(through_a_file(kind(dense), model, folder).toarray(), dense)


@pytest.mark.parametrize("value", [len, MultinomialNB(), np.datetime64("2024-01-01")], ids=type)
def test_other_values_are_refused_and_the_earlier_file_stays(tmp_path, model, value):
    (tmp_path / "any").write_text("earlier")
    with pytest.raises(InputError, match="plain values and no code"):
        through_a_file(value, model, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
