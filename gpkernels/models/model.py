"""The declaration of a built-in model."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from gpkernels._io.files import DATA_DIRECTORY
from gpkernels.errors import UsageError
from gpkernels.targets.base import Target
from gpkernels.targets.numpyro_target import NumPyroTarget
from gpkernels.targets.spec import File


@dataclass(frozen=True, kw_only=True)
class Model:
    """A built-in model: its data reader, its two NumPyro forms and its sampling defaults."""

    summary: str
    """The description that `gpkernels list` prints."""
    data_file: str
    """The bundled data, relative to `DATA_DIRECTORY`."""
    read_data: Callable[..., Any]
    """Maps a path and the model's keyword arguments to a pytree of data."""
    plain: Callable[[Any], None]
    """The non-centred NumPyro model, which takes the data."""
    tuned: Callable[[Any], None]
    """The whitened NumPyro model, which takes the result of `prepare_data`."""
    prepare_data: Callable[[Any], Any] = lambda data: data
    """Precomputes from the data the inputs of `tuned` that depend on no parameter."""
    compute_scales: Callable[[Any], dict[str, float]] = lambda data: {}
    """Maps the data to the tuned form's parameter scales: see `compute_parameter_scales`."""
    pymc_builder: str | None = None
    """The import path of the function that builds the native PyMC model. A string, since PyMC is slow to import."""
    reported: tuple[str, ...]
    """The quantities that the diagnostics and the reference posterior cover."""
    target_accept: float = 0.8
    """The default target acceptance probability of step size adaptation."""

    def build_target(self, name: str, form: str, data_path: File | None, args: dict[str, Any], native: bool) -> Target:
        """Read the data and return the target of the model registered as `name`. See `load` for the arguments."""
        known = list(inspect.signature(self.read_data).parameters)[1:]
        if unknown := args.keys() - known:
            raise UsageError(f"{name} has no argument {min(unknown)!r}; it takes {', '.join(known) or 'none'}")
        data = self.read_data(DATA_DIRECTORY / self.data_file if data_path is None else Path(data_path), **args)
        fields = {
            "reported": self.reported,
            "target_accept": self.target_accept,
            # The reference posterior is valid only for the bundled data and the default arguments.
            "reference": DATA_DIRECTORY / "posteriors" / f"{name}.csv" if data_path is None and not args else None,
        }
        if native and form == "plain" and self.pymc_builder:
            from gpkernels.targets.pymc_target import PyMCTarget

            return PyMCTarget.from_model(resolve_name(self.pymc_builder)(data), **fields)
        plain = NumPyroTarget.from_model(self.plain, data, **fields)
        if form == "plain":
            return plain
        return NumPyroTarget.from_model(
            self.tuned, self.prepare_data(data), plain=plain, parameter_scales=self.compute_scales(data), **fields
        )


def compute_parameter_scales(observation_count: float, *names: str) -> dict[str, float]:
    """Return a scale for each hyperparameter in `names`, whose posterior width is about 1 / √`observation_count`.

    Until a sampler has adapted its mass matrix, the narrowest coordinate limits its step size, while its trajectory
    must traverse the whitened coordinates. Rescaling equalizes the widths, which saves a third of the warm-up's
    gradient evaluations.
    """
    return dict.fromkeys(names, min(1.0, 3 / observation_count**0.5))
