"""Prediction from a user's model, which may compute anything from its inputs.

A model that standardizes its inputs, or builds its basis from them, is a different function on new inputs, to which the
draws do not apply. So the model always runs on the training rows, then the new rows, then a few training rows again.
If its outputs at the training rows are the fitted ones, it is the fitted function, and does not depend on row order.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from gpkernels.commands.fit.checks import is_response
from gpkernels.commands.fit.replay import Arrays, Kind, Outputs, Replay, count_draws
from gpkernels.errors import UsageError

_CHUNK_ROW_COUNT = 20_000
_JOINT_CHUNK_ROW_COUNT = 200  # each draw factorizes the covariance of these rows and the training rows
_REPEATED_ROW_COUNT = 8
_PROBE_CHAIN_COUNT = 4
_PROBE_KINDS: list[Kind] = ["log_likelihood", "mean", "covariance", "deterministic"]
_CHANGED_DISTRIBUTION = (
    "adding the new rows changes the fitted distribution of {!r}, so the draws do not apply: "
    "the model must not depend on row order, and must take any mean, scale or basis range as a constant"
)

type _Key = tuple[Kind, str]


def is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether two arrays have the same shape and differ only by rounding errors."""
    tolerance = 1e-3 if np.float32 in (actual.dtype, expected.dtype) else 1e-7
    return actual.shape == expected.shape and np.allclose(actual, expected, tolerance, tolerance, equal_nan=True)


