"""The page sections of the election case study."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gpkernels.commands.fit.elections import SAMPLE_DIMENSIONS, score_held_out_year
from gpkernels.measure.record import Record
from gpkernels.models.elections.common import HELD_OUT_YEAR
from gpkernels.output import pages
from gpkernels.output.pages import Section

PUBLISHED_ERRORS = {"multilevel": 0.0368, "coregional": 0.0300}
_MAX_PLOTTED_REGIONS = 12


def build_sections(tree: Any, _target: Any) -> Iterator[Section]:
    """Yield the sections for the saved fit `tree`. The plots show the first `_MAX_PLOTTED_REGIONS` regions."""
    share, posterior = 100 * tree["constant_data"]["share"], tree["posterior"]
    regions = tree["constant_data"]["region_of_state"].to_series()
    region_members = {
        str(name): list(states.index) for name, states in list(regions.groupby(regions))[:_MAX_PLOTTED_REGIONS]
    }
    text = [f"The first {_MAX_PLOTTED_REGIONS} regions."] if regions.nunique() > _MAX_PLOTTED_REGIONS else []
    yield Section("Vote shares", text, figure=_plot_by_region(region_members, "Democratic share, %", share))
    yield Section(
        "Fitted shares",
        [f"The predictive mean and 5 to 95% band. Open circles are the held-out votes of {HELD_OUT_YEAR}."],
        figure=_plot_by_region(region_members, "Democratic share, %", share, 100 * tree["posterior_predictive"]["y"]),
    )
    if HELD_OUT_YEAR in share.year and share.sel(year=HELD_OUT_YEAR).notnull().any():
        yield _build_score_section(tree)
    text = ["A state's mean is logistic(mu + its region's component + its own). Bands hold 5 to 95%."]
    figure = _plot_by_region(
        {name: [name] for name in region_members}, "log odds", None, posterior["region_effect"], "region"
    )
    yield Section("Region components", text, figure=figure)
    yield Section(
        "State components", figure=_plot_by_region(region_members, "log odds", None, posterior["state_effect"])
    )
    if "corr" in posterior:
        yield Section(
            "Correlations between states", ["Posterior means."], figure=_plot_correlations(region_members, posterior)
        )


def _build_score_section(tree: Any) -> Section:
    record, (error, coverage) = Record.from_json(tree.attrs["record"]), score_held_out_year(tree)
    row = {"model": record.model, "mean absolute error": f"{error:.4f}", "inside the 90% band": f"{coverage:.0%}"}
    text = []
    if record.data is None:
        row["published error"] = f"{PUBLISHED_ERRORS[record.model]:.4f}"
        text = ["The published error is that of Simon Dirmeier's notebook, whose code departs from these equations."]
    return Section(f"Predicting {HELD_OUT_YEAR}", text, pd.DataFrame([row]))


def _plot_by_region(
    region_members: dict[str, list[str]], y_label: str, observed: Any, draws: Any = None, dim: str = "state"
) -> Figure:
    """Plot one panel per region, with a line for each of its labels along `dim`.

    A line is the mean of `draws` with a 90% band, or `observed` if `draws` is None. `observed` may be None too.
    """
    figure, panels = pages.create_panels(len(region_members), 4, sharex=True, sharey=True)
    lines = observed if draws is None else draws.mean(SAMPLE_DIMENSIONS)
    years = lines.year.to_numpy()
    bands = None if draws is None else draws.quantile([0.05, 0.95], SAMPLE_DIMENSIONS)
    for axes, (region, members) in zip(panels, region_members.items(), strict=True):
        for index, name in enumerate(members):
            colour, selector = pages.COLOURS[index % len(pages.COLOURS)], {dim: name}
            axes.plot(years, lines.sel(selector), color=colour, linewidth=1.2, label=name)
            if bands is not None:
                axes.fill_between(years, *bands.sel(selector), color=colour, alpha=0.15, linewidth=0)
            if observed is not None:
                face_colours = np.where((years == HELD_OUT_YEAR) & (draws is not None), "white", colour)
                axes.scatter(
                    years, observed.sel(selector), s=10, c=face_colours, edgecolors=colour, linewidths=0.8, zorder=3
                )
        if draws is not None and HELD_OUT_YEAR in years:
            axes.axvline(HELD_OUT_YEAR, ymax=0.8, color="grey", linestyle=":", linewidth=1)
        axes.set_title(region)
        axes.margins(y=0.22 if dim == "state" else 0.05)
        if dim == "state" and len(members) <= len(pages.COLOURS):
            axes.legend(loc="upper center", ncols=3, fontsize=7, handlelength=1, columnspacing=0.8, borderaxespad=0)
    figure.supxlabel("election year", fontsize=9)
    figure.supylabel(y_label, fontsize=9)
    return figure


def _plot_correlations(region_members: dict[str, list[str]], posterior: Any) -> Figure:
    figure, panels = pages.create_panels(len(region_members), 4)
    means = posterior["corr"].mean(SAMPLE_DIMENSIONS).to_series()
    for axes, (region, states) in zip(panels, region_members.items(), strict=True):
        matrix = np.array([[means.get(f"{column}, {row}", np.nan) for column in states] for row in states])
        image = axes.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1)
        if len(states) <= len(pages.COLOURS):
            for row, column in np.argwhere(np.isfinite(matrix)):
                colour = "white" if abs(matrix[row, column]) > 0.6 else "black"
                axes.text(column, row, f"{matrix[row, column]:.2f}", ha="center", va="center", fontsize=7, color=colour)
            axes.set_xticks(range(len(states)), states)
            axes.set_yticks(range(len(states)), states)
        axes.set_title(region)
        if axes is panels[-1]:
            figure.colorbar(image, ax=panels, label="correlation", shrink=0.5)
    return figure
