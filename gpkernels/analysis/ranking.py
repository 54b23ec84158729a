"""Confidence intervals over seeds, and the ranking of benchmark configurations by speed."""

from __future__ import annotations

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from gpkernels.measure.record import Record

MIN_SEEDS = 3
CONFIDENCE = 0.95


def group_records(records: Iterable[Record], key: Callable[[Record], Hashable]) -> list[list[Record]]:
    """Group `records` by `key`, in order of first appearance."""
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return list(groups.values())


def get_posterior_key(record: Record) -> Hashable:
    """Return a key that is equal for fits of the same posterior: the same model, data and arguments."""
    return record.model, record.data, json.dumps(record.args, sort_keys=True)


def get_comparison_key(record: Record) -> Hashable:
    """Return a key that is equal for fits that can be ranked together: same posterior, run length and machine kind."""
    run_length = record.chains, record.warmup, record.until_ess, None if record.until_ess else record.draws
    return get_posterior_key(record), run_length, tuple(record.report), record.machine_kind


@dataclass(frozen=True)
class SeedGroup:
    """The fits of one benchmark configuration, one per seed.

    A fit's score is its ESS/s or, with `until_ess`, the wall time in seconds to reach that ESS.
    """

    records: Sequence[Record]

    @property
    def is_timed_to_ess(self) -> bool:
        """Whether the scores are seconds, so that lower is better."""
        return self.records[0].until_ess is not None

    @property
    def scores(self) -> list[float]:
        """The score of each `ok` seed. Empty if any seed is `wrong`."""
        if any(record.status == "wrong" for record in self.records):
            return []
        ok_records = [record for record in self.records if record.status == "ok"]
        scores = (record.wall_seconds if self.is_timed_to_ess else record.ess_per_second for record in ok_records)
        return [score for score in scores if score]

    @property
    def score(self) -> float | None:
        """The geometric mean of `scores`, or None if there are none."""
        return statistics.geometric_mean(self.scores) if self.scores else None

    @property
    def speed(self) -> float:
        """`score`, or its reciprocal if it is in seconds, so that higher is faster. 0 if there is no score."""
        return math.exp(statistics.fmean(self._compute_log_speeds())) if self.scores else 0.0

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's t interval for `score`, computed on log scores. None with fewer than 2 scores."""
        if len(log_scores := [math.log(score) for score in self.scores]) < 2:
            return None
        from scipy import stats

        result: Any = stats.ttest_1samp(log_scores, 0.0)
        low, high = result.confidence_interval(CONFIDENCE)
        return math.exp(low), math.exp(high)

    def differs_from(self, other: SeedGroup, comparison_count: int) -> bool:
        """Return whether Welch's test on log speeds rejects equality, Bonferroni-corrected for `comparison_count`."""
        from scipy import stats

        result: Any = stats.ttest_ind(self._compute_log_speeds(), other._compute_log_speeds(), equal_var=False)
        return bool(result.pvalue < (1 - CONFIDENCE) / comparison_count)

    def _compute_log_speeds(self) -> list[float]:
        return [-math.log(score) if self.is_timed_to_ess else math.log(score) for score in self.scores]


def build_seed_groups(records: Iterable[Record]) -> list[SeedGroup]:
    """Group `records` by benchmark configuration. Of several records with the same seed, only the last is kept."""
    groups = group_records(records, attrgetter("form", "sampler", "device", "dtype", "dense_mass"))
    return [SeedGroup(list({record.seed: record for record in group}.values())) for group in groups]


def rank_seed_groups(seed_groups: Sequence[SeedGroup]) -> tuple[list[SeedGroup], list[SeedGroup]]:
    """Rank the `seed_groups` that have at least `MIN_SEEDS` scores.

    Returns:
        The fastest group with those that do not differ significantly from it, and the remaining groups. Both lists are
        sorted fastest first.
    """
    eligible = [group for group in seed_groups if len(group.scores) >= MIN_SEEDS]
    if not eligible:
        return [], []
    fastest, *others = sorted(eligible, key=lambda group: -group.speed)
    slower = [other for other in others if fastest.differs_from(other, len(others))]
    return [fastest, *(other for other in others if other not in slower)], slower
