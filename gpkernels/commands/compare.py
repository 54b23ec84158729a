"""`gpkernels compare`: rank saved fits by ArviZ's leave-one-out cross-validation (LOO)."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gpkernels.errors import UsageError
from gpkernels.measure.record import Record
from gpkernels.targets.spec import File

if TYPE_CHECKING:
    import numpy
    import pandas

_OBSERVATION_TOLERANCE = 1e-6  # relative, so that a float32 fit is comparable with a float64 one


class _Fit(NamedTuple):
    record: Record
    observations: numpy.ndarray
    loo: Any


def compare(*fits: File) -> pandas.DataFrame:
    """Rank saved fits of the same observations by their expected log predictive density (ELPD), estimated by LOO.

    Args:
        *fits: Two or more output directories of `fit`, or paths of their `fit.nc`.

    Returns:
        One row per fit, best first, with the columns `fit`, `model`, `status`, `rank` (from 0), `elpd` and its
            standard error `se`, the difference from the best `elpd_diff` and its standard error `dse`, the effective
            number of parameters `p`, the stacking `weight`, `high_pareto_k_count`, `wall_seconds`, `ess_per_second`
            and a list of `warnings`.

    Raises:
        UsageError: There are fewer than two fits, one is repeated, missing or has no pointwise log likelihood, or
            their observations differ.
    """
    import numpy as np
    import pandas as pd
    from arviz_stats.loo import compare as compare_loo

    if len(fits) < 2 or len({Path(path).resolve() for path in fits}) < len(fits):
        raise UsageError(f"compare needs two or more distinct fits, got {', '.join(map(str, fits)) or 'none'}")
    loaded = {str(path): _read_fit(path) for path in fits}
    (first_name, first), *others = loaded.items()
    for name, other in others:
        sizes = first.observations.size, other.observations.size
        if sizes[0] != sizes[1]:
            difference = f"they have {sizes[0]:,} and {sizes[1]:,} values"
        elif not np.allclose(first.observations, other.observations, _OBSERVATION_TOLERANCE, 0):
            difference = "their values differ, or are in a different order"
        elif first.loo.n_data_points != other.loo.n_data_points:
            difference = f"their likelihoods have {first.loo.n_data_points:,} and {other.loo.n_data_points:,} terms"
        else:
            continue
        raise UsageError(f"{first_name} and {name} are fits of different observations: {difference}")

    ranking = compare_loo({name: fit.loo for name, fit in loaded.items()}, round_to="none")
    return pd.DataFrame([_build_row(str(name), loaded[str(name)], row) for name, row in ranking.iterrows()])


def _read_fit(path: File) -> _Fit:
    """Read the fit at `path`, and estimate LOO over the terms of all its observed variables."""
    import numpy as np
    import xarray
    from arviz_stats.loo import loo

    from gpkernels.commands.fit import storage

    with storage.open_tree(path) as tree:
        record = storage.read_record(tree, path)
        pointwise, observed = (storage.read_arrays(tree, group) for group in ("log_likelihood", "observed_data"))
    if not pointwise:
        cause = "fit it again" if observed else "its model has no observed variable, only a factor or a bare density"
        raise UsageError(f"{path} has no pointwise log likelihood: {cause}")
    terms = np.concatenate([pointwise[name].reshape(*pointwise[name].shape[:2], -1) for name in sorted(pointwise)], -1)
    terms = terms[..., terms.any((0, 1))].astype(float, copy=False)  # a masked observation has a log likelihood of zero
    if terms.shape[-1] < 2:
        raise UsageError(f"{path} has one joint likelihood term, as a marginal GP does, so LOO can leave nothing out")
    if not np.isfinite(terms).all():
        raise UsageError(f"{path} has a non-finite log likelihood")
    observations = np.concatenate([observed[name].ravel() for name in sorted(observed)]).astype(float)

    data = xarray.DataTree.from_dict({"log_likelihood": xarray.Dataset({"y": (("chain", "draw", "term"), terms)})})
    # The record's minimum ESS gives a conservative relative efficiency, also where the log likelihood is thinned.
    efficiency = min(1.0, (record.ess_bulk or np.inf) / (terms.shape[0] * terms.shape[1]))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the result lists the high Pareto k values
        result: Any = loo(data, pointwise=True, reff=efficiency)
    result.log_weights = None  # as large as the log likelihood
    return _Fit(record, observations[~np.isnan(observations)], result)


def _build_row(name: str, fit: _Fit, ranking: Any) -> dict[str, Any]:
    record, loo, messages = fit.record, fit.loo, []
    if high_count := int((loo.pareto_k > loo.good_k).sum()):
        messages.append(
            f"{high_count:,} of {loo.n_data_points:,} observations have a Pareto k above {loo.good_k:.2f}, "
            "so the ELPD is unreliable, and probably too high"
        )
    if diagnostic := ranking["diag_diff"]:
        messages.append(f"the standard error of the difference is unreliable, since {diagnostic}")
    if record.status != "ok":
        messages.append(f"the fit is {record.status}, since {record.reason}")
    return {
        "fit": name,
        "model": record.title,
        "status": record.status,
        **{column: ranking[column] for column in ("rank", "elpd", "se", "elpd_diff", "dse", "p", "weight")},
        "high_pareto_k_count": high_count,
        "wall_seconds": record.wall_seconds,
        "ess_per_second": record.ess_per_second,
        "warnings": messages,
    }
