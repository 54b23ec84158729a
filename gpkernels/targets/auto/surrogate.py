"""A Gaussian surrogate for the weights x given the hyperparameters θ, and the change of variables that whitens it.

Each predictor offset(θ) + J(θ) x contributes a quadratic term, so x has the precision A = Σ Jᵀ W J. Usually θ only
scales the columns of J. One vector-Jacobian product with a fixed probe then gives those scales, and the term is
diag(scales) gram diag(scales) for a constant `gram`, at a cost that does not grow with the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gpkernels import linalg, whiten
from gpkernels.linalg.triangular import matmul
from gpkernels.targets.auto.graph import Values
from gpkernels.targets.auto.structure import Structure

_MIN_SCALE = 1e-6  # `whiten.StandIn` raises a smaller scale to this


class Term(NamedTuple):
    """How the surrogate treats one predictor.

    Attributes:
        kind: "diagonal" or "scaled" where θ scales the columns of J, by whether `gram` is diagonal. "general" where it
            does more, as in a latent GP, and Jᵀ W J is computed in every call.
        is_constant: Whether the predictor is independent of θ, so that its scales are 1.
        has_offset: Whether the predictor's offset depends on θ.
        support: Whether the predictor depends on each weight.
    """

    predictor: int
    kind: Literal["diagonal", "scaled", "general"]
    is_constant: bool
    has_offset: bool
    support: np.ndarray


class Coefficients(NamedTuple):
    """The numbers of one term, for a predictor with n entries and m weights.

    Attributes:
        probe: The cotangent that gives the scales, of shape (n,).
        curvature: The diagonal of W, of shape (n,).
        gram: Of shape (m, m), or (m,) for a diagonal term. None for a general term.
        projection: The term's A x at its maximum: over the scales, or for a general term before the product with Jᵀ.
        slope: The derivative of `projection` by θ, with a last axis for θ, or None. It is not zero where θ enters the
            term a second time after the predictor, as a negative binomial's concentration does.
    """

    probe: Any
    curvature: Any
    gram: Any
    projection: Any
    slope: Any = None

    def extrapolate(self, step: Array) -> Coefficients:
        """Return the coefficients `step` away from the θ at which they were fitted."""
        return self if self.slope is None else self._replace(projection=self.projection + matmul(self.slope, step))


class Weights(NamedTuple):
    """The weights at one point, with each one's precision from the diagonal terms and from the others."""

    x: Array
    log_jacobian: Array
    diagonal_precision: Array
    coupled_precision: Array


def build_pullback(structure: Structure, predictor: int, shared: Values, x: Array) -> Callable[[Array], Array]:
    """Return the function that multiplies a vector by the transposed Jacobian of `predictor`."""
    pullback = jax.vjp(lambda x: structure.evaluate([predictor], shared, x)[0], x)[1]
    return lambda cotangent: pullback(cotangent)[0]


