"""A JAX primitive that defers the choice of algorithm until the full batch shape and the device are known.

A function under `vmap` sees one matrix, but the fastest algorithm for one matrix is not the fastest for fifty. So the
batching rule only adds a leading axis to the operands, and the lowering rule selects the algorithm.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

type Device = Literal["cpu", "gpu", "any"]

_NO_MESH = jax.sharding.AbstractMesh((), ())


@dataclass(frozen=True, eq=False)
class Operation:
    """An array function whose implementation is selected at lowering time.

    Attributes:
        run: The implementation, `run(device, batch_ndim, *operands)`. Every operand has `batch_ndim` leading batch
            axes, of length 1 where the batch shares it. For device "any", it must use only built-in JAX operations,
            which run on every device and are differentiable.
        is_differentiable: Whether JAX can also differentiate the "cpu" and "gpu" implementations.
        transpose: For an operation that is linear in its last operand, a function that returns the transposed
            operation, which takes the same other operands. It is not used if the batch shares the last operand,
            because JAX's derived transpose then sums over the batch without storing each term.
    """

    run: Callable[..., Array]
    is_differentiable: bool = False
    transpose: Callable[[], Operation] | None = None

    def __call__(self, batch_ndim: int, *operands: Array) -> Array:
        """Bind the primitive to `operands`, each of which has `batch_ndim` leading batch axes."""
        return _primitive.bind(*match_varying_axes(*operands), operation=self, batch_ndim=batch_ndim)


def match_varying_axes(*operands: Array) -> list[Array]:
    """Within `shard_map`, mark each operand as varying over the mesh axes that any of them varies over."""
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    missing = (tuple(sorted(frozenset().union(*varying) - axes)) for axes in varying)
    return [lax.pcast(x, axes, to="varying") if axes else x for x, axes in zip(operands, missing, strict=True)]


def vmap_batch_axes(function: Callable[..., Array], batch_ndim: int, *operands: Array) -> Array:
    """Map `function` over the `batch_ndim` leading axes of `operands`, processing a shared operand only once."""
    if batch_ndim == 0:
        return function(*operands)
    axes = tuple(None if len(operand) == 1 else 0 for operand in operands)
    items = [operand[0] if axis is None else operand for operand, axis in zip(operands, axes, strict=True)]
    inner = partial(vmap_batch_axes, function, batch_ndim - 1)
    return jax.vmap(inner, axes)(*items) if 0 in axes else inner(*items)[None]


def move_batch_to_front[Tree](tree: Tree) -> Tree:
    """Return `tree` unchanged, except that an enclosing `vmap` stores each array's batch along axis 0.

    JAX assumes, without checking, that a `custom_jvp` function and its rule batch their results along the same axes.
    If they compute a result differently, both must return it through this function, or derivatives are silently
    transposed.
    """
    return jax.tree.map(partial(_IDENTITY, 0), tree)


def is_symbolic_zero(tangent: object) -> bool:
    """Return whether `tangent` marks an argument of a `custom_jvp` rule that is not being differentiated."""
    return isinstance(tangent, jax.custom_derivatives.SymbolicZero)


def build_lowering(device: Device) -> Any:
    """Return the MLIR lowering rule that runs an operation's implementation for `device`."""

    def lower(*operands: Array, operation: Operation, batch_ndim: int) -> Array:
        return operation.run(device, batch_ndim, *operands)

    def lower_without_shardings(context: Any, *operands: Any, **parameters: Any) -> Any:
        """Lower with the shardings removed from the operand and result types.

        The implementations pad, reshape and loop over the batch, which an explicitly sharded type forbids. XLA
        propagates the sharding through them, as it does on a mesh of automatic axes.
        """
        inputs, outputs = ([*map(_drop_sharding, avals)] for avals in (context.avals_in, context.avals_out))
        with jax.sharding.use_abstract_mesh(_NO_MESH):
            rule = mlir.lower_fun(lower, multiple_results=False)
            return rule(context.replace(avals_in=inputs, avals_out=outputs), *operands, **parameters)

    return lower_without_shardings


@partial(jax.jit, static_argnames=("operation", "batch_ndim"))
def _run_eagerly(*operands: Array, operation: Operation, batch_ndim: int) -> Array:
    return operation(batch_ndim, *operands)


def _evaluate_concrete(*operands: Array, **parameters: Any) -> Array:
    with jax.disable_jit(False):
        return _run_eagerly(*operands, **parameters)


def _drop_sharding(aval: Any) -> Any:
    return jax.core.ShapedArray(aval.shape, aval.dtype, aval.weak_type)


