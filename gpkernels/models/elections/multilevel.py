"""Vote shares as a GP for each region plus two for each state: one with a shared length scale, one with its own."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from gpkernels import linalg, whiten
from gpkernels.models.elections import common
from gpkernels.models.elections.common import Elections, compute_baseline_factor
from gpkernels.models.elections.modes import Modes, get_conditional_scales, sample_regions
from gpkernels.models.model import Model, compute_parameter_scales
from gpkernels.models.sites import sample_log_normal, sample_site, sample_standard_normal


class Prior(NamedTuple):
    """The hyperparameters. `variances` are those of the region GP, the shared-scale GP and the per-state-scale GP."""

    mu: Array
    nu: Array
    variances: Array
    ls_region: Array
    ls_state: Array
    ls_own: Array


@jax.named_scope("prior")
def sample_prior(data: Elections) -> Prior:
    """Declare the hyperparameter sites, which both forms share."""
    variances = (
        3 * sample_site("var_total", dist.Gamma(3, 3)) * sample_site("var_share", dist.Dirichlet(jnp.full(3, 2.0)))
    )
    lengthscales = (
        sample_log_normal("ls_region"),
        sample_log_normal("ls_state"),
        sample_log_normal("ls_own", len(data.share)),
    )
    return Prior(*common.sample_intercept_and_precision(), variances, *lengthscales)


def plain_model(data: Elections) -> None:
    """The non-centred NumPyro model."""
    prior = sample_prior(data)
    state_count, year_count = data.share.shape
    region = (
        sample_standard_normal("z_region", len(data.region_sizes), year_count)
        @ compute_baseline_factor(data, prior.variances[0], prior.ls_region).T
    )
    shared = (
        sample_standard_normal("z_state", state_count, year_count)
        @ compute_baseline_factor(data, prior.variances[1], prior.ls_state).T
    )
    own_factors = jax.vmap(compute_baseline_factor, (None, None, 0))(data, prior.variances[2], prior.ls_own)
    own = jnp.matvec(own_factors, sample_standard_normal("z_own", state_count, year_count))
    common.observe_votes(data, prior.mu, prior.nu, region, shared + own)


@jax.named_scope("whitening")
def tuned_model(modes: Modes) -> None:
    """The whitened NumPyro model. A state's two GPs are not reported, so they are merged by summing their kernels."""
    data = modes.elections
    prior = sample_prior(data)
    factors = modes.compute_factors(
        modes.compute_covariances(prior.variances[1], prior.ls_state)
        + modes.compute_covariances(prior.variances[2], prior.ls_own)
    )
    scales, precision, residuals = (
        get_conditional_scales(factors),
        prior.nu * modes.weights,
        modes.compute_residuals(prior.mu),
    )
    information = scales**2 * precision

    # Whiten the regions first, with their states integrated out.
    region_index = data.region_index
    marginal_precision = precision / (1 + information)
    sum_by_region = partial(jax.ops.segment_sum, segment_ids=region_index, num_segments=len(data.region_sizes))
    region_precision = sum_by_region(marginal_precision.T)
    region_shift = sum_by_region((marginal_precision * residuals).T)
    region_factor = modes.compute_factors(modes.compute_covariances(prior.variances[0], prior.ls_region))[..., 0]
    regions = sample_regions(region_factor, region_precision, region_shift)
    region_effect = regions[region_index].T

    # Whiten the states given the regions. The first pass estimates the factors' off-diagonal contribution.
    apply_factors = partial(jax.vmap(linalg.matvec, -1, -1), factors)
    u = sample_standard_normal("u_state", *scales.shape)
    first_pass = whiten.diagonal(information, scales * precision * (residuals - region_effect), u).z
    off_diagonal = apply_factors(first_pass) - scales * first_pass
    z, correction = whiten.diagonal(information, scales * precision * (residuals - region_effect - off_diagonal), u)
    numpyro.factor("whitening_state", correction)
    modes.observe_votes(prior.mu, prior.nu, regions, apply_factors(z))


def _compute_scales(data: Elections) -> dict[str, float]:
    return compute_parameter_scales(len(data.observed_indices), "mu", "nu", "var_total", "ls_region", "ls_state")


MODEL = Model(
    summary="US vote shares: a GP for each region and two for each state",
    data_file="elections.csv",
    read_data=common.read_elections,
    plain=plain_model,
    tuned=tuned_model,
    prepare_data=Modes,
    compute_scales=_compute_scales,
    pymc_builder="gpkernels.models.elections.native_pymc:build_multilevel_model",
    reported=("mu", "nu", "var_total", "var_share", "ls_region", "ls_state", "ls_own", "mean"),
)
