import numpy as np
import pytest
from scipy import stats

from pp_scope.evaluation import statistics
from pp_scope.evaluation.scoring import difference, rarest


def binary(*second):
    return np.column_stack([1 - np.array(second), second])


def test_equal_scopes_give_the_paired_t_test():
    gaps = np.random.default_rng(0).normal(0.3, 1, 12)
    expected = stats.ttest_1samp(gaps, 0)
    assert statistics.paired(gaps) == pytest.approx((gaps.mean(), *expected.confidence_interval(), expected.pvalue))


def test_the_interval_covers_the_truth_with_scopes_of_unequal_size():
    random, runs = np.random.default_rng(0), 1000
    intervals = [statistics.paired(random.normal(0.02, 0.05, 8), random.integers(50, 500, 8)) for _ in range(runs)]
    covered = np.mean([interval.low < 0.02 < interval.high for interval in intervals])
    assert covered == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / runs))  # three standard errors


def test_one_scope_has_no_interval_and_no_change_is_no_evidence():
    assert statistics.paired([0.1]) == (0.1, None, None, None)
    assert statistics.paired([0, 0, 0]) == (0, 0, 0, 1)


def test_scopes_that_agree_by_luck_prove_no_more_than_their_rows():
    def gap(rows):
        scope = {"rows": rows, "methods": {"auto": {"error": 0.1}, "flat": {"error": 0.2}}}
        return difference([scope] * 3, "auto", "flat")

    assert gap(10).high > 0
    assert gap(1000).high < 0


def test_scores_worked_by_hand():
    truth, proba = np.array([0, 0, 0, 1, 1]), binary(0.05, 0.05, 0.65, 0.65, 0.95)
    assert statistics.label_scores(truth, proba) == pytest.approx({"error": 0.2, "macro_f1": 0.8})
    assert statistics.probability_scores(truth, proba) == pytest.approx(
        {"log_loss": -np.log(0.95**3 * 0.35 * 0.65) / 5, "calibration_error": (3 * 0.05 + 2 * 0.15) / 5}
    )
    assert statistics.changes(truth, binary(0.9, 0.9, 0.1, 0.9, 0.9), proba) == {"fixed": 2, "broken": 1}


def test_a_certain_mistake_has_a_finite_cost():
    assert statistics.probability_scores(np.array([0]), binary(1.0))["log_loss"] == pytest.approx(np.log(1e6))


@pytest.mark.parametrize(("precision", "recall"), [(1.0, 1 / 3), (0.6, 2 / 3), (0.5, 1.0)])
def test_recall_at_a_precision(precision, recall):
    present = np.array([1, 0, 1, 0, 0, 1, 0], bool)
    assert statistics.rare_scores(present, -np.arange(7.0), precision) == pytest.approx(
        {"average_precision": (1 + 2 / 3 + 3 / 6) / 3, "recall_at_precision": recall}
    )


def test_a_precision_out_of_reach_and_an_absent_class():
    score = np.array([0.9, 0.1])
    assert statistics.rare_scores(np.array([False, True]), score, 0.9)["recall_at_precision"] == 0
    assert statistics.rare_scores(np.array([False, False]), score, 0.9)["average_precision"] is None


def test_a_class_is_rare_only_beside_its_fellows():
    assert rarest(np.repeat([0, 1], [95, 5])) == 1
    assert rarest(np.repeat([0, 1], [80, 20])) is None
    assert rarest(np.repeat(np.arange(20), 5)) is None
