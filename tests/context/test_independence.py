"""The exact tests, against enumeration of their null laws."""

from itertools import product
from math import comb, prod

import numpy as np
import pytest
from scipy.stats import fisher_exact, random_table

from pp_scope.context.independence import conditional_test, draw_log_ratios, log_ratio, refined
from pp_scope.context.interaction import exact_p
from pp_scope.context.search import share_of_level


def tables_with_margins(rows, columns):
    """Every table with these margins, and its probability under independence."""
    law = random_table(rows, columns)
    choices = [[r for r in product(range(total + 1), repeat=len(columns)) if sum(r) == total] for total in rows]
    tables = [np.array(table) for table in product(*choices) if np.sum(table, axis=0).tolist() == columns]
    return [(table, law.pmf(table)) for table in tables]


@pytest.fixture(scope="module")
def null_law():
    """Two sparse strata, in which χ² is useless."""
    first, second = tables_with_margins([3, 3, 2], [3, 3, 2]), tables_with_margins([4, 0, 3], [3, 4, 0])
    return [(np.stack([a, b]), p * q) for (a, p), (b, q) in product(first, second)]


@pytest.mark.parametrize("theta", [0.1, 0.6, 0.95])
def test_the_ratio_has_mean_one_under_the_null(null_law, theta):
    mean = sum(p * np.exp(log_ratio(table, theta)) for table, p in null_law)
    assert mean == pytest.approx(1, abs=1e-10)  # rounding in a few hundred terms


def test_draws_follow_the_flattened_law(null_law):
    ratios = np.array([log_ratio(table, 0.7) for table, _ in null_law])
    law = np.array([p for _, p in null_law]) * np.exp(ratios)
    mean, spread = law @ ratios, np.sqrt(law @ ratios**2 - (law @ ratios) ** 2)
    drawn = draw_log_ratios(null_law[0][0], 0.7, 20_000, np.random.default_rng(0))
    assert abs(drawn.mean() - mean) < 4 * spread / np.sqrt(len(drawn))


@pytest.mark.parametrize("threshold", [0.05, 0.005])
def test_the_size_is_at_most_the_threshold_and_not_far_below(null_law, threshold):
    size = sum(p for seed, (table, p) in enumerate(null_law) if conditional_test(table, threshold, seed).dependent)
    # The guarantee is on average over the draws; one seed for each table leaves a little Monte Carlo error.
    assert threshold / 5 < size <= 1.1 * threshold


def test_a_refined_p_value_is_close_to_fishers_far_in_the_tail():
    table = np.array([[[40, 14], [14, 40]]])
    drawn = draw_log_ratios(table, 0.95, 20_000, np.random.default_rng(0))
    # A fifth of the draws are in the tail, so the Monte Carlo error is a few percent.
    assert refined(log_ratio(table, 0.95), drawn) == pytest.approx(fisher_exact(table[0]).pvalue, rel=0.15)


@pytest.mark.parametrize("features", [1, 2, 7, 60])
def test_the_shares_of_all_hypotheses_add_up_to_the_level(features):
    shares = [features * comb(features - 1, size) * share_of_level(size + 1, features) for size in range(features)]
    assert sum(shares) == pytest.approx(1)


def word_table(a, b, rows_a, rows_b):
    return np.array([[a, rows_a - a], [b, rows_b - b]])[..., None]


@pytest.mark.parametrize("seed", range(8))
def test_the_interaction_p_value_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    rows_a, rows_b = rng.integers(0, 9, (2, 3))
    a, b = rng.binomial(rows_a, [0.8, 0.3, 0.4]), rng.binomial(rows_b, [0.2, 0.6, 0.4])
    law = np.zeros(rows_a[0] + 1)
    for counts in product(*(range(min(n, held) + 1) for n, held in zip(rows_a, a + b, strict=True))):
        if sum(counts) == a.sum():
            ways = zip(rows_a, rows_b, counts, a + b, strict=True)
            law[counts[0]] += prod(comb(n, k) * comb(m, held - k) for n, m, k, held in ways)
    assert exact_p(word_table(a, b, rows_a, rows_b), 0) == pytest.approx(law[law <= law[a[0]]].sum() / law.sum())


def test_an_overwhelming_interaction_does_not_underflow():
    rows = np.array([20_000, 20_000])
    assert 0 < exact_p(word_table([19_000, 100], [100, 9_000], rows, rows), 0) < 1e-50
