"""Classifying stored JSON objects. They have no type tag, and older commits write them too, so the keys decide."""

from collections.abc import Mapping
from typing import Any, Literal


def classify_measurement(stored: Mapping[str, Any]) -> Literal["fit", "error", "timing"]:
    """Return the kind of a file that `gpkernels.suite` wrote under `.asv`.

    Returns:
        "fit" for a `Record` of any status, "error" for a `status` and a `reason` with no result, and "timing" for the
        samples of a routine, a density or a peer comparison.
    """
    if "schema" in stored:
        return "fit"
    return "error" if "status" in stored else "timing"


def classify_output_line(stored: Mapping[str, Any]) -> Literal["fit", "peer_comparison"]:
    """Return "peer_comparison" for a line of `cores --json`, and "fit" for any other, such as a `Record`."""
    return "peer_comparison" if "ratios" in stored else "fit"
