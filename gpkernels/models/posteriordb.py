"""posteriordb's two GP models, whose reference posteriors were drawn by Stan."""

import json
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from gpkernels import kernels, linalg, whiten
from gpkernels._io.csv_table import read_text
from gpkernels.errors import UsageError
from gpkernels.models import dense
from gpkernels.models.model import Model
from gpkernels.models.sites import sample_site, sample_standard_normal

_JITTER = 1e-10


class Points(NamedTuple):
    """The inputs `x` and the observations at them, both of shape (n,)."""

    x: Array
    observed: Array


def _read_points(path: Path, name: str) -> Points:
    """Read the lists "x" and `name` from the JSON file `path`."""
    text = read_text(path)
    try:
        content = json.loads(text)
        x, observed = (np.asarray(content[key], float) for key in ("x", name))
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} must be a JSON object with lists of numbers x and {name}: {error!r}") from error
    if x.ndim != 1 or not x.size or x.shape != observed.shape or not np.isfinite([x, observed]).all():
        raise UsageError(
            f"{path}: x and {name} must be non-empty lists of finite numbers with equal lengths, "
            f"got shapes {x.shape} and {observed.shape}"
        )
    if name == "k" and np.any(is_invalid := (observed < 0) | (observed % 1 != 0)):
        raise UsageError(f"{path}: k must contain non-negative integers, got {observed[is_invalid][0]:g}")
    dense.require_memory(len(x))
    return Points(jnp.asarray(x), jnp.asarray(observed))


@jax.named_scope("prior")
def _sample_kernel_parameters() -> tuple[Array, Array]:
    """Return the kernel's length scale and variance."""
    return sample_site("rho", dist.Gamma(25, 4)), sample_site("alpha", dist.HalfNormal(2)) ** 2


@jax.named_scope("kernel")
def _sample_baseline_gram(x: Array, nugget: Array | float) -> Array:
    lengthscale, variance = _sample_kernel_parameters()
    return variance * jnp.exp(-0.5 * ((x[:, None] - x) / lengthscale) ** 2) + nugget * jnp.eye(len(x))


def _sample_gram(x: Array, nugget: Array | float) -> Array:
    return kernels.ExpQuad(*_sample_kernel_parameters())(x) + nugget * jnp.eye(len(x))


def _sample_noise_variance() -> Array:
    """Return the noise variance. posteriordb adds sigma, not its square, to the diagonal."""
    return sample_site("sigma", dist.HalfNormal(1))


def _observe_counts(data: Points, f: Array) -> None:
    numpyro.deterministic("f", f)
    numpyro.sample("k", dist.Poisson(jnp.exp(f)), obs=data.observed)


def _plain_poisson_model(data: Points) -> None:
    factor = jnp.linalg.cholesky(_sample_baseline_gram(data.x, _JITTER))
    _observe_counts(data, factor @ sample_standard_normal("z", len(data.x)))


def _tuned_poisson_model(data: Points) -> None:
    factor = linalg.cholesky(_sample_gram(data.x, _JITTER))
    counts = data.observed + 0.5  # also the approximate precision of the log of a Poisson count
    z, correction = whiten.latent(factor, jnp.log(counts), counts, sample_standard_normal("u", len(data.x)))
    numpyro.factor("whitening", correction)
    _observe_counts(data, linalg.matvec(factor, z))


REGRESSION = Model(
    summary="posteriordb's GP regression: a dense marginal likelihood",
    data_file="posteriordb/gp_pois_regr.json",
    read_data=lambda path: _read_points(path, "y"),
    plain=lambda data: dense.observe_plain(data.observed, _sample_baseline_gram(data.x, _sample_noise_variance())),
    tuned=lambda data: dense.observe_tuned(data.observed, _sample_gram(data.x, _sample_noise_variance())),
    reported=("rho", "alpha", "sigma"),
)
POISSON = Model(
    summary="posteriordb's latent GP for counts",
    data_file="posteriordb/gp_pois_regr.json",
    read_data=lambda path: _read_points(path, "k"),
    plain=_plain_poisson_model,
    tuned=_tuned_poisson_model,
    reported=("rho", "alpha", "f"),
    target_accept=0.99,
)
