"""The gate's sequential tests, on simulated samples."""

import numpy as np
import pytest

from gpkernels.commands.gate.statistics import THRESHOLDS, classify_ratios, classify_statuses


def simulate_verdict_rates(check, true_ratio, noise_scale, run_count):
    """Return the fraction of `run_count` runs that end in each verdict, with heavy-tailed noise on the log ratio."""
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(run_count):
        log_ratios = []
        while (verdict := classify_ratios(log_ratios, THRESHOLDS[check], candidate_count=1)) is None:
            log_ratios.append(np.log(true_ratio) + noise_scale * rng.standard_t(5))
        verdicts.append(verdict)
    return {verdict: verdicts.count(verdict) / run_count for verdict in ("pass", "regression", "noisy")}


@pytest.mark.parametrize(("check", "noise_scale"), [("time", 0.01), ("compile", 0.07), ("efficiency", 0.15)])
def test_classify_ratios_passes_unchanged_benchmark(check, noise_scale):
    rates = simulate_verdict_rates(check, 1, noise_scale, run_count=300)
    assert rates["regression"] == 0
    assert rates["pass"] > 0.98


@pytest.mark.parametrize(
    ("check", "true_ratio", "noise_scale"), [("time", 1.05, 0.01), ("compile", 2, 0.07), ("efficiency", 2, 0.15)]
)
def test_classify_ratios_detects_slowdown(check, true_ratio, noise_scale):
    assert simulate_verdict_rates(check, true_ratio, noise_scale, run_count=100)["regression"] >= 0.95


def test_classify_ratios_passes_significant_change_below_regression_ratio():
    assert simulate_verdict_rates("time", 1.018, 0.0005, run_count=50)["pass"] == 1


def test_classify_ratios_reports_noise_that_could_hide_slowdown():
    rates = simulate_verdict_rates("time", 1.05, 0.3, run_count=100)
    assert rates["noisy"] > 0.85
    assert rates["regression"] < 0.03


def test_classify_ratios_requires_samples_after_screening_for_regression():
    log_ratios = np.log([1.5, 1.5001, 1.4999]).tolist()
    assert classify_ratios(log_ratios, THRESHOLDS["time"], candidate_count=1) is None
    assert classify_ratios(log_ratios * 2, THRESHOLDS["time"], candidate_count=1) == "regression"


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ("ok", "pass"),
        ("unconverged ok", None),
        ("unconverged ok ok", "pass"),
        ("unconverged " * 4, "regression"),
        ("wrong ok ok", None),
        ("wrong ok ok ok", "pass"),
        ("wrong unconverged wrong", "regression"),
        ("unconverged ok " * 5, "noisy"),
    ],
)
def test_classify_statuses_decides_by_status_counts(statuses, expected):
    assert classify_statuses(statuses.split()) == expected
