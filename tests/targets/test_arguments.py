"""Passing arrays to a user's model."""

import json

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import gpkernels
from gpkernels import Cell, Record, UsageError
from gpkernels.targets.arguments import bind_arguments


def regression(x, y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal()) * x, 1), obs=y)


@pytest.mark.parametrize("source", ["csv", "npz", "lists", "mixed"])
def test_load_fills_parameters_by_name(tmp_path, source):
    (tmp_path / "rows.csv").write_text("Y;X\n5;0\n4,5;1\n6;2\n")
    np.savez(tmp_path / "both.npz", x=[0, 1, 2], y=[5, 4.5, 6])
    np.savez(tmp_path / "x.npz", x=[0, 1, 2])
    options = {
        "csv": {"data": tmp_path / "rows.csv"},
        "npz": {"data": tmp_path / "both.npz"},
        "lists": {"args": {"x": [0, 1, 2], "y": [5, 4.5, 6]}},
        "mixed": {"data": tmp_path / "x.npz", "args": {"y": np.array([5, 4.5, 6])}},
    }[source]
    expected = stats.norm.logpdf([2, 5, 4.5, 6], [0, 0, 2, 4]).sum()
    np.testing.assert_allclose(gpkernels.load(regression, **options).log_joint({"slope": 2.0}), expected)


@pytest.mark.parametrize("function", [lambda data, n=1: None, lambda **options: None])
def test_bind_arguments_passes_the_path_as_data(function, tmp_path):
    assert bind_arguments(function, tmp_path / "rows.csv", {}) == {"data": str(tmp_path / "rows.csv")}


def test_bind_arguments_keeps_lists_that_the_function_declares():
    def model(widths: list[int], m=(4, 4), names=None): ...

    args = {"widths": [3, 4], "m": [5, 6], "names": ["a"]}
    assert {type(value) for value in bind_arguments(model, None, args).values()} == {list}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones(3)}, "has no column or array 'y', so regression observes nothing"),
        ({"x": [1, np.nan], "y": [1, 2]}, "missing values in x leave the log density undefined"),
        ({"x": [1, 2], "y": [1, np.nan]}, "missing values in y leave the log density undefined"),
        ({"x": np.ones(3), "y": np.ones(4)}, r"shapes are x \(3,\), y \(4,\)"),
        ({"x": np.ones(3), "y": np.ones((3, 1))}, r"'y' observes shape \(3, 1\) with a distribution of shape \(3,\)"),
    ],
)
def test_load_names_arrays_that_do_not_fit_the_model(tmp_path, arrays, message):
    np.savez(tmp_path / "arrays.npz", **arrays)
    with pytest.raises(UsageError, match=message):
        gpkernels.load(regression, data=tmp_path / "arrays.npz")


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, lambda array: {"inner": array}])
def test_long_arguments_are_stored_as_short_distinct_text(convert):
    first, second = np.zeros(5000), np.zeros(5000)
    second[2500] = 1  # where NumPy's repr elides
    cells = [Cell("model.py:f", args={"x": convert(array)}) for array in (first, first.copy(), second)]
    titles = [Record.from_json(Record.from_cell(cell, status="ok").to_json()).title for cell in cells]
    for texts in titles, [cell.default_reference_path.name for cell in cells]:
        assert texts[0] == texts[1] != texts[2]
        assert "5000" in texts[0]
        assert len(texts[0]) < 90


def test_bench_samples_the_conjugate_posterior_of_a_csv_file(cli, tmp_path):
    (tmp_path / "model.py").write_text(
        "import numpyro\nfrom numpyro.distributions import Normal\n"
        "def model(x, y=None):\n"
        "    numpyro.sample('y', Normal(numpyro.sample('mu', Normal()), 1).expand(x.shape), obs=y)\n"
    )
    (tmp_path / "rows.csv").write_text("x,y\n0,5\n1,5\n2,5\n")
    (tmp_path / "exact.csv").write_text("name,index,scale,mean,sd,mcse_mean,mcse_sd\nmu,,linear,3.75,0.5,0,0\n")
    options = "--data=rows.csv", "--reference=exact.csv", "--sampler=numpyro", "--budget=5", "--json"
    record = json.loads(cli("bench", "model.py:model", *options, cwd=tmp_path).stdout)
    assert (record["status"], record["reference"]) == ("ok", True)
    assert record["notes"] == ["budget has no effect without until_ess"]
