"""The bike-sharing data, by day or by hour."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpkernels._io.csv_table import CsvTable

CATEGORIES = ("holiday", "workingday", "weathersit")
WEATHER = ("temp", "hum", "windspeed")
MAX_ROWS = 1_000_000


class Rentals(NamedTuple):
    """The rows of a rentals file, sorted by time."""

    timestamps: pd.DatetimeIndex
    count: np.ndarray  # pyright: ignore[reportIncompatibleMethodOverride]
    columns: dict[str, np.ndarray]
    """The category codes, and the weather in °C, % and km/h."""

    @property
    def hours(self) -> np.ndarray:
        """The hours elapsed since the first row."""
        return np.asarray((self.timestamps - self.timestamps[0]) / pd.Timedelta(hours=1))


def read_rentals(
    path: Path, *, hourly: bool, columns: Sequence[str] = (*CATEGORIES, *WEATHER), n: int | None = None
) -> Rentals:
    """Read and validate the counts and covariate `columns` in `path`: all rows, or the earliest `n`."""
    time_columns = ["dteday", "hr"] if hourly else ["dteday"]
    table = CsvTable.read(path, [*time_columns, "cnt", *columns])
    if len(table.cells) > MAX_ROWS:
        table.reject(f"the number of rows must be <= {MAX_ROWS:,}, got {len(table.cells):,}")
    timestamps = table.parse_dates("dteday")
    keys = pd.DataFrame({"dteday": timestamps})
    if hourly:
        keys["hr"] = hour = table.parse_counts("hr")
        table.require_valid(hour < 24, "hr", "is not an hour from 0 to 23")
        timestamps = pd.DatetimeIndex(timestamps + pd.to_timedelta(hour, unit="h"))
    table.require_unique(keys)

    values = _parse_covariates(table, columns)
    values["cnt"] = table.parse_counts("cnt")
    if n is not None and not (isinstance(n, int) and 2 <= n <= len(timestamps)):
        table.reject(f"n must be an integer from 2 to the file's {len(timestamps):,} rows, got {n!r}")
    order = timestamps.argsort()[:n]
    for name, column in values.items():
        if name not in CATEGORIES and np.ptp(column[order]) == 0:
            table.reject(f"column {name} has the same value in every row")
    return Rentals(timestamps[order], values["cnt"][order], {name: values[name][order] for name in columns})


def read_covariates(path: Path) -> pd.DataFrame:
    """Read the covariates of the days to predict from `path`, indexed by date, in the file's order."""
    table = CsvTable.read(path, ["dteday", *CATEGORIES, *WEATHER])
    return pd.DataFrame(_parse_covariates(table, (*CATEGORIES, *WEATHER)), table.parse_dates("dteday"))


def _parse_covariates(table: CsvTable, names: Sequence[str]) -> dict[str, np.ndarray]:
    # The file stores the weather normalized to [0, 1].
    converters = {"temp": lambda x: 47 * x - 8, "hum": lambda x: 100 * x, "windspeed": lambda x: 67 * x}
    return {
        name: converters[name](table.parse_numbers(name, -1, 2)) if name in converters else table.parse_counts(name)
        for name in names
    }
