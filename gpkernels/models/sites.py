"""NumPyro sample sites that the built-in models share."""

from typing import Any

import numpyro
import numpyro.distributions as dist
from jaxtyping import Array


def sample_site(name: str, distribution: dist.Distribution, *shape: int) -> Array:
    """Declare the site `name` as an array of `shape` with independent entries from `distribution`."""
    value: Any = numpyro.sample(name, distribution.expand(shape).to_event(len(shape)) if shape else distribution)
    return value


def sample_standard_normal(name: str, *shape: int) -> Array:
    """Declare the site `name` as an array of `shape` with independent Normal(0, 1) entries."""
    return sample_site(name, dist.Normal(), *shape)


def sample_log_normal(name: str, *shape: int) -> Array:
    """Declare the site `name` as an array of `shape` with independent LogNormal(0, 1) entries."""
    return sample_site(name, dist.LogNormal(), *shape)


def sample_improper(name: str, *shape: int) -> Array:
    """Declare the site `name` as an array of `shape` with a flat prior. The model must add its density as a factor."""
    return sample_site(name, dist.ImproperUniform(dist.constraints.real, (), shape))
