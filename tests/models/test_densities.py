"""Compare each model's log joint density with values computed by SciPy alone."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import gpkernels
from gpkernels._io.files import DATA_DIRECTORY

EXPECTED = json.loads((Path(__file__).parents[1] / "expected" / "log_joint.json").read_text())


def evaluate_log_joint(target, parameters):
    return jax.jit(lambda parameters: target.log_joint(parameters))(parameters)


def parse_parameters(point):
    parameters = point["parameters"].items()
    return {k: [np.array(factor) for factor in v] if k == "corr_chol" else np.array(v) for k, v in parameters}


@pytest.mark.parametrize("name", EXPECTED)
def test_plain_form_matches_scipy(name):
    evaluate = jax.jit(gpkernels.load(name, "plain").log_joint)
    for point in EXPECTED[name]:
        assert evaluate(parse_parameters(point)) == pytest.approx(point["log_joint"], abs=1e-6, rel=0)


def test_tuned_form_accepts_plain_parameters_as_lists():
    (point, *_), target = EXPECTED["bikes"], gpkernels.load("bikes")
    assert target.log_joint(point["parameters"]) == pytest.approx(point["log_joint"], abs=1e-6, rel=0)
    with pytest.raises(gpkernels.UsageError, match="'nu' is missing"):
        target.log_joint({name: value for name, value in point["parameters"].items() if name != "nu"})


def convert_to_covariance_factors(parameters):
    """Convert the coregional `parameters` to PyMC's in place, and return the log Jacobian from PyMC's to NumPyro's."""
    factors, deviations = parameters.pop("corr_chol"), np.sqrt(parameters.pop("var_state"))
    log_jacobian = 0.0
    for r, (factor, sd) in enumerate(
        zip(factors, np.split(deviations, np.cumsum([len(factor) for factor in factors])), strict=False)
    ):
        parameters[f"chol_{r}"] = (sd[:, None] * factor)[np.tril_indices(len(factor))]
        # The Jacobian of the map from each row of the factor to its variance and its direction.
        log_jacobian += np.log(2 * sd * np.diag(factor) / sd ** np.arange(len(factor))).sum()
    return log_jacobian


@pytest.mark.parametrize("name", EXPECTED)
def test_native_pymc_model_matches_scipy(name):
    native_target = gpkernels.load(name, "plain", native=True)
    assert type(native_target.model).__module__.startswith("pymc")
    evaluate = jax.jit(native_target.log_joint)
    for point in EXPECTED[name]:
        parameters = parse_parameters(point)
        log_jacobian = convert_to_covariance_factors(parameters) if name == "coregional" else 0
        assert evaluate(parameters) - log_jacobian == pytest.approx(point["log_joint"], abs=1e-6, rel=0)


def test_posteriordb_models_match_scipy():
    data = json.loads((DATA_DIRECTORY / "posteriordb" / "gp_pois_regr.json").read_text())
    gram = 1.5**2 * np.exp(-0.5 * (np.subtract.outer(data["x"], data["x"]) / 3) ** 2)
    prior = stats.gamma(25, scale=1 / 4).logpdf(3) + stats.halfnorm(scale=2).logpdf(1.5)
    regression = stats.halfnorm.logpdf(0.7) + stats.multivariate_normal(cov=gram + 0.7 * np.eye(11)).logpdf(data["y"])
    point = {"rho": 3.0, "alpha": 1.5}
    assert evaluate_log_joint(gpkernels.load("gp-regr"), point | {"sigma": 0.7}) == pytest.approx(prior + regression)
    z = np.linspace(-1, 1, 11)
    rate = np.exp(np.linalg.cholesky(gram + 1e-10 * np.eye(11)) @ z)
    counts = stats.norm.logpdf(z).sum() + stats.poisson(rate).logpmf(data["k"]).sum()
    assert evaluate_log_joint(gpkernels.load("gp-pois"), point | {"z": z}) == pytest.approx(prior + counts)


@pytest.fixture(scope="module")
def hours():
    table = pd.read_csv(DATA_DIRECTORY / "bike_hour.csv", parse_dates=["dteday"])
    return table.assign(time=(table.dteday - table.dteday[0]).dt.days * 24 + table.hr)


