"""`gpkernels gate`: compare a head revision with a base revision, and report regressions in speed or correctness.

`config` reads the benchmarks. `comparison` measures them in `worker` processes that run `probe`, until `statistics`
gives a verdict; with `--compile-only`, `counts` compares compiler counts instead. `findings` formats the result.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpkernels._io.git import Repository
from gpkernels.commands.gate import config, counts
from gpkernels.commands.gate.comparison import RevisionComparison
from gpkernels.commands.gate.findings import Finding, GateResult
from gpkernels.environments import checkouts
from gpkernels.errors import UsageError, compile_pattern
from gpkernels.measure import compile_only, process
from gpkernels.measure.compile_only.cards import CARDS

ACCEPT_TRAILER = "Gate-Accept"


def run_gate(
    repository: Repository,
    base_ref: str,
    head_ref: str | None = None,
    *,
    patterns: Sequence[str] = (),
    base_with: Sequence[str] = (),
    head_with: Sequence[str] = (),
    device: str = "cpu",
    dtype: str = "float64",
    card: str | None = None,
    log_progress: Callable[[str], None] = lambda _: None,
) -> GateResult:
    """Install two revisions, and compare them on the benchmarks that both declare.

    Args:
        repository: The repository that contains both revisions.
        base_ref: The revision to compare against.
        head_ref: The revision to check, or None for the working tree.
        patterns: Regular expressions that select benchmarks by name. The default selects all.
        base_with: Requirements that replace the base's pins.
        head_with: Requirements that replace the head's pins.
        device: "cpu" or "gpu".
        dtype: "float64" or "float32".
        card: A key of `CARDS`. If given, the benchmarks are only compiled for that GPU, and their counts are compared.
        log_progress: Called with a message before each step.

    Raises:
        UsageError: If a revision does not exist or does not build, no benchmark matches, or the GPU or its compiler is
            missing.
        WorkerError: If a worker process fails to start, crashes or times out.
    """
    # Reject a missing GPU or compiler before the slow installation.
    if card:
        compile_only.require_compiler(card)
    else:
        process.build_worker_environment(device, dtype)
    base_commit = repository.resolve_commit(base_ref)
    head_commit = None if head_ref is None else repository.resolve_commit(head_ref)
    accept_patterns = _read_accept_patterns(repository, base_commit, head_commit)
    with checkouts.check_out(repository, base_commit) as base, checkouts.check_out(repository, head_commit) as head:
        notes = []
        for path in config.CONFIG_FILE, checkouts.REQUIREMENTS_FILE:
            if checkouts.copy_missing_file(path, head, base):
                notes.append(f"{base.label} has no {path}, so it uses the file from {head.label}.")
        base_benchmarks = config.select_benchmarks(config.read_benchmarks(base), patterns)
        head_benchmarks = config.select_benchmarks(config.read_benchmarks(head), patterns)
        benchmarks = [benchmark for name, benchmark in head_benchmarks.items() if name in base_benchmarks]
        if not benchmarks:
            selection = f" and matches --bench {', '.join(map(repr, patterns))}" if patterns else ""
            raise UsageError(
                f"nothing to measure: no benchmark is in the {config.CONFIG_FILE} of both revisions{selection}"
            )
        for checkout, overrides in (base, base_with), (head, head_with):
            log_progress(f"Installing {checkout.label}")
            checkouts.install_checkout(checkout, device, overrides, compile_only=bool(card))
            if unpinned := ", ".join(checkout.find_unpinned_libraries()):
                notes.append(
                    f"{checkout.label} does not pin {unpinned}, so the gate cannot detect an upgrade's effect."
                )
        comparison = RevisionComparison(base, head, "cpu" if card else device, dtype, log_progress)
        differences = comparison.find_environment_differences()
        if card:
            notes.append(f"These are counts from XLA's compiler for an {CARDS[card].name}, not timings.")
            with comparison.start_workers() as workers:
                findings = list(counts.compare_revisions(workers, benchmarks, dtype, card, log_progress))
        else:
            findings = comparison.compare_timings([benchmark for benchmark in benchmarks if benchmark.kind != "fit"])
            findings += comparison.compare_fits([benchmark for benchmark in benchmarks if benchmark.kind == "fit"])
    return GateResult(
        base=" with ".join([base.label, *base_with]),
        head=" with ".join([head.label, *head_with]),
        findings=[_apply_accept_patterns(finding, accept_patterns) for finding in findings],
        new=[name for name in head_benchmarks if name not in base_benchmarks],
        gone=[name for name in base_benchmarks if name not in head_benchmarks],
        differences=differences,
        notes=notes,
    )


def measure_time_ratios(
    repository: Repository, anchor: str, commit: str, log_progress: Callable[[str], None]
) -> dict[str, float]:
    """Return, for each routine and gradient benchmark, its time at `commit` divided by its time at `anchor`."""
    result = run_gate(repository, anchor, commit, patterns=["^(core|gradient) "], log_progress=log_progress)
    return {
        finding.benchmark: finding.ratio for finding in result.findings if finding.check == "time" and finding.ratio
    }


def _read_accept_patterns(repository: Repository, base_commit: str, head_commit: str | None) -> list[re.Pattern[str]]:
    """Compile the `Gate-Accept` trailers of the commits after `base_commit`, up to `head_commit` or HEAD."""
    trailers = repository.run_git(
        "log", f"--format=%(trailers:key={ACCEPT_TRAILER},valueonly,unfold)", f"{base_commit}..{head_commit or 'HEAD'}"
    )
    return [compile_pattern(ACCEPT_TRAILER, line.strip()) for line in trailers.splitlines() if line.strip()]


def _apply_accept_patterns(finding: Finding, patterns: Sequence[re.Pattern[str]]) -> Finding:
    """Mark a regression or noisy `finding` as accepted if one of `patterns` matches it. A status is never accepted."""
    is_matched = any(pattern.search(f"{finding.benchmark} {finding.check}") for pattern in patterns)
    is_acceptable = finding.verdict in ("regression", "noisy") and finding.check != "status"
    return replace(finding, verdict="accepted") if is_matched and is_acceptable else finding
