"""Measuring the base and the head revision repeatedly, until every check has a verdict."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from gpkernels.commands.gate import statistics
from gpkernels.commands.gate.config import Benchmark
from gpkernels.commands.gate.findings import Finding
from gpkernels.commands.gate.statistics import THRESHOLDS, GateVerdict
from gpkernels.commands.gate.worker import WorkerProcess, rotate_cpus_until_ready, start_worker
from gpkernels.environments.checkouts import Checkout
from gpkernels.measure import machine, process
from gpkernels.measure.timing import interleaving

_TIMING_BUDGET = interleaving.TimingBudget(seconds=1, min_rounds=8, max_rounds=60)  # seconds per revision
_MAX_LISTED_BENCHMARKS = 4  # in a progress message


class _BenchmarkError(Exception):
    """One benchmark raised an exception in a worker. The other benchmarks are still measured."""


class _FitPair(NamedTuple):
    """The two revisions' records for one seed. They are dicts, since each revision has its own `Record` fields."""

    base: dict[str, Any]
    head: dict[str, Any]


@dataclass
class _Check:
    """The samples of one metric of one benchmark. Once it has a verdict, its methods change nothing."""

    benchmark: Benchmark
    name: str
    log_ratios: list[float] = field(default_factory=list)
    verdict: GateVerdict | None = None
    detail: str = ""

    def add_ratio(self, ratio: float) -> None:
        if self.verdict is None:
            self.log_ratios.append(math.log(ratio))

    def set_verdict(self, verdict: GateVerdict | None, detail: str) -> None:
        if self.verdict is None:
            self.verdict, self.detail = verdict, detail

    def to_finding(self) -> Finding:
        ratio, low, high = statistics.estimate_ratio(self.log_ratios) if self.log_ratios else (None, None, None)
        samples = [math.exp(log_ratio) for log_ratio in self.log_ratios]
        return Finding(self.benchmark.name, self.name, self.verdict or "noisy", ratio, low, high, self.detail, samples)


type _CheckPair = tuple[_Check, _Check]


