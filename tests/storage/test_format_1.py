"""Files of format 1, which every later release must open. See make_format_1.py."""

import json

import numpy as np
import pandas as pd
import pytest

from pp_scope import load
from tests.storage.make_format_1 import FOLDER

LINEAR = 1e-6  # features pass through float32, whose last digit may differ between machines
SOLVED = 5e-3  # another machine may stop EP a sweep sooner or later


@pytest.mark.parametrize("name", ["auto", "table", "paper"])
def test_old_files_give_the_probabilities_that_they_gave_when_written(name):
    expected = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    model, scope = (load(FOLDER / f"{name}.{kind}.ppscope") for kind in ("model", "scope"))
    X = pd.DataFrame(expected["X"])
    assert model.classes_.tolist() == scope.classes.tolist() == expected["classes"]
    np.testing.assert_allclose(model.predict_flat_proba(X), expected["flat"], atol=LINEAR)
    np.testing.assert_allclose(scope.predict_proba(X), expected["served"], atol=LINEAR)
    np.testing.assert_allclose(scope.proba, expected["adapted"], atol=LINEAR)
    np.testing.assert_allclose(model.predict_proba(X), expected["adapted"], atol=SOLVED)
    assert len(scope.features()) == scope.network.n_features
