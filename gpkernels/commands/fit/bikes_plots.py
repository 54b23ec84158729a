"""The page sections of the bikes case study."""

import io
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import graphviz
import numpy as np
import pandas as pd
import xarray
from matplotlib import image
from matplotlib.figure import Figure
from numpyro.infer.inspect import get_model_relations
from scipy import optimize, stats

from gpkernels.commands.fit import bikes
from gpkernels.commands.fit.overview import plot_with_arviz
from gpkernels.models.bikes.rentals import CATEGORIES, WEATHER
from gpkernels.output import pages
from gpkernels.output.pages import BLACK, BLUE, ORANGE, Section
from gpkernels.output.tables import format_number

WEATHER_LABELS = {"temp": "temperature", "hum": "humidity", "windspeed": "wind speed"}
WEATHER_UNITS = {"temp": "°C", "hum": "%", "windspeed": "km/h"}
PRIOR_INTERVALS = {"ls_trend": (0.05, 0.5), "ls_slope": (0.1, 0.7)}
_LEVEL_LABELS = {
    "holiday": {0: "no", 1: "yes"},
    "workingday": {0: "no", 1: "yes"},
    "weathersit": {1: "clear", 2: "mist", 3: "light rain or snow", 4: "heavy rain"},
}
_RENTALS_LABEL = "rentals a day"
_FORECAST_FRACTION = 0.12  # of the training period; the boundary of the basis is at 0.15


def solve_inverse_gamma(low: float, high: float) -> tuple[float, float]:
    """Return the shape and scale of the inverse gamma whose central 95% interval is [`low`, `high`]."""

    def compute_interval(shape: float) -> Any:
        return stats.invgamma.ppf([0.025, 0.975], shape)

    shape: Any = optimize.brentq(
        lambda shape: compute_interval(shape)[1] / compute_interval(shape)[0] - high / low, 0.1, 1e4
    )
    return shape, low / compute_interval(shape)[0]


def build_sections(tree: Any, target: Any) -> Iterator[Section]:
    """Yield the sections for the saved fit `tree` of `target`."""
    rows, count = bikes.get_covariates(tree), tree["constant_data"]["count"].to_series()
    terms, scale = bikes.compute_terms(tree, rows), bikes.get_largest_count(tree)
    yield Section("The data", figure=_plot_data(rows, count))
    yield _build_graph_section(target.plain or target)
    yield Section("Length-scale priors", ["Each is solved from its 95% range, which is shaded."], figure=_plot_priors())
    for group, title in ("prior_predictive", "Prior predictive"), ("posterior_predictive", "Posterior predictive"):
        draws = scale * tree[group]["y"].to_numpy()
        yield Section(f"{title} bands", figure=_plot_time_series({_RENTALS_LABEL: draws}, rows.index, count))
        yield Section(
            f"{title} densities",
            ["The density of the data is black."],
            figure=_plot_predictive_densities(draws, count, group),
        )
    names = ["amp_trend", "ls_trend", "amp_slope", "ls_slope", "nu", "sigma"]
    text = ["In the model's units: counts and covariates are divided by their largest values."]
    yield Section("Prior and posterior", text, figure=_plot_prior_and_posterior(tree, names))
    yield Section("Calendar and sky", ["Means, with 50 and 94% intervals."], figure=_plot_category_effects(tree))
    text = ["The weather terms have no constraint on their level, so the trend's level is weakly identified."]
    yield Section("The trend", text, figure=_plot_time_series({_RENTALS_LABEL: terms["trend"]}, rows.index))
    text = ["A term is its covariate times this slope. The rug marks the days."]
    yield Section("Slopes by weather", text, figure=_plot_by_weather(rows, partial(bikes.compute_slope, tree)))
    slopes = {f"rentals per {WEATHER_UNITS[name]}": bikes.compute_slope(tree, name, rows[name]) for name in WEATHER}
    yield Section("Slopes by date", figure=_plot_time_series(slopes, rows.index, height=1.9))
    figure = _plot_time_series({_RENTALS_LABEL: terms["trend"] + terms["temp"]}, rows.index, count)
    yield Section(
        "Trend plus temperature", ["The other terms account for the difference from the counts."], figure=figure
    )
    text = ["The change in rentals for one more unit. The table has three quantiles of each, with 94% intervals."]
    linear_slopes = _fit_linear_slopes(rows, count)
    figure = _plot_by_weather(rows, partial(_compute_marginal_effect, tree), linear_slopes)
    yield Section("Effects in rentals", text, _build_effects_table(tree, rows, linear_slopes), figure)
    yield _build_forecast_section(tree, rows, count)


