"""`CsvTable`, tested through the data readers of the built-in models."""

import jax
import numpy as np
import pandas as pd
import pytest

import gpkernels
from gpkernels import models
from gpkernels._io.files import DATA_DIRECTORY


def read_arrays(name, path):
    return jax.tree.leaves(models.get_builtin(name).read_data(path))


def read_bundled_table(name):
    return pd.read_csv(DATA_DIRECTORY / models.get_builtin(name).data_file)


def format_dates(table, date_format):
    return table.assign(dteday=pd.to_datetime(table.dteday).dt.strftime(date_format)) if "dteday" in table else table


CSV_WRITERS = {
    "semicolons and decimal commas": lambda t: t.to_csv(sep=";", decimal=",", index=False),
    "a byte-order mark and CRLF": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "a title and empty rows": lambda t: "My data\n\n" + t.to_csv(index=False).replace("\n", "\n,,\n\n", 5),
    "shuffled, upper case, tabs": lambda t: t.sample(frac=1, random_state=0).rename(columns=str.upper).to_csv(sep="\t"),
    "American dates": lambda t: format_dates(t, "%-m/%-d/%y").to_csv(),
    "European dates": lambda t: format_dates(t, "%d/%m/%Y").to_csv(),
    "grouped thousands": lambda t: t.assign(**{c: t[c].map("{:,}".format) for c in ("dem", "cnt") if c in t}).to_csv(),
}


@pytest.mark.parametrize("variant", CSV_WRITERS)
@pytest.mark.parametrize("name", ["multilevel", "bikes"])
def test_read_data_accepts_spreadsheet_export_variants(name, variant, tmp_path):
    (path := tmp_path / "saved.csv").write_text(CSV_WRITERS[variant](read_bundled_table(name)), encoding="utf-8")
    for actual, expected in zip(
        read_arrays(name, path), read_arrays(name, DATA_DIRECTORY / models.get_builtin(name).data_file), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


def replace_value(table, column, value):
    table = table.astype({column: object})
    table.loc[3, column] = value
    return table


@pytest.mark.parametrize(
    ("name", "corrupt_table", "message"),
    [
        ("bikes", lambda t: t.drop(columns="hum"), "no column 'hum'"),
        ("bikes", lambda t: replace_value(t, "cnt", -4), "row 5, column cnt: '-4' is negative"),
        ("bikes", lambda t: replace_value(t, "temp", ""), "row 5, column temp: '' is empty"),
        ("bikes", lambda t: replace_value(t, "temp", 21.5), "row 5, column temp: '21.5' is not between"),
        ("bikes", lambda t: replace_value(t, "dteday", "2011-01-01"), "row 5 has the same dteday as row 2"),
        ("bikes", lambda t: format_dates(t[:12], "%-m/%-d/%y"), "row 3, column dteday: '1/2/11' could be day/month"),
        ("bikes", lambda t: t[:0], "no rows"),
        ("multilevel", lambda t: replace_value(t, "year", 1976), "row 5 has the same state and year as row 2"),
        ("multilevel", lambda t: replace_value(t, "region", "Plains"), "row 5, column region"),
        ("multilevel", lambda t: replace_value(t, "dem", ""), "row 5, column dem: '' is empty, but rep is not"),
        ("multilevel", lambda t: replace_value(t, "rep", 0), "row 5, column rep"),
        ("multilevel", lambda t: t.assign(year=t.year % 100), "row 2, column year: '76' has no century"),
        (
            "multilevel",
            lambda t: replace_value(t, "state", "AK."),
            "row 5, column state: 'AK.' and 'AK' differ only in",
        ),
    ],
)
def test_read_data_reports_row_and_column_of_invalid_value(name, corrupt_table, message, tmp_path):
    corrupt_table(read_bundled_table(name)).to_csv(path := tmp_path / "bad.csv", index=False)
    with pytest.raises(gpkernels.UsageError, match=message):
        read_arrays(name, path)


def test_load_with_custom_data_has_no_reference(tmp_path):
    read_bundled_table("bikes")[:100].to_csv(path := tmp_path / "spring.csv")
    assert gpkernels.load("bikes", "plain", data=path).reference is None
