"""The ArviZ groups of a saved fit: the prior, predictive, likelihood and data groups, where the model defines them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import arviz_base
import jax
import numpy as np
from numpyro.distributions import Unit
from numpyro.infer import Predictive

from gpkernels.commands.fit.replay import MAX_VALUE_COUNT, Arrays, choose_draw_step, thin_draws
from gpkernels.commands.fit.replay.numpyro_replay import NumPyroReplay, ResampleObserved, trace_sites
from gpkernels.measure.cell import Cell
from gpkernels.targets.density_target import DensityTarget
from gpkernels.targets.numpyro_target import NumPyroTarget

PRIOR_DRAWS = 500


@dataclass
class Groups:
    """The arguments of `storage.build_tree`, and `notes` that explain on the page why a group is absent."""

    arrays: dict[str, Arrays]
    """Keyed by ArviZ group name. Draws have the shape (chain, draw, ...)."""
    dims: dict[Any, Any] = field(default_factory=dict)
    coords: dict[Any, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    draw_steps: dict[str, int] = field(default_factory=dict)

    def thin_posterior(self, observed: Arrays) -> Arrays:
        """Return the posterior draws for the groups that have a value per entry of `observed`, and note the step."""
        posterior = self.arrays["posterior"]
        step = choose_draw_step(posterior, _count_values(observed))
        if step > 1:
            self.draw_steps = dict.fromkeys(["posterior_predictive", "log_likelihood"], step)
            self.notes.append(
                f"The posterior predictive and the log likelihood use one draw in {step:,}, "
                f"to stay within {MAX_VALUE_COUNT:,} values each."
            )
        return thin_draws(posterior, step)


def build_groups(cell: Cell, target: Any, posterior: Arrays) -> Groups:
    """Return `posterior` with every other group that `target` defines, sampled with the seed of `cell`."""
    if isinstance(target, DensityTarget):
        note = "A bare log density has no separate observations, so there is no prior, predictive or log likelihood."
        return Groups({"posterior": posterior}, notes=[note])
    if isinstance(target, NumPyroTarget):
        return _build_numpyro_groups(target, posterior, cell.seed)
    return _build_pymc_groups(target, posterior, cell.seed)


def build_data_groups(target: Any, posterior: Arrays) -> Groups:
    """Return `posterior` and the observed data of `target`, with the model's dimensions and labels."""
    if isinstance(target, DensityTarget):
        return Groups({"posterior": posterior})
    if isinstance(target, NumPyroTarget):
        sites = trace_sites(target.plain or target)
        observed = {
            name: np.asarray(site["value"])
            for name, site in sites.items()
            if site["type"] == "sample" and site["is_observed"] and not isinstance(site["fn"], Unit)
        }
        dims = {name: dims for name, site in sites.items() if (dims := _get_plate_dimensions(name, site))}
        return Groups({"posterior": posterior, "observed_data": observed}, dims)
    from gpkernels.commands.fit.replay.pymc_replay import PyMCReplay
    from gpkernels.targets.pymc_target import convert_tuple_labels

    convert_tuple_labels(model := target.model)
    dims = {name: list(dims) for name, dims in model.named_vars_to_dims.items() if None not in dims}
    coords = {name: list(values) for name, values in model.coords.items() if values is not None}
    return Groups({"posterior": posterior, "observed_data": PyMCReplay(model).observed}, dims, coords)


def sample_prior(target: NumPyroTarget, names: Sequence[str], seed: int, draw_count: int = PRIOR_DRAWS) -> Arrays:
    """Return prior draws of the sites `names`, of shape (1, `draw_count`, ...).

    They come from the plain form, because ancestral sampling of a whitened form does not give the prior.
    """
    plain = target.plain or target
    predictive = Predictive(ResampleObserved(plain.model), num_samples=draw_count, return_sites=list(names))
    return {name: np.asarray(values)[None] for name, values in predictive(jax.random.key(seed), *plain.data).items()}


def _count_values(observed: Arrays) -> int:
    return sum(values.size for values in observed.values())


