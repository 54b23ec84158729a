"""The coordinates of the tuned election models: orthogonal polynomials over the years, here called modes.

An ExpQuad kernel is nearly diagonal in such modes at any length scale, and so is its Cholesky factor. Whitening can
therefore treat each mode separately, without a second factorization. The field is still computed with the full factor,
so the prior is exact. The off-diagonal contribution of the earlier modes to each mode is estimated in a first pass,
which keeps the Jacobian triangular. Arrays use the batch-last layout of `linalg`: the last axis indexes the GPs.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import scipy.special
from jaxtyping import Array, Float

from gpkernels import kernels, linalg, whiten
from gpkernels.linalg.triangular import diagonal, matmul
from gpkernels.models.elections import common
from gpkernels.models.elections.common import JITTER, Elections
from gpkernels.models.elections.likelihoods import BetaProportion
from gpkernels.models.sites import sample_standard_normal

type Fields = Float[Array, "modes gps"]
type Regions = Float[Array, "regions modes"]
type Factors = Float[Array, "modes modes gps"]


class Modes(eqx.Module):
    """The election data projected onto the modes, with all else in the tuned forms that depends on no parameter."""

    elections: Elections
    basis: Float[Array, "years modes"]
    """Orthonormal columns. Each year without any observation is a separate mode, placed after the polynomials."""
    lags: Float[Array, " lags"]
    """The distinct distances between two years, ascending from 0."""
    lag_matrices: Float[Array, "modes modes lags"]
    """For each lag, the indicator matrix of the pairs of years at that lag, projected onto the modes."""
    logits: Fields
    """Each state's observations in the Gaussian surrogate likelihood."""
    weights: Fields
    """The precisions of `logits`, divided by `nu`."""

    def __init__(self, data: Elections) -> None:
        time, share = np.asarray(data.time, float), np.asarray(data.share, float)
        is_observed = np.isin(np.arange(share.size), data.observed_indices).reshape(share.shape)
        is_observed_year = is_observed.any(0)
        polynomials = _compute_orthonormal_polynomials(time[is_observed_year])
        basis = np.eye(len(time))[:, np.argsort(~is_observed_year, kind="stable")]
        basis[is_observed_year, : len(polynomials)] = polynomials
        lags, lag_indices = np.unique(np.abs(time[:, None] - time), return_inverse=True)

        # A missing logit is imputed with its state's mean, and lowers that state's weight in every mode.
        logits = np.where(is_observed, scipy.special.logit(share), 0)
        state_means = logits.sum(1, keepdims=True) / np.maximum(is_observed.sum(1, keepdims=True), 1)
        logits = np.where(is_observed, logits, state_means)
        self.elections = data
        self.basis, self.lags, self.logits = jnp.asarray(basis), jnp.asarray(lags), jnp.asarray((logits @ basis).T)
        self.lag_matrices = jnp.asarray(np.stack([basis.T @ (lag_indices == k) @ basis for k in range(len(lags))], -1))
        weight = np.where(is_observed, share * (1 - share), 0).sum(1) / is_observed_year.sum()
        self.weights = jnp.asarray(np.outer(np.arange(len(time)) < len(polynomials), weight))

    @jax.named_scope("kernel")
    def compute_covariances(self, variance: Array | float, lengthscale: Array) -> Float[Array, "lags gps"]:
        """Return the ExpQuad covariance at each lag, with jitter, for scalar or per-GP `variance` and `lengthscale`."""
        correlation = kernels.ExpQuad().at([self.lags[:, None] / jnp.atleast_1d(lengthscale)])
        return variance * correlation + JITTER * (self.lags[:, None] == 0)

    @jax.named_scope("kernel")
    def compute_factors(self, covariances: Float[Array, "lags gps"]) -> Factors:
        """Return each GP's Cholesky factor in the modes, given its `covariances` at each lag."""
        return jax.vmap(linalg.cholesky, -1, -1)(matmul(self.lag_matrices, covariances))

    def compute_residuals(self, mu: Array) -> Fields:
        """Return the observed logits minus the intercept `mu`, in the modes."""
        return self.logits - mu * self.basis.sum(0)[:, None]

    def observe_votes(self, mu: Array, nu: Array, regions: Regions, states: Fields) -> None:
        """Transform the effects `regions` and `states` from modes to years, and add the likelihood."""
        with jax.named_scope("basis"):
            by_year = matmul(regions, self.basis.T), matmul(states.T, self.basis.T)
        common.observe_votes(self.elections, mu, nu, *by_year, BetaProportion)


def get_conditional_scales(factors: Factors) -> Fields:
    """Return the diagonals of `factors`: each mode's standard deviation conditional on the earlier modes."""
    return jax.vmap(diagonal, -1, -1)(factors)


@jax.named_scope("whitening")
def sample_regions(factor: Float[Array, "modes modes"], precision: Regions, shift: Regions) -> Regions:
    """Return the regions' GPs, whitened for a Gaussian observation `shift / precision` of each mode.

    Their length scale is short, so `factor` is far from diagonal in the modes and the dense transform is required.
    """
    information = matmul(precision, (factor[:, :, None] * factor[:, None, :]).reshape(len(factor), -1))
    u = sample_standard_normal("u_region", *shift.shape)
    z, correction = whiten.transform(information.reshape(-1, *factor.shape), matmul(shift, factor), u)
    numpyro.factor("whitening_region", correction)
    return matmul(z, factor.T)


def _compute_orthonormal_polynomials(time: np.ndarray) -> np.ndarray:
    """Return polynomials orthonormal over `time`, by degree: an ExpQuad kernel's eigenvectors at long length scales."""
    centred = (time - time.mean()) / max(np.ptp(time) / 2, 1)
    return np.linalg.qr(np.polynomial.legendre.legvander(centred, len(time) - 1))[0]
