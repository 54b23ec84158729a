"""Step detection, checked through the regressions that asv reports from its segments."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
from asv.step_detect import detect_regressions

from gpkernels.analysis.steps import detect_segments


def list_regression_indices(series):
    return [after for _, after, *_ in detect_regressions(detect_segments(series), threshold=0.5)[2] or []]


@pytest.mark.parametrize(("before", "after"), [(1, 1), (5, 1), (3, 3), (30, 1), (30, 30)])
def test_detect_segments_reports_a_doubling_but_not_noise_or_a_halving(before, after):
    for noise in np.exp(np.random.default_rng(0).normal(0, 0.05, (50, before + after))):
        step = np.repeat([1, 2], [before, after])
        assert list_regression_indices(noise * step) == [before]
        assert list_regression_indices(noise) == list_regression_indices(noise / step) == []


def test_detect_segments_handles_zeros_and_missing_values():
    assert list_regression_indices([0, None, 0, math.nan, 1, 1]) == [4]
    assert (
        list_regression_indices([0, 0, 1, 0, 0]) == list_regression_indices([None]) == list_regression_indices([]) == []
    )


def test_asv_plugin_detects_a_reverted_improvement(tmp_path):
    """asv's own detector finds a single segment in these measured times."""
    script = """
import json
from asv import graph, util
from gpkernels import asv_plugin

asv_plugin.setup()
series = graph.Graph("series", {})
for revision, seconds in enumerate([1.194, 1.092, 0.631, 0.536, 0.546, 1.189, 1.194, 1.298]):
    series.add_data_point(revision, seconds)
with util.get_multiprocessing_pool(1) as pool:
    series.detect_steps(pool)
    print(json.dumps(series.get_steps()))
"""
    result = subprocess.run([sys.executable, "-c", script], env={"HOME": tmp_path}, capture_output=True, check=True)
    assert [segment[:3] for segment in json.loads(result.stdout)] == [[0, 2, 1.143], [2, 5, 0.546], [5, 8, 1.194]]
