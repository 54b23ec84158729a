"""Reference posteriors: a mean and a standard deviation for each scalar, with their Monte Carlo standard errors.

A table of moments is a DataFrame with the index levels `name`, `index` and `scale`, and the columns `mean`, `sd`,
`mcse_mean` and `mcse_sd`. docs/measuring.md describes its CSV format.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpkernels._io.csv_table import CsvTable
from gpkernels.errors import UsageError
from gpkernels.measure.fit.diagnostics import Draws, flatten_scalars, format_label, is_varying, stats

MAX_STANDARD_ERRORS = 6.0
_KEY_COLUMNS = ["name", "index", "scale"]
_MOMENT_COLUMNS = ["mean", "sd", "mcse_mean", "mcse_sd"]


class MomentDifference(NamedTuple):
    """The difference between two posteriors in one moment of one scalar.

    Attributes:
        standard_errors: The absolute difference, divided by the combined standard error of both estimates.
        description: The moment and the scalar, such as "the mean of log sigma".
    """

    standard_errors: float
    description: str

    def __str__(self) -> str:
        return f"{self.description} is {self.standard_errors:.1f} standard errors"


def compute_moments(draws: Draws) -> pd.DataFrame:
    """Return the table of moments of each non-constant scalar in `draws`.

    A positive scalar has a second row for its logarithm, which has a lighter tail.
    """
    return _tabulate_moments(*_expand_scales(draws))


def to_csv(moments: pd.DataFrame) -> str:
    """Serialize `moments`. Names are quoted to preserve leading and trailing spaces."""
    return moments.to_csv(quoting=csv.QUOTE_NONNUMERIC)


def from_csv(text: str) -> pd.DataFrame:
    """Parse the output of `to_csv` without validation. `Reference.read` validates a user's file."""
    table = pd.read_csv(io.StringIO(text), dtype=dict.fromkeys(_KEY_COLUMNS, str), keep_default_na=False)
    return table.set_index(_KEY_COLUMNS)


def find_largest_difference(first: pd.DataFrame, second: pd.DataFrame) -> MomentDifference:
    """Return the largest difference in a mean or an sd over the scalars that two tables of moments share."""
    z_scores = _compute_z_scores(first, second)
    if z_scores.empty:
        return MomentDifference(0.0, "nothing")
    row, column = np.unravel_index(z_scores.to_numpy().argmax(), z_scores.shape)
    name, index, scale = z_scores.index[row]
    prefix = "log " if scale == "log" else ""
    description = f"the {z_scores.columns[column]} of {prefix}{format_label(name, index)}"
    return MomentDifference(float(z_scores.iloc[row, column]), description)