@dataclass(frozen=True)
class Surrogate:
    """The fixed part of a surrogate. Its `Coefficients` are arguments, so that the pilot compiles it only once.

    Attributes:
        dense: The indices of the weights that are whitened jointly, by one Cholesky factor.
        marginalized: Those of weights that are uncoupled from each other, such as random effects. They are integrated
            out of the dense block, and then whitened one by one given it.
        weak: Those of weights that the data hardly inform, which are whitened one by one given the dense block.
    """

    structure: Structure
    terms: Sequence[Term]
    dense: np.ndarray
    marginalized: np.ndarray
    weak: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def with_weak(self, weak: np.ndarray) -> Surrogate:
        """Return the surrogate with the indices `weak` moved out of its dense block."""
        return replace(self, dense=np.setdiff1d(self.dense, weak), weak=np.union1d(self.weak, weak))

    @jax.named_scope("whitening")
    def transform(self, shared: Values, coefficients: Sequence[Coefficients], floor: Array, u: Array) -> Weights:
        """Map `u` to weights that have the surrogate's distribution if `u` is standard normal.

        Args:
            shared: From `Structure.evaluate_shared`, at θ.
            coefficients: Those of each term.
            floor: A small precision for each weight, which keeps A positive definite under a flat prior.
            u: Of shape (m,): the coordinates of the dense block, then of the marginalized and of the weak weights.
        """
        diagonal, shift, blocks = self._assemble(shared, coefficients, floor)
        coupled = sum((scales**2 * jnp.diagonal(gram) for scales, gram in blocks), jnp.zeros_like(u))
        dense, rest = self.dense, np.concatenate([self.marginalized, self.weak])
        u_dense, u_rest = jnp.split(u, [len(dense)])
        x_dense, log_jacobian = self._whiten_dense(diagonal, coupled, shift, blocks, u_dense)
        x_rest, deviations = u_rest, jnp.ones_like(u_rest)
        if len(rest):
            deviations, residual = jax.lax.rsqrt(_take(diagonal + coupled, rest)), _take(shift, rest)
            for scales, gram in blocks:
                residual -= _take(scales, rest) * matmul(gram[rest][:, dense], _take(scales, dense) * x_dense)
            x_rest = deviations * (deviations * residual + u_rest)
        x = _take(jnp.concatenate([x_dense, x_rest]), np.argsort(np.concatenate([dense, rest])))
        return Weights(x, log_jacobian + jnp.log(deviations).sum(), diagonal, coupled)

    def _assemble(
        self, shared: Values, coefficients: Sequence[Coefficients], floor: Array
    ) -> tuple[Array, Array, list[tuple[Array, Array]]]:
        """Return A's diagonal terms, A's product with the mean, and the (scales, gram) of A's other terms."""
        zero = jnp.zeros_like(floor)
        diagonal, shift, blocks, supports = floor, zero, [], []
        for term, (probe, curvature, gram, projection, _) in zip(self.terms, coefficients, strict=True):
            scales = term.support.astype(zero.dtype)
            pull: Any = None if term.is_constant else build_pullback(self.structure, term.predictor, shared, zero)
            if term.has_offset:
                shift -= pull(curvature * self.structure.evaluate_offset(term.predictor, shared))
            if term.kind == "general":
                transposed = jax.vmap(pull, out_axes=1)(jnp.diag(jnp.sqrt(curvature)))
                gram = matmul(transposed, transposed.T)
                shift += pull(projection)
            else:
                scales = scales if term.is_constant else pull(probe)
                shift += scales * projection
            if term.kind == "diagonal":
                diagonal += scales**2 * gram
            elif supports and not (supports[-1] & term.support).any():  # one block then holds both
                blocks[-1], supports[-1] = (blocks[-1][0] + scales, blocks[-1][1] + gram), supports[-1] | term.support
            else:
                blocks.append((scales, gram))
                supports.append(term.support)
        return diagonal, shift, blocks

    def _whiten_dense(
        self, diagonal: Array, coupled: Array, shift: Array, blocks: list[tuple[Array, Array]], u: Array
    ) -> tuple[Array, Any]:
        """Return the weights of the dense block, and the log determinant of their Jacobian."""
        dense, marginalized = self.dense, self.marginalized
        if not len(dense):
            return u, 0.0

        def get_rows(indices: np.ndarray) -> Any:
            return sum(
                _take(scales, indices)[:, None] * gram[indices][:, dense] * _take(scales, dense)
                for scales, gram in blocks
            )

        if len(blocks) == 1 and not len(marginalized) and all(term.kind != "general" for term in self.terms):
            # In units of the prior's standard deviations this is `StandIn`, whose derivative is the cheaper one.
            (scales, gram), units = blocks[0], jax.lax.rsqrt(_take(diagonal, dense))
            scales = _take(scales, dense) * units
            scales = jnp.where(jnp.abs(scales) < _MIN_SCALE, _MIN_SCALE, scales)
            z, correction = whiten.StandIn(gram[dense][:, dense], _take(shift, dense) * units / scales)(scales, u)
        else:
            precision, dense_shift, units = get_rows(dense) + jnp.diag(_take(diagonal, dense)), _take(shift, dense), 1.0
            if len(marginalized):
                coupling = get_rows(marginalized)
                regression = coupling.T / _take(diagonal + coupled, marginalized)
                precision -= matmul(regression, coupling)
                dense_shift -= matmul(regression, _take(shift, marginalized))
            z, correction = whiten.from_root(linalg.cholesky(precision), dense_shift, u)
        return units * z, correction + (0.5 * (z - u) * (z + u) + jnp.log(units)).sum()


def _take(vector: Any, indices: np.ndarray) -> Array:
    vector = jnp.asarray(vector)
    if np.all(np.diff(indices) == 1):
        return vector[indices[0] : indices[-1] + 1]
    return vector.at[indices].get(mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
