import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpyro.contrib.hsgp.laplacian import eigenfunctions
from scipy import special

from gpkernels import hsgp, kernels


@pytest.mark.parametrize("m", [[20], [4, 3], [2, 3, 4]])
def test_basis_matches_numpyro(m):
    x = np.random.default_rng(0).uniform(2, 5, (30, len(m)))
    centered = x - (x.max(0) + x.min(0)) / 2
    expected = eigenfunctions(centered, (1.5 * centered.max(0)).tolist(), m)
    np.testing.assert_allclose(hsgp.Basis.around(x, m, 1.5)(x), expected, atol=1e-13)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_basis_error_is_bounded_by_angle_rounding(dtype):
    x, m = np.linspace(-1, 1, 257).astype(dtype), 2000
    values = hsgp.Basis.around(x, m, 2)(x)
    exact = np.sin(np.pi * np.arange(1, m + 1) * (x.astype(np.longdouble)[:, None] + 2) / 4) / np.sqrt(2)
    assert values.dtype == dtype
    assert np.abs(np.asarray(values) - exact).max() < 3 * m * np.finfo(dtype).eps


def test_basis_is_differentiable_in_its_points():
    x = np.linspace(-1, 1, 5)
    check_grads(jax.jit(hsgp.Basis.around(x, 6).__call__), (x,), order=2, eps=1e-6)


def test_basis_rejects_points_outside_fitted_boundary():
    basis = hsgp.Basis.around(np.linspace(-5, 5, 11), m=10, c=5)
    np.testing.assert_allclose(basis(np.array([0.0, 1.0]))[:, 0], np.sin(np.pi * np.array([25, 26]) / 50) / 5)
    with pytest.raises(ValueError, match=r"x\[1\] = 26 is outside .* \[-25, 25\]"):
        basis(np.array([0.0, 26.0]))
    traced = jax.jit(basis)(jnp.array([0.0, 26.0]))
    assert np.isfinite(traced[0]).all()
    assert np.isnan(traced[1]).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kernel", [kernels.ExpQuad, kernels.Matern32, kernels.RatQuad])
def test_basis_scales_gradient_is_finite_when_density_underflows(kernel, dtype):
    basis = hsgp.Basis.around(np.array([-1, 1], dtype), m=40, c=1.5)
    gradients = jax.vmap(jax.grad(lambda lengthscale: basis.scales(kernel(lengthscale)).sum()))(
        np.array([1e-3, 1, 1e3], dtype)
    )
    assert gradients.dtype == dtype
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-7), ("float32", 1e-4)])
def test_periodic_scales_match_bessel_i(dtype, tolerance):
    lengthscale, basis = np.geomspace(0.003, 10, 15).astype(dtype), hsgp.PeriodicBasis(24, 6)
    scales = jax.vmap(lambda lengthscale: basis.scales(kernels.Periodic(lengthscale, period=24)))
    variances = special.ive(np.arange(7), lengthscale.astype(float)[:, None] ** -2) * [1, *[2] * 6]
    np.testing.assert_allclose(scales(lengthscale), np.sqrt(np.c_[variances, variances[:, 1:]]), rtol=tolerance)
    assert np.isfinite(jax.grad(lambda lengthscale: scales(lengthscale).sum())(lengthscale)).all()
    assert scales(np.array([0.1], dtype))[0, 0] ** 2 == pytest.approx(0.0399444, abs=1e-7)


def test_periodic_basis_converges_to_kernel():
    x, kernel = np.linspace(-30, 50, 23), kernels.Periodic(0.8, 2.0, period=24)
    assert hsgp.error(hsgp.PeriodicBasis(24, 16), kernel, x) < 1e-12
    assert hsgp.error(hsgp.PeriodicBasis(24, 1), kernel, x) > 0.1


@pytest.mark.parametrize(
    ("kernel", "column_count"),
    [(kernels.ExpQuad, 1), (kernels.ExpQuad, 3), (kernels.Matern12, 1), (kernels.Matern52, 2), (kernels.RatQuad, 1)],
)
def test_advise_meets_tolerance_without_excess_functions(kernel, column_count):
    x = np.random.default_rng(0).uniform(0, 4, (40, column_count))
    advice = hsgp.advise(kernel(), x, lengthscales=(0.8, 2.0), tolerance=0.05)
    error = jax.jit(lambda basis, lengthscale: hsgp.error(basis, kernel(lengthscale), x))
    assert max(error(hsgp.Basis.around(x, *advice), lengthscale) for lengthscale in (0.8, 1.3, 2.0)) < 0.05
    assert error(hsgp.Basis.around(x, [m // 6 + 1 for m in advice.m], advice.c), 0.8) > 0.05


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: hsgp.Basis.around(x, 0), "m"),
        (lambda x: hsgp.Basis.around(x, 2.5), "m"),
        (lambda x: hsgp.Basis.around(x, [3, 3]), "m"),
        (lambda x: hsgp.Basis.around(x, 10**9), "m"),
        (lambda x: hsgp.Basis.around(x, 5, c=1), "c"),
        (lambda x: hsgp.Basis.around(0 * x, 5), "x"),
        (lambda x: hsgp.Basis.around(np.eye(4), 5), "x"),
        (lambda x: hsgp.Basis.around(x, 5)(np.eye(2)), "x"),
        (lambda x: hsgp.PeriodicBasis(-1, 5), "period"),
        (lambda x: hsgp.PeriodicBasis(24, 5).scales(kernels.Periodic(period=12)), "kernel"),
        (lambda x: hsgp.advise(kernels.ExpQuad(), x, (2, 1)), "lengthscales"),
    ],
)
def test_hsgp_error_message_names_invalid_argument(call, name):
    with pytest.raises(ValueError, match=rf"^{name}\b"):
        call(np.arange(4.0))
