import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from jax.test_util import check_grads
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats

from gpkernels import whiten
from gpkernels.distributions import sample_whitened

RNG = np.random.default_rng(0)
SQUARE, Y, U = RNG.normal(size=(5, 5)), RNG.normal(size=5), RNG.normal(size=5)
SCALES, PRECISION = RNG.uniform(0.2, 2, (2, 5))
SURROGATE = whiten.StandIn.of(SQUARE, Y, PRECISION / 3)
# Each whitening transform, with the design matrix of the Gaussian regression for which its surrogate is exact.
TRANSFORMS = {
    "transform": (lambda u: whiten.transform(SQUARE.T * PRECISION @ SQUARE, SQUARE.T * PRECISION @ Y, u), SQUARE),
    "latent": (lambda u: whiten.latent(SQUARE, Y, PRECISION, u), SQUARE),
    "diagonal": (lambda u: whiten.diagonal(SCALES**2 * PRECISION, SCALES * PRECISION * Y, u), np.diag(SCALES)),
    "StandIn": (lambda u: SURROGATE(SCALES, u, 3.0), SQUARE * SCALES),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_correction_plus_gaussian_likelihood_equals_evidence(name):
    transform, design = TRANSFORMS[name]
    evidence = stats.multivariate_normal(cov=design @ design.T + np.diag(1 / PRECISION)).logpdf(Y)
    for u in U, 3 * U[::-1]:
        z, correction = transform(u)
        assert correction + stats.norm(design @ z, PRECISION**-0.5).logpdf(Y).sum() == pytest.approx(evidence)


def test_surrogate_derivatives_match_finite_differences():
    check_grads(jax.jit(lambda *arguments: tuple(SURROGATE(*arguments))), (SCALES, U, 3.0), order=2, eps=1e-5)
    transform_from_design = jax.jit(lambda design: tuple(whiten.StandIn.of(design, Y)(SCALES, U)))
    check_grads(transform_from_design, (SQUARE,), order=1, eps=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_surrogate_gradient_is_finite_when_scale_underflows(dtype):
    surrogate = whiten.StandIn.of(SQUARE.astype(dtype), Y.astype(dtype))
    gradient = jax.grad(lambda log_scales: surrogate(jnp.exp(log_scales), U.astype(dtype)).correction)
    assert np.isfinite(gradient(np.array([0, -20, -100, -1000, 2], dtype))).all()


def test_transform_rejects_broadcast_u():
    with pytest.raises(ValueError, match=r"^u must"):
        whiten.transform(np.tile(np.eye(5), (3, 1, 1)), Y, U)


def test_whiten_ignores_missing_observation_with_zero_precision():
    observations, precision = np.array([1, np.nan, 2]), np.array([1.0, 0, 1])
    np.testing.assert_allclose(whiten.latent(np.eye(3), observations, precision, np.zeros(3)).z, [0.5, 0, 1])
    surrogate = whiten.StandIn.of(np.eye(3), observations, precision)
    np.testing.assert_allclose(surrogate(np.ones(3), np.zeros(3)).z, [0.5, 0, 1])


@pytest.mark.parametrize("name", TRANSFORMS)
def test_sample_whitened_has_corrected_density_and_standard_normal_prior(name):
    transform, _ = TRANSFORMS[name]

    def model():
        numpyro.deterministic("z", sample_whitened("u", transform, 5))

    assert log_density(model, (), {}, {"u": U})[0] == pytest.approx(
        stats.norm.logpdf(U).sum() + transform(U).correction
    )
    z = Predictive(model, num_samples=4000)(jax.random.key(0))["z"]
    np.testing.assert_allclose(z.mean(0), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(z.T), np.eye(5), atol=0.08)
