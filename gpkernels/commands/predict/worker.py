"""The worker process of `gpkernels predict`, for a user's model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpkernels._io.arrays import read_arrays
from gpkernels._io.csv_table import CsvTable
from gpkernels.commands.fit import checks, storage
from gpkernels.commands.fit.replay import Arrays, Replay, thin_draws
from gpkernels.commands.fit.replay.dispatch import build_replay
from gpkernels.commands.fit.source import INPUTS_GROUP, Source
from gpkernels.commands.predict import output
from gpkernels.commands.predict.predictor import Predictor, is_close
from gpkernels.errors import UsageError
from gpkernels.output import pages
from gpkernels.targets import user
from gpkernels.targets.density_target import DensityTarget
from gpkernels.targets.spec import ModelName


def save_predictions(request: output.Request, model: ModelName) -> list[str]:
    """Write the predictions of `model` for `request`, and return notes for the user."""
    with storage.open_tree(request.fitted) as tree:
        source, arrays = Source.from_json(tree.attrs["source"]), storage.read_arrays(tree, INPUTS_GROUP)
        if "log_likelihood" not in tree.children:
            raise UsageError(f"{request.fitted} has nothing to predict: its model has no observed variable")
        if source.unsaved:
            raise UsageError(f"the fit lacks argument {source.unsaved[0]!r}: pass only numeric arrays and literals")
        notes, current = [], Source.locate(model)
        if source.sha256 and current.sha256 and source.sha256 != current.sha256:
            notes.append(f"the source of {current.model} has changed since the fit")
        try:
            with user.convert_user_errors(model):
                build, inputs = _prepare_model(source, user.import_model(model), arrays, request.plot_path.parent)
                replay = build(inputs)
                variables = storage.get_variables(tree["posterior"])
                posterior = {name: variables[name].to_numpy() for name in replay.latent_shapes if name in variables}
                _require_same_likelihood(replay, posterior, storage.get_variables(tree["log_likelihood"]))
                predictor = Predictor(build, inputs, posterior)
                rows = _read_rows(request.rows, predictor, arrays, is_data_file=source.data_file is not None)
                step, thinning_notes = output.plan_thinning(posterior, predictor.count_values(rows))
                predictions = predictor.predict_rows(rows, thin_draws(posterior, step), request.seed)
        except UsageError as error:
            raise UsageError("; ".join([str(error), *notes])) from error
    notes += thinning_notes

    groups = {"predictions": predictions, "predictions_constant_data": rows}
    dims = {
        name: ["row", *(f"{name}_dim_{axis}" for axis in range(1, values.ndim - sample_ndim))]
        for sample_ndim, group in ((0, rows), (2, predictions))
        for name, values in group.items()
    }
    with pages.use_plot_style():
        figure = _plot_predictions(next(iter(predictions)), predictions, rows)
        output.write_predictions(request, storage.build_tree(groups, dims, {}, {"predictions": step}), figure, notes)
    return notes


def _prepare_model(
    source: Source, function: Any, arrays: Arrays, scratch_directory: Path
) -> tuple[Callable[[Arrays], Replay], Arrays]:
    """Return a function that builds the model on given inputs, and the fitted inputs: its `pm.Data`, or `arrays`."""
    target: Any = source.build_target(function, arrays, scratch_directory)
    if isinstance(target, DensityTarget):
        raise UsageError("the model is a bare log density, which has nothing to predict")
    data = build_replay(target)[1]
    by_name = {name.casefold(): values for name, values in arrays.items()}
    # If the model transforms an input `x` into a `pm.Data` of the same name, a new `x` must be transformed too.
    if not data or not all(
        _has_same_values(by_name.get(name.casefold(), value), value) for name, value in data.items()
    ):
        return lambda inputs: build_replay(source.build_target(function, inputs, scratch_directory))[0], arrays
    from gpkernels.commands.fit.replay.pymc_replay import PyMCReplay, set_data

    def build_with_data(inputs: Arrays) -> Replay:
        set_data(target.model, inputs)
        return PyMCReplay(target.model)

    return build_with_data, data


def _has_same_values(first: np.ndarray, second: np.ndarray) -> bool:
    return first.dtype.kind in "biuf" and is_close(first.ravel(), second.ravel())


def _require_same_likelihood(replay: Replay, posterior: Arrays, stored: Any) -> None:
    """Raise a UsageError unless `replay` reproduces the `stored` log likelihood at each chain's first draw."""
    if {name: values.shape[2:] for name, values in posterior.items()} == replay.latent_shapes:
        first_draws = {name: values[:, :1] for name, values in posterior.items()}
        actual = replay.evaluate(first_draws, ["log_likelihood"])["log_likelihood"]
        if actual.keys() == stored.keys() and all(
            is_close(actual[name], stored[name][:, :1].values) for name in actual
        ):
            return
    raise UsageError("the model or its data no longer gives the fit's log likelihood: fit it again")


