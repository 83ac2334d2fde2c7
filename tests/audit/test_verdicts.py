from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from comparisons.data import tasks
from pp_scope import InputError, Network, ScopeClassifier, infer
from pp_scope.audit import Audit, audit
from pp_scope.audit.evidence import Evidence
from pp_scope.audit.verdict import judge
from pp_scope.inference import solve
from tests.support.small_scopes import brute_force, tiny_arguments, topical


def test_a_sound_solver_agrees(sound):
    assert sound.verdict == "agree" and sound.case.reference == "NUTS" and not sound.remedies
    gaps = np.abs(infer(topical()).proba - sound.evidence.sampled.proba)
    assert (sound.max_gap, sound.mean_gap) == pytest.approx((gaps.max(), gaps.mean()))
    assert sound.rows()["id"][0] == str(100 + gaps[:, 0].argmax())
    assert sound.chains.stats["lp"].shape == (4, 1000) and sound.chains.stats["lp"].dtype == np.float64


def test_the_error_bars_match_the_spread_between_independent_chains(sound):
    between = sound.chains.replay(1000, [0])[0][..., 1].mean(axis=1).std(axis=0, ddof=1) / 2
    # 30 rows with 3 degrees of freedom each give this ratio to about 10%, if rows were independent.
    assert np.sqrt(np.mean((between / sound.evidence.sampled_error[:, 1]) ** 2)) == pytest.approx(1, abs=0.35)