@dataclass
class RevisionComparison:
    """Two installed revisions, and the `device` and `dtype` with which both are measured."""

    base: Checkout
    head: Checkout
    device: str
    dtype: str
    log_progress: Callable[[str], None]

    @contextmanager
    def start_workers(self) -> Iterator[list[WorkerProcess]]:
        """Start a new process for each revision, and yield them as [base, head]."""
        with machine.restrict_to_one_cpu():  # so that the thread counts suit a worker's single CPU core
            settings = process.build_worker_environment(self.device, self.dtype)
        with start_worker(self.base, settings, 0) as base, start_worker(self.head, settings, 1) as head:
            yield [base, head]

    def find_environment_differences(self) -> dict[str, list[Any]]:
        """Return [base value, head value] for each library version and machine property that differs."""
        with self.start_workers() as workers:
            descriptions = _call_workers(workers, "describe_machine")
        base, head = (description.pop("libraries") | description for description in descriptions)
        return {name: [base.get(name), head.get(name)] for name in base | head if base.get(name) != head.get(name)}

    def compare_timings(self, benchmarks: Sequence[Benchmark]) -> list[Finding]:
        """Return the "time" and "compile" findings of `benchmarks`. Each new pair of processes adds one sample."""
        check_pairs = [(_Check(benchmark, "time"), _Check(benchmark, "compile")) for benchmark in benchmarks]
        checks = list(itertools.chain.from_iterable(check_pairs))
        for pair_number in itertools.count(1):
            if not (undecided := _select_undecided(check_pairs)):
                break
            self.log_progress(f"Process pair {pair_number}: {_format_benchmark_names(undecided)}")
            with self.start_workers() as workers:
                try:
                    _call_workers(workers, "initialize_jax")
                except _BenchmarkError as error:
                    raise process.WorkerError(str(error)) from error
                for time_check, compile_check in undecided:
                    with _record_failure(time_check, compile_check):
                        self._measure_timing(workers, time_check, compile_check, pair_number)
            _update_verdicts(checks)
        return [check.to_finding() for check in checks]

    def compare_fits(self, benchmarks: Sequence[Benchmark]) -> list[Finding]:
        """Return the "efficiency" and "status" findings of `benchmarks`. Each seed adds one sample.

        Neither depends on time, so the two revisions run concurrently, each on its own CPU core.
        """
        check_pairs = [(_Check(benchmark, "efficiency"), _Check(benchmark, "status")) for benchmark in benchmarks]
        fits_by_name: dict[str, list[_FitPair]] = {benchmark.name: [] for benchmark in benchmarks}
        for seed in itertools.count():
            if not (undecided := _select_undecided(check_pairs)):
                break
            self.log_progress(f"Seed {seed}: {_format_benchmark_names(undecided)}")
            with self.start_workers() as workers:
                for efficiency_check, status_check in undecided:
                    with _record_failure(efficiency_check, status_check):
                        arguments = self._build_arguments(status_check.benchmark) | {"seed": seed}
                        fits = fits_by_name[status_check.benchmark.name]
                        fits.append(_FitPair(*_call_workers(workers, "run_fit", arguments)))
                        self._update_fit_checks(fits, efficiency_check, status_check)
            _update_verdicts([efficiency_check for efficiency_check, _ in check_pairs])
        return [check.to_finding() for check in itertools.chain.from_iterable(check_pairs)]

    def _measure_timing(
        self, workers: Sequence[WorkerProcess], time_check: _Check, compile_check: _Check, pair_number: int
    ) -> None:
        """Compile and time one benchmark in both `workers`, and add a sample to each check."""
        # The order alternates between pairs of processes, but is fixed within a pair. A revision that ran twice in
        # succession would have warm caches, so the ratios would be bimodal and their median unstable.
        is_head_first = pair_number % 2 == 0
        request = "compile_workload", time_check.benchmark.kind, self._build_arguments(time_check.benchmark)
        if self.device == "gpu":  # XLA's autotuner runs timings on the GPU, which the workers share
            (base,), (head,) = _call_alternately(workers, request, is_head_first)
        else:
            for worker in workers:
                worker.send_request(*request)
            rotate_cpus_until_ready(workers)
            base, head = _receive_results(workers)
        for worker in workers:  # both are timed on the same CPU core, so that whatever slows it affects both
            worker.pin_to_cpu(pair_number)
        compile_check.add_ratio(head["compile"] / base["compile"])
        if time_check.verdict is not None:
            return

        def time_slower_revision(call_count: int) -> float:
            samples = _call_alternately(workers, ("time_calls", call_count), is_head_first)
            return max(sample["seconds"] for (sample,) in samples)

        call_count = interleaving.calibrate_call_count(time_slower_revision, max(base["seconds"], head["seconds"]))
        round_count = _TIMING_BUDGET.get_round_count(call_count * time_slower_revision(call_count))
        base_samples, head_samples = _call_alternately(workers, ("time_calls", call_count), is_head_first, round_count)
        if compile_count := sum(sample["compiles"] for sample in head_samples):
            # The count is exact, so it overrides any verdict from the samples. The time is mostly compilation, and is
            # not reported as a second regression.
            compile_check.verdict = "regression"
            compile_check.detail = f"recompiles: {compile_count} compiles within {call_count * round_count} timed calls"
            compile_check.log_ratios.clear()
            time_check.set_verdict("failed", "not timed, since it recompiles")
        else:
            rounds = zip(base_samples, head_samples, strict=True)
            time_check.add_ratio(median(head["seconds"] / base["seconds"] for base, head in rounds))

    def _update_fit_checks(self, fits: Sequence[_FitPair], efficiency_check: _Check, status_check: _Check) -> None:
        """Update both checks for the last of `fits`, which holds all seeds of one benchmark so far."""
        base, head = fits[-1]
        for checkout, record in (self.base, base), (self.head, head):
            if record["status"] == "failed":
                raise _BenchmarkError(f"{checkout.label}: {record['reason']}")
        head_statuses = [fit.head["status"] for fit in fits]
        status_check.set_verdict(statistics.classify_statuses(head_statuses), _summarize_statuses(fits))
        if status_check.verdict == "regression" and "wrong" in head_statuses:
            efficiency_check.log_ratios.clear()
            efficiency_check.set_verdict("failed", "not compared, since the draws are wrong")
        if fits_with_ess := [fit for fit in fits if fit.base["ess_bulk"] and fit.head["ess_bulk"]]:
            gradient_ratio, ess_ratio = (
                geometric_mean(fit.head[metric] / fit.base[metric] for fit in fits_with_ess)
                for metric in ("gradients", "ess_bulk")
            )
            efficiency_check.set_verdict(None, f"gradients {gradient_ratio:.2f}×, ESS {ess_ratio:.2f}×")
        if base["ess_bulk"] and head["ess_bulk"]:
            efficiency_check.add_ratio(head["gradients"] / head["ess_bulk"] / (base["gradients"] / base["ess_bulk"]))
            if efficiency_check.log_ratios == [0.0]:
                efficiency_check.set_verdict("pass", "the same draws")
        elif status_check.verdict == "regression" or len(fits) >= statistics.MAX_STATUS_SAMPLES:
            efficiency_check.set_verdict("failed", "some fits have no ESS")

    def _build_arguments(self, benchmark: Benchmark) -> dict[str, Any]:
        return benchmark.arguments | {"device": self.device, "dtype": self.dtype}


