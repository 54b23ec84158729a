"""Fit statuses and reference files, tested on synthetic chains with a known distribution."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from gpkernels import UsageError
from gpkernels.measure.fit import diagnostics, reference
from gpkernels.measure.fit.diagnostics import Diagnostics
from gpkernels.measure.fit.status import assess_fit
from gpkernels.samplers import SamplerOutput, SamplerSettings

SETTINGS = SamplerSettings(
    seed=0, warmup=1, draws=1000, target_accept=0.8, max_tree_depth=10, dense_mass=False, chain_method="in-turn"
)


def simulate_chains(seed, scalar_count=3, correlation=0.3):
    noise = np.random.default_rng(seed).normal(size=(4, 1100, scalar_count))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=1)[:, 100:]


def build_standard_normal_reference(scalar_count=3, scale="linear"):
    keys = pd.MultiIndex.from_product([["x"], map(str, range(scalar_count)), [scale]], names=["name", "index", "scale"])
    return reference.Reference(
        Path("reference.csv"), pd.DataFrame({"mean": 0, "sd": 1, "mcse_mean": 0, "mcse_sd": 0}, keys)
    )


def assess_draws(x, reference_posterior=None, steps=7, divergence_count=0, **extra_draws):
    diverging = np.arange(4000).reshape(4, 1000) < divergence_count
    timings = {"wall_seconds": 1, "compile_seconds": 0, "warmup_seconds": 0, "sampling_seconds": 1}
    output = SamplerOutput(
        draws={"x": x, **extra_draws}, steps=np.full((4, 1000), steps), diverging=diverging, **timings
    )
    return assess_fit(
        output, Diagnostics.from_draws(output.draws), SETTINGS, reference_posterior or build_standard_normal_reference()
    )


def test_assess_fit_accepts_correct_draws():
    assert assess_draws(simulate_chains(0)) == ("ok", None, None)


def test_reference_false_positive_rate_is_under_one_in_a_thousand():
    """Derive the rate for the largest model's 1,600 z-scores from their measured sd and the threshold."""
    moments = reference.compute_moments({"x": simulate_chains(1, 1500, correlation=0.7)})
    z_scores = np.r_[moments["mean"] / moments["mcse_mean"], (moments["sd"] - 1) / moments["mcse_sd"]]
    assert 0.85 < z_scores.std() < 1.15
    assert 1600 * 2 * stats.norm.sf(reference.MAX_STANDARD_ERRORS / z_scores.std()) < 1e-3
    assert build_standard_normal_reference(1500).find_mismatch({"x": simulate_chains(1, 1500, correlation=0.7)}) is None


@pytest.mark.parametrize(
    ("add_bias", "reason"),
    [(lambda x: x + np.array([0, 0.25, 0]), "the mean of x[1]"), (lambda x: x * [1, 1, 0.85], "the sd of x[2]")],
)
def test_assess_fit_reports_biased_draws_as_wrong(add_bias, reason):
    status, actual_reason, _ = assess_draws(add_bias(simulate_chains(0)))
    assert status == "wrong"
    assert reason in actual_reason


def test_reference_compares_positive_quantities_on_log_scale():
    reference_posterior = build_standard_normal_reference(scale="log")
    assert assess_draws(np.exp(simulate_chains(0)), reference_posterior).status == "ok"
    assert "mean of log x[" in assess_draws(np.exp(simulate_chains(0) - 1), reference_posterior).reason
    assert "not positive" in assess_draws(simulate_chains(0), reference_posterior).reason


def test_assess_fit_reports_nonfinite_draw_as_wrong():
    x = simulate_chains(0)
    x[2, 5, 1] = np.inf
    assert assess_draws(x)[:2] == ("wrong", "x[1] has a draw that is not finite")


def test_assess_fit_reports_stuck_chain_as_unconverged():
    x = simulate_chains(0)
    x[2] = 0.01
    assert assess_draws(x)[:2] == ("unconverged", "chain 2 never moves")


def test_assess_fit_ignores_constant_quantities():
    assert assess_draws(simulate_chains(0), one=1 + 1e-16 * simulate_chains(1), zero=np.zeros((4, 1000))).status == "ok"


@pytest.mark.parametrize(
    ("arguments", "reason", "advice"),
    [
        ({"x": simulate_chains(0), "divergence_count": 80}, "2.0% of draws diverge", "--target-accept 0.95"),
        ({"x": simulate_chains(0, correlation=0.95), "steps": 1023}, "ESS of x[", "--max-tree-depth 12"),
        ({"x": simulate_chains(0) + np.arange(4)[:, None, None] * 0.2}, "R-hat of x[", "--until-ess"),
    ],
)
def test_assess_fit_advice_matches_failed_check(arguments, reason, advice):
    assessment = assess_draws(**arguments)
    assert assessment.status == "unconverged"
    assert reason in assessment.reason
    assert advice in assessment.advice


def assess_many_chains(x):
    timings = {"wall_seconds": 1, "compile_seconds": 0, "warmup_seconds": 0, "sampling_seconds": 1}
    output = SamplerOutput(draws={"x": x}, steps=np.ones(x.shape), diverging=np.zeros(x.shape), **timings)
    return assess_fit(output, Diagnostics.from_draws(output.draws, superchains=8), SETTINGS, None)


def test_assess_fit_reports_too_few_draws_as_unconverged():
    x = np.random.default_rng(0).normal(size=(128, 8))
    assert assess_many_chains(x)[:2] == ("unconverged", "ESS cannot be estimated from 8 draws per chain")


@pytest.mark.parametrize(("drift", "status"), [(0, "ok"), (1, "unconverged")])
def test_assess_fit_reports_shared_drift_as_unconverged(drift, status):
    x = np.random.default_rng(0).normal(size=(128, 64)) + np.linspace(0, drift, 64)
    assessment = assess_many_chains(x)
    assert (assessment.status, "R-hat of x" in (assessment.reason or "")) == (status, bool(drift))


def test_assess_fit_reports_nan_rhat_as_unconverged(monkeypatch):
    monkeypatch.setattr(diagnostics.stats, "rhat", lambda values: np.nan if values.mean() > 50 else 1.0)
    assert assess_draws(simulate_chains(0), y=100 + simulate_chains(1, 1))[:2] == (
        "unconverged",
        "R-hat of y[0] cannot be estimated",
    )


@pytest.mark.parametrize("name", ["ℓ", "ﬁt", " a ", "a[0]", "trend/level", 'a,"b"', "NA", "1", "a\nb", "e\u0301"])
def test_reference_file_round_trips_any_name(tmp_path, name):
    (tmp_path / "reference.csv").write_text(
        reference.to_csv(reference.compute_moments({name: simulate_chains(0)})), encoding="utf-8"
    )
    reference_posterior = reference.Reference.read(tmp_path / "reference.csv", {name: np.empty(3)})
    assert reference_posterior.find_mismatch({name: simulate_chains(1)}) is None
    assert f"mean of {name}[" in reference_posterior.find_mismatch({name: simulate_chains(1) + 1})


def test_reference_read_rejects_unknown_row_and_skips_unreported_row(tmp_path):
    (path := tmp_path / "reference.csv").write_text(
        reference.compute_moments({"x": simulate_chains(0), "y": simulate_chains(1)}).to_csv()
    )
    assert len(reference.Reference.read(path, dict.fromkeys("xy", np.empty(3)), ["x"]).moments) == 3
    with pytest.raises(UsageError, match=r"it has y\[0\]"):
        reference.Reference.read(path, {"x": np.empty(3)})