FAULTS = {
    "scores halved": lambda network: infer(network.replace(global_scores=network.global_scores / 2)),
    "couplings halved": lambda network: infer(network.replace(prior_variance=network.prior_variance / 2)),
    "no centring": lambda network: infer(network.replace(centre=False)),
    "stopped early": partial(solve, max_iterations=1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_solver_disagrees(fault):
    network = topical(strength=1.0, evidence=2.0)
    result = audit(network, posterior=FAULTS[fault](network), row_ids=[f"r{row}" for row in range(30)])
    assert result.verdict == "disagree" and result.max_gap > 0.05 and result.remedies
    assert result.rows()["id"][0] in result.reasons[0]
    assert ("before it had converged" in str(result)) == (fault == "stopped early")


def test_the_network_of_those_faults_is_not_to_blame():
    assert audit(topical(strength=1.0, evidence=2.0)).verdict == "agree"


@pytest.mark.parametrize("field", ["weight_mean", "weight_variance"])
def test_a_factor_of_two_in_the_weights_alone_disagrees(field):
    posterior = infer(topical())
    result = audit(topical(), posterior=replace(posterior, **{field: 2 * getattr(posterior, field)}))
    assert result.verdict == "disagree" and result.max_gap < 0.05 and "weights" in result.reasons[0]


def test_an_answer_of_nan_disagrees():
    posterior = infer(topical())
    result = audit(topical(), posterior=replace(posterior, proba=posterior.proba * np.nan), draws=1000)
    assert result.verdict == "disagree" and result.to_dict()["max_gap"] is None


@pytest.mark.parametrize(("rows", "fault"), [(30, None), (30, "no centring"), (8, None)])
def test_short_chains_are_inconclusive(rows, fault):
    network = topical(rows, strength=0.3)
    result = audit(network, posterior=FAULTS.get(fault, infer)(network), draws=8)
    assert result.verdict == "inconclusive" and "too short" in result.reasons[0]


def test_the_tolerance_decides_and_a_close_call_is_not_made(sound):
    close, tight = (Audit(replace(sound.case, tolerance=each), sound.chains) for each in (sound.max_gap, 1e-9))
    assert close.verdict == "inconclusive" and "Too close to call" in close.reasons[0] and tight.verdict != "agree"


def test_one_divergence_disqualifies_the_chains(sound):
    chains = copy(sound.chains)
    chains.stats = chains.stats | {"diverging": np.arange(4000).reshape(4, -1) == 7}
    verdict, [finding] = judge(sound.case, Evidence(sound.case, chains))
    assert verdict == "inconclusive" and "divergences 1" in finding.reason


def test_a_close_call_gets_more_draws(sound):
    result = audit(topical(), tolerance=sound.max_gap)
    assert result.chains.n_draws > sound.chains.n_draws


@pytest.mark.parametrize("n_classes", [2, 3])
def test_enumeration_checks_both_backends(n_classes):
    arguments = tiny_arguments(n_classes, "everything")
    result, truth = audit(Network(**arguments)), brute_force(arguments)[0]
    assert result.verdict == "agree" and result.case.reference == "enumeration"
    assert result.max_gap == pytest.approx(np.abs(result.case.ep.proba - truth).max())

    result.evidence.sampled = replace(result.evidence.sampled, proba=truth[:, ::-1])
    verdict, [finding] = judge(result.case, result.evidence)
    assert verdict == "inconclusive" and "NUTS differs from enumeration" in finding.reason


@pytest.mark.parametrize(
    "network",
    [
        Network([0.4], np.zeros((1, 0))),
        Network([0.4, -1], [[1.0], [1.0]], 0.3, 0.0),
        Network([50.0, -50.0], [[1.0], [1.0]]),
        Network([0.4, -1], [[0.5], [0.5]], known_labels={0: 0, 1: 1}),
    ],
    ids=["no features", "no variance", "certain", "all known"],
)
def test_networks_with_nothing_to_infer_agree(network):
    result = audit(network)
    assert result.verdict == "agree" and result.max_gap < 1e-9
    assert ("nothing to get wrong" in str(result)) == (not network.prior_variance.any())


def test_a_large_scope_is_sampled_at_the_same_strength():
    whole = topical(600).replace(known_labels={row: row % 2 for row in range(0, 600, 5)})
    result = audit(whole, rows=30, row_ids=range(1000, 1600), draws=8)
    sample, positions = result.case.network, result.case.positions
    assert sample.n_rows == 30 and "30 of the 600 rows" in str(result)
    assert sample.replace().coupling_strength == pytest.approx(whole.coupling_strength, rel=1e-5)
    assert sample.intercept_variance * 30 == pytest.approx(whole.intercept_variance * whole.row_weights.sum())
    assert_allclose(sample.logits, whole.logits[positions])
    assert (result.rows()["id"].astype(int) == result.rows()["row"] + 1000).all()
    again, other = (audit(whole, rows=30, draws=8, seed=seed).case.positions for seed in (0, 1))
    assert list(again) == list(positions) != list(other)


def test_a_sample_cannot_vouch_for_a_scope_on_which_ep_did_not_converge():
    whole = topical(600, strength=0.3)
    result = audit(whole, posterior=replace(infer(whole), status="exhausted"), rows=30)
    assert result.verdict == "inconclusive" and "EP did not converge" in result.reasons[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": 2001, "method": "nuts"}, "at most 2,000 rows"),
        ({"rows": 1}, "rows must be"),
        ({"tolerance": float("nan")}, "tolerance must be"),
        ({"weight_tolerance": 0}, "weight_tolerance must be"),
        ({"draws": 2}, "draws must be"),
        ({"class_names": ["a"]}, "class_names has 1"),
        ({"posterior": infer(topical(8), "exact"), "rows": 30}, "shapes differ"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        audit(topical(3000), **options)


def test_a_sample_with_no_coupling_left_is_refused():
    with pytest.raises(InputError, match="shares no feature"):
        audit(Network(np.zeros(400), np.tile(np.eye(200), (2, 1))), rows=2)


def test_the_default_preset_agrees_on_reuters(data_dir):
    task = tasks("reuters")[0]
    scope = ScopeClassifier().fit(task.train["text"], task.train["label"]).adapt(task.scope["text"][:120])
    result = scope.audit()
    assert result.verdict == "agree" and result.mean_gap <= 0.005
    assert set(result.features()["feature"]) >= set(scope.local_names)


def test_copies_that_mislead_ep_are_caught():
    result = audit(Network([0.1, 0.1], np.full((2, 100), 0.1)), row_ids=["first", "second"])
    assert result.verdict == "disagree" and "first, second" in str(result) and "near-copies" in str(result)
