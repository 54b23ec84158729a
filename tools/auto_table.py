"""Measure the automatic form against the model as written, and print the tables of docs/automatic.md.

Usage: auto_table.py [MODEL...]

Each MODEL is a name in `ROWS`. Its fits that docs/records/automatic.jsonl lacks are measured and appended, so a run can
be resumed. Run it on one CPU core of an idle machine, from the repository's root.
"""

import json
import statistics
import sys
from pathlib import Path

import gpkernels
from gpkernels import Cell, Record
from gpkernels.output.tables import format_number

RECORDS = Path("docs/records/automatic.jsonl")
_TUNING = "poisson_series poisson_series_pymc binomial_field binomial_field_pymc heteroscedastic"
_HELD_OUT = (
    "classifier sales sensor stores latent_counts robust_volume proportions waiting_times marginal_gp "
    "independent_regression"
)
ROWS = (
    {name: f"tools/auto_models/tuning.py:{name}" for name in _TUNING.split()}
    | {"bikes": "bikes"}
    | {name: f"tools/auto_models/held_out.py:{name}" for name in _HELD_OUT.split()}
)
_PYMC_MODELS = "poisson_series_pymc", "binomial_field_pymc", "sales", "proportions"
_SEEDS = range(3)
_MAX_REPEATED_SECONDS = 45  # a slower baseline is run with one seed


def read_records(model: str, is_auto: bool) -> list[Record]:
    records = map(Record.from_json, RECORDS.read_text().splitlines())
    return [record for record in records if record.model == model and (record.form == "auto") == is_auto]


def measure_row(name: str) -> None:
    """Alternate the two forms seed by seed. For a built-in model, the baseline is the hand-tuned form."""
    for seed in _SEEDS:
        for form in "auto", "tuned":
            done = read_records(ROWS[name], form == "auto")
            is_slow = form != "auto" and any((each.wall_seconds or 0) > _MAX_REPEATED_SECONDS for each in done)
            if len(done) == seed and not is_slow:
                cell = Cell(ROWS[name], form, "pymc" if name in _PYMC_MODELS else "numpyro", seed=seed)
                stored = gpkernels.run(cell).to_dict()
                del stored["machine"]["host"]
                with RECORDS.open("a") as file:
                    print(json.dumps(stored), file=file)


def format_row(name: str) -> str:
    """Return geometric means over the seeds. A fit counts with the ESS that it got, whatever its status."""
    forms = [[record.to_dict() for record in read_records(ROWS[name], is_auto)] for is_auto in (False, True)]

    def compute_means(numerator: str, denominator: str | None = None) -> list[float]:
        return [
            statistics.geometric_mean(each[numerator] / each.get(denominator, 1) for each in form) for form in forms
        ]

    speeds = compute_means("ess_bulk", "wall_seconds")
    columns = compute_means("gradients", "ess_bulk"), compute_means("wall_seconds"), speeds
    statuses = (f"{sum(each['status'] == 'ok' for each in form)}/{len(form)}" for form in forms)
    words = forms[1][0]["notes"][0].split()
    cells = [f"`{name}`", words[1] if words[0] == "whitened" else "none", " → ".join(statuses)]
    cells += [" → ".join(map(format_number, column)) for column in columns]
    return f"| {' | '.join(cells)} | {format_number(speeds[1] / speeds[0])}× |"


if __name__ == "__main__":
    for name in sys.argv[1:]:
        measure_row(name)
    print("| model | weights whitened | `ok` fits | gradients per ESS | wall s | ESS/s | gain |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    print(
        *(format_row(name) for name, model in ROWS.items() if all(read_records(model, each) for each in (False, True))),
        sep="\n",
    )
