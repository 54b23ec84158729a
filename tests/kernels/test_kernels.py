import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import integrate, special
from sklearn.gaussian_process import kernels as sklearn

from gpkernels import kernels

# Each kernel's constructor and scikit-learn's equivalent. Both take the length scale first.
KERNEL_PAIRS = {
    "ExpQuad": (kernels.ExpQuad, sklearn.RBF),
    "Matern12": (kernels.Matern12, lambda lengthscale: sklearn.Matern(lengthscale, nu=0.5)),
    "Matern32": (kernels.Matern32, lambda lengthscale: sklearn.Matern(lengthscale, nu=1.5)),
    "Matern52": (kernels.Matern52, lambda lengthscale: sklearn.Matern(lengthscale, nu=2.5)),
    "RatQuad": (
        lambda *a: kernels.RatQuad(*a, alpha=1.7),
        lambda lengthscale: sklearn.RationalQuadratic(lengthscale, 1.7),
    ),
    "Periodic": (
        lambda *a: kernels.Periodic(*a, period=2.5),
        lambda lengthscale: sklearn.ExpSineSquared(lengthscale, 2.5),
    ),
}
RADIAL_KERNELS = [name for name in KERNEL_PAIRS if name != "Periodic"]


def test_kernel_pairs_cover_all_exported_kernels():
    assert set(KERNEL_PAIRS) == set(kernels.__all__) - {"Kernel", "Sum", "Product"}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", KERNEL_PAIRS)
def test_kernel_values_and_derivatives_match_scikit_learn(name, dtype):
    make_kernel, make_reference = KERNEL_PAIRS[name]
    evaluate = jax.jit(
        lambda lengthscale, x: jax.jvp(
            lambda lengthscale: make_kernel(lengthscale, 2.0)(x), (lengthscale,), (lengthscale,)
        )
    )
    tolerance = 1e-9 if dtype == "float64" else 1e-3

    @given(seed=st.integers(0, 1000), exponent=st.floats(-4, 4))
    def check_example(seed, exponent):
        x = np.random.default_rng(seed).normal(size=(6, 1)).astype(dtype)
        x[1] = x[0]
        lengthscale = np.asarray(10**exponent, dtype)
        reference = make_reference(float(lengthscale))
        expected, derivatives = reference(x.astype(float), eval_gradient=True)
        expected_derivative = derivatives[..., [h.name for h in reference.hyperparameters].index("length_scale")]
        value, derivative = evaluate(lengthscale, x)
        assert value.dtype == dtype
        np.testing.assert_allclose(value, 2 * expected, atol=tolerance)
        np.testing.assert_allclose(derivative, 2 * expected_derivative, atol=tolerance)

    check_example()


@pytest.mark.parametrize("name", RADIAL_KERNELS)
def test_kernel_accepts_lengthscale_per_column(name):
    make_kernel, make_reference = KERNEL_PAIRS[name]
    x1, x2 = np.random.default_rng(0).normal(size=(2, 5, 3))
    lengthscale = np.array([0.5, 1.0, 3.0])
    np.testing.assert_allclose(
        make_kernel(lengthscale)(x1, x2[:4]), make_reference(1.0)(x1 / lengthscale, x2[:4] / lengthscale), rtol=1e-12
    )


@pytest.mark.parametrize("name", KERNEL_PAIRS)
def test_kernel_second_derivatives_match_finite_differences(name):
    x1, x2 = np.random.default_rng(1).normal(size=(2, 4, 2))
    gram = jax.jit(lambda lengthscale, variance, x1: KERNEL_PAIRS[name][0](lengthscale, variance)(x1, x2))
    check_grads(gram, (np.array([0.7, 1.3]), 2.0, x1), order=2, eps=1e-5)


