"""The estimator among JAX's global settings, threads and worker processes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import jax
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor

from pp_scope import ScopeWarning

SETTINGS = """
import os, warnings
import jax, numpy, pandas, sklearn

def settings():
    state = numpy.random.get_state()
    return dict(jax.config.values), dict(os.environ), sklearn.get_config(), numpy.geterr(), state[1].tolist(), state[2]

before = settings()
import pp_scope
[getattr(pp_scope, name) for name in pp_scope.__all__]
model = pp_scope.ScopeClassifier(strength=1.0).fit(["a fare", "a gate"] * 5, [0, 1] * 5)
assert model.adapt(["fare miles", "gate radio"] * 3).network.n_features
assert settings() == before
import sys
assert not {"jax.experimental.sparse", "numpyro", "arviz"} & set(sys.modules)
"""


def test_importing_and_running_change_no_global_setting():
    result = subprocess.run([sys.executable, "-c", SETTINGS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("x64", [False, True])
def test_the_answer_is_the_same_numpy_array_whatever_the_users_precision_and_thread(model, new, x64):
    expected = model.predict_proba(new["text"])
    with jax.enable_x64(x64), ThreadPoolExecutor(1) as pool:
        scopes = [model.adapt(new["text"]), pool.submit(model.adapt, new["text"]).result()]
        assert jax.config.jax_enable_x64 == x64
    for scope in scopes:
        assert type(scope.proba) is type(scope.posterior.weight_mean) is np.ndarray
        np.testing.assert_array_equal(scope.proba, expected)


def test_two_workers_give_the_answers_and_warnings_of_one(model, new):
    texts, scopes = [*new["text"], "zzz yyy", "zzz"], ["a", "b"] * 30 + ["alien"] * 2
    answers = []
    for jobs in (1, 2):  # JAX is running by the time that the workers start
        with pytest.warns(ScopeWarning, match="shares no word"):
            answers.append(copy(model).set_params(n_jobs=jobs).predict_proba(texts, scopes))
    get_reusable_executor().shutdown()
    np.testing.assert_array_equal(*answers)
