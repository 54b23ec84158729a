"""Deriving a fit's status, reason and advice from its diagnostics."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpkernels.measure.fit.diagnostics import MIN_DRAWS, Diagnostics, format_labels
from gpkernels.measure.fit.reference import Reference
from gpkernels.measure.record import Status
from gpkernels.samplers import SamplerOutput, SamplerSettings

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_DIVERGENT_FRACTION = 0.01
_MAX_SATURATED_FRACTION = 0.1  # if more draws than this reach the maximum tree depth, the advice is to increase it


class FitAssessment(NamedTuple):
    """A fit's status and, unless it is "ok", the reason for it. An "unconverged" fit also has advice."""

    status: Status
    reason: str | None = None
    advice: str | None = None


def assess_fit(
    output: SamplerOutput,
    diagnostics: Diagnostics,
    settings: SamplerSettings,
    reference: Reference | None,
    *,
    required_ess: int = MIN_ESS,
    is_nuts: bool = True,
    immobile_coordinates: Sequence[str] = (),
) -> FitAssessment:
    """Classify a fit as "ok", "unconverged" or "wrong".

    Args:
        output: The draws of the reported quantities, and the sampler's statistics.
        diagnostics: The diagnostics of those draws.
        settings: The sampler's settings, which the advice refers to.
        reference: The posterior that a converged fit must agree with, or None.
        required_ess: The minimum bulk ESS. A value below `MIN_ESS` has no effect.
        is_nuts: Whether the advice may suggest options of NUTS.
        immobile_coordinates: The labels of the unconstrained coordinates that are constant.
    """
    if diagnostics.nonfinite_scalar:
        return FitAssessment("wrong", f"{diagnostics.nonfinite_scalar} has a draw that is not finite")
    required_ess = max(required_ess, MIN_ESS)
    if (draw_count := output.steps.shape[1]) < MIN_DRAWS:
        reason = f"ESS cannot be estimated from {draw_count} draws per chain"
        return FitAssessment("unconverged", reason, f"use --draws {MIN_DRAWS} or more")
    if immobile_coordinates and not diagnostics.stuck_chains:
        advice = "its dtype may have too little precision for its magnitude: subtract an offset, or use float64"
        return FitAssessment("unconverged", f"{format_labels(immobile_coordinates)} cannot move", advice)
    if failed_checks := _list_failed_checks(output, diagnostics, required_ess):
        advice = _choose_advice(output, diagnostics, settings, required_ess, is_nuts)
        return FitAssessment("unconverged", "; ".join(failed_checks), advice)
    if reference is not None and (mismatch := reference.find_mismatch(output.draws)):
        return FitAssessment("wrong", mismatch)
    return FitAssessment("ok")


def _list_failed_checks(output: SamplerOutput, diagnostics: Diagnostics, required_ess: int) -> list[str]:
    """Return a description of each convergence check that the fit fails."""
    ess, rhat = diagnostics.ess_bulk, diagnostics.rhat
    failed_checks = []
    if diagnostics.stuck_chains:
        failed_checks.append(f"chain {diagnostics.stuck_chains[0]} never moves")
    elif not rhat.quantity and math.isnan(rhat.value):
        failed_checks.append("no reported quantity varies")
    else:
        for name, estimate in ("ESS", ess), ("R-hat", rhat):
            if math.isnan(estimate.value):
                failed_checks.append(f"{name} of {estimate.quantity} cannot be estimated")
    if (divergent_fraction := output.diverging.mean()) > MAX_DIVERGENT_FRACTION:
        failed_checks.append(f"{divergent_fraction:.1%} of draws diverge")
    if rhat.value > MAX_RHAT:
        failed_checks.append(f"R-hat of {rhat.quantity} is {rhat.value:.3f}")
    if ess.value < required_ess:
        failed_checks.append(f"ESS of {ess.quantity} is {int(ess.value):,}, under {required_ess:,}")
    return failed_checks


def _choose_advice(
    output: SamplerOutput, diagnostics: Diagnostics, settings: SamplerSettings, required_ess: int, is_nuts: bool
) -> str:
    """Return what to try for an unconverged fit: a reparameterization, deeper trees, or more draws."""
    divergence_advice = "rewrite funnel-shaped parts in non-centred or whitened form"
    if is_nuts and settings.target_accept < 0.99:
        divergence_advice += f", or try --target-accept {0.95 if settings.target_accept < 0.95 else 0.99}"
    if diagnostics.stuck_chains or output.diverging.mean() > MAX_DIVERGENT_FRACTION:
        return divergence_advice

    saturated_fraction = (output.steps >= 2**settings.max_tree_depth - 1).mean()
    if is_nuts and saturated_fraction > _MAX_SATURATED_FRACTION:
        options = f"--max-tree-depth {settings.max_tree_depth + 2}"
        if not settings.dense_mass:
            options += " or --dense-mass"
        return f"{saturated_fraction:.0%} of draws reach the maximum tree depth: try {options}"

    draw_count_advice = f"too few draws: try --until-ess {required_ess} with enough --budget"
    if divergence_count := int(output.diverging.sum()):
        return f"{divergence_count} draws diverge: {divergence_advice}; else {draw_count_advice}"
    return draw_count_advice
