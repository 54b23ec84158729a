import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from gpkernels.targets.flat import SKIP_OPTIMIZATION


@pytest.fixture(scope="session")
def check_change_of_variables():
    """Assert that a whitened density is the original's plus the log determinant of a Jacobian that JAX computes."""

    def check(target):
        centre, unravel = ravel_pytree(target.centre)

        @jax.jit(compiler_options=SKIP_OPTIMIZATION)
        def compute_both(u):
            jacobian = jax.jacfwd(lambda u: ravel_pytree(target.to_original(unravel(u)))[0])(u)
            original = target.get_original().log_density(target.to_original(unravel(u)))
            return target.log_density(unravel(u)), original, jacobian

        for u in np.random.default_rng(0).uniform(-2, 2, (3, centre.size)):
            whitened, original, jacobian = compute_both(u)
            assert np.isfinite(whitened)
            np.testing.assert_allclose(whitened, original + np.linalg.slogdet(jacobian)[1], rtol=1e-9, atol=1e-6)

    return check