def _count_prior_draws(observed: Arrays) -> int:
    return int(np.clip(MAX_VALUE_COUNT // max(_count_values(observed), 1), 1, PRIOR_DRAWS))


def _explain_log_likelihood(term: str, observed: Arrays) -> str:
    """Return the note on the log likelihood of a model that has a `term`, "factor" or "potential"."""
    if observed:
        return f"The log likelihood covers the observed variables, and no {term}."
    return f"There is no log likelihood, because no variable is observed, and a {term} may be part of the prior."


def _build_numpyro_groups(target: NumPyroTarget, posterior: Arrays, seed: int) -> Groups:
    plain = target.plain or target
    sites, groups = trace_sites(plain), build_data_groups(target, posterior)
    observed = groups.arrays["observed_data"]
    if any(site["type"] == "sample" and isinstance(site["fn"], Unit) for site in sites.values()):
        groups.notes.append("The model has a factor, which prior draws would ignore, so there are none.")
        groups.notes.append(_explain_log_likelihood("factor", observed))
    else:
        try:
            names = [name for name in sites if name in posterior or name in observed]
            draws = sample_prior(plain, names, seed, _count_prior_draws(observed))
            groups.arrays["prior_predictive"] = {name: draws.pop(name) for name in observed}
            groups.arrays["prior"] = draws
        except NotImplementedError:
            groups.notes.append("One of the model's distributions cannot be sampled, so there are no prior draws.")
    if not observed:
        return groups
    replay = NumPyroReplay(plain if plain.centre.keys() <= posterior.keys() else target)
    draws = groups.thin_posterior(observed)
    groups.arrays["log_likelihood"] = replay.evaluate(draws, ["log_likelihood"])["log_likelihood"]
    try:
        groups.arrays["posterior_predictive"] = replay.evaluate(draws, ["sample"], seed=seed + 1)["sample"]
    except NotImplementedError:
        groups.notes.append("The likelihood cannot be sampled, so there are no posterior predictive draws.")
    return groups


def _get_plate_dimensions(name: str, site: Mapping[str, Any]) -> list[str]:
    """Return a dimension name for each axis of `site`, or an empty list if it is in no plate."""
    if site["type"] != "sample" or not site["cond_indep_stack"]:
        return []
    shape = np.shape(site["value"])
    batch_ndim = len(shape) - len(site["fn"].event_shape)
    plates = {batch_ndim + frame.dim: frame.name for frame in site["cond_indep_stack"] if -frame.dim <= batch_ndim}
    return [plates.get(axis, f"{name}_dim_{axis}") for axis in range(len(shape))]


def _build_pymc_groups(target: Any, posterior: Arrays, seed: int) -> Groups:
    import pymc as pm

    model, groups = target.model, build_data_groups(target, posterior)
    observed = groups.arrays["observed_data"]

    def add_groups(tree: Any) -> None:
        for name, group in tree.children.items():
            groups.arrays[name] = {str(key): variable.to_numpy() for key, variable in group.data_vars.items()}

    try:
        if model.potentials:
            groups.notes.append("The model has a potential, which prior draws would ignore, so there are none.")
            groups.notes.append(_explain_log_likelihood("potential", observed))
        else:
            add_groups(pm.sample_prior_predictive(_count_prior_draws(observed), model=model, random_seed=seed))
    except NotImplementedError:
        groups.notes.append("One of the model's distributions cannot be sampled, so there are no prior draws.")
    if model.observed_RVs:
        trace = arviz_base.from_dict(
            {"posterior": groups.thin_posterior(observed)}, coords=groups.coords, dims=groups.dims
        )
        pointwise: Any = pm.compute_log_likelihood(trace, extend_inferencedata=False, model=model, progressbar=False)
        groups.arrays["log_likelihood"] = {str(name): values.to_numpy() for name, values in pointwise.items()}
        groups.arrays["observed_data"] = observed
        try:
            add_groups(pm.sample_posterior_predictive(trace, model, random_seed=seed + 1, progressbar=False))
        except NotImplementedError:
            groups.notes.append("The likelihood cannot be sampled, so there are no posterior predictive draws.")
    return groups
