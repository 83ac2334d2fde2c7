import gc
import json
import pickle
import subprocess
import sys

import jax
import numpy as np
import psutil
import pytest

from pp_scope import InputError, infer
from pp_scope.audit import audit
from pp_scope.audit.diagnostics import arviz
from pp_scope.errors import DependencyError
from pp_scope.inference import nuts
from tests.support.small_scopes import topical


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_the_package_imports_no_backend():
    imports = "import sys, pp_scope.audit, pp_scope.inference.gibbs"
    assert not python(f"{imports}; print(*{{'jax', 'numpyro', 'arviz'}} & set(sys.modules))").strip()


def test_a_broken_numpyro_leaves_predictions_working_and_the_audit_explains(tmp_path):
    (tmp_path / "numpyro.py").write_text("raise AttributeError('jax.core has no attribute Primitive')")
    output = python(f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from pp_scope import ScopeClassifier
from pp_scope.errors import DependencyError
texts = ["good fine day", "good nice day", "bad awful night", "bad poor night"] * 3
scope = ScopeClassifier().fit(texts, list("aabb") * 3).adapt(texts)
print(*scope.labels[:4], "arviz" in sys.modules)
try:
    scope.audit()
except DependencyError as error:
    print(error)
""")
    predicted, explanation = output.splitlines()
    assert predicted == "a a b b False"
    assert "no attribute Primitive" in explanation and "Upgrade numpyro" in explanation


@pytest.mark.parametrize("x64", [False, True])
def test_an_audit_after_jax_has_run_has_four_chains_and_changes_no_setting(sound, x64):
    with jax.enable_x64(x64):
        infer(topical())
        before = dict(jax.config.values)
        result = audit(topical())
        assert jax.config.values == before and jax.numpy.ones(1).dtype == ("float64" if x64 else "float32")
    assert len(np.unique(result.chains.stats["lp"][:, -1])) == 4
    assert result.max_gap == sound.max_gap


def test_fifty_audits_compile_nothing_new_and_memory_levels_off():
    def memory_after(seeds):
        for seed in seeds:
            audit(topical(3 + seed % 5, seed=seed), draws=8, seed=seed)
        gc.collect()
        return psutil.Process().memory_info().rss, nuts._transitions._cache_size(), len(jax.live_arrays())

    (early, *counts), (late, *later_counts) = memory_after(range(10)), memory_after(range(10, 50))
    assert later_counts == counts
    assert late - early < 40e6  # one leaked compilation of the sampler takes more than this


def test_the_draws_survive_a_round_trip_and_hold_nothing_bogus(sound, tmp_path):
    sound.save_draws(tmp_path / "draws.nc", ["word3", "(intercept)"])
    data = arviz.from_netcdf(str(tmp_path / "draws.nc"))
    groups = data.children if hasattr(data, "children") else data.groups()
    assert set(groups) == {"posterior", "sample_stats"}
    proba = data["posterior"]["proba"].mean(["chain", "draw"])
    np.testing.assert_allclose(proba, sound.evidence.sampled.proba, atol=1e-6)  # sums in single precision
    weight = data["posterior"]["weights"].sel(feature="word3", class_label="spam")
    line = sound.features().set_index("feature").loc["word3"]
    # These draws add prior noise in the unsampled directions: four standard errors are 0.07 SD.
    assert float(weight.mean()) == pytest.approx(line["reference_mean"], abs=0.07 * line["reference_sd"])
    assert data["sample_stats"]["diverging"].shape == weight.shape == (4, sound.chains.n_draws)
    assert len(arviz.summary(sound.to_arviz(), var_names=["weights"], kind="stats")) == 25 * 2
    with pytest.raises(InputError, match="no feature named 'absent'"):
        sound.to_arviz(["absent"])


def test_an_audit_can_come_back_from_a_worker(sound):
    assert pickle.loads(pickle.dumps(sound)).to_dict() == sound.to_dict()


def test_the_summary_is_strict_json(sound):
    result = json.loads(json.dumps(sound.to_dict(), allow_nan=False))
    assert (result["verdict"], result["max_gap"], result["rows_audited"]) == ("agree", sound.max_gap, 30)
    assert result["versions"]["arviz"] == arviz.__version__


def test_a_cache_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "arviz.py").write_text("raise PermissionError(13, 'Permission denied', '/home/ann/.cache/arviz')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("arviz", "pp_scope.audit.diagnostics"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(DependencyError, match=r"/home/ann/.cache/arviz.*XDG_CACHE_HOME"):
        __import__("pp_scope.audit.diagnostics")