@pytest.mark.parametrize("name", KERNEL_PAIRS)
def test_large_gram_gradient_matches_finite_differences(name):
    rng = np.random.default_rng(2)
    x, weights = rng.normal(size=(301, 2)), rng.normal(size=(301, 290))
    loss = jax.jit(lambda p: (weights * KERNEL_PAIRS[name][0](p[:2], p[2])(x, x[:290])).sum())
    point = np.array([0.7, 1.3, 2.0])
    expected = [(loss(point + step) - loss(point - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(point), expected, rtol=1e-6, atol=1e-6)


def test_large_gram_supports_vmap_and_second_derivatives():
    x = np.random.default_rng(3).normal(size=(70, 2))
    x[1] = x[0]
    grams = jax.jit(
        jax.vmap(
            lambda lengthscale, v: kernels.ExpQuad(lengthscale, v)(x) + kernels.Matern32(lengthscale)(x), (0, None)
        )
    )
    lengthscale = np.array([[0.7, 1.3], [2.0, 0.5]])
    np.testing.assert_allclose(
        grams(lengthscale, 2.0)[1], (2 * sklearn.RBF(lengthscale[1]) + sklearn.Matern(lengthscale[1]))(x), rtol=1e-12
    )
    check_grads(grams, (lengthscale, 2.0), order=2, eps=1e-5)
    check_grads(jax.jit(lambda x: kernels.ExpQuad(0.5)(x)), (x,), order=1, eps=1e-5)


def test_matern_derivative_is_zero_at_repeated_point():
    derivative = jax.jacrev(lambda lengthscale: kernels.Matern32(lengthscale)(jnp.array([0.0, 0.0, 1.0])))(1.0)
    assert derivative[0, 1] == 0
    assert derivative[0, 2] == pytest.approx(0.530764, abs=1e-6)


@pytest.mark.parametrize(("kernel", "curvature"), [(kernels.Matern32, -3), (kernels.Matern52, -5 / 3)])
def test_matern_curvature_is_exact_at_zero_distance(kernel, curvature):
    assert jax.hessian(lambda x: kernel()(x[None], jnp.zeros(1))[0, 0])(jnp.zeros(())) == pytest.approx(curvature)


def test_kernel_distance_is_euclidean():
    assert kernels.Matern52()([[1.0, 1.0]], [[2.0, 2.0]])[0, 0] == pytest.approx(0.317283, abs=1e-6)


def test_kernel_float32_is_accurate_far_from_origin():
    gram = kernels.ExpQuad()(np.array([10000, 10000.5], "float32"))
    assert gram.dtype == "float32"
    assert gram[0, 0] == gram[1, 1] == 1
    assert gram[0, 1] == pytest.approx(0.882497, abs=1e-6)


def test_composite_kernel_matches_scikit_learn():
    x = np.random.default_rng(0).normal(size=(5, 1))
    kernel = kernels.ExpQuad(0.5, 2.0) + kernels.Matern32(2.0, 3.0) * kernels.Periodic(period=2.5)
    reference = 2 * sklearn.RBF(0.5) + 3 * sklearn.Matern(2.0, nu=1.5) * sklearn.ExpSineSquared(1.0, 2.5)
    np.testing.assert_allclose(jax.jit(kernel)(x), reference(x), rtol=1e-12)
    np.testing.assert_allclose(kernel.diagonal(x), reference.diag(x))


@pytest.mark.parametrize("name", RADIAL_KERNELS)
def test_spectral_density_is_the_fourier_transform(name):
    make_kernel, make_reference = KERNEL_PAIRS[name]
    for w in 0.3, 2.0:
        half_integral, _ = integrate.quad(
            lambda r: make_reference(0.8)([[0]], [[r]]).item(), 0, np.inf, weight="cos", wvar=w
        )
        assert make_kernel(0.8, 3.0).spectral_density(np.array([w]))[0] == pytest.approx(6 * half_integral, rel=1e-6)


@pytest.mark.parametrize("alpha", [0.3, 1.0, 40.0])
def test_ratquad_spectrum_matches_bessel_k_in_two_dimensions(alpha):
    w = np.geomspace(1e-3, 200, 9)
    order, z = alpha - 1, np.sqrt(2 * alpha) * w
    expected = np.log(4 * np.pi * alpha * special.kve(order, z)) - z - special.gammaln(alpha) + order * np.log(z / 2)
    actual = kernels.RatQuad(alpha=alpha).log_spectral_density(np.c_[0.6 * w, 0.8 * w])
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: kernels.ExpQuad()(np.zeros((2, 2, 2))), "x1"),
        (lambda: kernels.ExpQuad()(np.zeros((3, 2)), np.zeros(3)), "x2"),
        (lambda: kernels.ExpQuad(np.ones(3))(np.zeros(3)), "lengthscale"),
        (lambda: kernels.ExpQuad(1.0, np.ones(3))(np.zeros(3)), "variance"),
        (lambda: kernels.Periodic().spectral_density(np.ones(3)), "kernel"),
    ],
)
def test_kernel_error_message_names_invalid_argument(call, name):
    with pytest.raises(ValueError, match=f"^{name}"):
        call()
