import numpy as np

from pp_scope import Network, infer
from pp_scope.audit import audit
from tests.support.browser import open_report
from tests.support.small_scopes import topical, two_clusters

HOSTILE = "<img src=x onerror=alert(1)>$\\frac{$" + "w" * 200


def test_the_verdict_comes_first_and_the_figures_are_the_results(sound, tmp_path):
    sound.save_report(tmp_path / "audit.html", "March")
    with open_report(tmp_path / "audit.html") as page:
        assert page.inner_text("h1") == "Audit of March"
        assert page.locator("h2").first.inner_text().startswith("Agree")
        assert "inference, not accuracy" in page.inner_text(".verdict")
        assert page.locator(".stats dd").first.inner_text() == f"{sound.max_gap:.4f}"
        assert page.locator(".rows td").first.inner_text() == sound.rows()["id"][0]
        assert page.locator(".features td").first.inner_text() == sound.features()["feature"][0]
        assert page.locator(".checks .good").count() == 4 and page.locator("img").count() == 9


def test_users_text_stays_text_in_a_report_that_disagrees_on_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("pp_scope.audit.run.solve", lambda network: infer(network.replace(centre=False)))
    result = audit(
        topical(90, strength=1.0),
        rows=30,
        row_ids=[HOSTILE] * 90,
        feature_names=[HOSTILE] * 24,
        class_names=[HOSTILE, "नमस्ते"],
    )
    result.save_report(tmp_path / "audit.html", HOSTILE)
    with open_report(tmp_path / "audit.html") as page:
        verdict = page.inner_text(".verdict.bad")
        assert HOSTILE[:30] in verdict and "What to do" in verdict and "30 of the 90 rows" in verdict


def test_an_inconclusive_report_lists_the_modes_and_the_failed_checks(tmp_path):
    audit(two_clusters(24, 1e-3)).save_report(tmp_path / "audit.html")
    with open_report(tmp_path / "audit.html") as page:
        assert page.inner_text(".verdict.warn h2").startswith("Inconclusive")
        assert "competing" in page.inner_text(".modes") and page.locator(".checks .bad").count() > 0


def test_a_huge_scope_with_no_features_gets_a_small_report(tmp_path):
    audit(Network(np.linspace(-3, 3, 100_000), np.zeros((100_000, 0)))).save_report(tmp_path / "audit.html")
    page = (tmp_path / "audit.html").read_text(encoding="utf-8")
    assert "0 of 100,000" in page and len(page) < 1e6