class Predictor:
    """A fitted model, and the classification of its inputs.

    Args:
        build: Builds the model on given inputs.
        inputs: The fitted inputs.
        posterior: Draws of the latent variables.

    Attributes:
        row_names: The inputs that have one entry per observation.
        covariate_names: Those of them on which the predictions depend.
    """

    def __init__(self, build: Callable[[Arrays], Replay], inputs: Arrays, posterior: Arrays) -> None:
        self._build, self.inputs = build, inputs
        self._probe_draws = {name: values[:_PROBE_CHAIN_COUNT, -1:] for name, values in posterior.items()}
        fitted = build(inputs)
        self._observed, self._latent_shapes = fitted.observed, fitted.latent_shapes
        lengths = {len(values) for values in inputs.values() if values.ndim}
        sizes = [size for values in self._observed.values() for size in values.shape if size in lengths]
        if not sizes:
            raise UsageError("the model has no input with a value per observation: use a parameter or a pm.Data")
        self._row_count = sizes[0]
        self.row_names = [name for name, values in inputs.items() if values.shape[:1] == (self._row_count,)]

        self._expected = self._probe_model(fitted, self._observed)
        self._has_fitted_index_error = fitted.find_index_error(self._probe_draws) is not None
        shapes = {key: values.shape[2:] for key, values in self._expected.items()}
        shapes |= {("sample", name): values.shape for name, values in self._observed.items()}
        self._shapes = {key: shape for key, shape in shapes.items() if self._row_count in shape}
        self._joint_names = [name for kind, name in self._shapes if kind == "covariance"]
        for name in self._joint_names:  # their outputs are conditioned on the observations instead of being copied
            del self._shapes["covariance", name]
            self._shapes.pop(("mean", name), None)
        for name in (name for kind, name in self._shapes if kind == "sample" and name not in self._joint_names):
            if ("log_likelihood", name) not in self._shapes:
                raise UsageError(
                    f"{name!r} has one joint distribution over all rows, and it is not multivariate normal"
                )
        self.covariate_names = [name for name in self.row_names if self._is_covariate(name)] or [
            name
            for name in self.row_names
            if not any(is_response(inputs[name], values) for values in self._observed.values())
        ]
        if not self.covariate_names:
            raise UsageError(
                "the model has no covariate, so the fit's posterior_predictive group holds its predictions"
            )

    def count_values(self, rows: Arrays) -> int:
        """Return an upper bound on the number of values in one draw of the predictions at `rows`."""
        size = sum(int(np.prod(shape)) for (kind, _), shape in self._shapes.items() if kind != "log_likelihood")
        return size // self._row_count * len(next(iter(rows.values())))

    def predict_rows(self, rows: Arrays, draws: Arrays, seed: int) -> Arrays:
        """Return the predictions at `rows` for each of `draws`, of shape (chain, draw, row, ...)."""
        # One row reveals a latent variable per row, whose covariance at many rows could exhaust the memory.
        self._extend_model({name: values[:1] for name, values in rows.items()})
        row_count, predictions = len(next(iter(rows.values()))), {}
        chunk_size = _JOINT_CHUNK_ROW_COUNT if self._joint_names else _CHUNK_ROW_COUNT
        starts = range(0, row_count, chunk_size)
        for start, chunk_seed in zip(starts, np.random.SeedSequence(seed).generate_state(len(starts)), strict=True):
            chunk = slice(start, start + chunk_size)
            outputs = self._predict_chunk({name: each[chunk] for name, each in rows.items()}, draws, chunk_seed // 2)
            for key, values in outputs.items():
                if key not in predictions:
                    predictions[key] = np.empty((*count_draws(draws), row_count, *values.shape[3:]), values.dtype)
                predictions[key][:, :, chunk] = values
        named = {}
        for kind in "sample", "deterministic", "mean":  # the model's own name takes precedence over `<name>_mean`
            for (_, name), values in ((key, predictions[key]) for key in self._shapes if key[0] == kind):
                named.setdefault(f"{name}_mean" if kind == "mean" else name, values)
        return named

    def _require_fitted_outputs(self, replay: Replay, indices: np.ndarray, is_new: np.ndarray) -> None:
        """Check an extended model at the training rows, and drop each mean or deterministic that differs."""
        observed = {
            name: values.take(indices, self._get_axis(key)) if (key := ("sample", name)) in self._shapes else values
            for name, values in self._observed.items()
        }
        actual = self._probe_model(replay, observed)
        for key in [key for key in self._shapes if key[0] != "sample"]:
            axis = 2 + self._get_axis(key)
            has_rows = key in actual and actual[key].shape[axis : axis + 1] == indices.shape
            expected = self._expected[key].take(indices[~is_new], axis)
            if has_rows and is_close(actual[key].compress(~is_new, axis), expected):
                continue
            if key[0] == "log_likelihood":
                raise UsageError(_CHANGED_DISTRIBUTION.format(key[1]))
            del self._shapes[key]
        copied = indices[~is_new]
        for name in self._joint_names:
            # A repeated row has its own noise, so its covariance with the row that it copies is not compared.
            mask = ~np.eye(len(copied), self._row_count, -self._row_count, bool)
            covariance = actual["covariance", name][:, :, ~is_new, : self._row_count]
            has_same_covariance = is_close(covariance * mask, self._expected["covariance", name][:, :, copied] * mask)
            has_same_mean = is_close(actual["mean", name][..., ~is_new], self._expected["mean", name][..., copied])
            if not (has_same_covariance and has_same_mean):
                raise UsageError(_CHANGED_DISTRIBUTION.format(name))
        if not self._has_fitted_index_error and (error := replay.find_index_error(self._probe_draws)):
            raise UsageError(f"a new row refers to a level that was not fitted: {error}")

    def _predict_chunk(self, rows: Arrays, draws: Arrays, seed: int) -> dict[_Key, np.ndarray]:
        replay, indices, is_new = self._extend_model(rows)
        self._require_fitted_outputs(replay, indices, is_new)
        training = slice(self._row_count)
        new_rows = slice(self._row_count, self._row_count + int(is_new.sum()))

        def select_new_rows(outputs: Outputs) -> Outputs:
            selected: Outputs = {kind: {} for kind in outputs}
            for kind, name in (key for key in self._shapes if key[0] in outputs):
                axis, values = self._get_axis((kind, name)), outputs[kind][name]
                selected[kind][name] = values.transpose(axis, *np.delete(range(values.ndim), axis))[new_rows]
            for name in self._joint_names:  # Matheron's rule turns a joint draw into a conditional one
                covariance, residual = (
                    outputs["covariance"][name],
                    self._observed[name] - outputs["sample"][name][training],
                )
                weights = jnp.linalg.solve(covariance[training, training], residual)
                selected["sample"][name] = selected["sample"][name] + covariance[new_rows, training] @ weights
            return selected

        kinds: list[Kind] = ["sample", "mean", "covariance", "deterministic"]
        outputs = _flatten_outputs(replay.evaluate(draws, kinds, seed=int(seed), select=select_new_rows))
        for (kind, name), values in outputs.items():
            if kind == "sample" and np.isnan(values).any():
                raise UsageError(f"{name!r} is NaN at a new row, which is outside the domain of the model or its basis")
        return outputs

    def _extend_model(self, rows: Arrays) -> tuple[Replay, np.ndarray, np.ndarray]:
        """Return the model with `rows` added, the training row that each of its rows copies, and a mask of `rows`."""
        new_count, training = len(next(iter(rows.values()))), np.arange(self._row_count)
        indices = np.concatenate([training, np.zeros(new_count, int), training[:_REPEATED_ROW_COUNT]])
        is_new = np.isin(np.arange(len(indices)), self._row_count + np.arange(new_count))
        inputs = self.inputs | {name: self.inputs[name][indices] for name in self.row_names}
        for name, values in rows.items():
            inputs[name] = np.concatenate([self.inputs[name], values, self.inputs[name][:_REPEATED_ROW_COUNT]])
        replay = self._build(inputs)
        for name, shape in replay.latent_shapes.items():
            if shape != (fitted_shape := self._latent_shapes.get(name)):
                raise UsageError(
                    f"latent variable {name!r} has the shape {fitted_shape} in the fit, but grows with the new rows, "
                    "so the draws do not determine it there"
                )
        return replay, indices, is_new

    def _is_covariate(self, name: str) -> bool:
        """Return whether the likelihood depends on the input `name`. If not, forget the outputs that do."""
        values = self.inputs[name]
        changed = np.roll(values, 1, 0)
        if np.array_equal(changed, values):
            values = values.astype(str) if values.dtype == object else values
            changed = ~values if values.dtype == bool else values + values.dtype.type(1)
        try:
            actual = self._probe_model(self._build(self.inputs | {name: changed}), self._observed)
        except Exception:  # the model reads this input, for example to check that it is sorted
            return True
        changed_keys = [key for key in self._expected if not is_close(actual[key], self._expected[key])]
        if any(kind == "log_likelihood" for kind, _ in changed_keys):
            return True
        self._shapes = {key: shape for key, shape in self._shapes.items() if key not in changed_keys}
        return False

    def _probe_model(self, replay: Replay, observed: Arrays) -> dict[_Key, np.ndarray]:
        return _flatten_outputs(replay.evaluate(self._probe_draws, _PROBE_KINDS, observed=observed))

    def _get_axis(self, key: _Key) -> int:
        """Return the axis of the output `key` that runs over the rows."""
        return self._shapes[key].index(self._row_count)


def _flatten_outputs(outputs: Outputs) -> dict[_Key, Any]:
    return {(kind, name): values for kind, arrays in outputs.items() for name, values in arrays.items()}
