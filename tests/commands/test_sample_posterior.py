import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats
from numpyro.infer import Predictive
from scipy import stats

import gpkernels

X = np.linspace(0, 10, 100)
DESIGN = np.exp(-0.5 * (X[:, None] - np.linspace(0, 10, 12)) ** 2)
Y = np.sin(X) + np.random.default_rng(0).normal(0, 0.2, 100)


def regression(design, y=None):
    tau = numpyro.sample("tau", dist.LogNormal())
    weights = numpyro.deterministic("weights", tau * numpyro.sample("z", dist.Normal().expand([12])))
    with numpyro.plate("row", len(design)):
        numpyro.sample("y", dist.Normal(design @ weights, 0.2), obs=y)


def integrate_posterior():
    """Return the exact means of tau and of the weights, by quadrature over log tau."""
    taus = np.exp(np.linspace(-3, 3, 121))
    covariances = [tau**2 * DESIGN @ DESIGN.T + 0.04 * np.eye(100) for tau in taus]
    masses = stats.norm.pdf(np.log(taus)) * [stats.multivariate_normal.pdf(Y, cov=each) for each in covariances]
    means = [tau**2 * DESIGN.T @ np.linalg.solve(each, Y) for tau, each in zip(taus, covariances, strict=True)]
    return {"tau": np.average(taus, weights=masses), "weights": np.average(means, axis=0, weights=masses)}


def check_posterior(tree):
    assert tree.attrs["status"] == "ok" and tree.attrs["form"].startswith("whitened 12 weights")
    for name, expected in integrate_posterior().items():
        draws = tree.posterior[name].to_numpy()
        errors = array_stats.mcse(draws, chain_axis=0, draw_axis=1)
        assert np.all(np.abs(draws.mean((0, 1)) - expected) < 4.5 * errors)


def test_numpyro_draws_are_exact_and_work_with_predictive(capsys):
    tree = gpkernels.sample_posterior(regression, args={"design": DESIGN, "y": Y})
    check_posterior(tree)
    assert "whitened 12 weights (z)" in capsys.readouterr().err
    assert tree.observed_data["y"].dims == ("row",) and tree.sample_stats["n_steps"].mean() < 16
    samples = {name: tree.posterior[name].to_numpy() for name in ("tau", "z")}
    replicates = Predictive(regression, samples, batch_ndims=2)(jax.random.key(0), DESIGN)["y"]
    np.testing.assert_allclose(replicates.mean((0, 1)), DESIGN @ integrate_posterior()["weights"], atol=0.03)


def test_pymc_draws_are_exact_and_work_with_posterior_predictive(capsys):
    import pymc as pm

    with pm.Model(coords={"knot": list("abcdefghijkl")}) as model:
        weights = pm.Deterministic("weights", pm.LogNormal("tau") * pm.Normal("z", dims="knot"), dims="knot")
        pm.Normal("y", DESIGN @ weights, 0.2, observed=Y)
        tree = gpkernels.sample_posterior(model, progress_bar=False)
        assert "whitened" not in capsys.readouterr().err
        replicates = pm.sample_posterior_predictive(tree, progressbar=False, random_seed=0).posterior_predictive["y"]
    check_posterior(tree)
    assert tree.posterior["weights"].sel(knot="c").shape == (4, 1000)
    np.testing.assert_allclose(replicates.mean(["chain", "draw"]), DESIGN @ integrate_posterior()["weights"], atol=0.03)


def test_unconverged_fit_warns():
    with pytest.warns(gpkernels.ConvergenceWarning, match="ESS of"):
        tree = gpkernels.sample_posterior(lambda: numpyro.sample("x", dist.Normal()), warmup=50, draws=23, chains=2)
    assert tree.posterior["x"].shape == (2, 23) and tree.attrs["status"] == "unconverged"


def test_invalid_setting_is_rejected():
    with pytest.raises(gpkernels.UsageError, match="chains"):
        gpkernels.sample_posterior(regression, chains=0)


def test_call_in_a_script_does_not_run_when_its_model_is_loaded(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gpkernels, numpyro, pathlib\n"
        "def model(): numpyro.sample('x', numpyro.distributions.Normal())\n"
        "gpkernels.sample_posterior(model).to_netcdf(pathlib.Path(__file__).with_name('draws.nc'))\n"
    )
    assert list(gpkernels.load(f"{tmp_path}/script.py:model").centre) == ["x"]
    assert not (tmp_path / "draws.nc").exists()
