import numpy as np
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from pp_scope.learning.regression import fit_dense, penalty
from pp_scope.target import indicator


def test_the_regression_for_large_tables_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(3000, 20)) @ (rng.normal(size=(20, 20)) * np.geomspace(1, 0.01, 20)[:, None])).astype(
        "f"
    )
    labels = (values[:, :3] + rng.gumbel(size=(3000, 3)) + [0, 1, 0]).argmax(axis=1)
    weights = rng.uniform(0.5, 1.5, 3000)
    wide = np.column_stack([values, np.full(3000, 2.0)])
    fits = fit_dense(values, 4.0, indicator(labels, 3).T, weights, (0.01, 2.0))
    for C, (gamma, intercept) in zip((0.01, 2.0), fits, strict=True):
        exact = LogisticRegression(**penalty(C), fit_intercept=False, solver="newton-cholesky", tol=1e-8)
        wanted = exact.fit(wide, labels, weights).predict_proba(wide)
        # Stopping 1e-4 nats a row short moves a probability by about √(2 × 1e-4) / 2.
        assert_allclose(np.abs(softmax(values @ gamma + intercept, axis=1) - wanted).mean(), 0, atol=0.007)
