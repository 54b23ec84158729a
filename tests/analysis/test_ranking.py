from dataclasses import replace

import numpy as np
import pytest

from gpkernels import Cell, Record, UsageError
from gpkernels.analysis import ranking
from gpkernels.commands import bench
from gpkernels.measure.fit import reference
from gpkernels.measure.run import FitResult
from gpkernels.output import tables


def build_records(sampler, scores, model="bikes", status="ok", **fields):
    cells = (Cell(model, sampler=sampler, seed=seed, **fields) for seed in range(len(scores)))
    return [
        Record.from_cell(cell, status=status, ess_per_second=score, wall_seconds=score)
        for cell, score in zip(cells, scores, strict=True)
    ]


def capture_table(capsys, records):
    tables.print_renderables(*tables.render_fits(records, {}))
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("numpyro", "blackjax", "verdict"),
    [
        ([100, 104, 98], [50, 52, 49], "Fastest: numpyro, 2.00× blackjax."),
        ([100, 130, 80], [90, 105, 95], "A tie: numpyro and blackjax"),
        ([100, 104], [50, 52], "No winner"),
    ],
)
def test_verdict_requires_three_seeds_and_a_significant_difference(capsys, numpyro, blackjax, verdict):
    assert verdict in capture_table(capsys, build_records("blackjax", blackjax) + build_records("numpyro", numpyro))


def test_verdict_ranks_by_seconds_with_until_ess(capsys):
    records = build_records("numpyro", [100, 104, 98], until_ess=500) + build_records(
        "blackjax", [50, 52, 49], until_ess=500
    )
    assert "Fastest: blackjax" in capture_table(capsys, records)


def test_rank_seed_groups_excludes_a_group_with_a_wrong_seed():
    *correct, last = build_records("pymc", [900, 901, 902, 903])
    assert len(ranking.rank_seed_groups(ranking.build_seed_groups([*correct, last]))[0]) == 1
    assert ranking.rank_seed_groups(ranking.build_seed_groups([*correct, replace(last, status="wrong")])) == ([], [])


def test_verdict_warns_of_missed_modes_without_a_reference(capsys):
    assert "A mode that every chain missed cannot be seen" in capture_table(capsys, build_records("pymc", [1]))


def test_interval_is_students_t_on_log_scores():
    half_width = 4.302653 * np.log(2) / np.sqrt(3)
    assert ranking.SeedGroup(build_records("pymc", [1, 2, 4])).interval == pytest.approx(
        2 * np.exp([-half_width, half_width])
    )


def test_render_fits_does_not_parse_names_as_markup(capsys):
    assert "[bold]a[/x].py:smile:" in capture_table(capsys, build_records("pymc", [1], model="[bold]a[/x].py:smile"))


@pytest.mark.parametrize(("shift", "disagreement_count"), [(0, 0), (0.3, 1)])
def test_bench_cross_checks_samplers_without_a_reference(shift, disagreement_count):
    run = bench.BenchRun([Cell("bikes")] * 2)
    for seed, sampler in enumerate(["numpyro", "blackjax"]):
        moments = reference.compute_moments({"x": np.random.default_rng(seed).normal(shift * seed, 1, (4, 1000))})
        run.finished[seed] = FitResult(build_records(sampler, [1])[0], moments.to_csv())
    assert (
        sum("numpyro and blackjax disagree: the mean of x" in text for text in run.find_disagreements().values())
        == disagreement_count
    )


def test_parse_argument_sweep_expands_values_and_rejects_invalid_input():
    assert bench.parse_argument_sweep(["n=10, 1e3", "kind=a,b"]) == [
        {"n": n, "kind": kind} for n in (10, 1e3) for kind in "ab"
    ]
    assert bench.parse_argument_sweep(["shape=[1,2]", "centred=false"]) == [{"shape": [1, 2], "centred": False}]
    for invalid_argument in "n", "n=", "n=1,000":
        with pytest.raises(UsageError):
            bench.parse_argument_sweep([invalid_argument])
