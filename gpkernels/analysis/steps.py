"""Step detection in a series over commits, for asv's site and for the report."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from asv.step_detect import solve_potts_approx

# A step must reduce the sum of absolute log residuals by this much: a change of 35% at the last commit, or of 5% over
# the last seven. With asv's automatic penalty, a doubling can be classified as a random walk.
_STEP_PENALTY = 0.3
_MIN_VALUE = 1e-300  # replaces zero, which has no logarithm


class Segment(NamedTuple):
    """The indices `start:stop` between two steps, in the tuple format of asv's `detect_steps`."""

    start: int
    stop: int
    median: float
    minimum: float
    mean_absolute_deviation: float


def detect_segments(series: Sequence[float | None]) -> list[Segment]:
    """Fit a piecewise constant function to the logarithm of `series`, in which None and NaN are missing results."""
    values = np.array(series, float)
    finite_indices = np.flatnonzero(np.isfinite(values))
    log_values = np.log(np.maximum(values[finite_indices], _MIN_VALUE)).tolist()
    stops = solve_potts_approx(log_values, [1.0] * len(log_values), gamma=_STEP_PENALTY)[0]

    def build_segment(indices: np.ndarray) -> Segment:
        median = np.median(values[indices])
        statistics = median, values[indices].min(), np.abs(values[indices] - median).mean()
        return Segment(int(indices[0]), int(indices[-1]) + 1, *map(float, statistics))

    return [build_segment(finite_indices[start:stop]) for start, stop in pairwise([0, *stops])]
