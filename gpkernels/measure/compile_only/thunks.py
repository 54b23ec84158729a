"""Counting the thunks in XLA's dump of a GPU executable.

A thunk is one action of the runtime: a kernel launch, a library call, a copy, a loop, or a command buffer, which is a
CUDA graph of further thunks.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpkernels.measure.compile_only import Loop

_THUNK_PATTERN = re.compile(r"(?P<indent> *)\b(?P<id>\d{3,}): (?P<kind>k[A-Z]\w+) +\[")
_METADATA_PATTERN = re.compile(r'profile_annotation: "(?P<instruction>[^"]*)"\s+thunk_id: (?P<id>\d+)')
_KERNEL_KINDS = "kKernel", "kCustomKernel"
_STRUCTURAL_KINDS = "kSequential", "kConditional", "kAsyncStart", "kAsyncDone"
_COPY_KINDS = "kCopy", "kMemzero", "kMemset32BitValue"


@dataclass
class Thunk:
    """A node in the tree of thunks, whose `kind` is XLA's, such as "kKernel"."""

    kind: str
    instruction: str = ""
    """The name of the HLO instruction that it executes."""
    children: list[Thunk] = field(default_factory=list)


def parse_thunks(sequence: str, metadata: str) -> Thunk:
    """Return the root of the tree in the texts of `thunk_sequence_after_thunk_passes.txt` and `thunk_metadata.txt`."""
    instructions = {int(match["id"]): match["instruction"] for match in _METADATA_PATTERN.finditer(metadata)}
    root = Thunk("kSequential")
    ancestors = [(-1, root)]
    for match in _THUNK_PATTERN.finditer(sequence):
        indent, thunk = len(match["indent"]), Thunk(match["kind"], instructions.get(int(match["id"]), ""))
        while ancestors[-1][0] >= indent:
            ancestors.pop()
        ancestors[-1][1].children.append(thunk)
        ancestors.append((indent, thunk))
    if sequence.strip() and not root.children:
        raise ValueError(f"XLA's thunk sequence has an unknown format: it starts with {sequence[:80]!r}")
    return root


def count_thunks(root: Thunk, hlo: str, parts: Mapping[str, str], *, is_sampler: bool) -> dict[str, Any]:
    """Return the fields of `Counts` that come from the thunks.

    Args:
        root: The result of `parse_thunks`.
        hlo: The optimized module, which holds the loops' trip counts and the names of library calls.
        parts: The part of the model that each instruction belongs to.
        is_sampler: Whether the outermost loops are over a sampler's iterations, and so count once.
    """
    trip_counts = dict(re.findall(r'%(\S+) = .* while\(.*"known_trip_count":\{"n":"(\d+)"', hlo))
    targets = dict(re.findall(r'%(\S+) = .* custom_call_target="([^"]+)"', hlo))
    loops: list[Loop] = []

    def get_target(thunk: Thunk) -> str:
        return targets.get(thunk.instruction, thunk.kind.removeprefix("k"))

    def visit_thunk(thunk: Thunk, depth: int, in_graph: bool) -> Iterator[tuple[Thunk, int, bool]]:
        """Yield each leaf below `thunk`, how often it runs, and whether it is inside a CUDA graph."""
        if not thunk.children:
            if thunk.kind not in _STRUCTURAL_KINDS:
                yield thunk, 1, in_graph
            return
        is_loop, loop_index = thunk.kind == "kWhile", len(loops)
        in_graph |= thunk.kind == "kCommandBuffer"
        leaves = [leaf for child in thunk.children for leaf in visit_thunk(child, depth + is_loop, in_graph)]
        trip_count = None
        if is_loop:
            if thunk.instruction in trip_counts and not (is_sampler and depth == 0):
                trip_count = int(trip_counts[thunk.instruction])
            loop = Loop(
                depth=depth,
                trip_count=trip_count,
                launches=sum(count for leaf, count, _ in leaves if leaf.kind not in _COPY_KINDS),
                on_host=not in_graph,
                blocked_by=sorted(
                    {get_target(leaf) for leaf, _, captured in leaves if _is_library_call(leaf) and not captured}
                ),
            )
            loops.insert(loop_index, loop)
        yield from ((leaf, count * (trip_count or 1), captured) for leaf, count, captured in leaves)

    launches_by_part, library_calls, copies = Counter(), Counter(), 0
    for leaf, count, _ in visit_thunk(root, 0, False):
        if leaf.kind in _COPY_KINDS:
            copies += count
            continue
        launches_by_part[parts.get(leaf.instruction, "other")] += count
        if _is_library_call(leaf):
            library_calls[get_target(leaf)] += count
    return {
        "launches": launches_by_part.total(),
        "parts": dict(launches_by_part.most_common()),
        "library_calls": dict(library_calls.most_common()),
        "copies": copies,
        "loops": loops,
    }


def _is_library_call(leaf: Thunk) -> bool:
    return leaf.kind not in (*_KERNEL_KINDS, *_COPY_KINDS)