@dataclass(frozen=True)
class Reference:
    """A reference posterior: a table of moments, and the path of the file that it was read from."""

    path: Path
    moments: pd.DataFrame

    @classmethod
    def read(
        cls, path: Path, quantities: Mapping[str, Any], reported: Sequence[str] = (), *, skip_unknown: bool = False
    ) -> Reference | None:
        """Read and validate a reference file.

        Args:
            path: The reference file.
            quantities: All the model's quantities by name. Only the `shape` of each value is used.
            reported: The names of the quantities to keep; all of them if empty.
            skip_unknown: Whether to ignore rows whose name is not in `quantities`.

        Returns:
            The rows of the reported quantities, or None if the file has none.

        Raises:
            UsageError: The file is malformed, or a row matches no scalar of the model.
        """
        table = CsvTable.read(path, [*_KEY_COLUMNS, *_MOMENT_COLUMNS], verbatim=["name"])
        keys = table.cells.filter(_KEY_COLUMNS).assign(scale=table.cells["scale"].str.lower())
        table.require_valid(keys["scale"].isin(["linear", "log"]), "scale", "is neither linear nor log")
        keys["name"] = [name if name in quantities else name.strip() for name in keys["name"]]
        table.require_unique(keys)
        columns = {name: table.parse_numbers(name, -np.inf if name == "mean" else 0) for name in _MOMENT_COLUMNS}
        moments = pd.DataFrame(columns, pd.MultiIndex.from_frame(keys))
        if skip_unknown:
            moments = moments.loc[moments.index.isin(list(quantities), level="name")]
        for name, index, _ in moments.index:
            if name not in quantities or not _is_valid_index(index, quantities[name].shape):
                raise UsageError(
                    f"reference {path} does not match the model: it has {format_label(name, index)}, "
                    "and the model does not"
                )
        moments = moments.loc[moments.index.isin(list(reported or quantities), level="name")]
        return None if moments.empty else cls(path, moments)

    def find_mismatch(self, draws: Draws) -> str | None:
        """Return a description of how `draws` contradict this reference, or None if they agree with it."""
        keys, values = _expand_scales(draws)
        shared_scalars = keys.intersection(self.moments.index).droplevel("scale")
        missing_scalars = self.moments.index.droplevel("scale").difference(shared_scalars)
        if len(missing_scalars):
            return f"{format_label(*missing_scalars[0])} is constant or not positive, unlike in {self.path.name}"
        # The standard errors of the draws are slow to estimate and can only reduce a z-score. A first pass therefore
        # sets them to zero, and they are estimated only for the rows that then exceed the threshold.
        estimates = pd.DataFrame({"mean": values.mean((1, 2)), "sd": values.std((1, 2), ddof=1)}, keys)
        upper_bounds = _compute_z_scores(estimates.assign(mcse_mean=0.0, mcse_sd=0.0), self.moments)
        is_candidate = keys.isin(upper_bounds.index[upper_bounds.max(axis=1) > MAX_STANDARD_ERRORS])
        if not is_candidate.any():
            return None
        largest = find_largest_difference(_tabulate_moments(keys[is_candidate], values[is_candidate]), self.moments)
        return f"{largest} from {self.path.name}" if largest.standard_errors > MAX_STANDARD_ERRORS else None


def _is_valid_index(text: str, shape: tuple[int, ...]) -> bool:
    """Return whether `text` is one in-range integer for each axis of `shape`, separated by spaces."""
    indices = text.split(" ") if text else []
    return len(indices) == len(shape) and all(
        re.fullmatch("0|[1-9][0-9]*", index) and int(index) < size for index, size in zip(indices, shape, strict=True)
    )


def _expand_scales(draws: Draws) -> tuple[Any, np.ndarray]:
    """Return the row keys of a table of moments, and each row's values with shape (row, chain, draw)."""
    keys, values = flatten_scalars(draws)
    varying = np.flatnonzero(is_varying(values))
    positive = varying[(values[varying] > 0).all((1, 2))]
    rows = [(*keys[index], "linear") for index in varying] + [(*keys[index], "log") for index in positive]
    row_values = np.concatenate([values[varying], np.log(values[positive])])
    return pd.MultiIndex.from_tuples(rows, names=_KEY_COLUMNS), row_values


def _tabulate_moments(keys: Any, values: np.ndarray) -> pd.DataFrame:
    columns = values.mean((1, 2)), values.std((1, 2), ddof=1), stats.mcse(values), stats.mcse(values, method="sd")
    return pd.DataFrame(dict(zip(_MOMENT_COLUMNS, columns, strict=True)), keys).fillna(0.0)


def _compute_z_scores(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Return the absolute z-scores of the differences in `mean` and `sd`, with one row for each shared scalar.

    The row is the one on the log scale if both tables have it.
    """
    shared: Any = first.index.intersection(second.index).sort_values()
    shared = shared[~shared.droplevel("scale").duplicated(keep="last")]  # "log" sorts after "linear"
    first, second = first.loc[shared], second.loc[shared]
    z_scores = {
        name: (first[name] - second[name]).abs() / np.hypot(first[f"mcse_{name}"], second[f"mcse_{name}"])
        for name in ("mean", "sd")
    }
    return pd.DataFrame(z_scores).fillna(0.0)
