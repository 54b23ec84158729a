"""A NumPyro model as a target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.util import constrain_fn, log_density, potential_energy
from numpyro.primitives import Messenger

from gpkernels.errors import UsageError
from gpkernels.targets.base import STATIC, Target, require_parameters


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NumPyroTarget(Target):
    """A NumPyro model and its data.

    Attributes:
        model: The model function.
        data: The positional arguments of `model`.
        plain: For a reparameterized model, the plain form, whose parameters `log_joint` takes.
        parameter_scales: By site name, the factor that converts the sampler's coordinate to NumPyro's unconstrained
            coordinate. Other sites have a factor of 1.
    """

    model: Callable[..., Any] = field(metadata=STATIC)
    data: tuple[PyTree, ...]
    plain: NumPyroTarget | None = None
    parameter_scales: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_model(
        cls, model: Callable[..., Any], *data: PyTree, parameter_scales: Mapping[str, float] = {}, **fields: Any
    ) -> NumPyroTarget:
        """Return the target of `model(*data)` with a `centre` of zero. `fields` sets the other attributes.

        Raises:
            UsageError: The model has no latent variable, or has a discrete one.
        """
        latent_shapes = _trace_latent_shapes(model, data)
        if not latent_shapes:
            raise UsageError("the model has no latent variable to sample")
        centre = {name: np.zeros(shapes.unconstrained) for name, shapes in latent_shapes.items()}
        scales = {name: jnp.array(scale, float) for name, scale in parameter_scales.items()}
        # NumPyro treats host arrays as constants, as it does a user's data, so validating them has no run-time cost.
        data, scales = jax.device_get((data, scales))
        return cls(jax.device_put(centre), model, data, parameter_scales=scales, **fields)

    @classmethod
    def from_user_model(cls, model: Callable[[], Any]) -> NumPyroTarget:
        """Return the target of `model`. As in NumPyro's MCMC, each `numpyro.param` keeps its initial value.

        Raises:
            UsageError: As for `from_model`, or an observed column of shape (n, 1) is broadcast to (n, n).
        """
        site_types = set()

        def check_sites() -> None:
            for site in _trace_sites(model, ()).values():
                site_types.add(site["type"])
                if site["type"] == "sample" and site["is_observed"]:
                    _check_observed_shape(site)

        jax.eval_shape(check_sites)
        if "param" in site_types:
            sites = _trace_sites(model, ())
            values = {name: site["value"] for name, site in sites.items() if site["type"] in ("param", "mutable")}
            model = handlers.substitute(model, values)
        return cls.from_model(_DefaultKey(model))

    def has_observations(self) -> bool:
        return any(shapes is None for shapes in _trace_site_shapes(self.model, self.data).values())

    def _log_density(self, u: PyTree[Array]) -> Array:
        log_jacobian = sum(jnp.size(u[name]) * jnp.log(scale) for name, scale in self.parameter_scales.items())
        return log_jacobian - jnp.asarray(potential_energy(self.model, self.data, {}, self._apply_scales(u)))

    def _quantities(self, u: PyTree[Array]) -> dict[str, Array]:
        return constrain_fn(self.model, self.data, {}, self._apply_scales(u), return_deterministic=True)

    def _apply_scales(self, u: PyTree[Array]) -> PyTree[Array]:
        return u | {name: u[name] * scale for name, scale in self.parameter_scales.items()}

    def _log_joint(self, parameters: Mapping[str, Any]) -> Array:
        if self.plain is not None:
            return self.plain.log_joint(parameters)
        sites = {}
        for name, value in parameters.items():
            # A list of arrays, whose shapes may differ, gives the values of the sites name_0, name_1, ...
            is_list = name not in self.centre and f"{name}_0" in self.centre
            sites |= {f"{name}_{index}": item for index, item in enumerate(value)} if is_list else {name: value}
        sites = {name: jnp.asarray(value, float) for name, value in sites.items()}
        latent_shapes = _trace_latent_shapes(self.model, self.data)
        require_parameters(sites, {name: shapes.constrained for name, shapes in latent_shapes.items()})
        return jnp.asarray(log_density(self.model, self.data, {}, sites)[0])


class _DefaultKey(Messenger):
    """A handler that makes `numpyro.prng_key` return a fixed key, as NumPyro's MCMC does, unless it is seeded."""

    def postprocess_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "prng_key" and msg["value"] is None:
            msg["value"] = jax.random.key(0)


class _SiteShapes(NamedTuple):
    constrained: tuple[int, ...]
    unconstrained: tuple[int, ...]


def _trace_latent_shapes(model: Callable[..., Any], data: tuple[PyTree, ...]) -> dict[str, _SiteShapes]:
    return {name: shapes for name, shapes in _trace_site_shapes(model, data).items() if shapes is not None}


def _check_observed_shape(site: dict[str, Any]) -> None:
    observed, expected = jnp.shape(site["value"]), tuple(site["fn"].shape())
    vector, column = sorted([observed, expected], key=len)
    if len(vector) == 1 and vector[0] > 1 and column == (*vector, 1):
        raise UsageError(
            f"site {site['name']!r} observes shape {observed} with a distribution of shape {expected}, "
            "which pairs every row with every other: remove the axis of length 1"
        )


def _trace_sites(model: Callable[..., Any], data: tuple[PyTree, ...]) -> dict[str, Any]:
    """Return the trace of `model(*data)`, with a feasible value at each latent site."""

    def make_placeholder(site: dict[str, Any]) -> Any:
        if site["type"] != "sample" or site["is_observed"]:
            return None
        if site["fn"].support.is_discrete:
            raise UsageError(f"latent variable {site['name']!r} is discrete, but NUTS needs gradients: marginalize it")
        return init_to_feasible(site)

    return handlers.trace(handlers.substitute(handlers.seed(model, 0), substitute_fn=make_placeholder)).get_trace(*data)


def _trace_site_shapes(model: Callable[..., Any], data: tuple[PyTree, ...]) -> dict[str, _SiteShapes | None]:
    """Return the shapes of each latent site of `model(*data)`, and None for each observed site or factor."""
    shapes = {}

    def record_shapes(*data: PyTree) -> None:
        for name, site in _trace_sites(model, data).items():
            if site["type"] == "sample" and not site["is_observed"]:
                shape = jnp.shape(site["value"])
                shapes[name] = _SiteShapes(shape, tuple(biject_to(site["fn"].support).inverse_shape(shape)))
            elif site["type"] == "sample":
                shapes[name] = None

    jax.eval_shape(record_shapes, *data)
    return shapes
