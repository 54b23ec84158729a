"""A CSV reader that accepts spreadsheet exports. Each error names the file and, if known, the row and column."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from gpkernels.errors import UsageError

MAX_BYTES = 200_000_000
_MAX_HEADER_LINE = 50
_MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null")
_GROUPED_DIGITS_PATTERN = "[1-9][0-9]{0,2}(?:[,.'’ ][0-9]{3})+"
_DATE_FORMATS = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y",
    "%m-%d-%Y", "%d-%m-%Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y",
)  # fmt: skip


def read_text(path: Path) -> str:
    """Return the UTF-8 text of `path`, or raise UsageError if it is unreadable or larger than `MAX_BYTES`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error


def match_name(field: str, names: Sequence[str]) -> str:
    """Return the one of `names` that equals `field` up to letter case and word separators, or else `field`."""
    field = field.strip()
    key = re.sub(r"[\s-]+", "_", field).lower()
    return field if field in names else next((name for name in names if name.lower() == key), field)


def read_header(path: Path, names: Sequence[str]) -> list[str]:
    """Return the fields of the line of `path` that contains the most of `names`, as `match_name` spells them."""
    return _find_header(unicodedata.normalize("NFKC", read_text(path)), names)[2]


@dataclass(frozen=True)
class CsvTable:
    """Selected columns of a CSV file. `cells` holds them as strings, indexed by 1-based row number in the file."""

    path: Path
    cells: pd.DataFrame

    @classmethod
    def read(cls, path: Path, columns: Sequence[str], verbatim: Sequence[str] = ()) -> "CsvTable":
        """Read `columns` from `path`, detecting the header line and the separator, and dropping empty rows.

        Values are stripped and NFKC-normalized, except in the `verbatim` columns, which hold identifiers.
        """
        original = read_text(path)
        normalized = unicodedata.normalize("NFKC", original)  # equivalent Unicode spellings must be one label
        header_index, separator, header = _find_header(normalized, columns)
        for name in columns:
            if header.count(name) != 1:
                quantifier = "more than one" if name in header else "no"
                raise UsageError(
                    f"{path} has {quantifier} column {name!r}; the required columns are {', '.join(columns)}"
                )
        text = original if verbatim else normalized
        try:
            # The header is read as a row, so that a longer row is an error and never shifts the columns.
            rows = pd.read_csv(
                io.StringIO(text), sep=separator, skiprows=header_index, header=None, dtype=str,
                keep_default_na=False, skip_blank_lines=False, skipinitialspace=True,
            ).iloc[1:]  # fmt: skip
        except pd.errors.ParserError as error:
            raise UsageError(f"{path}: {str(error).rpartition('error: ')[2].strip()}") from error
        cells = pd.DataFrame({name: rows[header.index(name)].fillna("") for name in columns})
        for name in set(columns) - set(verbatim):
            cells[name] = (cells[name].str.normalize("NFKC") if verbatim else cells[name]).str.strip()
        cells = cells.set_axis(cells.index + header_index + 1).loc[lambda frame: (frame != "").any(axis=1)]
        if cells.empty:
            raise UsageError(f"{path} has no rows below its header")
        return cls(path, cells)

    def reject(self, message: str) -> NoReturn:
        """Raise UsageError with `message`, prefixed by the path of the file."""
        raise UsageError(f"{self.path}: {message}")

    def require_valid(self, is_valid: Any, column: str, problem: str) -> None:
        """Reject the first row where the mask `is_valid` is False, reporting its value in `column` and `problem`."""
        if not np.all(is_valid):
            row = self.cells.index[np.argmin(is_valid)]
            self.reject(f"row {row}, column {column}: {self.cells.at[row, column]!r} {problem}")

    def require_unique(self, keys: pd.DataFrame) -> None:
        """Reject the first row whose `keys` equal those of an earlier row."""
        is_duplicate = keys.duplicated().to_numpy()
        if is_duplicate.any():
            duplicate_index = is_duplicate.argmax()
            first = (keys == keys.iloc[duplicate_index]).all(axis=1).to_numpy().argmax()
            rows = self.cells.index
            self.reject(f"row {rows[duplicate_index]} has the same {' and '.join(keys.columns)} as row {rows[first]}")

    def is_missing(self, column: str) -> np.ndarray:
        """Return a mask of the rows where `column` is empty or a missing-value marker such as "NA"."""
        return self.cells[column].str.lower().isin(_MISSING_MARKERS).to_numpy()

    def parse_labels(self, column: str) -> np.ndarray:
        """Return `column` as strings, merging labels that differ only in letter case or whitespace."""
        cells = self.cells[column].str.split().str.join(" ")
        self.require_valid(cells != "", column, "is empty")
        labels = cells.groupby(cells.str.casefold()).transform("min")
        # Punctuation between digits, as in 1.11 and 11.1, is significant.
        letters = labels.str.casefold().str.replace(r"(?<=\d)[.,_ -](?=\d)", "/", regex=True)
        letters = letters.str.replace(r"""[.,;:'’"*_ -]""", "", regex=True)
        first = labels.groupby(letters).transform("first")
        if (labels != first).any():
            row = (labels != first).idxmax()
            self.reject(f"row {row}, column {column}: {cells[row]!r} and {first[row]!r} differ only in punctuation")
        return labels.to_numpy()

    def parse_numbers(self, column: str, low: float = -np.inf, high: float = np.inf) -> np.ndarray:
        """Return `column` as floats in [`low`, `high`]. A decimal comma is accepted."""
        self.require_valid(~self.is_missing(column), column, "is empty")
        values = np.asarray(pd.to_numeric(self.cells[column].str.replace(",", "."), errors="coerce"), float)
        self.require_valid(np.isfinite(values), column, "is not a number")
        self.require_valid((low <= values) & (values <= high), column, f"is not between {low:g} and {high:g}")
        return values

    def parse_array(self, column: str) -> np.ndarray:
        """Return `column` as booleans or integers if every value is written as one, and otherwise as floats.

        A missing value is NaN. A decimal comma is accepted, unless it could be a thousands separator.
        """
        cells: Any = self.cells[column].str.replace("−", "-")
        if cells.str.lower().isin(("true", "false")).all():
            return (cells.str.lower() == "true").to_numpy()
        if cells.str.fullmatch(r"[+-]?[0-9]{1,18}").all():
            return cells.to_numpy().astype(np.int64)
        is_missing = self.is_missing(column)
        values = np.asarray(pd.to_numeric(cells.mask(is_missing).str.replace(",", "."), errors="coerce"), float)
        self.require_valid(is_missing | np.isfinite(values), column, "is not a number")
        if any(other.str.contains(",").any() for _, other in self.cells.items()):
            is_grouped = cells.str.fullmatch(f"[+-]?{_GROUPED_DIGITS_PATTERN}")
            for mark in ",.":
                has_mark = cells.str.contains(mark, regex=False)
                if is_grouped[has_mark].all():  # no value shows that `mark` is the decimal mark
                    self.require_valid(~has_mark, column, "could be thousands or decimals: save it as 1234 or 1.234")
        return values

    def parse_counts(self, column: str, *, optional: bool = False) -> np.ndarray:
        """Return the non-negative integers of `column` as floats. Thousands separators are accepted.

        A missing value is NaN if `optional`, and an error otherwise.
        """
        cells: Any = self.cells[column]
        missing = self.is_missing(column)
        self.require_valid(~missing | optional, column, "is empty")
        is_grouped = cells.str.fullmatch(_GROUPED_DIGITS_PATTERN)
        if is_grouped.any() and cells[is_grouped].str.fullmatch(r"\d+[,.]000").all():
            self.require_valid(~is_grouped, column, "could be thousands or decimals: save the column as plain integers")
        digits = cells.mask(is_grouped, cells.str.replace(r"\D", "", regex=True)).str.replace(",", ".")
        values = np.asarray(pd.to_numeric(digits.mask(missing), errors="coerce"), float)
        self.require_valid(missing | np.isfinite(values), column, "is not a number")
        self.require_valid(missing | (values >= 0), column, "is negative")
        self.require_valid(missing | (values == np.round(values)), column, "is not an integer")
        return values

    def parse_dates(self, column: str) -> pd.DatetimeIndex:
        """Return `column` as dates. One format must match every row, and any other match must give equal dates."""
        cells = self.cells[column].str.replace(r"[ T]0?0:00(:00)?(\.0+)?Z?$| 12:00(:00)? AM$", "", regex=True)
        self.require_valid(cells != "", column, "is empty")
        candidates = [
            pd.DatetimeIndex(pd.to_datetime(cells, format=date_format, errors="coerce"))
            for date_format in _DATE_FORMATS
        ]
        best = max(candidates, key=lambda dates: dates.notna().sum())
        self.require_valid(
            best.notna(), column, "is not a date, or differs in format from the other rows: write YYYY-MM-DD"
        )
        for other in candidates:
            if other.notna().all():
                self.require_valid(other == best, column, "could be day/month or month/day: write YYYY-MM-DD")
        return best


def _find_header(text: str, columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the index, separator and column names of the line of `text` that contains the most of `columns`."""
    candidates = (
        (line_index, separator, _parse_header(line, separator, columns))
        for line_index, line in enumerate(text.split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE])
        for separator in ",;\t|"
    )
    return max(candidates, key=lambda candidate: len(set(columns) & set(candidate[2])))


def _parse_header(line: str, separator: str, columns: Sequence[str]) -> list[str]:
    (fields,) = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return [match_name(field, columns) for field in fields]
