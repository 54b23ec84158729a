"""The benchmark configuration: everything that determines one fit."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpkernels import models, samplers
from gpkernels.errors import UsageError, require_choice
from gpkernels.targets.spec import File, FunctionPath, ModelName, abbreviate_argument

DEVICES = ("cpu", "gpu")
MAX_DRAWS = 100_000_000  # over all chains
_INTEGER_RANGES = {
    "seed": (0, 2**31 - 1),
    "chains": (2, 65_536),  # R-hat compares chains
    "warmup": (1, 10_000_000),
    "draws": (4, MAX_DRAWS),
    "max_tree_depth": (1, 20),
    "until_ess": (1, MAX_DRAWS),
}


@dataclass(frozen=True)
class Cell:
    """A benchmark configuration: one model, form, sampler, device and dtype, and the settings of its fit.

    Raises:
        UsageError: A field has an unknown name or is out of range.
    """

    model: ModelName
    """A built-in model's name, a `path/to/file.py:function`, or a function."""
    form: str = "tuned"
    """`"tuned"` (whitened), `"plain"` (non-centred) or `"auto"`. The first two leave a user's model as written."""
    sampler: str = "numpyro"
    """One of the samplers in `gpkernels list`."""
    device: str = "cpu"
    """`"cpu"` or `"gpu"`."""
    dtype: str = "float64"
    """`"float64"` or `"float32"`."""
    seed: int = 0
    """The seed of the starting points and the sampler."""
    chains: int = 4
    """The number of chains, at least 2."""
    warmup: int = 1000
    """Warm-up iterations per chain."""
    draws: int = 1000
    """Draws per chain, at least 4."""
    data: File | None = None
    """A data file. It replaces a built-in model's data, or fills a user's model's parameters, as in `load`."""
    args: Mapping[str, Any] = field(default_factory=dict)
    """The model's keyword arguments."""
    report: Sequence[str] = ()
    """The quantities to compute the diagnostics on. Empty selects the model's default."""
    reference: File | None = None
    """The file of the reference posterior to check the fit against. None selects the model's default, if any."""
    target_accept: float | None = None
    """The target acceptance probability of NUTS. None selects the model's default, which is 0.8 for a user's model."""
    max_tree_depth: int = 10
    """The maximum tree depth of NUTS."""
    dense_mass: bool = False
    """Whether NUTS adapts a dense mass matrix instead of a diagonal one."""
    chain_method: str | None = None
    """`"in-turn"` (sequential), `"parallel"` or `"vectorised"`. None selects the fastest for the machine."""
    until_ess: int | None = None
    """Continue sampling, in steps of `draws`, until the fit converges with this ESS or `budget` is exhausted."""
    budget: float = 600.0
    """The time limit for reaching `until_ess`, in seconds."""
    timeout: float = 3600.0
    """Seconds, beyond any budget, after which the fit is stopped with the status `failed`."""

    def __post_init__(self) -> None:
        models.is_builtin(self.model)  # raises for an unknown name
        require_choice("form", self.form, models.FORMS)
        require_choice("sampler", self.sampler, samplers.SAMPLERS)
        require_choice("device", self.device, DEVICES)
        require_choice("dtype", self.dtype, models.DTYPES)
        if self.chain_method is not None:
            require_choice("chain method", self.chain_method, samplers.CHAIN_METHODS)
        for name, (low, high) in _INTEGER_RANGES.items():
            value = getattr(self, name)
            if value is not None and not (hasattr(value, "__index__") and low <= value <= high):
                raise UsageError(f"{name} must be an integer from {low} to {high:,}, got {value!r}")
        if self.chains * self.draws > MAX_DRAWS:
            raise UsageError(f"chains × draws must be <= {MAX_DRAWS:,}, got {self.chains * self.draws:,}")
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise UsageError(f"target_accept must be strictly between 0 and 1, got {self.target_accept}")
        for name in "budget", "timeout":
            if not 0 < getattr(self, name) < math.inf:
                raise UsageError(f"{name} must be a positive number of seconds, got {getattr(self, name)}")
        if self.dense_mass and not samplers.SAMPLERS[self.sampler].is_standard_nuts:
            raise UsageError(f"dense_mass does not apply to {self.sampler}, which adapts its own kind of mass matrix")
        if isinstance(self.report, str):
            raise UsageError(f"report must be a list of names, such as [{self.report!r}], got a string")

    def build_settings(self, chain_method: str, model_target_accept: float) -> samplers.SamplerSettings:
        """Return the settings for the sampler.

        Args:
            chain_method: The method that will run, which may differ from the requested one.
            model_target_accept: The model's default, used if `target_accept` is None.
        """
        return samplers.SamplerSettings(
            seed=self.seed,
            warmup=self.warmup,
            draws=self.draws,
            target_accept=self.target_accept or model_target_accept,
            max_tree_depth=self.max_tree_depth,
            dense_mass=self.dense_mass,
            chain_method=chain_method,
        )

    def describe_unused_options(self, chain_method: str, is_nuts: bool) -> list[str]:
        """Return a note for each option that is set but has no effect.

        They are not errors, because `bench` gives the same options to every sampler and device that it compares.

        Args:
            chain_method: The method that ran.
            is_nuts: Whether the sampler is NUTS.
        """
        notes = [
            f"{name} has no effect on {self.sampler}, which is not NUTS"
            for name in ("target_accept", "max_tree_depth")
            if not is_nuts and getattr(self, name) != getattr(Cell, name)
        ]
        if self.chain_method not in (None, chain_method):
            notes.append(f"chain_method {self.chain_method} is unavailable here, so the chains ran {chain_method}")
        if self.until_ess is None and self.budget != Cell.budget:
            notes.append("budget has no effect without until_ess")
        return notes

    @property
    def model_name(self) -> str:
        """`model` if it is a string, or else the function's qualified name."""
        return self.model if isinstance(self.model, str) else getattr(self.model, "__qualname__", repr(self.model))

    @property
    def form_name(self) -> str:
        """The form as records store it: `"own"` for a user's model as written, and otherwise `form`."""
        return self.form if self.form == "auto" or models.is_builtin(self.model) else "own"

    @property
    def default_reference_path(self) -> Path | None:
        """The default path of the reference posterior, or None unless `model` is a `file.py:function`.

        It is next to the model's file, and keyed by the function, `args` and a hash of the content of `data`.
        """
        if self.data is None or not Path(self.data).is_file():
            return self._build_reference_path(self.data and Path(self.data).name)
        with Path(self.data).open("rb") as file:
            return self._build_reference_path(hashlib.file_digest(file, "sha256").hexdigest()[:16])

    def find_default_reference(self) -> Path | None:
        """Return `default_reference_path` if it exists, or else a version 1 file, keyed by the data's file name."""
        paths = self.default_reference_path, self._build_reference_path(self.data and Path(self.data).name)
        return next((path for path in paths if path and path.exists()), None)

    def _build_reference_path(self, data_key: Any) -> Path | None:
        if not (function := FunctionPath.parse(self.model)):
            return None
        arguments = dict(self.args) | ({"data": data_key} if data_key else {})
        parts = (quote(f"{name}={abbreviate_argument(value)}", safe="=") for name, value in sorted(arguments.items()))
        return function.file.with_name(".".join([function.file.stem, function.name, *parts, "reference.csv"]))
