"""The page sections that compare a model with its observations: a posterior predictive check, and the fitted curve."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gpkernels.commands.fit.replay import Arrays, Outputs, Replay, choose_draw_step, thin_draws
from gpkernels.output import pages
from gpkernels.output.pages import BLACK, BLUE, Section

_MAX_PANELS = 6
_MAX_PLOTTED_POINTS = 2000
_REPLICATE_COUNT = 30
_CURVE_DRAW_COUNT = 200
_ECDF_PROBABILITIES = np.linspace(0, 1, 401)


def build_predictive_check(observed: Arrays, predictive: Arrays) -> Iterator[Section]:
    """Yield a plot of the empirical CDF of each `observed` variable and of its replicates in `predictive`."""
    names = [name for name, values in observed.items() if name in predictive and np.isfinite(values).any()]
    if not names:
        return
    figure, panels = pages.create_panels(min(len(names), _MAX_PANELS), 2, 3.2)
    for axes, name in zip(panels, names, strict=False):
        values = np.broadcast_to(observed[name], predictive[name].shape[2:]).ravel()
        is_observed, draws = np.isfinite(values), predictive[name].reshape(-1, values.size)
        for replicate in draws[_spread_indices(len(draws), _REPLICATE_COUNT)]:
            _plot_ecdf(axes, replicate[is_observed], color=BLUE, alpha=0.3, linewidth=0.8, label="replicates")
        _plot_ecdf(axes, values[is_observed], color=BLACK, label="observed")
        axes.set(xlabel=name, ylabel="cumulative proportion")
    pages.add_legend(figure)
    text = "The empirical CDF of the observations should look like those of the data sets drawn from the fitted model."
    yield Section("Posterior predictive check", [text], figure=figure)


def build_fitted_curve(replay: Replay, inputs: Arrays, posterior: Arrays, predictive: Arrays) -> Iterator[Section]:
    """Yield a plot of the mean and the `predictive` band, if exactly one of `inputs` is a numeric covariate."""
    if len(replay.observed) != 1 or not predictive:
        return
    ((name, y),) = replay.observed.items()
    covariates = [
        (input_name, values.ravel())
        for input_name, values in inputs.items()
        if values.shape[:1] == y.shape and values.dtype.kind in "iuf" and not is_response(values, y)
    ]
    if y.ndim != 1 or len(covariates) != 1:
        return
    x_name, x = covariates[0]
    if x.shape != y.shape or predictive[name].shape[2:] != y.shape:
        return
    first_draws = {key: values[:1, :1] for key, values in posterior.items()}
    if replay.evaluate(first_draws, ["log_likelihood"])["log_likelihood"][name].shape[2:] != y.shape:
        text = (
            "The draws do not contain the curve, because the likelihood integrates it out: gpkernels predict plots it."
        )
        yield Section("Fitted curve", [text])
        return
    rows = np.argsort(x)[_spread_indices(len(x), _MAX_PLOTTED_POINTS)]

    def select_rows(outputs: Outputs) -> Outputs:
        return {"mean": {key: values[rows] for key, values in outputs["mean"].items() if values.shape == y.shape}}

    draws = thin_draws(posterior, choose_draw_step(posterior, 1, _CURVE_DRAW_COUNT))
    mean = replay.evaluate(draws, ["mean"], select=select_rows)["mean"].get(name)
    figure = plot_curve(x_name, x[rows], name, predictive[name][..., rows], mean)
    figure.axes[0].plot(x[rows], y[rows], ".", color=BLACK, markersize=3, label="observed")
    pages.add_legend(figure)
    text = [f"{len(rows):,} of {len(x):,} observations, evenly spaced by rank."] if len(rows) < len(x) else []
    yield Section("Fitted curve", text, figure=figure)


def is_response(values: np.ndarray, observed: np.ndarray) -> bool:
    """Return whether the input `values` is `observed`, up to a logarithm and a standardization."""
    if values.size != observed.size:
        return False
    values, observed = values.ravel(), observed.ravel()
    if np.allclose(values, observed, equal_nan=True):
        return True
    transforms = (values, np.log(values), np.log1p(values)) if values.min() > 0 else (values,)
    with np.errstate(all="ignore"):
        return any(np.corrcoef(transformed, observed)[0, 1] > 1 - 1e-9 for transformed in transforms)


def plot_curve(x_name: str, x: np.ndarray, y_name: str, draws: np.ndarray, mean: np.ndarray | None) -> Figure:
    """Plot the 90% bands of the predictive `draws` and of `mean`, both of shape (chain, draw, len(`x`)), along `x`."""
    figure, (axes,) = pages.create_panels(1, 1, 4)
    order = np.argsort(x)[_spread_indices(len(x), _MAX_PLOTTED_POINTS)]
    for values, label, alpha in (draws, "observations", 0.2), (mean, "the mean", 0.5):
        if values is not None:
            low, high = np.quantile(values[..., order].astype(float), [0.05, 0.95], (0, 1))
            style = {"color": BLUE, "alpha": alpha, "label": f"90% interval of {label}"}
            if len(np.unique(x[order])) > 1:
                axes.fill_between(x[order], low, high, linewidth=0, **style)
            else:
                axes.vlines(x[order], low, high, linewidth=6, **style)
    centre = (draws if mean is None else mean)[..., order].mean((0, 1))
    axes.plot(x[order], centre, color=BLUE, linewidth=1.2, label="mean")
    axes.set(xlabel=x_name, ylabel=y_name)
    return figure


def _plot_ecdf(axes: Any, values: np.ndarray, **style: Any) -> None:
    quantiles = np.quantile(values.astype(float), _ECDF_PROBABILITIES, method="inverted_cdf")
    axes.step(quantiles, _ECDF_PROBABILITIES, where="post", **style)


def _spread_indices(size: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices from 0 to `size` − 1."""
    return np.linspace(0, size - 1, min(size, max_count)).round().astype(int)
