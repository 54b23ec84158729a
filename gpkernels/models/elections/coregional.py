"""Vote shares as a GP for each region plus an intrinsic coregionalization model over the region's states."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special
from jaxtyping import Array, Float

from gpkernels import linalg, whiten
from gpkernels.linalg.triangular import matmul
from gpkernels.models.elections import common
from gpkernels.models.elections.common import Elections, compute_baseline_factor
from gpkernels.models.elections.modes import Modes, get_conditional_scales, sample_regions
from gpkernels.models.model import Model, compute_parameter_scales
from gpkernels.models.sites import sample_improper, sample_log_normal, sample_site, sample_standard_normal

LKJ_CONCENTRATION = 2.0


class Prior(NamedTuple):
    """The hyperparameters except the correlations, which each form parameterizes differently."""

    mu: Array
    nu: Array
    var_region: Array
    ls_region: Array
    ls_within: Array
    var_state: Array


@jax.named_scope("prior")
def sample_prior(data: Elections) -> Prior:
    """Declare the hyperparameter sites that both forms share."""
    region = sample_log_normal("var_region"), sample_log_normal("ls_region")
    within = sample_log_normal("ls_within", len(data.region_sizes)), sample_log_normal("var_state", len(data.share))
    return Prior(*common.sample_intercept_and_precision(), *region, *within)


def plain_model(data: Elections) -> None:
    """The non-centred NumPyro model."""
    prior = sample_prior(data)
    state_count, year_count = data.share.shape
    factors = [
        sample_site(f"corr_chol_{r}", dist.LKJCholesky(size, LKJ_CONCENTRATION)) if size > 1 else jnp.ones((1, 1))
        for r, size in enumerate(data.region_sizes)
    ]
    numpyro.deterministic(
        "corr", jnp.concatenate([(factor @ factor.T)[np.tril_indices(len(factor), -1)] for factor in factors])
    )
    region = (
        sample_standard_normal("z_region", len(factors), year_count)
        @ compute_baseline_factor(data, prior.var_region, prior.ls_region).T
    )
    within = jax.vmap(compute_baseline_factor, (None, None, 0))(data, 1.0, prior.ls_within)
    z = jnp.split(
        sample_standard_normal("z_state", state_count, year_count), np.cumsum(data.region_sizes)[:-1].tolist()
    )
    mixed = jnp.concatenate([factor @ z[r] @ within[r].T for r, factor in enumerate(factors)])
    common.observe_votes(data, prior.mu, prior.nu, region, jnp.sqrt(prior.var_state)[:, None] * mixed)


@jax.named_scope("prior")
def _sample_correlation_factors(sizes: np.ndarray) -> Float[Array, "regions q q"]:
    """Return the LKJ Cholesky factors of regions with `sizes` states, as one batch padded with the identity.

    They are parameterized by their partial correlations.
    """
    q = sizes.max()
    pair_mask = np.tri(q, k=-1, dtype=bool) & (np.arange(q)[:, None] < sizes[:, None, None])
    region, _, column = np.nonzero(pair_mask)
    unconstrained = sample_improper("partial", len(region))
    # Each partial correlation tanh(u) is Beta(a, a) on (−1, 1), which gives u a density proportional to sech²ᵃ.
    a = LKJ_CONCENTRATION + (sizes[region] - 2 - column) / 2
    log_sech = jnp.log(2) - jnp.logaddexp(unconstrained, -unconstrained)
    numpyro.factor("lkj", (2 * a * log_sech).sum() - scipy.special.betaln(a, 0.5).sum())

    remaining_norms = jnp.exp(matmul(_pad_rows(log_sech, pair_mask), np.tri(q, k=-1).T))
    factors = (_pad_rows(jnp.tanh(unconstrained), pair_mask) + np.eye(q)) * remaining_norms
    numpyro.deterministic("corr", matmul(factors, factors.mT)[pair_mask])
    return factors


def _pad_rows(values: Array, mask: np.ndarray) -> Array:
    """Scatter the rows of `values` to the True entries of `mask`, with zeros elsewhere."""
    return jnp.zeros(mask.shape + values.shape[1:]).at[mask].set(values, unique_indices=True)


@jax.named_scope("whitening")
def tuned_model(modes: Modes) -> None:
    """The whitened NumPyro model: the regions first, then each region's states jointly within each mode.

    Arrays have the axes (region, mode, state), and are padded to the size of the largest region.
    """
    data = modes.elections
    prior = sample_prior(data)
    sizes = np.array(data.region_sizes)
    state_mask = np.arange(sizes.max()) < sizes[:, None]
    state_factors = _pad_rows(jnp.sqrt(prior.var_state), state_mask)[..., None] * _sample_correlation_factors(sizes)
    # The kernel of the region GPs is factorized in the same batch as the within-region kernels.
    covariances = modes.compute_covariances(
        jnp.append(np.ones(len(sizes)), prior.var_region), jnp.append(prior.ls_within, prior.ls_region)
    )
    time_factors, region_factor = jnp.split(modes.compute_factors(covariances), [len(sizes)], -1)
    scales, time_factors = get_conditional_scales(time_factors).T, jnp.moveaxis(time_factors, -1, 0)

    # Every observed mode has the same weights as the first.
    is_observed = modes.weights.any(1)
    precision = prior.nu * _pad_rows(modes.weights[0], state_mask)
    residuals = _pad_rows(modes.compute_residuals(prior.mu).T, state_mask).mT
    weighted_factors = precision[..., None] * state_factors
    information = matmul(state_factors.mT, weighted_factors)
    observed_scales = (scales * is_observed)[..., None]
    root = linalg.cholesky(observed_scales[..., None] ** 2 * information[:, None] + np.eye(sizes.max()))
    # `unit_shift` is the shift for residuals that all equal 1, which is how a region's effect enters.
    shift, unit_shift = matmul(residuals, weighted_factors), weighted_factors.sum(1)[:, None]

    # Integrate out the states, which gives the regions' precision and shift as a Schur complement.
    solved_shift = linalg.solve_triangular(root, observed_scales * shift)
    solved_unit_shift = linalg.solve_triangular(root, observed_scales * unit_shift)
    region_precision = is_observed * precision.sum(1, keepdims=True) - (solved_unit_shift**2).sum(-1)
    region_shift = is_observed * (residuals * precision[:, None]).sum(-1) - (solved_unit_shift * solved_shift).sum(-1)
    region_effect = sample_regions(region_factor[..., 0], region_precision, region_shift)[..., None]

    # Whiten the states given the regions. The first pass estimates the time factors' off-diagonal contribution.
    u = _pad_rows(sample_standard_normal("u_state", *data.share.shape), state_mask).mT
    first_pass = linalg.solve_triangular(root, solved_shift - region_effect * solved_unit_shift + u, transpose=True)
    off_diagonal = matmul(jnp.tril(time_factors, -1), first_pass)
    state_shift = observed_scales * (shift - region_effect * unit_shift - matmul(off_diagonal, information))
    z, correction = whiten.from_root(root, state_shift, u)
    numpyro.factor("whitening_state", correction)
    modes.observe_votes(
        prior.mu,
        prior.nu,
        region_effect[..., 0],
        linalg.kronecker_product(state_factors, time_factors, z.mT)[state_mask].T,
    )


def _compute_scales(data: Elections) -> dict[str, float]:
    observation_count = len(data.observed_indices)
    global_scales = compute_parameter_scales(observation_count, "mu", "nu", "var_region", "ls_region")
    return global_scales | compute_parameter_scales(observation_count / len(data.region_sizes), "ls_within")


MODEL = Model(
    summary="US vote shares: a GP for each region, and correlated states within it",
    data_file="elections.csv",
    read_data=common.read_elections,
    plain=plain_model,
    tuned=tuned_model,
    prepare_data=Modes,
    compute_scales=_compute_scales,
    pymc_builder="gpkernels.models.elections.native_pymc:build_coregional_model",
    reported=("mu", "nu", "var_region", "ls_region", "ls_within", "var_state", "corr", "mean"),
)
