"""Loading a user's NumPyro, PyMC or JAX model as a `Target`."""

import inspect
import os
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.primitives import Messenger

from gpkernels.errors import UsageError, summarize_error
from gpkernels.targets.arguments import bind_arguments, is_numeric_list, unwrap_handlers
from gpkernels.targets.base import Target
from gpkernels.targets.density_target import DensityTarget
from gpkernels.targets.flat import SKIP_OPTIMIZATION
from gpkernels.targets.numpyro_target import NumPyroTarget
from gpkernels.targets.script import import_script
from gpkernels.targets.spec import File, FunctionPath, ModelName, is_pymc_model

_LIBRARY_DIRECTORIES = Path(__file__).resolve().parents[1], Path(sysconfig.get_path("stdlib")).resolve()


def load_user_target(model: ModelName, data: File | None, args: Mapping[str, Any]) -> Target:
    """Build the target of a user's model.

    Args:
        model: A function or a `pm.Model`, or `path/to/file.py:name` of either. The function is a NumPyro model, or
            returns a `pm.Model`, `(log_density, start)` or `(log_density, start, quantities)`.
        data: A data file, or None. `bind_arguments` describes how it and `args` are passed to the function.
        args: The function's other keyword arguments.

    Raises:
        UsageError: The model cannot be imported, does not accept the arguments, raises, or is not a model.
    """
    function = import_model(model)
    if is_pymc_model(function):
        if data is not None or args:
            raise UsageError("a pm.Model takes no --data or --arg: build it in a function that has those parameters")
        with convert_user_errors(model):
            return _build_pymc_target(function)
    name = getattr(unwrap_handlers(function), "__name__", "the model")
    arguments = bind_arguments(function, data, args)
    shapes = ", ".join(f"{key} {value.shape}" for key, value in arguments.items() if getattr(value, "shape", None))
    with convert_user_errors(model, f" (the arguments' shapes are {shapes})" if shapes else ""):
        target = _build_target(partial(function, **arguments), name)
        _check_missing_values(target, arguments)
        if shapes:  # incompatible shapes may raise only when the density is traced
            jax.eval_shape(lambda u: target.log_density(u), target.centre)
    if data is not None and "data" not in arguments and not target.has_observations():
        for parameter in inspect.signature(unwrap_handlers(function)).parameters.values():
            if parameter.default is None and parameter.name not in arguments:
                raise UsageError(f"{data} has no column or array {parameter.name!r}, so {name} observes nothing")
    return target


def _check_missing_values(target: Target, arguments: Mapping[str, Any]) -> None:
    """Raise a UsageError if an array in `arguments` contains NaN and the model neither imputes nor masks it."""
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    names = [name for name, array in arrays.items() if array.dtype.kind == "f" and np.isnan(array).any()]
    if not names:
        return
    log_density = jax.jit(lambda u: target.log_density(u), compiler_options=SKIP_OPTIMIZATION)
    with warnings.catch_warnings(action="ignore"):  # NumPyro warns that NaN is outside the support
        values = [log_density(point) for point in (target.centre, target.init(jax.random.key(0)))]
    if not np.isfinite(values).any():
        raise UsageError(f"missing values in {', '.join(names)} leave the log density undefined: remove or impute them")


def import_model(model: ModelName) -> Any:
    """Return the function or `pm.Model` that `model` is, or names as `path/to/file.py:name`.

    Raises:
        UsageError: The file does not exist, raises, or defines no such model.
    """
    if not isinstance(model, str):
        return model
    function_path = FunctionPath.parse(model)
    if function_path is None:
        raise UsageError(f"model must have the form path/to/file.py:function, got {model!r}")
    file, name = function_path
    if not file.is_file() or file.suffix != ".py":
        raise UsageError(f"there is no Python file {str(file)!r}")
    with convert_user_errors(model):
        module = import_script(file.resolve(), name)
    if callable(value := getattr(module, name, None)) or is_pymc_model(value):
        return value
    defined = [
        key
        for key, value in vars(module).items()
        if is_pymc_model(value) or (callable(value) and getattr(value, "__module__", None) == module.__name__)
    ]
    raise UsageError(f"{file} has no function {name!r}; it defines {', '.join(defined) or 'none'}")


def check_importable(model: str) -> None:
    """Raise a UsageError unless `model`, given as `path/to/file.py:name`, can be imported."""
    import_model(model)


@contextmanager
def convert_user_errors(model: ModelName, suffix: str = "") -> Iterator[None]:
    """Convert an exception from `model` to a one-line UsageError that quotes the user's line and ends with `suffix`.

    Out-of-memory errors propagate unchanged. So does every exception if `model` is the name of a built-in model.
    """
    function_path = FunctionPath.parse(model)
    if function_path is None and isinstance(model, str):
        yield
        return
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except SyntaxError as error:
        raise UsageError(f"{error.filename}:{error.lineno}: {error.msg}: {(error.text or '').strip()}") from error
    except (Exception, SystemExit) as error:
        if "RESOURCE_EXHAUSTED" in str(error):  # out of device memory, which fails only this benchmark configuration
            raise
        directory = function_path.file.resolve().parent if function_path else None
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if _is_user_file(frame.filename, directory)]
        message = summarize_error(error) + suffix
        if user_frames:
            frame = user_frames[-1]
            message = f"{os.path.relpath(frame.filename)}:{frame.lineno}: `{frame.line}`: {message}"
        raise UsageError(message) from error


def _is_user_file(filename: str, directory: Path | None) -> bool:
    """Return whether `filename` is not part of a library and, unless `directory` is None, is under `directory`."""
    path = Path(filename).resolve()
    is_library = "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))
    return path.is_file() and not is_library and (directory is None or path.is_relative_to(directory))


class _SampleSiteReached(BaseException):
    """Signals a call of `numpyro.sample`. It is a BaseException so that `except Exception` in a model ignores it."""


class _StopAtSample(Messenger):
    """A NumPyro handler that detects a NumPyro model by its first primitive that lacks a random key and needs one.

    A function that only uses a NumPyro model, such as to build a density, provides a key or a value for each site.
    """

    def process_message(self, msg: dict[str, Any]) -> None:
        options = msg.get("kwargs", {})
        needs_key = msg["type"] in ("sample", "control_flow", "prng_key") and not options.get("substitute_stack")
        if needs_key and msg["value"] is None and options.get("rng_key") is None:
            raise _SampleSiteReached


def _build_target(function: Callable[[], Any], name: str) -> Target:
    """Call `function` to detect its kind of model, and return its target. Error messages refer to it as `name`."""
    try:
        with _StopAtSample():
            result = function()
    except _SampleSiteReached:
        return NumPyroTarget.from_user_model(function)
    if is_pymc_model(result):
        return _build_pymc_target(result)
    match result:
        case (density, start, *quantities) if callable(density) and len(quantities) < 2 and jax.tree.leaves(start):
            start = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), start, is_leaf=is_numeric_list)
            return DensityTarget(start, density, *quantities)
    raise UsageError(
        f"{name} samples no latent variable with numpyro.sample and returns {type(result).__name__}: "
        "it must be a NumPyro model, or return a pm.Model or (log_density, start)"
    )


def _build_pymc_target(model: Any) -> Target:
    from gpkernels.targets.pymc_target import PyMCTarget

    return PyMCTarget.from_model(model, use_initial_point=True, start_radius=1.0)  # the jitter of `pm.sample`