def _read_rows(path: Path, predictor: Predictor, arrays: Arrays, *, is_data_file: bool) -> Arrays:
    """Read the covariates of `predictor` from `path`. A `pm.Data` also has the name of its equal in `arrays`."""
    covariates = {name: predictor.inputs[name] for name in predictor.covariate_names}
    columns = {
        name: [
            name,
            *(key for key, array in arrays.items() if key not in covariates and _has_same_values(array, fitted)),
        ]
        for name, fitted in covariates.items()
    }
    if is_data_file and path.suffix.lower() != ".npz" and any(array.dtype.kind in "UO" for array in arrays.values()):
        table = CsvTable.read(path, list(covariates))
        found = {
            name: table.parse_array(name) if fitted.dtype.kind in "biuf" else table.cells[name].to_numpy(str)
            for name, fitted in covariates.items()
        }
    else:
        found = read_arrays(path, list(dict.fromkeys([*predictor.inputs, *arrays])))
    for name in found.keys() & predictor.inputs.keys() - set(predictor.row_names):
        if not _has_same_values(found[name], predictor.inputs[name]):
            raise UsageError(f"{path}: {name!r} does not have a value per observation, so it keeps its fitted value")

    rows = {}
    for name, fitted in covariates.items():
        values = next((found[column] for column in columns[name] if column in found), None)
        if values is None:
            raise UsageError(f"{path} has no column or array {name!r}, on which the predictions depend")
        values = values[:, None] if values.ndim == 1 and fitted.shape[1:] == (1,) else values
        if values.ndim != fitted.ndim or values.shape[1:] != fitted.shape[1:]:
            expected = ", ".join(["rows", *map(str, fitted.shape[1:])])
            raise UsageError(f"{path}: {name!r} must have the shape ({expected}), got {values.shape}")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise UsageError(f"{path}: {name!r} has a missing or infinite value")
        # Keeping the fitted dtype keeps an index an integer.
        rows[name] = values.astype(fitted.dtype) if _is_exact(values, fitted.dtype) else values
    if len({len(values) for values in rows.values()}) > 1:
        lengths = ", ".join(f"{name} {len(values):,}" for name, values in rows.items())
        raise UsageError(f"{path}: the arrays must have equal lengths, got {lengths}")
    return rows


def _is_exact(values: np.ndarray, dtype: np.dtype) -> bool:
    return dtype.kind == "f" or (dtype.kind in "biu" and np.array_equal(values.astype(dtype), values))


def _plot_predictions(name: str, predictions: Arrays, rows: Arrays) -> pages.Figure:
    """Plot the first component of the variable `name` along the only covariate, or else along the row index."""
    (x_name, x), *others = rows.items()
    if others or x.size != len(x) or x.dtype.kind not in "iuf":
        x_name, x = "row", np.arange(len(x))
    draws, mean = (
        None if values is None else values.reshape(*values.shape[:3], -1)[..., 0]
        for values in (predictions[name], predictions.get(f"{name}_mean"))
    )
    assert draws is not None
    return checks.plot_curve(x_name, x.ravel(), name, draws, mean)
