"""Second-order expansions of a log density in its weights, from which a surrogate gets its terms and coefficients."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from gpkernels.targets.auto.graph import Values
from gpkernels.targets.auto.simplify import get_arrays
from gpkernels.targets.auto.structure import NotWhitened, Structure
from gpkernels.targets.auto.surrogate import Coefficients, Term, build_pullback
from gpkernels.targets.flat import SKIP_OPTIMIZATION

MAX_GENERAL_ROWS, MAX_GENERAL_WEIGHTS = 2000, 500  # of a Jacobian that is formed in every gradient
_MAX_BATCH_ENTRIES = 2**20  # of the Hessian-vector products that are computed at once
_MAX_NEWTON_STEPS, _MAX_BACKTRACKS = 25, 12
_MIN_SHIFT = 1.0  # a smaller slope is dropped, since it would add a product to every gradient for no gain
_NEWTON_TOLERANCE = 1e-2  # on the squared length of a step, in posterior standard deviations


class TermExpansion(NamedTuple):
    """One predictor's part of an expansion, with W the negative Hessian by the predictor and J its Jacobian.

    Attributes:
        value, offset, gradient, curvature: The predictor, its offset, the density's gradient by it, and W's row sums.
        pulled: Jᵀ times the gradient, times W · offset, and times each of two probes, of shape (4, m).
        precision: Jᵀ W J, or its diagonal if that is all of it.
    """

    value: np.ndarray
    offset: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    pulled: np.ndarray
    precision: np.ndarray


class Expansion(NamedTuple):
    """The log density around the weights `x`, given `theta`. It is not exact if a curvature was made absolute."""

    theta: np.ndarray
    x: np.ndarray
    log_density: float
    terms: list[TermExpansion]
    is_exact: bool = True

    def compute_gradient(self) -> np.ndarray:
        """Return the gradient of the log density by the weights."""
        return np.sum([term.pulled[0] for term in self.terms], axis=0, dtype=float)

    def compute_precision(self) -> np.ndarray:
        """Return the sum of the terms' precisions, with `compute_floor` on its diagonal."""
        total = np.diag(self.compute_floor() + sum(term.precision for term in self.terms if term.precision.ndim == 1))
        return total + sum(term.precision for term in self.terms if term.precision.ndim == 2)

    def compute_floor(self) -> np.ndarray:
        """Return a precision for each weight that is negligible, but above the rounding error of the others."""
        diagonal: Any = sum(
            np.diag(term.precision) if term.precision.ndim == 2 else term.precision for term in self.terms
        )
        return np.where(diagonal > 0, diagonal * np.finfo(self.x.dtype).eps ** 0.75, 1)


