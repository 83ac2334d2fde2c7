"""Audits by Gibbs sampling, and audits of several scopes."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pp_scope import InputError, Network, infer
from pp_scope.audit import audit, audit_each
from pp_scope.audit.verdict import judge, needs_more_draws
from pp_scope.inference import solve
from tests.support.browser import open_report
from tests.support.small_scopes import embedded, topical, two_clusters


@pytest.fixture(scope="module")
def large():
    """A scope coupled through words and embeddings, with more rows than NUTS is given."""
    network = embedded(1200)
    return audit(network, posterior=infer(network), row_ids=[f"r{row}" for row in range(1200)])


def test_a_large_scope_is_audited_whole_against_the_given_answer(large):
    result = json.loads(json.dumps(large.to_dict(), allow_nan=False))
    assert (result["verdict"], result["method"], result["reference"]) == ("agree", "gibbs", "Gibbs sampling")
    assert result["rows_audited"] == result["scope_rows"] == 1200
    assert [check["name"] for check in result["gibbs"]["checks"] if check["passed"]][-1] == "Monte Carlo error"


def test_a_wrong_answer_disagrees_and_the_verdict_counts_the_labels(large):
    network = large.case.network
    wrong = infer(network.with_strength(0.5))
    result = audit(network, posterior=wrong)
    changed = (wrong.proba.argmax(axis=1) != result.evidence.sampled.proba.argmax(axis=1)).sum()
    assert result.verdict == "disagree" and changed and f"{changed} of 1,200 labels would change" in str(result)
    assert 'method="gibbs"' in result.remedies[0]


def test_the_report_names_the_reference(large, tmp_path):
    large.save_report(tmp_path / "audit.html")
    with open_report(tmp_path / "audit.html") as page:
        assert "blocked Gibbs sampling" in page.inner_text("main") and "NUTS" not in page.inner_text("main")
        assert page.locator(".checks .good").count() == 4 and page.locator("img").count() == 9


def test_the_draws_for_arviz_are_of_the_same_posterior():
    network = topical(30, 3).replace(known_labels={0: 1})
    result = audit(network, method="gibbs", draws=500, row_ids=range(100, 130))
    draws = result.to_arviz(["3"])["posterior"]
    assert draws["row_id"].values[0] == "100" and draws["proba"].shape == (4, 500, 30, 3)
    # Four errors of the difference of two means, each of 2,000 draws with an SD under 0.3.
    assert_allclose(draws["proba"].mean(["chain", "draw"]), result.evidence.sampled.proba, atol=0.04)
    weight, sd = draws["weights"].sel(feature="3"), np.sqrt(result.evidence.sampled.weight_variance[3])
    assert_allclose(weight.mean(["chain", "draw"]), result.evidence.sampled.weight_mean[3], atol=0.13 * sd.max())
    assert_allclose(weight.std(["chain", "draw"]), sd, rtol=0.12)  # four errors, from 600 effective draws


def test_gibbs_weighs_two_modes_and_so_proves_ep_wrong():
    result = audit(two_clusters(24, 0.02), method="gibbs")
    assert result.verdict == "disagree" and "2 modes" in str(result)
    assert_allclose(result.modes()["share_of_draws"], result.modes()["share"], atol=0.04)  # five errors of 4,000 draws


def test_gibbs_chains_that_seldom_cross_get_more_draws_and_those_that_never_do_get_none():
    result = audit(two_clusters(24, 0.02), method="gibbs")
    visits = result.evidence.visits = np.zeros_like(result.evidence.visits)
    assert not needs_more_draws(judge(result.case, result.evidence)[1])
    visits[0, 500] = 1
    verdict, findings = judge(result.case, result.evidence)
    assert verdict == "inconclusive" and needs_more_draws(findings)


def test_a_sampled_answer_is_audited_by_other_draws():
    answer = infer(topical(), "gibbs")
    result = audit(topical(), posterior=answer, method="gibbs")
    assert result.verdict == "agree" and result.max_gap > 1e-3 and "EP" not in str(result)


@pytest.mark.parametrize(
    "network", [Network([0.4], np.zeros((1, 0))), Network([0.4, -1], [[0.5], [0.5]], known_labels={0: 0, 1: 1})]
)
def test_networks_with_nothing_to_infer_agree(network):
    assert audit(network, method="gibbs").verdict == "agree"


def test_nuts_keeps_the_small_scopes(monkeypatch):
    monkeypatch.setattr("pp_scope.audit.run.AUTO_DIMENSIONS", 30)
    methods = [audit(network, draws=8).case.method for network in (topical(30), topical(31), topical(16, 3))]
    assert methods == ["nuts", "gibbs", "gibbs"]
    with pytest.raises(InputError, match="auto, nuts, gibbs"):
        audit(topical(), method="exact")


def test_several_scopes_get_the_worst_verdict(sound):
    broken = replace(solve(topical(20)), proba=np.full((20, 2), np.nan))
    results = {"north": sound, "south": audit(topical(20), posterior=broken), "west": None}
    scopes = {
        name: SimpleNamespace(network=topical(rows), status="ok", audit=lambda result=result: result)
        for rows, (name, result) in zip((30, 20, 10), results.items(), strict=True)
    }
    both, north = audit_each(scopes, max_scopes=2), audit_each(scopes, only=["north"]).to_dict()
    assert both.verdict == "disagree" and both.to_dict()["rows_audited"] == 50 and both.to_dict()["max_gap"] is None
    assert (north["verdict"], north["not_audited"], north["max_gap"]) == ("agree", 2, sound.max_gap)
    with pytest.raises(InputError, match="no scope 'east'"):
        audit_each(scopes, only=["east"])
