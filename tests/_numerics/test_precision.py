"""Timestamps and other host data as arguments of the numerical routines."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special

from gpkernels import hsgp, kernels, linalg

POINT_COUNT = 200  # the Gram matrix changes its method at 64 points
STEPS = np.arange(POINT_COUNT)
SECONDS = 1_700_000_000 + 60 * STEPS
DATES = pd.to_datetime(SECONDS, unit="s")
# Each kind of input, with its spacing.
TIMESTAMPS = {
    "integer seconds": (SECONDS, 60.0),
    "float seconds": (SECONDS + 0.5, 60.0),
    "a list": (SECONDS.tolist(), 60.0),
    "a JAX array": (jnp.asarray(SECONDS, "int32"), 60.0),
    "nanoseconds": (SECONDS * 10**9, 6e10),
    "Julian days": (2459000.5 + 0.02 * STEPS, 0.02),
    "datetime64": (DATES.to_numpy().astype("M8[m]") + np.timedelta64(0, "ms"), np.timedelta64(1, "m")),
    "a Series": (pd.Series(SECONDS), 60.0),
    "a Series with a time zone": (pd.Series(DATES.tz_localize("Asia/Tokyo")), pd.Timedelta(minutes=1)),
}
GRAM = np.exp(-0.5 * (STEPS[:, None] - STEPS) ** 2.0)


@pytest.fixture(params=[False, True], ids=["32-bit", "64-bit"], autouse=True)
def precision_mode(request):
    with jax.enable_x64(request.param):
        yield


@pytest.mark.parametrize("kind", TIMESTAMPS)
def test_routines_preserve_timestamp_differences(kind):
    x, step = TIMESTAMPS[kind]
    kernel, y = kernels.ExpQuad(step), np.sin(STEPS)
    for count in 63, POINT_COUNT:
        np.testing.assert_allclose(kernel(x[:count]), GRAM[:count, :count], atol=1e-4)
    np.testing.assert_allclose(kernel(x[:3], x[2:5]), GRAM[:3, 2:5], atol=1e-4)
    for count in 5, POINT_COUNT:
        expected = np.linalg.cholesky(GRAM[:count, :count] + 1e-6 * np.eye(count)) @ y[:count]
        np.testing.assert_allclose(linalg.correlate(kernel, x[:count], y[:count]), expected, atol=1e-3)
    mean = linalg.condition(kernel, x, y, x[7:9], 0.1).mean
    np.testing.assert_allclose(mean, GRAM[7:9] @ np.linalg.solve(GRAM + 0.1 * np.eye(POINT_COUNT), y), atol=1e-3)

    basis = hsgp.Basis.around(x, 400, 1.2)
    features = basis(x[100:103]) * basis.scales(kernel)
    np.testing.assert_allclose(features @ features.T, GRAM[:3, :3], atol=1e-3)
    assert hsgp.error(basis, kernel, x) < 1e-3
    harmonics = hsgp.PeriodicBasis(8 * step, 1)(x)[:, 1:]
    np.testing.assert_allclose(harmonics @ harmonics[0], np.cos(STEPS * np.pi / 4), atol=1e-3)


@pytest.mark.parametrize("x", [SECONDS, SECONDS + 0.5, jnp.asarray(SECONDS, "int32")])
def test_kernel_float32_lengthscale_does_not_narrow_points(x):
    assert kernels.ExpQuad(np.float32(60))(x)[0, 1] == pytest.approx(0.606531, abs=1e-5)


def test_kernel_preserves_host_differences_with_traced_arguments():
    def evaluate(lengthscale, others):
        return kernels.ExpQuad(lengthscale)(SECONDS, others)[2, 0]

    assert jax.jit(evaluate)(60.0, jnp.asarray(SECONDS[3:], "int32")) == pytest.approx(0.606531, abs=1e-5)


def test_routines_reject_points_below_dtype_resolution():
    x = np.array([0, 1.7e9, 1.7e9 + 1])
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="float32 cannot resolve points 1 apart"):
            kernels.ExpQuad(1.0)(x)
        with pytest.raises(ValueError, match="float32 cannot resolve"):
            jax.jit(lambda lengthscale: linalg.correlate(kernels.ExpQuad(lengthscale), x, np.ones(3)))(1.0)
        assert kernels.ExpQuad(1e9)(x)[1, 2] == 1  # at this length scale, rounding changes nothing


def test_linalg_accepts_pandas_objects():
    column, matrix = pd.Series([1.0, 3.0]), pd.DataFrame([[2.0, 1.0], [1.0, 2.0]])
    assert linalg.condition(kernels.ExpQuad(2.0), column, column, [2.0]).mean[0] == pytest.approx(2.19727, abs=1e-4)
    for function, *inputs in [
        (linalg.cholesky, matrix),
        (linalg.solve_triangular, matrix, column),
        (linalg.matvec, matrix, column),
        (linalg.gaussian_log_density, column, matrix),
        (linalg.kronecker_product, matrix, matrix, matrix),
        (lambda *arguments: linalg.kronecker_log_density(*arguments, 0.1), matrix, matrix, matrix),
    ]:
        np.testing.assert_array_equal(function(*inputs), function(*(value.to_numpy() for value in inputs)))


@pytest.mark.parametrize("factor", [2.0, 2, np.float64(2), jnp.float32(2)])
def test_kernel_multiplication_by_scalar_scales_covariance(factor):
    x = np.array([0.0, 0.3])
    for kernel in kernels.ExpQuad(), kernels.Periodic(), kernels.ExpQuad() + kernels.Matern12():
        np.testing.assert_allclose([(factor * kernel)(x), (kernel * factor)(x)], [2 * kernel(x)] * 2, rtol=1e-6)
    np.testing.assert_allclose((factor * kernel).spectral_density(x), 2 * kernel.spectral_density(x), rtol=1e-5)
    assert isinstance(factor * kernels.Periodic(), kernels.Periodic)
    with pytest.raises(ValueError, match="must be >= 0"):
        -factor * kernel


@pytest.mark.parametrize("alpha", [0.05, 0.5001, 0.51, 1, 4.4, 4.6, 29, 31, 200, 1e6])
def test_ratquad_spectral_density_matches_closed_form(alpha):
    frequencies = np.array([0, 1e-6, 0.1, 1, 3])
    alpha = float(jnp.asarray(alpha, float))
    order, z = alpha - 0.5, frequencies[1:] * np.sqrt(2 * alpha)
    at_zero = np.sqrt(2 * np.pi * alpha) / special.poch(order, 0.5) if order > 0 else np.inf
    if alpha < 100:
        at_nonzero = np.sqrt(8 * np.pi * alpha) / special.gamma(alpha) * (z / 2) ** order * special.kv(order, z)
    else:  # Bessel's K overflows, and the kernel is ExpQuad plus a term in 1 / alpha
        w2 = frequencies[1:] ** 2
        at_nonzero = np.sqrt(2 * np.pi) * np.exp(-w2 / 2) * (1 + (w2**2 - 6 * w2 + 3) / (8 * alpha))
    tolerance = 2e-3 if alpha == 200 else 1e-4
    np.testing.assert_allclose(
        kernels.RatQuad(alpha=alpha).spectral_density(frequencies), [at_zero, *at_nonzero], tolerance
    )
    if order > 0:
        assert np.isfinite(jax.grad(lambda a: kernels.RatQuad(alpha=a).spectral_density(frequencies).sum())(alpha))
