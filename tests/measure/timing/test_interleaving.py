"""Call counts, round counts and the order of interleaved samples."""

import itertools

import pytest

from gpkernels.measure.timing.interleaving import TimingBudget, calibrate_call_count, collect_samples
from gpkernels.measure.workloads import SAMPLE_SECONDS


def test_calibrate_call_count_corrects_for_dispatch_overhead():
    def time_calls(call_count):
        return 1e-6 + 1e-4 / call_count

    call_count = calibrate_call_count(time_calls, time_calls(1))
    assert SAMPLE_SECONDS / 4 < call_count * time_calls(call_count) <= SAMPLE_SECONDS


@pytest.mark.parametrize(("round_seconds", "expected"), [(0.001, 21), (0.125, 16), (5, 7)])
def test_timing_budget_clips_round_count(round_seconds, expected):
    assert TimingBudget(seconds=2, min_rounds=7, max_rounds=21).get_round_count(round_seconds) == expected


def test_collect_samples_alternates_functions():
    counter = itertools.count()
    assert collect_samples([counter.__next__] * 2, round_count=3) == [[0, 2, 4], [1, 3, 5]]
