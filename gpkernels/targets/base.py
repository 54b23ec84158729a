"""`Target`, the interface between a model and a sampler."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from gpkernels.errors import UsageError, require_choice

STATIC = {"static": True}  # field metadata: the field is part of the pytree's structure, and not a leaf


@dataclasses.dataclass(frozen=True, eq=False)
class Target(abc.ABC):
    """A posterior distribution over unconstrained coordinates, as `gpkernels.load` returns it.

    A target is a pytree whose leaves include its data. It is not an Equinox module, because `jax.jit` would hash the
    module's arrays when given one of its methods.

    Each method computes in the dtype of `centre`. For a float64 target, it raises `UsageError` if `jax_enable_x64` is
    off. A subclass implements `_log_density`, `_quantities` and `_log_joint`.

    Attributes:
        centre: The unconstrained point around which chains start. Every unconstrained point has its structure and
            shapes.
        reported: The names of the quantities that `constrain` returns and the diagnostics cover; all if empty.
        target_accept: The model's default target acceptance probability for NUTS.
        start_radius: The maximum distance of a chain's starting point from `centre` in each coordinate.
        reference: The path of a built-in model's reference posterior, or None.
        setup_seconds: For the automatic form, the time that its analysis and pilot optimization took.
        setup_note: For the automatic form, one line on what it whitened, or on why it left the model as written.
    """

    centre: PyTree[Array]
    _: dataclasses.KW_ONLY
    reported: tuple[str, ...] = dataclasses.field(default=(), metadata=STATIC)
    target_accept: float = dataclasses.field(default=0.8, metadata=STATIC)
    start_radius: float = dataclasses.field(default=2.0, metadata=STATIC)
    reference: Path | None = dataclasses.field(default=None, metadata=STATIC)
    setup_seconds: float | None = dataclasses.field(default=None, metadata=STATIC)
    setup_note: str | None = dataclasses.field(default=None, metadata=STATIC)

    @abc.abstractmethod
    def _log_density(self, u: PyTree[Array]) -> Array:
        """Implement `log_density`."""

    @abc.abstractmethod
    def _quantities(self, u: PyTree[Array]) -> dict[str, Array]:
        """Return every quantity at the unconstrained point `u`, whether reported or not."""

    @abc.abstractmethod
    def _log_joint(self, parameters: Mapping[str, Any]) -> Array:
        """Implement `log_joint`."""

    def init(self, key: Array, radius: float = 2.0) -> PyTree[Array]:
        """Draw a random unconstrained starting point.

        Args:
            key: A JAX random key.
            radius: The maximum distance from `centre` in each coordinate.

        Returns:
            A point with the structure and shapes of `centre`, uniform within `radius` of it in each coordinate.
        """
        with self._use_precision():
            vector, unravel = ravel_pytree(self.centre)
            return unravel(vector + jax.random.uniform(key, vector.shape, vector.dtype, -radius, radius))

    def log_density(self, u: PyTree[Array]) -> Array:
        """Evaluate the unnormalized log posterior density in unconstrained coordinates.

        Args:
            u: An unconstrained point, with the structure and shapes of `centre`.

        Returns:
            A scalar that includes the log Jacobian determinant of the constraining transform.

        Raises:
            UsageError: The model is a JAX log density that does not return a scalar.
        """
        with self._use_precision():
            return self._log_density(u)

    def constrain(self, u: PyTree[Array]) -> dict[str, Array]:
        """Map an unconstrained point to the reported quantities.

        Args:
            u: An unconstrained point, with the structure and shapes of `centre`.

        Returns:
            The value of each quantity in `reported` by name, or of every quantity if `reported` is empty.
        """
        with self._use_precision():
            quantities = self._quantities(u)
        return {name: quantities[name] for name in self.reported or quantities}

    def log_joint(self, parameters: Mapping[str, Any]) -> Array:
        """Evaluate the log prior plus the log likelihood at constrained parameters.

        Args:
            parameters: The value of each latent variable by name, with the shape that it has in the model.

        Returns:
            A scalar that includes all normalizing constants and no Jacobian.

        Raises:
            UsageError: A parameter is unknown, missing or has the wrong shape, or the model is a JAX log density,
                which has no constrained parameters.
        """
        with self._use_precision():
            return self._log_joint(parameters)

    def get_original(self) -> Target:
        """Return the target that the automatic form was made from. Any other target returns itself."""
        return self

    def has_observations(self) -> bool:
        """Check whether the density has a term besides the prior.

        Returns:
            Whether the model has an observed variable or a factor. Always True for a JAX log density.
        """
        return True

    def select_reported(self, names: Sequence[str]) -> Self:
        """Choose the quantities to report.

        Args:
            names: Names of the model's quantities.

        Returns:
            A copy of this target whose `reported` is `names`.

        Raises:
            UsageError: The model has no quantity with one of the names.
        """
        with self._use_precision():
            quantities = jax.eval_shape(lambda u: self._quantities(u), self.centre)
        for name in names:
            require_choice("quantity", name, quantities)
        return dataclasses.replace(self, reported=tuple(names))

    def _use_precision(self) -> AbstractContextManager[Any]:
        """Return a context in which JAX's default float dtype is the dtype of `centre`."""
        is_float64 = jax.tree.leaves(self.centre)[0].dtype == jnp.float64
        if is_float64 and not jax.config.read("jax_enable_x64"):
            raise UsageError(
                'a float64 target requires jax_enable_x64=True, got False: enable it, or load with dtype="float32"'
            )
        return jax.enable_x64(is_float64)


def name_leaves(tree: PyTree[Array]) -> list[tuple[str, Array]]:
    """Return each leaf of `tree` with its keys joined by dots. An array at the root is named "x"."""
    leaves = jax.tree.leaves_with_path(tree)
    return [(jax.tree_util.keystr(path, simple=True, separator=".") or "x", leaf) for path, leaf in leaves]


def require_parameters(parameters: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise a UsageError unless `parameters` has exactly the names in `shapes`, each with its shape."""
    for name in parameters:
        require_choice("parameter", name, shapes)
    for name, shape in shapes.items():
        if name not in parameters:
            raise UsageError(f"parameter {name!r} is missing")
        if jnp.shape(parameters[name]) != shape:
            raise UsageError(f"parameter {name!r} must have shape {shape}, got {jnp.shape(parameters[name])}")