def _evaluate_abstract(*types: Any, operation: Operation, batch_ndim: int) -> Any:
    """Return the result type, with batch axes sharded like those of the operands and all other axes replicated."""
    with jax.sharding.use_abstract_mesh(_NO_MESH):
        result: Any = jax.make_jaxpr(partial(operation.run, "any", batch_ndim))(*map(_drop_sharding, types)).out_avals[
            0
        ]
    sharded_types = [aval for aval in types if not aval.sharding.mesh.empty]
    if not sharded_types:
        return result
    specs = zip(*(aval.sharding.spec.partitions[:batch_ndim] for aval in sharded_types), strict=True)
    spec = [
        next(filter(None, axes), None) if size > 1 else None for axes, size in zip(specs, result.shape, strict=False)
    ]
    sharding = sharded_types[0].sharding.update(spec=jax.P(*spec))
    return sharded_types[0].update(
        shape=result.shape, dtype=result.dtype, weak_type=result.weak_type, sharding=sharding
    )


def _batching_rule(
    operands: Sequence[Array], axes: Sequence[int | None], *, operation: Operation, batch_ndim: int
) -> Any:
    moved = (x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True))
    return operation(batch_ndim + 1, *moved), 0


def _jvp_rule(primals: Sequence[Array], tangents: Sequence[Any], *, operation: Operation, batch_ndim: int) -> Any:
    def compute_partial_jvp(i: int, device: Device, batch_ndim: int, *operands: Array) -> Array:
        *operand_values, tangent = operands
        point, tangent = jnp.broadcast_arrays(operand_values[i], tangent)
        run = _bind_other_operands(
            partial(operation.run, device if operation.is_differentiable else "any", batch_ndim), operand_values, i
        )
        return jax.jvp(run, (point,), (tangent,))[1]

    def compute_term(i: int) -> Array:
        if operation.transpose is not None and i == len(primals) - 1:
            return operation(batch_ndim, *primals[:i], tangents[i])
        return Operation(partial(compute_partial_jvp, i), operation.is_differentiable)(
            batch_ndim, *primals, tangents[i]
        )

    first, *rest = (compute_term(i) for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    return operation(batch_ndim, *primals), sum(rest, first)


def _transpose_rule(cotangent: Any, *operands: Any, operation: Operation, batch_ndim: int) -> Any:
    (i,) = (i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand))
    shape = operands[i].aval.shape

    def compute_vjp(device: Device, total_batch_ndim: int, *operands: Array) -> Array:
        *point, cotangent = operands
        added_batch_shape = jnp.broadcast_shapes(
            *(operand.shape[: total_batch_ndim - batch_ndim] for operand in operands)
        )
        run = _bind_other_operands(partial(operation.run, device, total_batch_ndim), point, i)
        result, vjp_fn = jax.vjp(run, jnp.broadcast_to(point[i], added_batch_shape + shape))
        return vjp_fn(jnp.broadcast_to(cotangent, result.shape))[0]

    if isinstance(cotangent, ad.Zero):
        result = None
    elif (
        operation.transpose is not None
        and i == len(operands) - 1
        and shape[:batch_ndim] == cotangent.shape[:batch_ndim]
    ):
        result = operation.transpose()(batch_ndim, *operands[:i], cotangent)
    else:
        point = *operands[:i], ad.zeros_like_aval(operands[i].aval), *operands[i + 1 :]
        result = Operation(compute_vjp, operation.is_differentiable)(batch_ndim, *point, cotangent)
    return [result if j == i else None for j in range(len(operands))]


def _bind_other_operands(function: Callable[..., Array], operands: Sequence[Array], i: int) -> Callable[[Array], Array]:
    """Return `function` as a function of operand `i` alone."""
    return lambda x: function(*operands[:i], x, *operands[i + 1 :])


_IDENTITY = Operation(lambda _, batch_ndim, x: x, transpose=lambda: _IDENTITY)
_primitive = Primitive("gpkernels")
_primitive.def_impl(_evaluate_concrete)
_primitive.def_abstract_eval(_evaluate_abstract)
batching.primitive_batchers[_primitive] = _batching_rule
ad.primitive_jvps[_primitive] = _jvp_rule
ad.primitive_transposes[_primitive] = _transpose_rule
mlir.register_lowering(_primitive, build_lowering("any"))
mlir.register_lowering(_primitive, build_lowering("cpu"), platform="cpu")
mlir.register_lowering(_primitive, build_lowering("gpu"), platform="cuda")
