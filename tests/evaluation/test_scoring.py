import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix, f1_score, precision_recall_fscore_support

from pp_scope.evaluation.scoring import Marked, breakdown, highest_mean, paired


def marked(labels, proba, weights=1):
    chosen = proba == proba.max(axis=1, keepdims=True)
    return Marked(np.eye(proba.shape[1])[labels], weights * np.ones(len(labels)), chosen, proba, proba.max(axis=1))


def binary(labels, second):
    return marked(labels, np.column_stack([1 - np.array(second), second]))


def test_equal_scopes_give_the_paired_t_test():
    gaps = np.random.default_rng(0).normal(0.03, 0.1, 12)
    expected = gaps.mean(), *stats.ttest_1samp(gaps, 0).confidence_interval()
    assert tuple(paired(gaps, np.full(12, 1000)).values()) == pytest.approx(expected)


def test_the_interval_covers_the_truth_with_scopes_of_unequal_size():
    random, runs = np.random.default_rng(0), 1000
    intervals = [paired(random.normal(0.02, 0.05, 8), random.integers(500, 5000, 8)) for _ in range(runs)]
    covered = np.mean([interval["low"] < 0.02 < interval["high"] for interval in intervals])
    assert covered == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / runs))  # three standard errors


def test_one_scope_has_no_interval_and_no_change_is_no_evidence():
    assert paired(np.array([0.1]), np.array([10])) == {"mean": 0.1, "low": None, "high": None}
    assert paired(np.zeros(3), np.full(3, 10)) == {"mean": 0, "low": 0, "high": 0}


def test_scopes_that_agree_by_luck_prove_no_more_than_their_rows():
    assert paired(np.full(3, -0.1), np.full(3, 10))["high"] > 0 > paired(np.full(3, -0.1), np.full(3, 1000))["high"]


def test_scores_worked_by_hand():
    answers = binary([0, 0, 0, 1, 1], [0.05, 0.05, 0.65, 0.65, 0.95])
    assert answers.label_scores(False) == pytest.approx({"error": 0.2, "macro_f1": 0.8})
    assert answers.probability_scores(False) == pytest.approx(
        {"log_loss": -np.log(0.95**3 * 0.35 * 0.65) / 5, "calibration_error": (3 * 0.05 + 2 * 0.15) / 5}
    )


def test_a_certain_mistake_has_a_finite_cost():
    assert binary([0], [1.0]).probability_scores(False)["log_loss"] == pytest.approx(np.log(1e6))


@pytest.mark.parametrize(("precision", "recall"), [(1.0, 1 / 3), (0.6, 2 / 3), (0.5, 1.0)])
def test_recall_at_a_precision(precision, recall):
    assert binary([1, 0, 1, 0, 0, 1, 0], np.linspace(0.9, 0.1, 7)).rare_scores(1, precision) == pytest.approx(
        {"average_precision": (1 + 2 / 3 + 3 / 6) / 3, "recall_at_precision": recall}
    )


def test_a_precision_out_of_reach_and_an_absent_class():
    assert binary([0, 1], [0.9, 0.1]).rare_scores(1, 0.9)["recall_at_precision"] == 0
    assert binary([0, 0], [0.9, 0.1]).rare_scores(1, 0.9)["average_precision"] is None


def test_the_classes_and_confusions_are_scikit_learns():
    random = np.random.default_rng(0)
    (labels, before, after), weights = random.integers(4, size=(3, 200)), random.integers(1, 9, 200)
    pair = {"flat_": before, "": after}
    found = breakdown({name: marked(labels, np.eye(4)[own], weights) for name, own in pair.items()}, range(4), False)
    assert len(found["confusions"]) == 12
    for prefix, predicted in pair.items():
        expected = precision_recall_fscore_support(labels, predicted, sample_weight=weights)[:2]
        np.testing.assert_allclose(
            pd.DataFrame(found["by_class"])[[f"{prefix}precision", f"{prefix}recall"]].T, expected
        )
        matrix = confusion_matrix(labels, predicted)
        assert all(line[f"{prefix}rows"] == matrix[line["label"], line["predicted"]] for line in found["confusions"])
    macro_f1 = f1_score(labels, after, average="macro", sample_weight=weights)
    assert marked(labels, np.eye(4)[after], weights).label_scores(False)["macro_f1"] == pytest.approx(macro_f1)


def test_automation_takes_the_surest_rows_first_and_ties_share_their_errors():
    curve = binary([0, 1, 0, 1], [0.6, 0.9, 0.7, 0.7]).automation()
    errors = {point["share"]: point["error"] for point in curve}
    assert [errors[share] for share in (0.25, 0.5, 0.75, 1)] == pytest.approx([0, 0.25, 1 / 3, 0.5])


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_with_equal_weights_the_highest_mean_is_clopper_and_pearsons(hits):
    exact = stats.binomtest(hits, 40, alternative="less").proportion_ci(0.9).high
    # The quantile of 50,000 draws has a standard error of under 0.001 here.
    assert highest_mean(1.0 * (np.arange(40) < hits), np.ones(40), 0.9) == pytest.approx(exact, abs=0.003)


@pytest.mark.parametrize(
    ("sizes", "fixed", "broken"),
    [
        ([5000, 60, 60, 60, 60], [0, 0.6, 0.6, 0.6, 0.6], [0.04, 0, 0, 0, 0]),
        ([5000, 500, 60], [0.1, 0.2, 0], [0.1, 0.1, 0.5]),
        ([300, 300, 300], [0.1, 0.1, 0.1], [0.1, 0.1, 0.1]),
    ],
    ids=["the large scope's few errors are missed", "mixed", "alike"],
)
def test_the_highest_mean_holds_the_true_change_nine_times_in_ten(sizes, fixed, broken):
    random, runs, weights = np.random.default_rng(0), 150, np.repeat(sizes, 30)
    true = np.average(np.subtract(broken, fixed), weights=sizes)

    def sample():
        return np.concatenate(
            [random.choice([-1, 0, 1], 30, p=[f, 1 - f - b, b]) for f, b in zip(fixed, broken, strict=True)]
        )

    missed = np.mean([highest_mean(sample(), weights, 0.9) < true for _ in range(runs)])
    assert missed <= 0.1 + 2 * np.sqrt(0.1 * 0.9 / runs)  # two standard errors
