"""The data, baseline Cholesky factor and likelihood that the two election models share."""

from collections.abc import Callable
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int

from gpkernels._io.csv_table import CsvTable
from gpkernels.models.sites import sample_site

HELD_OUT_YEAR = 2004
JITTER = 1e-6
MAX_YEARS, MAX_STATES, MAX_STATES_IN_REGION = 100, 20_000, 100


class Elections(eqx.Module):
    """Vote shares by state and year. States are sorted by region and name, so each region is a contiguous range."""

    time: Float[Array, " years"]
    """Years since the first election."""
    share: Float[Array, "states years"]
    """The Democratic share of the two-party vote; NaN where the file has none."""
    observed_indices: Int[Array, " observations"]
    """The indices into the flattened `share` that have a likelihood term."""
    observed: Float[Array, " observations"]
    """The shares at `observed_indices`."""
    region_sizes: tuple[int, ...] = eqx.field(static=True)
    regions: tuple[str, ...] = eqx.field(static=True)
    states: tuple[str, ...] = eqx.field(static=True)
    years: tuple[int, ...] = eqx.field(static=True)

    @property
    def region_index(self) -> np.ndarray:
        """For each state, the index of its region."""
        return np.repeat(np.arange(len(self.region_sizes)), self.region_sizes)


def read_elections(path: Path) -> Elections:
    """Read and validate the CSV file `path`. Votes of `HELD_OUT_YEAR` are kept, but excluded from the likelihood."""
    table = CsvTable.read(path, ["year", "state", "region", "dem", "rep"])
    votes = {party: table.parse_counts(party, optional=True) for party in ("dem", "rep")}
    for party, other in ("dem", "rep"), ("rep", "dem"):
        table.require_valid(~np.isnan(votes[party]) | np.isnan(votes[other]), party, f"is empty, but {other} is not")
        table.require_valid(
            votes[party] != 0, party, "gives a share of 0 or 1, which has no Beta density: drop the row"
        )
    rows = pd.DataFrame(
        {
            "region": table.parse_labels("region"),
            "state": table.parse_labels("state"),
            "year": table.parse_counts("year"),
        }
    )
    table.require_valid(rows["year"] >= 100, "year", "has no century: write years with four digits")
    table.require_unique(rows.filter(["state", "year"]))
    first_region = rows.groupby("state")["region"].transform("first")
    table.require_valid(rows["region"] == first_region, "region", "differs from the region of this state's first row")

    region_sizes = rows.groupby("region")["state"].nunique()
    for description, count, limit in [
        ("years", rows["year"].nunique(), MAX_YEARS),
        ("states", region_sizes.sum(), MAX_STATES),
        ("states in one region", region_sizes.max(), MAX_STATES_IN_REGION),
    ]:
        if count > limit:
            table.reject(f"the number of {description} must be <= {limit:,}, got {count:,}")
    rows["share"] = votes["dem"] / (votes["dem"] + votes["rep"])
    share = rows.pivot(index=["region", "state"], columns="year", values="share").sort_index()
    years = share.columns.to_numpy()
    observed_indices = np.flatnonzero(share.notna().to_numpy() & (years != HELD_OUT_YEAR))
    if not len(observed_indices):
        table.reject(f"there are no votes outside {HELD_OUT_YEAR}, which is held out")
    return Elections(
        time=jax.device_put(years - years[0]),
        share=jax.device_put(share.to_numpy()),
        observed_indices=jax.device_put(observed_indices),
        observed=jax.device_put(share.to_numpy().ravel()[observed_indices]),
        region_sizes=tuple(region_sizes.tolist()),
        regions=tuple(region_sizes.index),
        states=tuple(share.index.get_level_values("state")),
        years=tuple(map(int, years)),
    )


@jax.named_scope("kernel")
def compute_baseline_factor(
    data: Elections, variance: ArrayLike, lengthscale: ArrayLike
) -> Float[Array, "years years"]:
    """Return the Cholesky factor of an ExpQuad kernel over the years, using only `jax.numpy`, for the plain forms."""
    gram = variance * jnp.exp(-0.5 * ((data.time[:, None] - data.time) / lengthscale) ** 2)
    return jnp.linalg.cholesky(gram + JITTER * jnp.eye(len(gram)))


def sample_intercept_and_precision() -> tuple[Array, Array]:
    """Return `mu`, the intercept of the log odds, and `nu`, the precision of the Beta likelihood."""
    return sample_site("mu", dist.Normal(0, 0.5)), sample_site("nu", dist.Gamma(5, 0.01))


def _build_baseline_beta(mean: Array, nu: Array) -> dist.Distribution:
    return dist.Beta(nu * mean, nu * (1 - mean))


@jax.named_scope("likelihood")
def observe_votes(
    data: Elections,
    mu: Array,
    nu: Array,
    region_effect: Array,
    state_effect: Array,
    build_beta: Callable[[Array, Array], dist.Distribution] = _build_baseline_beta,
) -> None:
    """Add the Beta likelihood of the observed shares, and record the effects and the mean.

    Args:
        data: The vote shares.
        mu: The intercept of the log odds.
        nu: The precision of the Beta distribution.
        region_effect: The regions' components of the log odds, of shape (regions, years).
        state_effect: The states' components, of shape (states, years).
        build_beta: Maps the mean and the precision to the distribution.
    """
    numpyro.deterministic("region_effect", region_effect)
    numpyro.deterministic("state_effect", state_effect)
    mean = jax.nn.sigmoid(mu + region_effect[data.region_index] + state_effect)
    numpyro.deterministic("mean", mean)
    mean = (
        mean.ravel()
        .at[data.observed_indices]
        .get(mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
    )
    numpyro.sample("y", build_beta(mean, nu), obs=data.observed)
