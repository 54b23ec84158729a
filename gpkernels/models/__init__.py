"""The registry of built-in models, and `load`, which builds a `Target` from a built-in or user-defined model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from gpkernels.errors import UsageError, require_choice
from gpkernels.targets.spec import File, FunctionPath, ModelName, is_pymc_model

if TYPE_CHECKING:
    from gpkernels.models.model import Model
    from gpkernels.targets.base import Target

# The values are import paths, because listing the models must not import JAX.
MODELS = {
    "multilevel": "gpkernels.models.elections.multilevel:MODEL",
    "coregional": "gpkernels.models.elections.coregional:MODEL",
    "bikes": "gpkernels.models.bikes.varying_slopes:MODEL",
    "gp-regr": "gpkernels.models.posteriordb:REGRESSION",
    "gp-pois": "gpkernels.models.posteriordb:POISSON",
    "bikes-hourly": "gpkernels.models.bikes.varying_slopes:HOURLY",
    "bikes-exact": "gpkernels.models.bikes.exact:MODEL",
}
FORMS = ("tuned", "plain", "auto")
DTYPES = ("float64", "float32")


def get_builtin(name: str) -> Model:
    """Import and return the declaration of the built-in model `name`. This imports JAX."""
    return resolve_name(MODELS[name])


def is_builtin(model: ModelName) -> bool:
    """Return whether `model` is built in rather than user-defined. Raise UsageError if it is neither."""
    if callable(model) or is_pymc_model(model) or FunctionPath.parse(model):
        return False
    if model not in MODELS:
        raise UsageError(f"unknown model {model!r}: choose from {', '.join(MODELS)}, or give path/to/file.py:function")
    return True


def has_native_pymc_form(model: ModelName) -> bool:
    """Return whether `model` is built in and has a native PyMC model. For a built-in model this imports JAX."""
    return is_builtin(model) and get_builtin(str(model)).pymc_builder is not None


def load(
    model: ModelName,
    form: str = "tuned",
    *,
    data: File | None = None,
    dtype: str = "float64",
    args: Mapping[str, Any] | None = None,
    report: Sequence[str] = (),
    native: bool = False,
) -> Target:
    """Load a model and its data as a `Target`, the log density that samplers take.

    Args:
        model: The name of a built-in model, a string `path/to/file.py:function`, a function or a `pm.Model`.
        form: The parameterization. A built-in model has "tuned" (whitened by hand) and "plain" (non-centred); for a
            user-defined model both mean the model as written. "auto" whitens the plain form or the user's model
            automatically, which takes a few seconds, and sets `Target.setup_note`.
        data: The path of a data file. For a built-in model it replaces the bundled data. For a user-defined model,
            the columns of a CSV file or the arrays of a `.npz` file fill the parameters of the same names. A function
            with a parameter `data` receives the path instead.
        dtype: "float64" or "float32". "float64" enables JAX's 64-bit mode for the whole process.
        args: The model's keyword arguments.
        report: The names of the quantities that `Target.constrain` returns. If empty, the model's default.
        native: Whether to load the native PyMC model instead of the NumPyro one. It applies only to the plain and
            automatic forms of a built-in model that has one.

    Returns:
        The target. A built-in model has a reference posterior only if `data` and `args` are not given.

    Raises:
        UsageError: `model`, `form`, `dtype`, a key of `args` or a name in `report` is unknown, or the model or its
            data is invalid.
    """
    require_choice("form", form, FORMS)
    require_choice("dtype", dtype, DTYPES)
    import jax

    from gpkernels.targets import user

    if dtype == "float64":
        jax.config.update("jax_enable_x64", True)
    with jax.enable_x64(dtype == "float64"):
        if isinstance(model, str) and is_builtin(model):
            written_form = "plain" if form == "auto" else form
            target = get_builtin(model).build_target(model, written_form, data, dict(args or {}), native)
        else:
            target = user.load_user_target(model, data, dict(args or {}))
        target = target.select_reported(report) if report else target
        if form != "auto":
            return target
        from gpkernels.targets.auto import whiten_target

        return whiten_target(target)
