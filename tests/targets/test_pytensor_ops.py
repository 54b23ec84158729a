import jax
import numpy as np
import pytest
from scipy import special

from gpkernels.targets.pytensor_ops import compute_ive, compute_kve

ORDERS, ARGUMENTS = np.meshgrid([0, 0.3, 1, 2.5, 7, 30], np.geomspace(1e-4, 1e4, 41))


@pytest.mark.parametrize(("function", "expected"), [(compute_ive, special.ive), (compute_kve, special.kve)])
def test_bessel_function_and_gradients_match_scipy(function, expected):
    v, x = ORDERS + 1e-3, ARGUMENTS
    np.testing.assert_allclose(jax.jit(function)(ORDERS, x), expected(ORDERS, x), rtol=1e-9)
    by_order, by_x = jax.jit(jax.grad(lambda v, x: jax.numpy.log(function(v, x)).sum(), (0, 1)))(v, x)
    np.testing.assert_allclose(by_order, np.log(expected(v + 1e-5, x) / expected(v - 1e-5, x)) / 2e-5, 1e-6, 1e-7)
    by_log_x = np.log(expected(v, x * np.exp(1e-5)) / expected(v, x * np.exp(-1e-5))) / 2e-5
    np.testing.assert_allclose(x * by_x, by_log_x, 1e-6, 1e-7)


def test_bessel_functions_match_scipy_at_zero_and_negative_arguments():
    v, x = np.array([0, 1, 2, 3, -3, 2, 0.5]), np.array([0, 0, 0, -2, 2, -2, -2])
    np.testing.assert_allclose(jax.jit(compute_ive)(v, x), special.ive(v, x))
    v, x = np.array([1, -0.4, 1]), np.array([0, 2, -1])
    np.testing.assert_allclose(jax.jit(compute_kve)(v, x), special.kve(v, x))
