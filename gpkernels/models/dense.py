"""The marginal likelihood of an exact GP, in the plain and tuned forms."""

import jax
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from gpkernels import linalg
from gpkernels._io.limits import get_memory_bytes
from gpkernels.errors import UsageError

_PEAK_MATRIX_COUNT = 32  # n × n arrays allocated at once by the gradients of four chains
_FLOAT64_BYTES = 8


def require_memory(row_count: int) -> None:
    """Raise UsageError if sampling an exact GP on `row_count` rows would exceed the memory."""
    required_bytes = _PEAK_MATRIX_COUNT * _FLOAT64_BYTES * row_count**2
    memory_bytes = get_memory_bytes()
    if required_bytes > memory_bytes:
        raise UsageError(
            f"an exact GP on {row_count:,} rows needs about {required_bytes / 1e9:.0f} GB of memory, "
            f"but this machine has {memory_bytes / 1e9:.0f} GB"
        )


def observe_plain(y: Array, covariance: Array) -> None:
    """Add the likelihood `y` ~ Normal(0, `covariance`), computed by NumPyro."""
    numpyro.sample("y", dist.MultivariateNormal(covariance_matrix=covariance), obs=y)


@jax.named_scope("likelihood")
def observe_tuned(y: Array, covariance: Array) -> None:
    """Add the likelihood `y` ~ Normal(0, `covariance`), computed by `linalg.gaussian_log_density`."""
    numpyro.factor("y", linalg.gaussian_log_density(y, covariance))
