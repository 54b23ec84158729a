"""Interleaved timing: short samples of several functions alternate, so that drift in the machine's speed affects all.

The gate times other processes with this module, so it must not import JAX.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpkernels.measure.workloads import SAMPLE_SECONDS


class TimingBudget(NamedTuple):
    """Limits on the number of rounds. A round takes one sample of each function."""

    seconds: float
    min_rounds: int
    max_rounds: int

    def get_round_count(self, round_seconds: float) -> int:
        """Return how many rounds of `round_seconds` fit in `seconds`, clipped to the limits."""
        return max(self.min_rounds, min(self.max_rounds, int(self.seconds / round_seconds)))


def calibrate_call_count(time_calls: Callable[[int], float], single_call_seconds: float) -> int:
    """Return the number of calls that make one sample last `SAMPLE_SECONDS`.

    Args:
        time_calls: Makes the given number of calls, and returns the mean seconds per call.
        single_call_seconds: The time of one call. It is mostly dispatch for a fast function, so the count that it
            implies is corrected with one trial sample.
    """
    trial_call_count = math.ceil(SAMPLE_SECONDS / single_call_seconds)
    return math.ceil(SAMPLE_SECONDS / time_calls(trial_call_count))


def collect_samples[Sample](functions: Sequence[Callable[[], Sample]], round_count: int) -> list[list[Sample]]:
    """Call `functions` in order, `round_count` times over, and return the results indexed by [function][round]."""
    rounds = [[function() for function in functions] for _ in range(round_count)]
    return [list(samples) for samples in zip(*rounds, strict=True)]
