"""PyMC, sampling with NumPyro's NUTS."""

import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import jax
import numpy as np
import pymc as pm
from pytensor.link.jax.ops import wrap_jax

from gpkernels.samplers import SamplerOutput, SamplerSettings
from gpkernels.samplers.chains import compute_ranges, map_over_chains
from gpkernels.samplers.compiles import watch_compiles
from gpkernels.targets.base import Target
from gpkernels.targets.flat import FlatTarget
from gpkernels.targets.pymc_target import PyMCTarget, convert_tuple_labels

# PyMC has no sequential chain method, but it forwards a callable to NumPyro, which accepts one.
_CHAIN_METHODS = {
    "parallel": "parallel",
    "vectorised": "vectorized",
    "in-turn": partial(map_over_chains, chain_method="in-turn"),
}
# JAX's names for the program that contains NumPyro's sampling loop, with vectorised, parallel and sequential chains.
_LOOP_PROGRAMS = "jit(_fori_collect_loop)", "jit(_fun)", "jit(map_sequentially)"


class PyMCNumPyro:
    """A `Sampler` that makes one call of `pm.sample`, so it can neither time warm-up separately nor resume chains."""

    prefers_native_pymc = True
    is_nuts = True

    def __init__(self, target: Target, starting_points: np.ndarray, settings: SamplerSettings) -> None:
        self.flat_target, self.settings = FlatTarget(target), settings
        self.wrapped = not isinstance(target, PyMCTarget)
        if isinstance(target, PyMCTarget):
            convert_tuple_labels(target.model)
            # The free variables are kept too, because the status checks that none of them is constant.
            self.model, self.reported = target.model, target.reported
            free_names = [variable.name for variable in self.model.free_RVs]
            self.variable_names = list(dict.fromkeys([*target.reported, *free_names])) if target.reported else None
            self.initvals = [target.compute_initvals(self.flat_target.unravel(point)) for point in starting_points]
        else:
            wrap: Any = wrap_jax
            with pm.Model() as self.model:
                pm.Potential(
                    "log_density", wrap(self.flat_target.log_density)(pm.Flat("x", shape=starting_points.shape[1]))
                )
            self.variable_names, self.initvals = ["x"], [{"x": point} for point in starting_points]

    def draw_samples(self, draw_count: int) -> SamplerOutput:
        """Compile, warm up and take `draw_count` draws per chain, reusing nothing from a previous call."""
        jax.clear_caches()
        start = time.time()  # JAX's compile events use this clock
        wait_seconds: list[float] = []

        def enter_execution_context(program_name: str) -> None:
            if program_name in _LOOP_PROGRAMS and not wait_seconds:
                wait_start = time.time()
                stack.enter_context(self.settings.execution_context())
                wait_seconds.append(time.time() - wait_start)

        with ExitStack() as stack, watch_compiles(enter_execution_context) as compile_events:
            trace = self._run_pymc(draw_count)
            draws = raw_draws = {str(name): variable.to_numpy() for name, variable in trace.posterior.items()}
            if self.wrapped:
                draws = jax.device_get(
                    map_over_chains(self.flat_target.constrain_chain, self.settings.chain_method)(draws["x"])
                )
            wall_seconds = time.time() - start - sum(wait_seconds)
        return SamplerOutput(
            draws=draws if self.wrapped else {name: draws[name] for name in self.reported or draws},
            coordinate_ranges=compute_ranges(raw_draws["x"])
            if self.wrapped
            else self._compute_native_ranges(raw_draws),
            steps=trace.sample_stats["n_steps"].to_numpy(),
            diverging=trace.sample_stats["diverging"].to_numpy(),
            wall_seconds=wall_seconds,
            # Until JAX's first event, PyTensor is building and rewriting its graph.
            compile_seconds=compile_events.first_start_time - start + compile_events.seconds,
            warmup_seconds=None,
            sampling_seconds=None,
            wrapped=self.wrapped,
        )

    def _compute_native_ranges(self, draws: dict[str, np.ndarray]) -> np.ndarray:
        """Approximate `SamplerOutput.coordinate_ranges` from the constrained `draws`, which are all that PyMC returns.

        A variable's entries with the widest ranges substitute for its unconstrained coordinates.
        """
        blocks, value_variables = [], {variable.name: variable for variable in self.model.value_vars}
        for name, leaf in sorted(
            self.flat_target.unravel(self.flat_target.centre).items()
        ):  # the order of the flat vector
            values = draws[self.model.values_to_rvs[value_variables[name]].name]
            ranges = compute_ranges(values.reshape(*values.shape[:2], -1))
            widest = np.argsort(np.ptp(ranges, axis=0).min(0), kind="stable")[::-1]
            blocks.append(ranges[..., np.resize(np.sort(widest[: leaf.size]), leaf.size)])
        return np.concatenate(blocks, axis=-1)

    def _run_pymc(self, draw_count: int) -> Any:
        settings, initvals = self.settings, self.initvals
        return pm.sample(
            draw_count,
            tune=settings.warmup,
            chains=len(initvals),
            model=self.model,
            var_names=self.variable_names,
            initvals=initvals,  # pyright: ignore[reportArgumentType]
            random_seed=settings.seed,
            nuts_sampler="numpyro",
            nuts={
                "target_accept": settings.target_accept,
                "max_tree_depth": settings.max_tree_depth,
                "dense_mass": settings.dense_mass,
                "chain_method": _CHAIN_METHODS[settings.chain_method],
                "jitter": False,
            },
            blas_cores=None,  # otherwise PyMC overrides the BLAS thread count
            quiet=True,
            compute_convergence_checks=False,
        )