class Expander:
    """Expands the log density of `structure`. No Jacobian is stored, so memory grows linearly with the rows."""

    def __init__(self, structure: Structure, random: np.random.Generator) -> None:
        self.structure, self.arrays = structure, jax.device_put(get_arrays(structure.graph))
        self.dtype = structure.graph.types[structure.weights[0]].dtype
        sizes = [structure.count([each]) for each in structure.predictors]
        self.probes = [random.normal(size=(2, size)).astype(self.dtype) for size in sizes]
        self.supports = [structure.select(structure.weights, each) for each in structure.predictors.values()]
        self._batch_size = min(structure.count(structure.weights), max(8, _MAX_BATCH_ENTRIES // sum(sizes)))
        # Optimizing the pilot's programs repays its time only where one batch does not hold the Hessian.
        self.compiler_options = SKIP_OPTIMIZATION if self._batch_size == len(self.supports[0]) else {}
        self._run = jax.jit(self._expand_batch, compiler_options=self.compiler_options)

    def expand_linearly(self, theta: np.ndarray, x: np.ndarray, curvatures: Any = None) -> Expansion:
        """Return `expand`'s result without valid precisions, at the cost of one batch.

        `curvatures`, if given, replace those of the terms.
        """
        is_replaced = np.full(len(self.supports), curvatures is not None)
        log_density, terms = jax.device_get(self._run_batch(theta, x, 0, is_replaced, curvatures))
        return Expansion(theta, x, float(log_density), terms)

    def expand(self, theta: np.ndarray, x: np.ndarray) -> Expansion:
        """Return the expansion at the hyperparameters `theta` and the weights `x`.

        A term that is not concave there, such as a Student-t far from its data, gets its absolute curvature.
        """
        is_replaced, curvatures = np.zeros(len(self.supports), bool), None
        for _ in range(2):
            run = partial(self._run_batch, theta, x, is_replaced=is_replaced, curvatures=curvatures)
            log_density, terms = jax.device_get(run(0))
            batches = [[term.precision for term in terms]]
            for start in range(self._batch_size, len(x), self._batch_size):
                batches.append(jax.device_get([term.precision for term in run(start)[1]]))
            precisions = [
                _check_semidefinite(np.concatenate(rows)[: len(x)] * support[:, None])
                for support, rows in zip(self.supports, zip(*batches, strict=True), strict=True)
            ]
            if not (is_replaced := np.array([each is None for each in precisions])).any():
                terms = [term._replace(precision=each) for term, each in zip(terms, precisions, strict=True)]
                return Expansion(theta, x.astype(self.dtype), float(log_density), terms, is_exact=curvatures is None)
            curvatures = [np.abs(term.curvature) for term in terms]
        raise NotWhitened("the log density has no finite second derivative by its weights")

    def find_mode(self, theta: np.ndarray, x: np.ndarray) -> Expansion:
        """Return the expansion at the weights' mode given `theta`, by damped Newton steps from `x`."""
        expansion = self.expand(theta, x)
        for _ in range(_MAX_NEWTON_STEPS):
            gradient = expansion.compute_gradient()
            step = scipy.linalg.cho_solve(scipy.linalg.cho_factor(expansion.compute_precision()), gradient)
            if step @ gradient < _NEWTON_TOLERANCE:
                break
            for length in 0.25 ** np.arange(_MAX_BACKTRACKS):
                x = expansion.x + length * step
                if self.expand_linearly(theta, x).log_density > expansion.log_density:
                    expansion = self.expand(theta, x)
                    break
            else:
                break
        return expansion

    def classify_terms(self, theta: np.ndarray, x: np.ndarray, random: np.random.Generator) -> list[Term]:
        """Return the terms, from expansions near `theta` and `x`.

        Raises:
            NotWhitened: A general term is too large to form in every gradient.
        """
        structure, limits = self.structure, np.finfo(self.dtype)
        # Generic points, since at zero a derivative can vanish by symmetry.
        thetas, x = theta + random.uniform(-0.3, 0.3, (2, theta.size)), x + random.uniform(-0.1, 0.1, x.shape)
        first, second = (self.expand_linearly(each, x).terms for each in thetas)
        varying, terms = structure.graph.find_dependents(structure.hyperparameters), []
        for predictor, support, one, other in zip(structure.predictors, self.supports, first, second, strict=True):
            # Where θ only scales a column, the ratio of its products with the two probes does not depend on θ.
            left, right = one.pulled[2].astype(float) * other.pulled[3], one.pulled[3].astype(float) * other.pulled[2]
            kind = "scaled" if np.allclose(left, right, rtol=limits.eps**0.4, atol=limits.tiny**0.5) else "general"
            if kind == "general" and (support.sum() > MAX_GENERAL_WEIGHTS or one.value.size > MAX_GENERAL_ROWS):
                raise NotWhitened(
                    f"the hyperparameters do more than scale the columns of a {one.value.size:,} × {support.sum():,} "
                    f"design, and the limit for that is {MAX_GENERAL_ROWS:,} × {MAX_GENERAL_WEIGHTS}"
                )
            has_offset = not np.array_equal(one.offset, other.offset)
            terms.append(Term(predictor, kind, predictor not in varying, has_offset, support))
        return [
            term._replace(kind="diagonal") if term.kind == "scaled" and each.precision.ndim == 1 else term
            for term, each in zip(terms, self.expand(thetas[0], x).terms, strict=True)
        ]

    def fit_coefficients(self, terms: Sequence[Term], expansion: Expansion) -> list[Coefficients]:
        """Return the coefficients with which `terms` match `expansion`. Each coupled term has a slope."""
        theta, x, step = expansion.theta, expansion.x, np.finfo(self.dtype).eps ** 0.4
        curvatures = [
            np.maximum(each.curvature, 0) if term.kind == "general" else each.curvature
            for term, each in zip(terms, expansion.terms, strict=True)
        ]
        directions = np.eye(theta.size) if expansion.is_exact else []
        neighbors = [self.expand_linearly(theta + step * direction, x, curvatures) for direction in directions]
        fitted = []
        for index, (term, each) in enumerate(zip(terms, expansion.terms, strict=True)):
            each, gram, slope = each._replace(curvature=curvatures[index]), _fit_gram(term, each), None
            projection = _fit_projection(term, each, gram, x)
            if term.kind != "diagonal":
                slope = np.zeros((len(projection), theta.size))
                for column, neighbor in enumerate(neighbors):
                    slope[:, column] = (_fit_projection(term, neighbor.terms[index], gram, x) - projection) / step
                # A unit step in θ shifts each weight by slope / √information standard deviations.
                information = each.curvature if gram is None else np.diag(gram)
                slope *= np.sum(
                    slope**2 / np.where(information > 0, information, np.inf)[:, None], axis=0
                ) > _MIN_SHIFT * len(slope)
            coefficients = Coefficients(self.probes[index][0], each.curvature, gram, projection, slope)
            fitted.append(jax.tree.map(lambda leaf: leaf.astype(self.dtype), coefficients))
        return fitted

    def _run_batch(self, theta: np.ndarray, x: np.ndarray, start: int, is_replaced: np.ndarray, curvatures: Any) -> Any:
        theta, x, directions = (
            theta.astype(self.dtype),
            x.astype(self.dtype),
            np.eye(self._batch_size, len(x), start, self.dtype),
        )
        curvatures = curvatures or [probes[0] for probes in self.probes]  # where none is used, any of the right shape
        return self._run(self.arrays, self.probes, theta, x, directions, is_replaced, curvatures)

    def _expand_batch(
        self, arrays: Values, probes: Any, theta: Any, x: Any, directions: Any, is_replaced: Any, curvatures: Any
    ) -> Any:
        structure = self.structure
        shared, predictors = structure.evaluate_shared(theta, arrays), list(structure.predictors)
        values, push = jax.linearize(lambda x: structure.evaluate(predictors, shared, x), x)
        # The first tangent is all ones, which gives the curvature.
        tangents = [jnp.concatenate([jnp.ones_like(each[:1]), each]) for each in jax.vmap(push)(directions)]
        differentiate = jax.value_and_grad(lambda values: structure.evaluate_density(shared, x, values))
        (log_density, gradients), (_, products) = jax.vmap(
            lambda tangents: jax.jvp(differentiate, (values,), (tangents,)), out_axes=(None, 0)
        )(tangents)
        terms = []
        for index, predictor in enumerate(predictors):
            value, gradient, product = values[index], gradients[index], -products[index]
            product = jnp.where(is_replaced[index], curvatures[index] * tangents[index], product)
            offset, curvature = structure.evaluate_offset(predictor, shared), product[0]
            cotangents = jnp.concatenate([jnp.stack([gradient, curvature * offset]), probes[index], product[1:]])
            pulled = jax.vmap(build_pullback(structure, predictor, shared, x))(cotangents)
            terms.append(TermExpansion(value, offset, gradient, curvature, pulled[:4], pulled[4:]))  # pyright: ignore[reportArgumentType]
        return log_density, terms


def _get_scales(term: Term, expansion: TermExpansion) -> tuple[np.ndarray, np.ndarray]:
    """Return the scales of a term's columns, and their inverses. A column that has underflowed gets 0 for both."""
    scales = (term.support if term.is_constant else expansion.pulled[2]).astype(float)
    is_valid = np.abs(scales) > np.finfo(expansion.pulled.dtype).tiny ** 0.4
    return scales * is_valid, 1 / np.where(is_valid, scales, np.inf)


def _fit_gram(term: Term, expansion: TermExpansion) -> np.ndarray | None:
    if term.kind == "general":
        return None
    precision, (_, inverses) = expansion.precision, _get_scales(term, expansion)
    if (precision.ndim == 1) != (term.kind == "diagonal"):
        precision = np.diag(precision)
    return precision * inverses * (inverses[:, None] if precision.ndim == 2 else inverses)


def _fit_projection(term: Term, expansion: TermExpansion, gram: np.ndarray | None, x: np.ndarray) -> np.ndarray:
    """Return the projection with which a term of this `gram` has the gradient of `expansion` at `x`."""
    if gram is None:
        return expansion.gradient + expansion.curvature * (
            expansion.value - (0 if term.has_offset else expansion.offset)
        )
    (scales, inverses), (gradient, offset_shift, *_) = _get_scales(term, expansion), expansion.pulled
    product = gram @ (scales * x) if gram.ndim == 2 else gram * scales * x
    return product + inverses * (gradient + offset_shift if term.has_offset else gradient)


def _check_semidefinite(matrix: np.ndarray) -> np.ndarray | None:
    """Return the symmetric part of `matrix`, or its diagonal if the rest is zero, or None if it is not semidefinite."""
    limits, diagonal = np.finfo(matrix.dtype), np.diag(matrix).astype(float)
    used = np.flatnonzero(np.abs(diagonal) > limits.tiny**0.8)
    if not np.isfinite(matrix).all() or np.any(diagonal[used] < 0):
        return None
    block, scales = np.ix_(used, used), np.outer(*[np.sqrt(diagonal[used])] * 2)
    normalized = (matrix[block] + matrix[block].T) / 2 / scales
    if np.count_nonzero(np.abs(normalized) > limits.eps**0.7) == len(used):
        return np.maximum(diagonal, 0)
    normalized += limits.eps**0.7 * np.eye(len(used))  # the rounding error of a singular matrix
    try:
        scipy.linalg.cholesky(normalized)
    except np.linalg.LinAlgError:
        return None
    result = np.zeros(matrix.shape)
    result[block] = normalized * scales
    return result
