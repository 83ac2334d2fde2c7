"""What random labels vouch for, against the truth."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import hypergeom

from pp_scope.scope.review import Review
from tests.support.tickets import tickets, trained

ROWS = 1000
NONE, CHANCES = np.zeros(ROWS, bool), np.linspace(0.001, 0.3, ROWS) ** 2 * 3
PLACE = np.arange(ROWS)
#: Which rows are wrong, the surest first.
TRUTHS = {
    "as expected": np.random.default_rng(0).random(ROWS) < CHANCES,
    "just over the limit everywhere": PLACE % 9 == 0,
    "the surest are wrong": PLACE < 50,
    "the surest half is right": (PLACE >= 500) & (PLACE % 3 == 0),
}


def reviews(wrong, count):
    random = np.random.default_rng(1)
    for _ in range(count):
        yield Review(CHANCES, NONE, NONE, {row: wrong[row] for row in random.choice(ROWS, 100, replace=False)})


@pytest.mark.parametrize("truth", TRUTHS)
def test_more_allowed_error_never_passes_fewer_rows_and_the_bound_holds(truth):
    levels, runs, failures = np.arange(2, 21) / 100, 100, []
    for review in reviews(wrong := TRUTHS[truth], runs):
        passed = [~review.marks(level) for level in levels]
        assert all((fewer <= more).all() for fewer, more in pairwise(passed))
        failures.append([wrong[rows].sum() > level * rows.sum() for rows, level in zip(passed, levels, strict=True)])
    assert np.mean(failures, axis=0).max() <= 0.1 + 2 * np.sqrt(0.1 * 0.9 / runs)  # two standard errors
    assert (~review.marks(0.4)).mean() > 0.9


def test_only_what_was_tested_is_called_guaranteed():
    """Each line's bound is one that scipy's exact test accepts, on that line's own labels."""
    for review in reviews(TRUTHS["the surest are wrong"], 20):
        for line in review.curve().itertuples():
            errors = sum(is_wrong for row, is_wrong in review.wrong.items() if row < line.rows)
            too_many = np.floor(line.max_error * line.rows + 1e-9) + 1
            assert line.error == pytest.approx(errors / line.random_labels) and line.error <= line.max_error
            assert hypergeom.cdf(errors, line.rows, too_many, line.random_labels) <= 0.1


def test_the_first_bound_is_the_least_that_the_exact_test_accepts():
    for review in reviews(TRUTHS["just over the limit everywhere"], 20):
        line = next(review.curve().itertuples())
        most, errors = round(line.max_error * line.rows), round(line.error * line.random_labels)
        accepted, refused = hypergeom.cdf(errors, line.rows, [most + 1, most], line.random_labels)
        assert accepted <= 0.1 < refused


def test_the_intervals_hold_beside_fifty_known_labels_of_one_class():
    rows, random, runs = tickets("airline"), np.random.default_rng(0), 50
    labels, known = rows["label"], rows["label"][rows["label"] == "billing"][:50]
    scope = trained().adapt(rows["text"], known_labels=known.to_dict())
    share, error, held = (labels == "billing").mean(), (scope.labels != labels).mean(), []
    for _ in range(runs):
        health = scope.health(labels.drop(known.index).sample(60, random_state=random).to_dict())
        (low, high), (least, most) = health["class_mix_intervals"]["billing"], health["error_interval"]
        held.append((low <= share <= high, least <= error <= most))
    assert np.mean(held, axis=0).min() >= 0.9 - 2 * np.sqrt(0.1 * 0.9 / runs)  # two standard errors
