"""The summary table and the page sections that every saved fit has."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import arviz_plots
import numpy as np
import pandas as pd
import xarray
from arviz_base.labels import MapLabeller
from arviz_stats.summary import summary as summarize_draws
from matplotlib import pyplot
from matplotlib.figure import Figure

from gpkernels.measure.fit.diagnostics import flatten_scalars
from gpkernels.measure.record import Record
from gpkernels.output.pages import Section
from gpkernels.output.tables import MISSED_MODE_NOTE, format_number

_MAX_PLOTTED_SCALARS = 9
_MAX_PLOTTED_CHAINS = 7
_MAX_TABLE_ROWS = 200


def plot_with_arviz(plot: str, data: Any, height: float, **options: Any) -> Figure:
    """Return the figure of `arviz_plots.plot_<plot>(data, **options)`, at page width and `height` inches."""
    pyplot.switch_backend("agg")  # ArviZ draws through pyplot, which would otherwise look for a display
    size = {"figsize": (10, height), "layout": "constrained"}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # xarray warns about ArviZ's calls
        collection = getattr(arviz_plots, f"plot_{plot}")(data, backend="matplotlib", figure_kwargs=size, **options)
    pyplot.close(figure := collection.viz["figure"].item())
    return figure


def build_summary(variables: Mapping[str, xarray.DataArray]) -> pd.DataFrame:
    """Return ArviZ's summary with one row per scalar of `variables`, in the order of `flatten_scalars`."""
    # ArviZ parses names, so it receives generated keys, and each scalar is identified by its index.
    flat = {
        f"v{position}": (
            ("chain", "draw", f"i{position}"),
            values.to_numpy().reshape(*values.shape[:2], -1).astype(float),
        )
        for position, values in enumerate(variables.values())
        if values.size
    }
    data = xarray.DataTree.from_dict({"posterior": xarray.Dataset(flat)})
    table = pd.DataFrame(summarize_draws(data, ci_prob=0.9, ci_kind="eti", round_to="none"))
    rows = [f"{key}[{index}]" for key, (_, values) in flat.items() for index in range(values.shape[2])]
    labels = [label for name, values in variables.items() for label in _label_scalars(name, values)]
    return table.loc[rows].set_axis(labels).rename_axis("quantity").reset_index()


def _label_scalars(name: str, values: xarray.DataArray) -> list[str]:
    axes = [values.get_index(dimension).astype(str) for dimension in values.dims[2:]]
    return [f"{name}[{', '.join(labels)}]" if labels else name for labels in product(*axes)]


def build_status_section(record: Record, notes: Sequence[str]) -> Section:
    """Return the section with the status and diagnostics of `record`, followed by `notes`."""
    paragraphs = [f"Status: {record.status}{f', since {record.reason}' if record.reason else ''}."]
    paragraphs += [f"Note: {note}." for note in record.notes]
    if not record.reference:
        paragraphs.append(MISSED_MODE_NOTE)
    if record.advice:
        paragraphs.append(f"Next: {record.advice}.")
    row = {
        "sampler": f"{record.sampler}, {record.device}, {record.dtype}",
        "draws": f"{record.chains} × ({record.warmup:,} + {record.draws:,})",
        "seconds": format_number(record.wall_seconds),
        "minimum ESS": format_number(record.ess_bulk),
        "maximum R-hat": "–" if record.rhat is None else f"{record.rhat:.3f}",
        "divergences": record.divergences,
        "checked against a reference": "yes" if record.reference else "no",
    }
    return Section("The fit", [*paragraphs, *notes], pd.DataFrame([row]))


def build_chain_sections(variables: Mapping[str, xarray.DataArray], summary: pd.DataFrame) -> Iterator[Section]:
    """Yield trace and rank plots of the scalars with the lowest ESS in `summary`, round-robin over `variables`."""
    keys, values = flatten_scalars(
        {name: variable.to_numpy()[:_MAX_PLOTTED_CHAINS] for name, variable in variables.items()}
    )
    by_ess = summary.assign(name=[name for name, _ in keys]).dropna(subset="r_hat").sort_values("ess_bulk")
    selected = by_ess.iloc[by_ess.groupby("name").cumcount().argsort(kind="stable")[:_MAX_PLOTTED_SCALARS]]
    draws = xarray.Dataset(
        {f"v{row}": (("chain", "draw"), values[row]) for row in selected.index},
        {"chain": np.arange(values.shape[1]), "draw": np.arange(values.shape[2])},
    )
    data = xarray.DataTree.from_dict({"posterior": draws})
    labeller = MapLabeller(var_name_map={f"v{row}": label for row, label in selected["quantity"].items()})
    height = 0.3 + 1.9 * math.ceil(len(selected) / 3)
    text = ["The quantities with the lowest ESS, with one colour per chain."]
    yield Section("Traces", text, figure=plot_with_arviz("trace", data, height, col_wrap=3, labeller=labeller))
    text = ["Each chain's rank ECDF minus the uniform CDF. The uniformity test uses thinned draws."]
    yield Section("Ranks", text, figure=plot_with_arviz("rank", data, height, col_wrap=3, labeller=labeller, thin=True))


def build_summary_section(summary: pd.DataFrame) -> Section:
    """Return the section with the first `_MAX_TABLE_ROWS` rows of `summary`."""
    rows = summary.head(_MAX_TABLE_ROWS).set_index("quantity")
    formatted = rows.map(format_number).assign(r_hat=rows["r_hat"].map("{:.3f}".format)).reset_index()
    text = []
    if len(summary) > _MAX_TABLE_ROWS:
        text.append(f"The first {_MAX_TABLE_ROWS} of {len(summary):,} rows; summary.csv has them all.")
    return Section("Summary", text, formatted)
