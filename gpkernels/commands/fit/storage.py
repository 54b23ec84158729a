"""Storage of a fit as netCDF, which restricts names and labels more than the modeling libraries do."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray

from gpkernels._io.files import atomic_write
from gpkernels.commands.fit.directory import FIT_FILE
from gpkernels.errors import UsageError
from gpkernels.measure.record import Record
from gpkernels.targets.spec import File

SCHEMA_VERSION = 1
NAME_ATTRIBUTE = "gpkernels_name"
_SAMPLE_DIMENSIONS = "chain", "draw"
_DATA_GROUPS = "observed_data", "constant_data", "model_inputs", "predictions_constant_data"
_MAX_NAME_BYTES = 200  # netCDF allows 256, and a default dimension's name adds a suffix
_VALID_NAME = re.compile(r"(?:\w|[^\x00-\x7f])[^/\x00-\x1f\x7f]*(?<! )")


def build_tree(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
    draw_steps: Mapping[str, int] = {},
) -> xarray.DataTree:
    """Return an ArviZ DataTree that netCDF can store.

    A variable that cannot keep its name gets an escaped one, and holds the original in its attribute `gpkernels_name`.

    Args:
        groups: The arrays of each group. Outside the data groups, they have the shape (chain, draw, ...).
        dims: For some variables, the names of their axes after those two.
        coords: For some of those axes, their labels.
        draw_steps: For a thinned group, its step. Its draws are labelled by their indices in the posterior.
    """
    variable_names = dict.fromkeys(name for arrays in groups.values() for name in arrays)
    dimension_names = {name for names in dims.values() for name in names}
    dimensions = {name: _escape_name(name, _SAMPLE_DIMENSIONS) for name in dimension_names}
    reserved = {*_SAMPLE_DIMENSIONS, *dimensions.values()}
    reserved |= {
        name for name in variable_names if re.search(r"_dim_\d+$", name) and _is_default_dimension(name, variable_names)
    }

    def build_variable(name: str, values: np.ndarray, sample_axes: Sequence[str]) -> tuple[str, xarray.DataArray]:
        stored_name, shape = _escape_name(name, reserved), np.shape(values)[len(sample_axes) :]
        declared_axes = list(dims.get(name, ()))
        if len(declared_axes) != len(shape):
            declared_axes = [None] * len(shape)
        axes = list(sample_axes)
        labels = {axis: np.arange(size) for axis, size in zip(sample_axes, np.shape(values), strict=False)}
        for index, (axis, size) in enumerate(zip(declared_axes, shape, strict=True)):
            # xarray needs a dimension to have one size throughout a group, and to occur once in a variable.
            is_usable = axis is not None and dimensions[axis] not in axes and sizes[axis] == size
            axes.append(dimensions[axis] if axis is not None and is_usable else f"{stored_name}_dim_{index}")
            has_labels = is_usable and axis in coords
            labels[axes[-1]] = _convert_labels(coords[str(axis)]) if has_labels else np.arange(size)
        attributes = {} if stored_name == name else {NAME_ATTRIBUTE: name}
        return stored_name, xarray.DataArray(np.asarray(values), labels, axes, attrs=attributes)

    sizes, datasets = _infer_dimension_sizes(groups, dims, coords), {}
    for group, arrays in groups.items():
        sample_axes = () if group in _DATA_GROUPS else _SAMPLE_DIMENSIONS
        if arrays:
            datasets[group] = xarray.Dataset(dict(build_variable(*item, sample_axes) for item in arrays.items()))
            if step := draw_steps.get(group):
                datasets[group] = datasets[group].assign_coords(draw=datasets[group]["draw"] * step)
    return xarray.DataTree.from_dict(datasets)


def open_tree(fitted: File) -> xarray.DataTree:
    """Open the fit in the directory or file `fitted`, which is read on demand. Use the result as a context manager."""
    path = Path(fitted, FIT_FILE) if Path(fitted).is_dir() else Path(fitted)
    if not path.is_file():
        raise UsageError(f"there is no saved fit at {path}: create one with gpkernels fit")
    try:
        return xarray.open_datatree(path, engine="netcdf4")
    except OSError as error:
        raise UsageError(f"cannot read {path} as a saved fit: {error.strerror}") from error


def read_record(tree: xarray.DataTree, fitted: File) -> Record:
    """Return the record of `tree`. An error message refers to the fit as `fitted`."""
    if "record" not in tree.attrs:
        raise UsageError(f"{fitted} has no record: it is not the output of a completed gpkernels fit")
    return Record.from_json(tree.attrs["record"])


def read_arrays(tree: xarray.DataTree, group: str) -> dict[str, np.ndarray]:
    """Return the arrays of `group` by the model's own names, or an empty dict if `tree` has no such group."""
    variables = get_variables(tree[group]) if group in tree.children else {}
    return {name: variable.to_numpy() for name, variable in variables.items()}


def write_tree(tree: xarray.DataTree, path: Path) -> None:
    """Write `tree` to `path` atomically."""
    with atomic_write(path) as temporary_path:
        tree.to_netcdf(temporary_path, engine="netcdf4")


def get_variables(group: Any) -> dict[str, xarray.DataArray]:
    """Return the variables of a group of the tree, by the model's own names."""
    return {variable.attrs.get(NAME_ATTRIBUTE, name): variable for name, variable in group.data_vars.items()}


def _escape_name(name: str, reserved: Any) -> str:
    """Return `name` if netCDF accepts it and it is not in `reserved`, or else a sanitized name with a hash suffix."""
    is_valid = _VALID_NAME.fullmatch(name) and unicodedata.is_normalized("NFC", name)
    if is_valid and len(name.encode()) <= _MAX_NAME_BYTES and name not in reserved:
        return name
    # The hash distinguishes "a/b" from "a.b" and from "a_b".
    return f"{re.sub(r'\W', '_', name, flags=re.ASCII)[:40]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _is_default_dimension(name: str, variable_names: Mapping[str, Any]) -> bool:
    """Return whether `name` could collide with a default dimension `<variable>_dim_<index>` of `variable_names`."""
    return name.rpartition("_dim_")[0] in variable_names


def _infer_dimension_sizes(
    groups: Mapping[str, Mapping[str, np.ndarray]], dims: Mapping[str, Sequence[str]], coords: Mapping[str, Any]
) -> dict[str, int]:
    """Return each named dimension's size: the number of its labels, or else its most frequent size."""
    size_counts = Counter(
        pair
        for arrays in groups.values()
        for name, values in arrays.items()
        for pair in zip(dims.get(name, ())[::-1], np.shape(values)[::-1], strict=False)
    )
    # Later entries overwrite earlier ones, so the most frequent size goes last.
    most_frequent = dict(pair for pair, _ in reversed(size_counts.most_common()))
    return most_frequent | {name: len(labels) for name, labels in coords.items()}


def _convert_labels(labels: Any) -> np.ndarray:
    """Return `labels` as an array. Anything but numbers and naive dates, such as tuples or periods, becomes strings."""
    index = pd.Index(list(labels), tupleize_cols=False)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufmM":
        return index.to_numpy()
    return np.array([str(item) for item in index])
