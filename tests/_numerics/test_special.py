import jax
import numpy as np
import pytest
from scipy import special

from gpkernels._numerics.special import exp_negative, log_gamma


def test_exp_negative_matches_numpy_to_machine_precision():
    x = np.concatenate([[0.0], np.geomspace(1e-300, 1, 300), np.linspace(0, 708, 5000)])
    np.testing.assert_allclose(jax.jit(exp_negative)(x), np.exp(-x), rtol=1e-15)
    np.testing.assert_array_equal(jax.jit(exp_negative)(np.array([750, 1e300, np.inf, np.nan])), [0, 0, 0, np.nan])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 2e-14), ("float32", 1e-5)])
def test_log_gamma_matches_scipy(dtype, tolerance):
    x = np.geomspace(1e-8, 1e12, 400).astype(dtype)
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(log_gamma)))(x)
    np.testing.assert_allclose(value, special.gammaln(x.astype(float)), rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(gradient, special.digamma(x.astype(float)), rtol=tolerance, atol=tolerance)
