"""`Predictor`, on given draws: its predictions are exact, or are rejected."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from gpkernels import UsageError, hsgp, kernels
from gpkernels.commands.fit.replay.dispatch import build_replay
from gpkernels.commands.predict import predictor
from gpkernels.targets.user import load_user_target

X = np.linspace(-1, 1, 12)
Y = np.sin(3 * X)
DRAWS = {"a": np.random.default_rng(0).uniform(0.5, 1, (2, 3, 5))}


def predict_rows(model, rows, inputs=None, draws=DRAWS):
    def build(inputs):
        return build_replay(load_user_target(model, None, inputs))[0]

    return predictor.Predictor(build, inputs or {"x": X, "y": Y}, draws).predict_rows(rows, draws, 0)


def define_model(compute_mean):
    def model(x, y):
        a = numpyro.sample("a", dist.Normal().expand([5]))
        mu = compute_mean(a, x)
        numpyro.deterministic("residual", y - mu)
        numpyro.deterministic("centred", mu - mu.mean())
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Normal(mu), obs=y)

    return model


def compute_hsgp(a, x):
    return hsgp.Basis.around(x, 5)(x) @ a


def test_predictor_keeps_fitted_basis_across_chunks(monkeypatch):
    monkeypatch.setattr(predictor, "_CHUNK_ROW_COUNT", 2)
    new = np.array([0.3, 0.1, 0.2])
    predictions = predict_rows(define_model(compute_hsgp), {"x": new})
    assert list(predictions) == ["y", "y_mean"]  # the deterministics depend on y and on the other rows
    np.testing.assert_allclose(predictions["y_mean"], DRAWS["a"] @ hsgp.Basis.around(X, 5)(new).T)


@pytest.mark.parametrize(
    "compute_mean",
    [
        compute_hsgp,
        lambda a, x: a[0] * (x - x.mean()) / x.std(),
        lambda a, x: a[0] * np.sort(x) + 1e-3 * x,
        lambda a, x: a[0] * x + np.arange(len(x)),
    ],
    ids=["basis", "standardization", "sorting", "position"],
)
def test_predictor_rejects_model_that_new_rows_change(compute_mean):
    with pytest.raises(UsageError, match="changes the fitted distribution of 'y'"):
        predict_rows(define_model(compute_mean), {"x": np.array([1.2, 1.1])})


def test_predictor_rejects_latent_variable_per_row():
    model = define_model(lambda a, x: a[0] * x + numpyro.sample("z", dist.Normal().expand([len(x)])))
    with pytest.raises(UsageError, match="latent variable 'z'"):
        predict_rows(model, {"x": X}, draws=DRAWS | {"z": np.zeros((2, 3, len(X)))})


def test_predictor_rejects_index_that_jax_would_clamp():
    model, inputs = define_model(lambda a, x: a[x]), {"x": np.arange(12) % 5, "y": Y}
    np.testing.assert_allclose(predict_rows(model, {"x": np.array([4])}, inputs)["y_mean"], DRAWS["a"][..., 4:])
    with pytest.raises(UsageError, match="level that was not fitted"):
        predict_rows(model, {"x": np.array([5])}, inputs)


def marginal_in_numpyro(x, y):
    covariance = kernels.ExpQuad(numpyro.sample("ls", dist.LogNormal()))(x) + 0.04 * jnp.eye(len(x))
    numpyro.sample("y", dist.MultivariateNormal(covariance_matrix=covariance), obs=y)


def marginal_in_pymc(x, y):
    import pymc as pm

    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.LogNormal("ls")))
        gp.marginal_likelihood("y", x[:, None], y, sigma=0.2)
    return model


@pytest.mark.parametrize("model", [marginal_in_numpyro, pytest.param(marginal_in_pymc, marks=pytest.mark.exhaustive)])
def test_predictor_conditions_marginal_gp_on_observations(model):
    new = np.array([0.45, 1.6])
    draws = predict_rows(model, {"x": new}, draws={"ls": np.full((2, 2000), 0.5)})["y"]
    reference = GaussianProcessRegressor(RBF(0.5) + WhiteKernel(0.04), optimizer=None).fit(X[:, None], Y)
    mean, sd = reference.predict(new[:, None], return_std=True)
    np.testing.assert_allclose((draws.mean((0, 1)) - mean) / sd, 0, atol=0.06)
    np.testing.assert_allclose(draws.std((0, 1)), sd, rtol=0.05)