def _fit_linear_slopes(rows: pd.DataFrame, count: pd.Series) -> dict[str, float]:
    """Return the weather coefficients of a least-squares fit of `count` on weather, a linear trend and categories."""
    levels = pd.get_dummies(rows[list(CATEGORIES)].astype("category"), dtype=float)
    design = np.column_stack([rows[list(WEATHER)], (rows.index - rows.index[0]) / pd.Timedelta(days=365), levels])
    return dict(zip(WEATHER, np.linalg.lstsq(design, count.to_numpy(float))[0].tolist(), strict=False))


def _plot_bands(axes: Any, x: Any, draws: np.ndarray, colour: str = BLUE) -> None:
    """Plot the median and the central 50% and 94% intervals of `draws`, of shape (chain, draw, len(x))."""
    for percent, alpha in (94, 0.2), (50, 0.4):
        low, high = np.percentile(draws, [50 - percent / 2, 50 + percent / 2], axis=(0, 1))
        axes.fill_between(x, low, high, color=colour, alpha=alpha, linewidth=0, label=f"central {percent}%")
    axes.plot(x, np.median(draws, (0, 1)), color=colour, linewidth=0.8, label="median")


def _plot_time_series(series: dict[str, np.ndarray], dates: Any, count: Any = None, height: float = 3.2) -> Figure:
    figure, panels = pages.create_panels(len(series), 1, height, sharex=True)
    for axes, (unit, draws) in zip(panels, series.items(), strict=True):
        _plot_bands(axes, dates, draws)
        axes.set_ylabel(unit)
    if count is not None:
        panels[0].plot(count, ".", color=BLACK, markersize=2.5, label="counts")
    pages.add_legend(figure)
    return figure


def _plot_data(rows: pd.DataFrame, count: pd.Series) -> Figure:
    figure, panels = pages.create_panels(4, 1, 1.5, sharex=True)
    columns = {_RENTALS_LABEL: count} | {
        f"{WEATHER_LABELS[name]}, {WEATHER_UNITS[name]}": rows[name] for name in WEATHER
    }
    for axes, (unit, column) in zip(panels, columns.items(), strict=True):
        axes.plot(column, ".", markersize=2.5)
        axes.set_ylabel(unit)
    return figure


def _build_graph_section(plain: Any) -> Section:
    if shutil.which("dot") is None:
        return Section("The model", ["The model's graph is left out, because Graphviz is not installed."])
    relations = get_model_relations(plain.model, plain.data)
    ancestors = {name: set(site_ancestors) for name, site_ancestors in relations["sample_sample"].items()}
    deterministic = {name for name, family in relations["sample_dist"].items() if family == "Deterministic"}
    graph = graphviz.Digraph(graph_attr={"rankdir": "LR", "nodesep": "0.08", "ranksep": "1", "dpi": "130"})
    for name in ancestors:
        style = "dashed" if name in deterministic else "filled" if name in relations["observed"] else ""
        graph.node(name, name if name in deterministic else f"{name} ~ {relations['sample_dist'][name]}", style=style)
        graph.edges((parent, name) for parent in sorted(_find_parents(name, ancestors, deterministic)))
    figure, (axes,) = pages.create_panels(1, 1, 2.8)
    axes.imshow(image.imread(io.BytesIO(graph.pipe(format="png"))))
    axes.set_axis_off()
    return Section("The model", figure=figure)


def _find_parents(name: str, ancestors: dict[str, set[str]], deterministic: set[str]) -> set[str]:
    """Return the direct parents of the site `name`, given each site's `ancestors`, which NumPyro lists in full.

    A site in `deterministic` replaces its own ancestors, if they are a proper subset of those of `name`.
    """
    candidates = {site for site in deterministic if ancestors[site] < ancestors[name]}
    maximal = {site for site in candidates if not any(ancestors[site] < ancestors[other] for other in candidates)}
    return maximal | ancestors[name].difference(*(ancestors[site] for site in maximal))


def _plot_priors() -> Figure:
    figure, panels = pages.create_panels(2, 2)
    x = np.linspace(0.005, 1, 400)
    for axes, (name, (low, high)) in zip(panels, PRIOR_INTERVALS.items(), strict=True):
        shape, scale = solve_inverse_gamma(low, high)
        axes.plot(x, density := stats.invgamma.pdf(x, shape, scale=scale))
        axes.fill_between(x, density, where=(low <= x) & (x <= high), alpha=0.25)
        axes.set(title=f"{name} ~ InverseGamma({shape:.3f}, {scale:.3f})", ylabel="density")
        axes.set_xlabel("length scale, over the covariate's largest value")
    return figure


