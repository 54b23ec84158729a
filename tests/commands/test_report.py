import base64
import html
import io
import json
import re
import shutil
import subprocess

import pandas as pd
import pytest

import gpkernels
from gpkernels import Cell, Record, UsageError
from gpkernels.analysis.metrics import FIT_METRICS
from gpkernels.commands import report

MACHINE = {"host": "lab", "cpu": "EPYC", "cores": 2, "libraries": {"jax": "0.12.2"}}


def build_record(sampler="numpyro", seed=0, speed=100.0, **changes):
    fields = {"status": "ok", "wall_seconds": 1000 / speed, "compile_seconds": 1.0, "ess_per_second": speed}
    return Record.from_cell(Cell("bikes", sampler=sampler, seed=seed), **fields | {"machine": MACHINE} | changes)


def render_report(tmp_path, records):
    (tmp_path / "fits.jsonl").write_text("".join(f"{record.to_json()}\r\n\r\n" for record in records), "utf-8-sig")
    return report.write_report([tmp_path / "fits.jsonl"], tmp_path).read_text(encoding="utf-8")


def write_history(directory, commit_count):
    """Write results in asv's format. At the middle commit, JAX is upgraded and NumPyro's ESS/s halves."""
    axes = {"model": ["'bikes'"], "form": ["'tuned'"], "sampler": ["'numpyro'", "'blackjax'", "'pymc'"]}
    axes |= {"device": ["'cpu'"], "dtype": ["'float64'"]}
    names = "fits.Fits.track_ess_per_second", "fits.Fits.track_wall_time"
    (directory / "results" / "lab").mkdir(parents=True)
    benchmarks = {name: {"param_names": list(axes), "unit": "unit", "version": "1"} for name in names}
    (directory / "results" / "benchmarks.json").write_text(json.dumps(benchmarks | {"version": 2}))
    for index in range(commit_count):
        commit, is_upgraded = f"{index:02x}" * 20, index >= commit_count // 2
        stored = {"commit_hash": commit, "date": 1000 * index, "env_name": "env"}
        stored["result_columns"] = ["result", "params", "version"]
        stored["results"] = {
            name: [[50.0 if is_upgraded else 100.0, 80.0, None], list(axes.values()), "1"] for name in names
        }
        (directory / "results" / "lab" / f"{commit[:8]}-env.json").write_text(json.dumps(stored))
        (records_directory := directory / "records" / "lab" / f"{commit}-env").mkdir(parents=True)
        libraries = {"libraries": {"jax": "0.13.0" if is_upgraded else "0.12.2"}}
        (records_directory / "fit_bikes.json").write_text(build_record(machine=MACHINE | libraries).to_json())


def test_report_ranks_only_three_seeds_on_the_same_hardware(tmp_path):
    def build_seeds(sampler, speed, **changes):
        return [build_record(sampler, seed, speed + seed, **changes) for seed in range(3)]

    assert "Fastest: numpyro, 1.98× blackjax" in render_report(
        tmp_path, build_seeds("numpyro", 100) + build_seeds("blackjax", 50)
    )
    assert "Fastest" not in render_report(
        tmp_path, [build_record(speed=100.0 + n) for n in range(3)] + build_seeds("blackjax", 50)
    )
    on_other_machine = build_seeds("blackjax", 50, machine=MACHINE | {"cpu": "Xeon"})
    assert "Fastest" not in render_report(tmp_path, build_seeds("numpyro", 100) + on_other_machine)


def test_report_escapes_names_in_html_and_csv(tmp_path):
    text = render_report(
        tmp_path, [build_record(model=name) for name in ("<script>alert(1)</script>", "=1+1", r"$\frac$")]
    )
    assert "<script>" not in text
    assert "&lt;script&gt;alert(1)" in text
    table = pd.read_csv(io.BytesIO(base64.b64decode(re.search(r'text/csv;base64,([^"]+)', text)[1])))
    assert "'=1+1" in set(table.model)
    assert "=1+1" in set(gpkernels.results(tmp_path / "fits.jsonl").model)


@pytest.mark.parametrize("status", ["ok", "unconverged", "wrong"])
def test_results_reads_every_valid_metric_from_bench_output(tmp_path, status):
    counts = {"gradients": 800, "ess_bulk": 100.0, "peak_memory_bytes": 1, "peak_device_memory_bytes": 2}
    (tmp_path / "fits.jsonl").write_text(build_record(status=status, sampling_seconds=4.0, **counts).to_json())
    expected = {
        "ok": {metric.name for metric in FIT_METRICS},
        "unconverged": {"wall_time", "compile_time", "seconds_per_gradient", "peak_memory", "peak_device_memory"},
        "wrong": set(),
    }
    assert set(gpkernels.results(tmp_path / "fits.jsonl").metric) == {"not_ok", *expected[status]}


def test_report_plots_the_output_of_cores(tmp_path):
    row = {"name": "gram", "size": 256, "batch": 1, "width": 3, "device": "cpu", "dtype": "float64"}
    (path := tmp_path / "cores.jsonl").write_text(json.dumps(row | {"seconds": 0.5, "ratios": {"jax": 3.0}}))
    assert gpkernels.results(path).set_index("peer").value.to_dict() == {"gpkernels": 0.5, "jax": 1.5}
    assert 'alt="Routines on the CPU, float64"' in report.write_report([path], tmp_path).read_text(encoding="utf-8")


def test_report_marks_steps_and_upgrades_in_a_history(tmp_path):
    write_history(tmp_path, 12)
    speeds = gpkernels.results(tmp_path).query("metric == 'ess_per_second'")
    assert speeds.groupby("sampler").value.agg(list).to_dict() == {
        "blackjax": [80] * 12,
        "numpyro": [100] * 6 + [50] * 6,
    }
    text = html.unescape(report.write_report([tmp_path], tmp_path).read_text(encoding="utf-8"))
    for change in "jax 0.12.2 → 0.13.0", "bikes numpyro: ess per second 0.50×":
        assert f"<td>06060606</td><td></td><td>{change}</td>" in text


def test_results_names_an_empty_directory_or_truncated_file(tmp_path):
    with pytest.raises(UsageError, match=f"{tmp_path} holds no results"):
        gpkernels.results(tmp_path)
    write_history(tmp_path, 2)
    (path := tmp_path / "results" / "lab" / "01010101-env.json").write_text(path.read_text()[:50])
    with pytest.raises(UsageError, match=f"{path} is truncated"):
        gpkernels.results(tmp_path)


@pytest.mark.skipif(shutil.which("chromium") is None, reason="Chromium is not installed")
def test_report_opens_offline(tmp_path):
    write_history(tmp_path, 12)
    log_chart_count = "console.log('charts', [...document.images].filter(image => image.naturalWidth > 500).length)"
    path = report.write_report([tmp_path], tmp_path)
    path.write_text(path.read_text("utf-8") + f"<script>onload = () => {log_chart_count}</script>", "utf-8")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--disable-component-update"
    options = "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", f"--user-data-dir={tmp_path / 'user'}"
    command = ["chromium", *offline, *options, "--enable-logging=stderr", "--dump-dom", path.as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert re.findall(r':CONSOLE\S* "(.*)", source', result.stderr) == ["charts 2"]