def _call_workers(workers: Sequence[WorkerProcess], *request: Any) -> list[Any]:
    """Run `request` in all `workers` concurrently, and return their results."""
    for worker in workers:
        worker.send_request(*request)
    return _receive_results(workers)


def _call_alternately(
    workers: Sequence[WorkerProcess], request: Sequence[Any], is_head_first: bool, round_count: int = 1
) -> list[list[Any]]:
    """Run `request` in one worker at a time, and return the results as [base's, head's], each indexed by round."""

    def call_worker(worker: WorkerProcess) -> Any:
        return _call_workers([worker], *request)[0]

    step = -1 if is_head_first else 1
    return interleaving.collect_samples([partial(call_worker, worker) for worker in workers[::step]], round_count)[
        ::step
    ]


def _receive_results(workers: Sequence[WorkerProcess]) -> list[Any]:
    # Every response is read before raising, so that none is left in a pipe for the next request.
    responses = [worker.receive_response() for worker in workers]
    for worker, response in zip(workers, responses, strict=True):
        if "error" in response:
            raise _BenchmarkError(f"{worker.checkout.label}: {response['error']}")
    return [response["result"] for response in responses]


@contextmanager
def _record_failure(*checks: _Check) -> Iterator[None]:
    """Catch a `_BenchmarkError`, and mark `checks` as failed with its message."""
    try:
        yield
    except _BenchmarkError as error:
        for check in checks:
            check.set_verdict("failed", str(error))


def _select_undecided(check_pairs: Sequence[_CheckPair]) -> list[_CheckPair]:
    return [pair for pair in check_pairs if any(check.verdict is None for check in pair)]


def _update_verdicts(checks: Sequence[_Check]) -> None:
    candidate_count = sum(statistics.is_candidate(check.log_ratios, THRESHOLDS[check.name]) for check in checks)
    for check in checks:
        verdict = statistics.classify_ratios(check.log_ratios, THRESHOLDS[check.name], candidate_count)
        check.set_verdict(verdict, check.detail)


def _format_benchmark_names(check_pairs: Sequence[_CheckPair]) -> str:
    if len(check_pairs) > _MAX_LISTED_BENCHMARKS:
        return f"{len(check_pairs)} benchmarks"
    return ", ".join(check.benchmark.name for check, _ in check_pairs)


def _summarize_statuses(fits: Sequence[_FitPair]) -> str:
    """Return a summary such as "2 wrong; was 2 ok: <the reason for the head's worst fit>"."""
    base_counts = Counter(fit.base["status"] for fit in fits)
    head_counts = Counter(fit.head["status"] for fit in fits)
    summary = _format_status_counts(head_counts)
    if base_counts != head_counts:
        summary += f"; was {_format_status_counts(base_counts)}"
    # Alphabetical order is also the order of severity: ok, unconverged, wrong.
    if reasons := [(fit.head["status"], fit.head["reason"]) for fit in fits if fit.head["reason"]]:
        summary += f": {max(reasons)[1]}"
    return summary


def _format_status_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts.items())
