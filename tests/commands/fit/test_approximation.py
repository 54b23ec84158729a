"""The assessment of a model's HSGP bases."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from gpkernels import hsgp, kernels
from gpkernels.commands.fit import approximation
from gpkernels.targets.numpyro_target import NumPyroTarget

X = np.linspace(10, 12, 256)


@pytest.mark.parametrize(
    ("m", "c", "lengthscale", "expected"),
    [(30, 2, 0.3, None), (5, 2, 0.1, "m is"), (30, 1.1, 0.8, "c is"), (5, 1.02, 0.1, "m and c are")],
)
def test_assess_bases_names_the_parameter_that_is_too_small(m, c, lengthscale, expected):
    basis = hsgp.Basis.around(X, m, c)
    compute_scales = jax.jit(lambda lengthscale: basis.scales(kernels.ExpQuad(lengthscale)))
    target = NumPyroTarget.from_model(lambda: compute_scales(numpyro.sample("ls", dist.LogNormal())))
    (result,) = approximation.assess_bases(target, {"ls": np.full((2, 3), lengthscale)})

    frequencies = np.pi * np.arange(1, m + 1) / (2 * c)
    features = np.sin(np.outer(X - 11 + c, frequencies)) / np.sqrt(c)
    density = np.sqrt(2 * np.pi) * lengthscale * np.exp(-0.5 * (lengthscale * frequencies) ** 2)
    exact = np.exp(-0.5 * ((X[:, None] - X) / lengthscale) ** 2)
    np.testing.assert_allclose(result.errors, np.abs(features * density @ features.T - exact).max(), atol=1e-9)
    assert (result.problem and result.problem.partition(" too small")[0]) == expected
