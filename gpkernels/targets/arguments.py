"""Binding a data file and keyword arguments to the parameters of a user's model."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

import numpy as np
from numpyro.primitives import Messenger

from gpkernels._io.arrays import read_arrays
from gpkernels.errors import UsageError
from gpkernels.targets.spec import File

__all__ = ["bind_arguments", "is_numeric_list", "read_arrays", "unwrap_handlers"]


def bind_arguments(function: Callable[..., Any], data: File | None, args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments to call `function` with.

    Args:
        function: A user's model.
        data: A CSV or `.npz` file, whose columns or arrays fill the parameters of the same names, or None. If
            `function` has a parameter `data`, or only `**kwargs`, it receives the path instead.
        args: The other arguments. A list of numbers becomes an array, unless the parameter's default or annotation
            is a list or a tuple.

    Raises:
        UsageError: The file is invalid, a parameter has no value, or a value has no parameter.
    """
    function = unwrap_handlers(function)
    signature, function_name = inspect.signature(function), getattr(function, "__name__", "the model")
    parameters = {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    }
    arguments = {name: _convert_list(name, value, parameters.get(name)) for name, value in args.items()}
    if data is not None:
        unbound_names = [name for name in parameters if name not in args]
        has_only_kwargs = not unbound_names and any(
            parameter.kind is Parameter.VAR_KEYWORD for parameter in signature.parameters.values()
        )
        if "data" in args:
            raise UsageError(f"{function_name} is given both a data file and an argument named data: omit one")
        if "data" in parameters or has_only_kwargs:
            arguments["data"] = os.fspath(data)
        elif not unbound_names:
            raise UsageError(f"{function_name} has no parameter left for the data in {data}")
        else:
            required = [name for name in unbound_names if parameters[name].default is Parameter.empty]
            arrays = read_arrays(os.fspath(data), unbound_names, required)
            # A scalar, such as a number of groups, must be hashable to serve as a shape.
            arguments |= {name: array if array.ndim else array.item() for name, array in arrays.items()}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        advice = "pass its arguments with --data FILE or --arg NAME=VALUE"
        raise UsageError(f"{function_name}: {error}; {advice}") from error
    return arguments


def unwrap_handlers(function: Any) -> Callable[..., Any]:
    """Return `function` without NumPyro's handlers around it, such as `@reparam`, which hide its name and signature."""
    return unwrap_handlers(function.fn) if isinstance(function, Messenger) else function


def is_numeric_list(value: Any) -> bool:
    """Return whether `value` is a possibly nested list of numbers."""
    return isinstance(value, list) and all(
        isinstance(item, int | float | np.number) or is_numeric_list(item) for item in value
    )


def _convert_list(name: str, value: Any, parameter: Parameter | None) -> Any:
    expects_list = parameter is not None and (
        isinstance(parameter.default, list | tuple)
        or re.match(r"(<class ')?([\w.]+\.)?(list|tuple|sequence)\b", str(parameter.annotation), re.IGNORECASE)
    )
    if expects_list or not is_numeric_list(value):
        return value
    try:
        return np.asarray(value)
    except ValueError as error:
        raise UsageError(f"argument {name} has rows of different lengths: annotate it as a list to keep it") from error
