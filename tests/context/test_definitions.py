"""Definitions 1 to 8 on known distributions, against the paper and a literal reading in exact fractions."""

from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from comparisons.context_data import table_2
from pp_scope.context import identify


def probability(rows, label, given_values):
    """p(Y = label | these values), where rows are (values, label, weight)."""
    matching = [(y, weight) for x, y, weight in rows if all(x[i] == v for i, v in given_values.items())]
    return Fraction(sum(weight for y, weight in matching if y == label), sum(weight for _, weight in matching))


def all_matter(rows, features, context):
    """Eq. 5 for one feature, Eqs. 10 and 11 for two: in one cell of positive probability, for one class."""
    for x, _, _ in rows:
        cell = {i: x[i] for i in (*features, *context)}
        for y in {y for _, y, _ in rows}:
            without = ({i: v for i, v in cell.items() if i != feature} for feature in features)
            if all(probability(rows, y, cell) != probability(rows, y, rest) for rest in without):
                return True
    return False


def subsets(items):
    return [chosen for size in range(len(items) + 1) for chosen in combinations(items, size)]


@st.composite
def distributions(draw):
    """Few distinct weights and many zeros, so that exact independences and impossible events are common."""
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4).filter(lambda s: np.prod(s) <= 18))
    classes, cells = draw(st.integers(2, 3)), list(product(*map(range, shape)))
    if draw(st.booleans()):
        weights = st.sampled_from([0, 0, 1, 1, 2])
        rows = [(x, y, draw(weights)) for x in cells for y in range(classes)]
    else:  # a function of some of the columns, perhaps with a copy of the first
        used = draw(st.sets(st.sampled_from(range(len(shape)))))
        rows = [(x, sum(x[i] for i in used) % classes, 1) for x in cells]
        if draw(st.booleans()):
            rows = [((*x, x[0]), y, weight) for x, y, weight in rows]
    return rows if any(weight for *_, weight in rows) else [(cells[0], 0, 1)]


@settings(max_examples=100)
@given(distributions())
def test_findings_match_a_literal_reading(listed):
    frame = pd.DataFrame([(*x, y, weight / 7) for x, y, weight in listed])
    m = frame.shape[1] - 2
    analysis = identify(frame, m, weight=m + 1, exact=True)
    rows = [row for row in listed if row[2]]
    for i in range(m):
        sizes = [len(s) for s in subsets([j for j in range(m) if j != i]) if all_matter(rows, [i], s)]
        feature = analysis.features[str(i)]
        assert (feature.min_context, feature.max_context) == (
            min(sizes, default=None),
            max(sizes, default=None),
        )
        # Table 1: the two distinctions are duals, one read from each end of the sizes.
        assert feature.role == ("irrelevant" if not sizes else "primary" if 0 in sizes else "contextual")
        assert feature.relevance == ("irrelevant" if not sizes else "strong" if m - 1 in sizes else "weak")
        assert feature.proven and not feature.min_context_is_bound and not feature.max_context_is_bound
        assert (feature.witness is None) == (not sizes)
        for witness in filter(None, (feature.witness, feature.largest_witness)):
            context, y = {int(k): int(v) for k, v in witness.context.items()}, int(witness.label)
            with_value = probability(rows, y, context | {i: int(witness.value)})
            assert with_value != probability(rows, y, context)
            assert witness.probability == pytest.approx(with_value, abs=1e-12)  # a few float sums
            assert witness.baseline == pytest.approx(probability(rows, y, context), abs=1e-12)
    roles = [feature.role for feature in analysis.features.values()]
    expected = {
        (i, j, (roles[i], roles[j]) == ("primary", "contextual"))
        for i, j in product(range(m), repeat=2)
        if i != j and any(all_matter(rows, [i, j], s) for s in subsets(sorted(set(range(m)) - {i, j})))
    }
    assert {(int(s.feature), int(s.context), s.strong) for s in analysis.sensitive} == expected


def test_table_2_with_the_papers_numbers():
    analysis = identify(table_2(), "Y", weight="p", exact=True)
    assert [feature.role for feature in analysis.features.values()] == ["primary", "contextual", "irrelevant"]
    assert [(s.feature, s.context) for s in analysis.sensitive if s.strong] == [("X1", "X2")]
    alone, in_context = analysis.features["X1"].witness, analysis.pairs()[0].witness
    assert (alone.value, alone.label, in_context.context, in_context.label) == ("1", "1", {"X1": "1"}, "1")
    shown = [alone.baseline, alone.probability, in_context.baseline, in_context.by_value["1"]]
    assert np.round(shown, 2).tolist() == [0.5, 0.44, 0.44, 0.53]


def test_a_duplicated_feature_is_weakly_relevant():
    frame = table_2().assign(copy=lambda rows: rows["X2"])
    features = identify(frame, "Y", weight="p", exact=True).features
    for name in ("X2", "copy"):
        assert (features[name].relevance, features[name].role) == ("weak", "contextual")


def test_a_tiny_difference_in_a_rare_context_counts_and_is_legible():
    rows = [
        (0, 0, 0, 1),
        (0, 0, 1, 1),
        (1, 0, 0, 1e-30),
        (1, 0, 1, 1e-30),
        (1, 1, 0, 1e-30),
        (1, 1, 1, 1.0001e-30),
    ]
    feature = identify(pd.DataFrame(rows, columns=[*"abyp"]), "y", weight="p", exact=True).features["b"]
    assert feature.relevance == "strong"
    assert "0.50001" in feature.largest_witness.sentence("y")


def relevance(data_dir, name, **options):
    analysis = identify(pd.read_csv(data_dir / "tables" / f"{name}.csv"), "class", **options)
    return analysis, {n: f.relevance for n, f in analysis.features.items() if f.relevance != "irrelevant"}


def test_the_published_table_2_is_the_one_used_here(data_dir):
    pd.testing.assert_frame_equal(pd.read_csv(data_dir / "tables" / "turney_table2.csv"), table_2())


def test_monks(data_dir):
    analysis, found = relevance(data_dir, "monks1_full", exact=True)
    roles = {name: (analysis.features[name].role, analysis.features[name].min_context) for name in found}
    assert roles == {"a1": ("contextual", 1), "a2": ("contextual", 1), "a5": ("primary", 0)}
    assert set(relevance(data_dir, "monks1_sample")[1]) == {"a1", "a2", "a5"}
    assert list(relevance(data_dir, "monks2_full", exact=True)[1].values()) == ["strong"] * 6


def test_corral(data_dir):
    expected = dict.fromkeys(["A0", "A1", "B0", "B1"], "strong") | {"Correlated": "weak"}
    assert relevance(data_dir, "corral")[1] == expected
    assert relevance(data_dir, "corral", exact=True)[1] == expected | {"Irrelevant": "weak"}