def _plot_predictive_densities(draws: np.ndarray, count: pd.Series, group: str) -> Figure:
    arrays = {group: (("chain", "draw", "date"), draws[:1, :40]), "observed_data": ("date", count.to_numpy())}
    data = xarray.DataTree.from_dict({name: xarray.Dataset({_RENTALS_LABEL: array}) for name, array in arrays.items()})
    visuals = {"observed_dist": {"color": BLACK}, "title": False}
    figure = plot_with_arviz(
        "ppc_dist", data, 2.8, group=group, kind="kde", num_samples=min(40, draws.shape[1]), visuals=visuals
    )
    figure.axes[0].set(xlabel=_RENTALS_LABEL, xlim=np.percentile([*draws[:1, :40].flat, *count], [0.1, 99.9]))
    return figure


def _plot_prior_and_posterior(tree: Any, names: list[str]) -> Figure:
    figure = plot_with_arviz("prior_posterior", tree, 4.4, var_names=names, col_wrap=3, kind="kde")
    for axes, name in zip(figure.axes, names, strict=False):  # a prior's long tail would dominate the x axis
        axes.set_xlim(0, max(float(tree["prior"][name].quantile(0.95)), float(tree["posterior"][name].max())))
    return figure


def _plot_category_effects(tree: Any) -> Figure:
    posterior, scale = tree["posterior"], bikes.get_largest_count(tree)
    effects = {
        f"{name}: {_LEVEL_LABELS[name].get(code, code)}": posterior[f"b_{name}"].sel({f"{name}_code": code}, drop=True)
        for name in CATEGORIES
        for code in posterior[f"{name}_code"].to_numpy().tolist()
    } | {"Christmas": posterior["b_eoy"]}
    data = xarray.DataTree.from_dict({"posterior": scale * xarray.Dataset(effects)})
    figure = plot_with_arviz("forest", data, 3.2, combined=True, ci_probs=(0.5, 0.94), ci_kind="eti")
    figure.axes[0].set_axis_off()
    figure.axes[-1].axvline(0, color="grey", linewidth=0.8)
    figure.axes[-1].set_xlabel(_RENTALS_LABEL)
    return figure


def _compute_marginal_effect(tree: Any, name: str, x: np.ndarray, step: float = 1e-3) -> np.ndarray:
    """Return draws of the derivative of the weather term `name` at `x`, by central differences."""
    above, below = (bikes.compute_slope(tree, name, point) * point for point in (x + step, x - step))
    return (above - below) / (2 * step)


def _plot_by_weather(
    rows: pd.DataFrame, compute_draws: Callable[..., np.ndarray], linear_slopes: dict[str, float] | None = None
) -> Figure:
    figure, panels = pages.create_panels(3, 3, 2.9)
    for axes, name in zip(panels, WEATHER, strict=True):
        x = np.linspace(rows[name].min(), rows[name].max(), 100)
        _plot_bands(axes, x, compute_draws(name, x))
        if linear_slopes:
            axes.axhline(linear_slopes[name], color=ORANGE, linestyle="--", label="linear regression")
        axes.plot(
            rows[name], np.full(len(rows), 0.02), "|", color=BLACK, alpha=0.2, transform=axes.get_xaxis_transform()
        )
        axes.set(xlabel=f"{WEATHER_LABELS[name]}, {WEATHER_UNITS[name]}", ylabel=f"rentals per {WEATHER_UNITS[name]}")
    pages.add_legend(figure)
    return figure


def _build_effects_table(tree: Any, rows: pd.DataFrame, linear_slopes: dict[str, float]) -> pd.DataFrame:
    def format_row(name: str, x: float) -> dict[str, str]:
        change = _compute_marginal_effect(tree, name, np.array([x]))
        low, high = np.percentile(change, [3, 97])
        return {
            "effect": f"rentals per {WEATHER_UNITS[name]} of {WEATHER_LABELS[name]}",
            "at": f"{x:.0f} {WEATHER_UNITS[name]}",
            "this model": f"{format_number(change.mean())} ({format_number(low)} to {format_number(high)})",
            "linear regression": format_number(linear_slopes[name]),
        }

    return pd.DataFrame([format_row(name, x) for name in WEATHER for x in rows[name].quantile([0.1, 0.5, 0.9])])


def _build_forecast_section(tree: Any, rows: pd.DataFrame, count: pd.Series) -> Section:
    last, span = rows.index[-1], rows.index[-1] - rows.index[0]
    weeks = min(52, span.days // 7)  # a multiple of 7 days keeps the weekdays aligned
    shifted_rows = rows.set_axis(rows.index + pd.Timedelta(weeks=weeks))
    new_rows = shifted_rows.loc[last + pd.Timedelta(days=1) : last + _FORECAST_FRACTION * span]
    if new_rows.empty:
        return Section("New days", ["The data spans too few days for a forecast."])
    draws = bikes.predict_rentals(tree, new_rows)["count"].to_numpy()
    figure = _plot_time_series({_RENTALS_LABEL: draws}, new_rows.index, count.iloc[-120:])
    text = [f"The next {len(new_rows)} days, with the weather of {weeks} weeks before."]
    return Section("New days", text, figure=figure)
