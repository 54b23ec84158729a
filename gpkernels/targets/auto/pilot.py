"""The pilot: an optimization that fits the surrogate, and finds the location and scale of the hyperparameters."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.optimize

from gpkernels.targets.auto.cost import estimate_step_ratio
from gpkernels.targets.auto.expansion import Expander, Expansion
from gpkernels.targets.auto.graph import Values
from gpkernels.targets.auto.structure import NotWhitened, Structure
from gpkernels.targets.auto.surrogate import Coefficients, Surrogate, Term, Weights

_MIN_MARGINALIZED = 48  # fewer random effects cost less inside the dense block
_MAX_ROUNDS, _MAX_ITERATIONS, _TRUST_RADIUS = 12, 30, 2.0
_ROUND_TOLERANCE = 0.05  # on the gain in log density
_MAX_LOSS = 1.0  # of log density in a round; the surrogate ignores how the curvature changes with θ
_MAX_CONDITIONED_RATIO = 2.5  # of steps; a factorization in each costs more than that
_MAX_MODE_DISTANCE = 2.0  # in posterior standard deviations
_MAX_DEVIATION = 2.0  # of a hyperparameter; beyond it, the curvature at the mode says little about the width
_MAX_ROTATED = 100  # hyperparameters; more are only rescaled
_CHECK_COUNT = 12
_MAX_WEAK_INFORMATION = 2.0  # in total, relative to the prior. The weak weights' condition number is at most 1 + this


class Pilot(NamedTuple):
    """What the pilot found.

    Attributes:
        theta: The hyperparameters at the mode of their marginal density, by Laplace's approximation.
        theta_root: A square root of their covariance, or a vector of their standard deviations.
        covariance: The approximate posterior covariance of the model's own coordinates, the hyperparameters first.
        error: The mean squared difference between the whitened density's gradient and a standard normal's.
    """

    surrogate: Surrogate
    coefficients: list[Coefficients]
    floor: np.ndarray
    theta: np.ndarray
    theta_root: np.ndarray
    covariance: np.ndarray
    error: float


class _Evaluation(NamedTuple):
    log_density: float
    theta_gradient: np.ndarray
    u_gradient: np.ndarray
    weights: Weights


def run_pilot(structure: Structure, theta: np.ndarray, x: np.ndarray) -> Pilot:
    """Fit a surrogate to the log density of `structure`, starting at the hyperparameters `theta` and the weights `x`.

    Raises:
        NotWhitened: The model is too large or already well conditioned, or the optimization fails.
    """
    random = np.random.default_rng(0)
    optimizer = _Optimizer(structure, theta, x, random)
    theta = optimizer.alternate(theta)
    # Short and long length scales often give separate modes, so other starts get a try on the fitted surrogate.
    starts = [theta + sign * random.uniform(0.5, 1.5, theta.shape) for sign in (-1, 1)] if theta.size else []
    for start in starts:
        other = optimizer.maximize(start, 2 * _TRUST_RADIUS)
        if optimizer.evaluate(other).log_density > optimizer.evaluate(theta).log_density + 1:
            optimizer.refit(other)
            theta = optimizer.alternate(other)
    theta_root, sensitivity = optimizer.find_scales(theta)
    if not np.sum((theta_root @ optimizer.evaluate(theta).theta_gradient) ** 2) < _MAX_MODE_DISTANCE**2:
        raise NotWhitened("the pilot optimization did not converge")
    joint_root = np.concatenate([theta_root, sensitivity @ theta_root])
    covariance = joint_root @ joint_root.T
    covariance[theta.size :, theta.size :] += np.linalg.inv(optimizer.expansion.compute_precision())

    errors, information = [], np.zeros(len(x))
    for _ in range(_CHECK_COUNT):
        u = random.normal(size=len(x))
        check = optimizer.evaluate(theta + theta_root @ random.normal(size=theta.size), u)
        errors.append(np.nan_to_num(np.mean((check.u_gradient + u) ** 2), nan=np.inf))
        information = np.fmax(information, check.weights.coupled_precision / check.weights.diagonal_precision)
    # The dense block's mean ignores the weak weights, so theirs must be near zero.
    prior_deviations = optimizer.evaluate(theta).weights.diagonal_precision ** -0.5
    information[np.abs(optimizer.expansion.x) > 3 * prior_deviations] = np.inf
    candidates = optimizer.surrogate.dense[np.argsort(information[optimizer.surrogate.dense])]
    weak = np.sort(candidates[np.cumsum(information[candidates]) < _MAX_WEAK_INFORMATION])
    if theta.size > _MAX_ROTATED:
        theta_root = np.linalg.norm(theta_root, axis=1)
    coefficients, floor, _ = jax.device_get(optimizer.fitted)
    coefficients = [each if np.any(each.slope) else each._replace(slope=None) for each in coefficients]
    error = float(np.median(errors))
    return Pilot(optimizer.surrogate.with_weak(weak), coefficients, floor, theta, theta_root, covariance, error)


class _Optimizer:
    """Maximizes the whitened density at u = 0, which is Laplace's approximation to the marginal density of θ."""

    def __init__(self, structure: Structure, theta: np.ndarray, x: np.ndarray, random: np.random.Generator) -> None:
        self.expander = Expander(structure, random)
        terms = self.expander.classify_terms(theta, x, random)
        self.expansion = self.expander.find_mode(theta, x)
        self.surrogate = _partition_weights(structure, terms, self.expansion)
        if self._is_well_conditioned(theta + random.choice([-0.3, 0.3], theta.shape)):
            raise NotWhitened("its posterior is already well conditioned")
        self._set_expansion(self.expansion)
        differentiate = jax.value_and_grad(self._compute_density, (0, 1), has_aux=True)
        self._run = jax.jit(differentiate, compiler_options=self.expander.compiler_options)

    def evaluate(self, theta: np.ndarray, u: np.ndarray | None = None) -> _Evaluation:
        dtype = self.expander.dtype
        u = np.zeros(len(self.expansion.x)) if u is None else u
        result = self._run(theta.astype(dtype), u.astype(dtype), self.expander.arrays, self.fitted)
        (log_density, weights), (theta_gradient, u_gradient) = jax.device_get(result)
        return _Evaluation(float(log_density), theta_gradient.astype(float), u_gradient, weights)

    def alternate(self, theta: np.ndarray) -> np.ndarray:
        """From `theta`, where the surrogate is fitted, move θ and refit in alternation. Return the last θ."""
        radius = _TRUST_RADIUS
        for _ in range(_MAX_ROUNDS if theta.size else 0):
            previous, log_density = self.expansion, self.evaluate(theta).log_density
            proposal = self.maximize(theta, radius)
            if self.evaluate(proposal).log_density < log_density + _ROUND_TOLERANCE:
                break
            self.refit(proposal)
            distance = np.abs(proposal - theta).max()
            if self.evaluate(proposal).log_density > log_density - _MAX_LOSS:
                theta, radius = proposal, max(_TRUST_RADIUS, 2 * distance)
            else:  # the surrogate does not hold that far
                self._set_expansion(previous)
                radius = distance / 4
        return theta

    def refit(self, theta: np.ndarray) -> None:
        """Fit the surrogate at the weights' mode given `theta`."""
        self._set_expansion(self.expander.find_mode(theta, np.asarray(self.evaluate(theta).weights.x)))

    def maximize(self, start: np.ndarray, radius: float) -> np.ndarray:
        """Return the best θ within `radius` of `start` in each coordinate, for the current surrogate."""
        initial = self.evaluate(start)
        # L-BFGS-B's first step in a box is the gradient itself, so that is scaled to a length of 1 at most.
        unit = max(1.0, float(np.linalg.norm(np.nan_to_num(initial.theta_gradient))))

        def compute_loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient, *_ = self.evaluate(theta)
            if np.isfinite(value) and np.isfinite(gradient).all():
                return (initial.log_density - value) / unit, -gradient / unit
            return 1.0, np.zeros_like(theta)  # worse than the start, so the line search backs off

        bounds = np.column_stack([start - radius, start + radius])
        options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-4 / unit, "gtol": 1e-2 / unit}
        return scipy.optimize.minimize(
            compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x

    def find_scales(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a root of θ's covariance, and the derivative of the weights' mode by θ, by finite differences."""
        step, centre = np.finfo(self.expander.dtype).eps ** 0.3, self.evaluate(theta)
        moved = [self.evaluate(theta + step * direction) for direction in np.eye(theta.size)]
        hessian = np.reshape([each.theta_gradient - centre.theta_gradient for each in moved], theta.shape * 2) / step
        sensitivity = (
            np.reshape([each.weights.x - centre.weights.x for each in moved], (theta.size, len(self.expansion.x))).T
            / step
        )
        values, vectors = np.linalg.eigh(-(hessian + hessian.T) / 2)
        return (vectors * np.maximum(np.abs(values), _MAX_DEVIATION**-2) ** -0.5) @ vectors.T, sensitivity

    def _set_expansion(self, expansion: Expansion) -> None:
        self.expansion, floor = expansion, expansion.compute_floor().astype(self.expander.dtype)
        coefficients = self.expander.fit_coefficients(self.surrogate.terms, expansion)
        self.fitted = jax.device_put((coefficients, floor, expansion.theta.astype(self.expander.dtype)))

    def _is_well_conditioned(self, other_theta: np.ndarray) -> bool:
        """Return whether the data dominate the prior, and leave the weights uncorrelated with each other and with θ.

        Such a model, a regression on independent columns for example, is fitted in less time than the pilot takes.
        """
        precision = self.expansion.compute_precision()
        diagonal = sum(term.precision for term in self.expansion.terms if term.precision.ndim == 1)
        if not np.all(np.diag(precision) > 5 * diagonal):
            return False
        covariance = np.linalg.inv(precision)
        shift = covariance @ self.expander.expand_linearly(other_theta, self.expansion.x).compute_gradient()
        return estimate_step_ratio(covariance + np.outer(shift, shift)) < _MAX_CONDITIONED_RATIO

    def _compute_density(self, theta: Any, u: Any, arrays: Values, fitted: tuple[Any, ...]) -> tuple[Any, Weights]:
        structure = self.surrogate.structure
        shared = structure.evaluate_shared(theta, arrays)
        coefficients, floor, origin = fitted
        weights = self.surrogate.transform(
            shared, [each.extrapolate(theta - origin) for each in coefficients], floor, u
        )
        return structure.evaluate(structure.graph.outputs, shared, weights.x)[0][0] + weights.log_jacobian, weights


def _partition_weights(structure: Structure, terms: list[Term], expansion: Expansion) -> Surrogate:
    """Put the coupled weights in the dense block, except for the largest input whose entries are uncoupled."""
    is_coupled = np.any([term.support & (term.kind != "diagonal") for term in terms], axis=0)
    precision, marginalized = expansion.compute_precision(), np.zeros(0, int)
    ends = np.cumsum([structure.count([each]) for each in structure.weights])
    for indices in np.split(np.arange(ends[-1]), ends[:-1]):
        is_larger = len(indices) >= max(_MIN_MARGINALIZED, len(marginalized)) and is_coupled[indices].all()
        if is_larger and np.count_nonzero(precision[np.ix_(indices, indices)]) == len(indices):
            marginalized = indices
    dense = np.setdiff1d(np.flatnonzero(is_coupled), marginalized)
    return Surrogate(structure, terms, dense, marginalized, np.flatnonzero(~is_coupled))
