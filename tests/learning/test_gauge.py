"""Empty and wild cells among measurements, against the conditional mean of a normal distribution."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from pp_scope.features.blocks import Block, FeatureRows, full_rows, plain_features
from pp_scope.learning.gauge import Gauge, Readings

COVARIANCE = 0.7 + 0.3 * np.eye(5)
VALUES = np.random.default_rng(0).multivariate_normal(np.zeros(5), COVARIANCE, 1500).astype(np.float32)


def gauge_of(values):
    blocks = {"numbers": Block("numbers", full_rows(values), pd.RangeIndex(values.shape[1]))}
    features = plain_features(blocks)
    return Gauge.learn(features, Readings.of(FeatureRows(len(values), blocks), features), np.zeros(len(values), int))


def test_an_empty_cell_gets_its_mean_given_the_rest_of_its_row():
    gauge, gapped = gauge_of(VALUES), VALUES.copy()
    gapped[:100, 0] = np.nan
    whole, read = gauge.read(VALUES), gauge.read(gapped)
    wanted = VALUES[:100, 1:] @ np.linalg.solve(COVARIANCE[1:, 1:], COVARIANCE[1:, 0])
    # The rounds stop short of the mean, and 1,500 rows give each coefficient to about 0.03.
    assert np.abs(read[:100, 0] - whole[:, 0].mean() - wanted).mean() < 0.1 * np.abs(wanted).mean()
    assert_allclose(read[:, 1:], whole[:, 1:], atol=1e-6)  # single precision


def test_a_wild_cell_is_read_as_an_empty_one():
    gauge, gapped, wild = gauge_of(VALUES), VALUES.copy(), VALUES.copy()
    gapped[:3, 2], wild[:3, 2] = np.nan, [-9999, 25, 1e12]
    assert_allclose(gauge.read(wild), gauge.read(gapped), atol=1e-6)  # single precision


def test_a_far_value_is_kept_if_training_had_its_like():
    spiked = VALUES.copy()
    spiked[:8, 2] = 25
    read = gauge_of(spiked).read(spiked)[:, 2]
    assert read[:8].min() > read[8:].max()
