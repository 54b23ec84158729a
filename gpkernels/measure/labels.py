"""Attributing each compiled HLO instruction to a part of the model, such as its kernel or its likelihood."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
from numpyro.primitives import Messenger

from gpkernels.targets.base import Target
from gpkernels.targets.numpyro_target import NumPyroTarget

OTHER = "other"
# The part for each scope or function name that this package or JAX's linear algebra uses.
_BUILTIN_PARTS = {name: name for name in ("kernel", "basis", "whitening", "likelihood", "prior")} | dict.fromkeys(
    ("cholesky", "triangular_solve", "solve_triangular", "gaussian_log_density"), "cholesky"
)
# The scopes that JAX itself adds to an operation's path: loops, branches, and an einsum's formula.
_JAX_SCOPE_PATTERN = re.compile(
    r"while|body|cond|scan|platform|checkpoint|rematted_computation|closed_call|eval_jaxpr|branch_\w+|.*->.*|"
)
_INSTRUCTION_PATTERN = re.compile(
    r"\s+(?:ROOT )?%?(?P<name>\S+) = (?P<type>.*?[})\]]) (?P<kind>[\w-]+)\((?P<operands>[^)]*)\)(?P<rest>.*)"
)


def add_site_scopes(target: Target) -> Target:
    """Return `target` with each NumPyro site's density in a "likelihood" or "prior" scope.

    NumPyro evaluates these densities after the model has returned, outside any scope that the model opens.
    """
    return replace(target, model=_SiteScopeMessenger(target.model)) if isinstance(target, NumPyroTarget) else target


class _SiteScopeMessenger(Messenger):
    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample":
            msg["fn"] = _ScopedDistribution(msg["fn"], "likelihood" if msg["is_observed"] else "prior")


@dataclass
class _ScopedDistribution:
    distribution: Any
    scope: str

    def __getattr__(self, name: str) -> Any:
        return getattr(self.distribution, name)

    def log_prob(self, *arguments: Any) -> Any:
        with jax.named_scope(self.scope):
            return self.distribution.log_prob(*arguments)


def classify_path(path: str) -> str:
    """Return the part for an operation's `path`, such as `jit(f)/transpose(jvp(kernel))/mul`.

    That is the outermost user-defined scope, or else the innermost built-in one, or else `OTHER`.
    """
    segments = [(re.sub(r"\w+\(|\)", "", segment), "jit(" in segment) for segment in path.split("/")]
    scopes = (name for name, is_function in segments[:-1] if not is_function)
    user_scopes = (name for name in scopes if name not in _BUILTIN_PARTS and not _JAX_SCOPE_PATTERN.fullmatch(name))
    builtin_parts = (_BUILTIN_PARTS[name] for name, _ in reversed(segments) if name in _BUILTIN_PARTS)
    return next(user_scopes, None) or next(builtin_parts, OTHER)


class _Instruction(NamedTuple):
    name: str
    kind: str
    computation: str
    shape: str
    """The type and shape of its largest result."""
    operands: list[str]
    called_computations: list[str]
    paths: list[str]
    sizes: tuple[int, ...]
    """The element counts of its result and operands, which identify a product however XLA has reshaped it."""


def describe_instructions(
    compiled: str, lowered: str, get_part: Callable[[str], str] = classify_path
) -> dict[str, tuple[str, str] | None]:
    """Label each instruction of a compiled program.

    Args:
        compiled: The optimized HLO text.
        lowered: The HLO text before optimization, with debug information.
        get_part: Maps an operation's path to its part.

    Returns:
        By instruction name, its part and a description that is stable across compilations. The value is None for an
        instruction of the timing loop that repeats the gradient.
    """
    # XLA drops the path of a matrix-vector product, so it is looked up in the lowered program.
    product_paths = {
        instruction.sizes: instruction.paths
        for instruction in _parse_instructions(lowered)
        if instruction.kind == "dot"
    }
    paths_by_computation: dict[str, list[str]] = defaultdict(list)
    descriptions: dict[str, tuple[str, str] | None] = {}
    for instruction in _parse_instructions(compiled):
        paths = [
            path for name in instruction.called_computations for path in paths_by_computation[name]
        ] + instruction.paths
        paths = paths or (product_paths.get(instruction.sizes, []) if instruction.kind == "dot" else [])
        paths_by_computation[instruction.computation] += paths
        if instruction.paths and all(path.startswith("jit(_repeat)") and "/branch_1" not in path for path in paths):
            descriptions[instruction.name] = None
            continue
        # A fusion takes the most frequent part of its operations, and a copy that XLA added takes its operand's.
        part_counts = Counter(part for path in paths if (part := get_part(path)) != OTHER)
        source = descriptions.get(instruction.operands[0]) if instruction.operands and not paths else None
        part = part_counts.most_common(1)[0][0] if part_counts else source[0] if source else OTHER
        operation = paths[-1].rpartition("/")[2] if paths else instruction.kind.replace("fusion", "copy")
        prefix = "backward " if paths and "transpose(" in paths[-1] else ""
        descriptions[instruction.name] = part, f"{prefix}{operation} {instruction.shape}"
    return descriptions


def _parse_instructions(program: str) -> Iterator[_Instruction]:
    def count_elements(shape: str) -> int:
        return math.prod(map(int, re.findall(r"\d+", shape.partition("[")[2])))

    computation, sizes = "", {}
    for line in program.splitlines():
        if line.endswith("{") and not line.startswith(" "):
            computation = line.removeprefix("ENTRY ").split()[0].removeprefix("%")
        elif match := _INSTRUCTION_PATTERN.match(line):
            shape = max(re.findall(r"\w+\[[\d,]*\]", match["type"]), key=count_elements, default="")
            sizes[match["name"]] = count_elements(shape)
            operands = re.findall(r"([\w.-]+)(?:,|$)", match["operands"])
            called = re.findall(r"(?:calls|to_apply|body)=%?([\w.-]+)", match["rest"])
            paths = re.findall(r'op_name="([^";]*)', match["rest"])
            element_counts = count_elements(shape), *sorted(sizes.get(operand, 0) for operand in operands)
            yield _Instruction(
                match["name"], match["kind"], computation, shape, operands, called, paths, element_counts
            )
