"""Measure the gate's error rates, by running it on edits of HEAD in a temporary clone. See docs/gate.md."""

import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from gpkernels._io.git import Repository
from gpkernels.commands.gate.statistics import SCREENING_SAMPLES, THRESHOLDS, classify_ratios, is_candidate
from gpkernels.errors import require_choice
from gpkernels.measure import launcher


class Edit(NamedTuple):
    """A text substitution in `file`. In `replacement`, `{amount}` stands for the value of `--amount`."""

    file: str
    original: str
    replacement: str


ROOT = Path(__file__).parents[1]
STAGE_CHECKS = ("time", "compile"), ("efficiency",)
BUSY_PROGRAM = "from gpkernels.measure import launcher\nlauncher.stop_with_parent()\nwhile True: pass"
BIKES_FILE = "gpkernels/models/bikes/varying_slopes.py"
LIKELIHOOD_LINE = '    numpyro.sample("y", dist.StudentT('
# Every trial also applies "harmless", which changes the compiled program and the rounding of every whitened model.
EDITS = {
    "harmless": Edit("gpkernels/whiten.py", "(u - z) * (u + z)", "(u * u - z * z)"),
    "slower": Edit(
        BIKES_FILE,
        LIKELIHOOD_LINE,
        "    mean = mean.at[:{amount}].add(1e-300 * jnp.sin(mean[:{amount}]))\n" + LIKELIHOOD_LINE,
    ),
    "compile": Edit(
        BIKES_FILE,
        LIKELIHOOD_LINE,
        "    idle = lambda x: sum(jnp.sin(x[k:] * k).sum() for k in range({amount}))\n"
        "    mean += jax.lax.cond(p.sigma < 0, idle, lambda x: 0 * x[0], mean)\n" + LIKELIHOOD_LINE,
    ),
    "callback": Edit(
        BIKES_FILE, LIKELIHOOD_LINE, "    jax.debug.callback(lambda _: None, mean[0])\n" + LIKELIHOOD_LINE
    ),
    "launches": Edit(
        BIKES_FILE,
        LIKELIHOOD_LINE,
        "    for _ in range({amount}):\n"
        "        mean += 1e-300 * jax.lax.optimization_barrier(jnp.sin(jax.lax.stop_gradient(mean)))\n"
        + LIKELIHOOD_LINE,
    ),
    "efficiency": Edit("gpkernels/models/posteriordb.py", '"sigma"),\n)', '"sigma"), target_accept=1 - 1 / {amount})'),
}
app = typer.Typer(add_completion=False)


@app.command("run")
def run_trials(
    edit: str,
    log: Path,
    *,
    runs: int = 1,
    amount: Annotated[int, typer.Option(help="The size of the injected fault.")] = 100,
    busy: Annotated[bool, typer.Option(help="Run a CPU-bound process at the same time as the gate.")] = False,
    bench: str = ".",
    compile_only: Annotated[bool, typer.Option(help="Compare counts from the GPU compiler.")] = False,
) -> None:
    """Run the gate on EDIT, and append each result to LOG as a line of JSON."""
    require_choice("edit", edit, EDITS)
    trial = f"{edit} {amount}" if "{amount}" in EDITS[edit].replacement else edit
    trial += f", --bench '{bench}'"
    if busy:
        trial += ", busy"
    command = [sys.executable, "-P", "-m", "gpkernels", "gate", "HEAD", "--json", "--bench", bench]
    if compile_only:
        trial += ", compile-only"
        command += ["--device", "gpu", "--compile-only"]
    cpu_load = launcher.start_process([sys.executable, "-c", BUSY_PROGRAM]) if busy else nullcontext()
    with tempfile.TemporaryDirectory() as clone_directory, cpu_load:
        Repository(ROOT).run_git("clone", ".", clone_directory)
        for file, original, replacement in {EDITS["harmless"], EDITS[edit]}:
            path = Path(clone_directory, file)
            source = path.read_text()
            if original not in source:
                sys.exit(f"expected {file} to contain {original!r}: update EDITS")
            path.write_text(source.replace(original, replacement.format(amount=amount)))
        for _ in range(runs):
            start_time = perf_counter()
            output = subprocess.run(command, cwd=clone_directory, stdout=subprocess.PIPE, check=False).stdout
            result = {"trial": trial, "seconds": perf_counter() - start_time} | json.loads(output)
            with log.open("a") as log_file:
                print(json.dumps(result), file=log_file)


@app.command("count")
def count_verdicts(log: Path) -> None:
    """Print the verdict counts and median duration of each trial in LOG, and the checks that did not pass."""
    results_by_trial = defaultdict(list)
    for result in _read_log(log):
        results_by_trial[result["trial"]].append(result)
    for trial, results in results_by_trial.items():
        seconds = np.median([result["seconds"] for result in results])
        print(f"{trial}: {dict(Counter(result['verdict'] for result in results))}, {seconds:.0f} s")
        ratios_by_key = defaultdict(list)
        for finding in (finding for result in results for finding in result["findings"]):
            if finding["verdict"] != "pass":
                key = finding["benchmark"], finding["check"], finding["verdict"]
                ratios_by_key[key].append(finding["ratio"] or np.nan)
        for key, ratios in ratios_by_key.items():
            print(f"    {len(ratios)} × {' '.join(key)}, at {np.median(ratios):.3f}")


@app.command("resample")
def resample_gates(log: Path, runs: int = 1000) -> None:
    """Simulate whole gate runs by resampling each check's samples from the harmless trials in LOG."""
    samples_by_check, benchmarks_by_check = defaultdict(list), defaultdict(set)
    harmless_results = [result for result in _read_log(log) if result["trial"].startswith("harmless")]
    for finding in (finding for result in harmless_results for finding in result["findings"]):
        if finding["check"] in THRESHOLDS:
            samples_by_check[finding["check"]] += np.log(finding["samples"]).tolist()
            benchmarks_by_check[finding["check"]].add(finding["benchmark"])
    for check, samples in samples_by_check.items():
        benchmark_count = len(benchmarks_by_check[check])
        print(f"{check}: {len(samples)} samples of {benchmark_count} benchmarks, sd {np.std(samples):.1%}")
    rng, verdict_counts = np.random.default_rng(0), Counter()
    stages = [[check for check in stage for _ in benchmarks_by_check[check]] for stage in STAGE_CHECKS]
    for _ in range(runs):
        verdicts = {verdict for checks in stages for verdict in _simulate_stage(checks, samples_by_check, rng)}
        verdict_counts[next((verdict for verdict in ("regression", "noisy") if verdict in verdicts), "pass")] += 1
    print(dict(verdict_counts))


def _simulate_stage(
    checks: list[str], samples_by_check: dict[str, list[float]], rng: np.random.Generator
) -> Iterator[str]:
    """Screen `checks` with resampled log ratios, and yield the final verdict of each candidate regression."""
    screened = [(check, rng.choice(samples_by_check[check], SCREENING_SAMPLES).tolist()) for check in checks]
    candidates = [(check, log_ratios) for check, log_ratios in screened if is_candidate(log_ratios, THRESHOLDS[check])]
    for check, log_ratios in candidates:
        while (verdict := classify_ratios(log_ratios, THRESHOLDS[check], len(candidates))) is None:
            log_ratios.append(rng.choice(samples_by_check[check]))
        yield verdict


def _read_log(log: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in log.read_text().splitlines()]


if __name__ == "__main__":
    app()