def test_bikes_exact_matches_scipy(hours):
    p = {"ls_drift": 9.0, "ls_day": 0.7, "amp_drift": 0.4, "amp_day": 1.1, "sigma": 0.3}
    time, y = hours.time[:336].to_numpy(), stats.zscore(np.log1p(hours.cnt[:336]))
    distance = np.abs(time[:, None] - time)
    r = np.sqrt(3) * distance / 9
    covariance = 0.4**2 * (1 + r) * np.exp(-r) + 1.1**2 * np.exp(-2 * np.sin(np.pi * distance / 24) ** 2 / 0.7**2)
    expected = (
        stats.multivariate_normal(cov=covariance + 0.3**2 * np.eye(336)).logpdf(y)
        + stats.lognorm([1, 0.5], scale=[12, np.exp(-0.5)]).logpdf([9, 0.7]).sum()
        + stats.halfnorm.logpdf([0.4, 1.1, 0.3]).sum()
    )
    assert evaluate_log_joint(gpkernels.load("bikes-exact"), p) == pytest.approx(expected, abs=1e-6, rel=0)


def test_bikes_hourly_matches_scipy(hours):
    def normalize_column(column):
        return (column / column.abs().max()).to_numpy()

    def evaluate_hsgp(x, amplitude, ls, z):
        half_width = 1.3 * np.ptp(x) / 2
        w = np.pi * np.arange(1, len(z) + 1) / (2 * half_width)
        spectrum = amplitude**2 * np.sqrt(2 * np.pi) * ls * np.exp(-0.5 * (ls * w) ** 2)
        return np.sin(w * (x[:, None] - (x.max() + x.min()) / 2 + half_width)) @ (np.sqrt(spectrum / half_width) * z)

    rng = np.random.default_rng(0)
    z = {name: rng.normal(size=shape) for name, shape in [("z_trend", 10), ("z_slope", (3, 20)), ("z_hour", (2, 23))]}
    b = {"b_holiday": [0.1, -0.1], "b_workingday": [-0.2, 0.2], "b_weathersit": [0.3, 0.1, -0.15, -0.25]}
    b = {name: np.array(effects) for name, effects in b.items()}
    p = {"amp_trend": 0.3, "ls_trend": 0.2, "amp_slope": 0.2, "ls_slope": 0.4, "amp_hour": 0.25, "ls_hour": 0.6}

    date, angles = hours.dteday.dt, 2 * np.pi * np.outer(hours.hr, np.arange(1, 12)) / 24
    variances = 0.25**2 * special.ive(np.arange(12), 1 / 0.6**2) * [1, *[2] * 11]
    day = np.c_[np.ones(len(hours)), np.cos(angles), np.sin(angles)] * np.sqrt([*variances, *variances[1:]])
    weather = normalize_column(47 * hours.temp - 8), normalize_column(hours.hum), normalize_column(hours.windspeed)
    mean = (
        evaluate_hsgp(normalize_column(hours.time), 0.3, 0.2, z["z_trend"])
        + sum(x * evaluate_hsgp(x, 0.2, 0.4, weights) for x, weights in zip(weather, z["z_slope"], strict=True))
        + (day * z["z_hour"][hours.workingday]).sum(1)
        + b["b_holiday"][hours.holiday]
        + b["b_workingday"][hours.workingday]
        + b["b_weathersit"][hours.weathersit - 1]
        - 0.1 * ((date.month == 12) * np.exp(-(((date.day - 25) / 7) ** 2))).to_numpy()
    )
    expected = (
        stats.t(5, mean, 0.4).logpdf(normalize_column(np.log1p(hours.cnt))).sum()
        + sum(stats.norm.logpdf(values).sum() for values in (*z.values(), *b.values(), -0.1))
        - 3 * stats.norm.logpdf(0)  # effects that sum to zero have one dimension fewer
        + stats.expon(scale=[0.5, 0.5, 0.5, 0.2]).logpdf([0.3, 0.2, 0.25, 0.4]).sum()
        + stats.invgamma([3.358202, 4.526414], scale=[0.389351, 0.955029]).logpdf([0.2, 0.4]).sum()
        + stats.lognorm(0.5, scale=np.exp(-0.5)).logpdf(0.6)
        + stats.gamma(4).logpdf(5)
    )
    parameters = p | z | b | {"b_eoy": -0.1, "nu": 5.0, "sigma": 0.4}
    assert evaluate_log_joint(gpkernels.load("bikes-hourly"), parameters) == pytest.approx(expected, abs=1e-6, rel=0)
