"""The contract of every built-in model: both forms have the same posterior, and each is a valid target."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer.util import potential_energy

import gpkernels
from gpkernels import models
from gpkernels._io.files import DATA_DIRECTORY

WEIGHT_PREFIXES = "z", "u", "b_"


class ConditionedForm:
    """A form conditioned on fixed hyperparameters.

    Its density without the likelihood is then Gaussian in the weights, and the latent function is affine in them, so
    the weights can be integrated out exactly.
    """

    def __init__(self, target, hyperparameters):
        self.zero, unravel = ravel_pytree({k: v for k, v in target.centre.items() if k not in hyperparameters})
        without_likelihood = handlers.block(target.model, hide=["y", "k"])

        def evaluate(weights):
            u = unravel(weights) | hyperparameters
            prior, quantities = -potential_energy(without_likelihood, target.data, {}, u), target.constrain(u)
            if "mu" in quantities:
                quantities["mean"] = jax.scipy.special.logit(quantities["mean"])
            return prior, (prior, target.log_density(u) - prior, ravel_pytree(quantities)[0])

        self.evaluate = jax.jit(jax.grad(evaluate, has_aux=True))
        gradient, (prior, _, self.offset) = jax.device_get(self.evaluate(self.zero))
        steps = [jax.device_get(self.evaluate(step)) for step in 0.01 * np.eye(len(self.zero))]
        precision = 100 * np.array([gradient - step[0] for step in steps]).reshape(len(gradient), len(gradient))
        self.loadings = 100 * np.array([step[1][2] - self.offset for step in steps]).reshape(-1, len(self.offset)).T
        mode = np.linalg.solve(precision, gradient)
        self.log_prior = prior + (gradient @ mode - np.linalg.slogdet(precision / (2 * np.pi))[1]) / 2
        self.mean = self.offset + self.loadings @ mode
        self.covariance = self.loadings @ np.linalg.solve(precision, self.loadings.T)


def assert_same_posterior(name, data=None):
    tuned, plain = (gpkernels.load(name, form, data=data) for form in ("tuned", "plain"))
    shared = {k: v for k, v in plain.init(jax.random.key(0), 0.5).items() if not k.startswith(WEIGHT_PREFIXES)}
    renamed = {k: v for k, v in shared.items() if not k.startswith("corr_chol")}
    if name == "coregional":  # NumPyro's coordinates for a correlation factor are the same partial correlations
        renamed["partial"] = jnp.concatenate([shared[k] for k in sorted(shared.keys() - renamed.keys())])
    tuned_form, plain_form = (
        ConditionedForm(replace(tuned, parameter_scales={}), renamed),
        ConditionedForm(plain, shared),
    )
    assert tuned_form.log_prior == pytest.approx(plain_form.log_prior, abs=1e-5)
    np.testing.assert_allclose(tuned_form.mean, plain_form.mean, atol=1e-6)
    np.testing.assert_allclose(tuned_form.covariance, plain_form.covariance, atol=1e-7)

    # Both forms give the same likelihood for the same latent function.
    _, (_, likelihood, quantities) = plain_form.evaluate(np.random.default_rng(0).normal(0, 0.1, len(plain_form.zero)))
    weights = np.linalg.lstsq(tuned_form.loadings, quantities - tuned_form.offset, rcond=1e-11)[0]
    assert tuned_form.evaluate(weights)[1][1] == pytest.approx(float(likelihood), rel=1e-6)


@pytest.mark.parametrize("name", models.MODELS)
def test_tuned_form_has_same_posterior_as_plain(name, tmp_path):
    data = None
    if name == "bikes-hourly":  # few enough rows that all their means are reported
        pd.read_csv(DATA_DIRECTORY / "bike_hour.csv")[::181].to_csv(data := tmp_path / "hours.csv")
    assert_same_posterior(name, data)


@pytest.mark.parametrize("name", ["multilevel", "coregional"])
def test_election_forms_agree_on_uneven_years_missing_votes_and_single_state_region(name, tmp_path):
    table = pd.read_csv(DATA_DIRECTORY / "elections.csv").query("year not in (1980, 1992, 1996)")
    table = table.query("region == 'Southwest' or state in ('TX', 'MA', 'VT', 'CA')")
    table.drop(table.index[[2, 9, 17]]).to_csv(tmp_path / "votes.csv")
    assert_same_posterior(name, tmp_path / "votes.csv")


def test_parameter_scales_change_density_only_by_jacobian():
    scaled = gpkernels.load("bikes")
    unscaled, u = replace(scaled, parameter_scales={}), scaled.init(jax.random.key(0))
    unscaled_point = {name: value * scaled.parameter_scales.get(name, 1) for name, value in u.items()}
    assert scaled.constrain(u)["sigma"] == pytest.approx(np.exp(u["sigma"] * 3 / 731**0.5))
    assert scaled.log_density(u) - unscaled.log_density(unscaled_point) == pytest.approx(np.log(9 / 731 * 9 / 60))


@pytest.mark.parametrize("form", ["tuned", "plain"])
@pytest.mark.parametrize("name", models.MODELS)
def test_target_preserves_float32_with_traced_data(name, form):
    target = gpkernels.load(name, form, dtype="float32")
    u = target.init(jax.random.key(0))
    outputs = jax.eval_shape(
        lambda target, u: (jax.value_and_grad(target.log_density)(u), target.constrain(u)), target, u
    )
    assert {leaf.dtype.name for leaf in jax.tree.leaves(outputs)} == {"float32"}


@pytest.mark.parametrize("name", models.MODELS)
def test_reference_covers_each_reported_scalar(name):
    target = gpkernels.load(name)
    sizes = {k: v.size for k, v in jax.eval_shape(lambda u: target.constrain(u), target.centre).items()}
    assert pd.read_csv(target.reference).drop_duplicates(["name", "index"]).value_counts("name").to_dict() == sizes


def test_float64_target_raises_when_x64_is_disabled():
    target = gpkernels.load("gp-regr")
    with jax.enable_x64(False), pytest.raises(gpkernels.UsageError, match="jax_enable_x64"):
        target.log_density(target.centre)
