"""The sequential tests that convert samples to a verdict.

A sample is log(head / base), from one pair of processes or one seed. The first `SCREENING_SAMPLES` either pass a check
or make it a candidate regression. A candidate is tested on its later samples only, which avoids selection bias.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

SCREENING_SAMPLES = 3
MAX_STATUS_SAMPLES = 10
FAMILYWISE_ERROR_RATE = 0.01  # the probability that a run reports any false regression
_STAGE_ERROR_RATE = FAMILYWISE_ERROR_RATE / 2  # a run has two stages: timings and fits
_SCREENING_ALPHA = 0.025
_EARLY_PASS_ALPHA = 0.005
_TRIM_FRACTION = 0.1  # of each tail, because a process is occasionally slow for its whole lifetime
_UNCONVERGED_MARGIN = 4  # by which "unconverged" fits must outnumber "ok" fits for a regression

type GateVerdict = Literal["pass", "regression", "noisy", "accepted", "failed"]


class Thresholds(NamedTuple):
    """The limits of one check, on the ratio head / base.

    Attributes:
        regression_ratio: A regression requires the lower confidence bound to exceed this.
        retest_ratio: An estimate at or above this requires more samples.
        pass_ratio: A pass requires the upper confidence bound to be below this.
        max_samples: After this many samples, a check that is neither a pass nor a regression is "noisy".
    """

    regression_ratio: float
    retest_ratio: float
    pass_ratio: float
    max_samples: int


THRESHOLDS = {
    "time": Thresholds(regression_ratio=1.02, retest_ratio=1.02, pass_ratio=1.05, max_samples=20),
    "compile": Thresholds(regression_ratio=1.1, retest_ratio=1.2, pass_ratio=1.5, max_samples=20),
    "efficiency": Thresholds(regression_ratio=1.02, retest_ratio=1.3, pass_ratio=2.0, max_samples=16),
}


class RatioEstimate(NamedTuple):
    """An estimate of head / base, with its lower and upper confidence bounds."""

    ratio: float
    low: float
    high: float


def estimate_ratio(log_ratios: Sequence[float], alpha: float = 0.025) -> RatioEstimate:
    """Return the exponentiated trimmed mean of `log_ratios`. Each bound has the one-sided error rate `alpha`."""
    ratio = math.exp(stats.trim_mean(log_ratios, _TRIM_FRACTION))
    if len(log_ratios) < 2:
        return RatioEstimate(ratio, ratio, ratio)
    bounds = stats.mstats.trimmed_mean_ci(np.asarray(log_ratios), (_TRIM_FRACTION, _TRIM_FRACTION), alpha=2 * alpha)
    low, high = np.exp(np.clip(bounds, -50, 50)).tolist()
    return RatioEstimate(ratio, low, high)


def is_candidate(log_ratios: Sequence[float], thresholds: Thresholds) -> bool:
    """Return whether the screening samples in `log_ratios` are complete and failed to pass the check."""
    if len(log_ratios) < SCREENING_SAMPLES:
        return False
    return not _is_passing(log_ratios[:SCREENING_SAMPLES], thresholds, _SCREENING_ALPHA)


def classify_ratios(log_ratios: Sequence[float], thresholds: Thresholds, candidate_count: int) -> GateVerdict | None:
    """Return the verdict, or None if more samples are required.

    Args:
        log_ratios: All samples of one check so far, in the order in which they were taken.
        thresholds: The limits of that check.
        candidate_count: The number of candidate regressions in this stage of the run. The stage's error rate is split
            by Bonferroni over the candidates and their interim tests.
    """
    if len(log_ratios) < SCREENING_SAMPLES:
        return None
    if not is_candidate(log_ratios, thresholds):
        return "pass"
    if len(log_ratios) >= 2 * SCREENING_SAMPLES:
        interim_test_count = thresholds.max_samples - 2 * SCREENING_SAMPLES + 1
        alpha = _STAGE_ERROR_RATE / candidate_count / interim_test_count
        if estimate_ratio(log_ratios[SCREENING_SAMPLES:], alpha).low > thresholds.regression_ratio:
            return "regression"
    if len(log_ratios) >= thresholds.max_samples:
        return "pass" if estimate_ratio(log_ratios).high < thresholds.pass_ratio else "noisy"
    return "pass" if _is_passing(log_ratios, thresholds, _EARLY_PASS_ALPHA) else None


def classify_statuses(statuses: Sequence[str]) -> GateVerdict | None:
    """Return the verdict on the `statuses` of the head's fits, one per seed, or None if more seeds are required.

    R-hat occasionally exceeds its limit by chance, so a single fit never gives a regression.
    """
    counts = Counter(statuses)
    if counts["wrong"] > 1 or counts["unconverged"] - counts["ok"] >= _UNCONVERGED_MARGIN:
        return "regression"
    if counts["ok"] > counts["unconverged"] + 2 * counts["wrong"]:
        return "pass"
    return "noisy" if len(statuses) >= MAX_STATUS_SAMPLES else None


def _is_passing(log_ratios: Sequence[float], thresholds: Thresholds, alpha: float) -> bool:
    estimate = estimate_ratio(log_ratios, alpha)
    return estimate.ratio < thresholds.retest_ratio and estimate.high < thresholds.pass_ratio
