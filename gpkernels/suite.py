"""The functions that asv suites call from `setup`.

asv runs the current suites against each old commit's package, so these names and arguments must not change.

asv starts one process per metric, saves nothing until all benchmarks of a commit (a round) have run, and overwrites a
result with NaN when its benchmark is skipped. So each measurement is made once, written to a cache file as soon as it
ends, and read from there for each of its metrics.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpkernels import models, samplers
from gpkernels._io.files import write_text_atomically
from gpkernels.analysis.formats import classify_measurement
from gpkernels.errors import Skip
from gpkernels.measure import machine, process
from gpkernels.measure.cell import Cell
from gpkernels.measure.machine.contention import ContentionMeter, describe_contention
from gpkernels.measure.record import Record
from gpkernels.measure.run import run
from gpkernels.measure.workloads import OWN_IMPLEMENTATION, ROUTINE_PEERS, Core, Density
from gpkernels.targets.spec import FunctionPath

FULL_TIER_VARIABLE = "GPKERNELS_FULL"  # 1 enables the full tier
CACHE_DIRECTORY_VARIABLE = "GPKERNELS_ROUND"  # `track` sets it to a directory that persists after an interruption
PROGRESS_FILE = "progress.jsonl"  # in the cache directory
RECORDS_DIRECTORY = Path(".asv", "records")
_TIMEOUT_SECONDS = 3600
_MAX_ATTEMPTS = 2

type _Measurement = dict[str, Any]


def fit(model: str, form: str, sampler: str, device: str, dtype: str, *, full: bool = False, **settings: Any) -> Record:
    """Measure one fit, or return its cached record.

    Args:
        model: A built-in model's name, or `path/to/file.py:function` relative to the repository root.
        form: The model's form, such as "tuned" or "plain".
        sampler: A sampler's name, as in `gpkernels list`.
        device: "cpu" or "gpu".
        dtype: "float64" or "float32".
        full: Whether the fit is in the full tier. It is then measured only if `GPKERNELS_FULL=1`. Otherwise the record
            that an earlier run stored for this commit and machine is returned.
        **settings: Further fields of `gpkernels.Cell`, such as `draws`.

    Returns:
        The fit's record, whatever its status.

    Raises:
        Skip: If the commit lacks `model` or `sampler`, if there is no GPU for `device`, or if the full tier is disabled
            and no record is stored.
        UsageError: If an argument is invalid.
        RuntimeError: If CPU contention exceeded its limit in every attempt.
    """
    _skip_if_missing(model, exists=_has_model(model))
    _skip_if_missing(sampler, exists=sampler in samplers.SAMPLERS)
    key = "fit", model, form, sampler, device, dtype, *_format_settings(settings)
    cell = Cell(model, form, sampler, device, dtype, **settings)
    return Record.from_dict(_load_or_measure(key, device, full, lambda: run(cell).to_dict()))


def speed(record: Record, figure: str, *, converged: bool = True) -> float:
    """Return one metric of a fit as asv stores it.

    Args:
        record: The result of `fit`.
        figure: The metric, as the name of a `Record` attribute such as "wall_seconds".
        converged: Whether the metric is valid only for a fit with status `ok`.

    Returns:
        The value, or NaN if the sampler cannot report it or if it requires convergence and the fit is `unconverged`.

    Raises:
        RuntimeError: If the fit's status is `wrong` or `failed`, so that asv marks the benchmark as failed.
    """
    if record.status in ("wrong", "failed"):
        raise RuntimeError(f"{record.status}: {record.reason}")
    value = getattr(record, figure)
    return float("nan") if value is None or (converged and record.status != "ok") else value


def core(name: str, size: int, batch: int, width: int, device: str, dtype: str) -> dict[str, Any]:
    """Time one numerical routine, or return its cached timing.

    Args:
        name: The routine's name, as in `gpkernels list`.
        size: The matrix size or number of points.
        batch: The number of problems per call.
        width: The number of input columns, basis functions or outputs, as in `gpkernels.Core`.
        device: "cpu" or "gpu".
        dtype: "float64" or "float32".

    Returns:
        Samples of the seconds per call, in the format that an asv `track_` benchmark returns.

    Raises:
        Skip: If the commit lacks the routine, or if there is no GPU for `device`.
        UsageError: If an argument is invalid.
        RuntimeError: If the worker process failed, or CPU contention exceeded its limit in every attempt.
    """
    _skip_if_missing(name, exists=name in ROUTINE_PEERS)
    key = "core", name, size, batch, width, device, dtype
    timing = _time_workload(key, "time_routine", Core(name, size, batch, width, device, dtype))
    return _to_asv_samples(timing["seconds"])


def density(model: str, form: str, chains: int, device: str, dtype: str, **inputs: Any) -> dict[str, Any]:
    """Time a model's log density and its gradient, or return their cached timings.

    Args:
        model: A built-in model's name, or `path/to/file.py:function` relative to the repository root.
        form: The model's form. "pymc" selects the native PyMC model.
        chains: The number of points evaluated per call, under `vmap` if it exceeds 1.
        device: "cpu" or "gpu".
        dtype: "float64" or "float32".
        **inputs: Further fields of `gpkernels.Density`, such as `args` and `data`.

    Returns:
        Under "log_density" and "gradient", samples of the seconds per call in asv's format. Under "compile", the
        gradient's compile time in seconds.

    Raises:
        Skip: If the commit lacks `model`, or if there is no GPU for `device`.
        UsageError: If an argument is invalid.
        RuntimeError: If the worker process failed, or CPU contention exceeded its limit in every attempt.
    """
    _skip_if_missing(model, exists=_has_model(model))
    key = "density", model, form, chains, device, dtype, *_format_settings(inputs)
    timings = _time_workload(key, "time_density", Density(model, form, chains, device=device, dtype=dtype, **inputs))
    return timings | {name: _to_asv_samples(timings[name]) for name in ("log_density", "gradient")}


def race(name: str, size: int, batch: int, width: int, peer: str, device: str, dtype: str) -> dict[str, Any]:
    """Run a peer comparison: time a routine interleaved with other libraries' implementations of it.

    One measurement serves every `peer`. It is in the full tier.

    Args:
        name: The routine's name, as in `gpkernels list`.
        size: The matrix size or number of points.
        batch: The number of problems per call.
        width: The number of input columns, basis functions or outputs, as in `gpkernels.Core`.
        peer: The library whose result is returned, or "gpkernels".
        device: "cpu" or "gpu".
        dtype: "float64" or "float32".

    Returns:
        Under "seconds", samples of the peer's seconds per call in asv's format. Under "ratio", the peer's time divided
        by that of gpkernels.

    Raises:
        Skip: If `peer` does not implement the routine, if there is no GPU for `device`, or if the full tier is disabled
            and no result is stored.
        UsageError: If an argument is invalid.
        RuntimeError: If the worker process failed, or CPU contention exceeded its limit in every attempt.
    """
    _skip_if_missing(f"{peer}'s {name}", exists=peer == OWN_IMPLEMENTATION or peer in ROUTINE_PEERS.get(name, ()))
    key = "race", name, size, batch, width, device, dtype
    timing = _time_workload(key, "compare_with_peers", Core(name, size, batch, width, device, dtype), full=True)[peer]
    return timing | {"seconds": _to_asv_samples(timing["seconds"])}


def _get_checkout_directory() -> Path:
    """Return the directory with the measured commit's files, against which a user's model paths are resolved."""
    path = Path(os.environ.get("ASV_ENV_DIR", "."), "project")
    return path if "ASV_ENV_DIR" in os.environ and path.is_dir() else Path(os.environ.get("ASV_CONF_DIR", "."))


def _has_model(model: str) -> bool:
    if function_path := FunctionPath.parse(model):
        return (_get_checkout_directory() / function_path.file).is_file()
    return model in models.MODELS


def _format_settings(settings: dict[str, Any]) -> list[str]:
    return [f"{name}={value}" for name, value in sorted(settings.items())]


def _to_asv_samples(seconds: list[float]) -> dict[str, Any]:
    return {"samples": seconds, "number": 1}


def _skip_if_missing(name: str, *, exists: bool) -> None:
    if not exists:
        raise Skip(f"this commit has no {name}")


def _time_workload(key: tuple[Any, ...], function_name: str, workload: Core | Density, full: bool = False) -> Any:
    """Return the result of the timer module's `function_name(workload)`, from a subprocess or from the cache."""

    def measure() -> _Measurement:
        settings = process.build_worker_environment(workload.device, workload.dtype)
        try:
            return process.call_in_subprocess(
                f"gpkernels.measure.timing.timer:{function_name}", workload, settings=settings, timeout=_TIMEOUT_SECONDS
            )
        except process.WorkerError as error:
            return _build_error_result(str(error))

    return _load_or_measure(key, workload.device, full, measure)


def _load_or_measure(key: tuple[Any, ...], device: str, full: bool, measure: Callable[[], _Measurement]) -> Any:
    """Return the measurement cached under `key`, calling `measure` first if this round has not made it."""
    if device == "gpu" and not machine.may_have_gpu():
        raise Skip("there is no GPU")
    commit, description = os.environ.get("ASV_COMMIT"), " ".join(map(str, key))
    relative_path = Path(
        machine.get_machine_id(),
        f"{commit or 'uncommitted'}-{os.environ.get('ASV_ENV_NAME', '')}",
        quote(description, safe=" =").replace(" ", "_") + ".json",
    )
    # Without `track`, the cache is the working directory, which asv creates for one round of a suite and then deletes.
    cache_path = Path(os.environ.get(CACHE_DIRECTORY_VARIABLE, "."), relative_path)
    record_path = Path(os.environ.get("ASV_CONF_DIR", "."), RECORDS_DIRECTORY, relative_path)
    if cache_path.exists():
        return _read_measurement(cache_path)
    if full and os.environ.get(FULL_TIER_VARIABLE, "0") in ("", "0"):
        if commit and record_path.exists():
            return _read_measurement(record_path)
        raise Skip(f"this benchmark is in the full tier: set {FULL_TIER_VARIABLE}=1")

    start_time, label = time.monotonic(), f"{(commit or '')[:8]} {description}"
    _write_progress_event({"started": label})
    with chdir(_get_checkout_directory()):
        measurement, contention = _measure_with_retry(measure)
    if contention:
        measurement = _build_error_result(f"not stored, since {contention}, in {_MAX_ATTEMPTS} attempts")
    text = json.dumps(measurement, default=int)  # a record can hold NumPy integers
    if not contention:
        write_text_atomically(record_path, text)
    write_text_atomically(cache_path, text)
    seconds = time.monotonic() - start_time
    _write_progress_event({"finished": label, "seconds": seconds, "status": measurement.get("status")})
    return _read_measurement(cache_path)


def _measure_with_retry(measure: Callable[[], _Measurement]) -> tuple[_Measurement, str | None]:
    """Return the last attempt's result and, if every attempt exceeded the contention limit, a description of that."""
    measurement, contention = {}, None
    for _ in range(_MAX_ATTEMPTS):
        # `Record.cpu_contention` cannot replace this meter. A timing has no record, and the record of a fit that timed
        # out has no contention, although contention can cause the timeout.
        meter = ContentionMeter()
        measurement = measure()
        if not (contention := describe_contention(meter.measure())):
            break
    return measurement, contention


def _build_error_result(reason: str) -> _Measurement:
    return {"status": "failed", "reason": reason}


def _read_measurement(path: Path) -> _Measurement:
    """Return the measurement in `path`. If it is an error, raise RuntimeError so that asv stores no value."""
    measurement = json.loads(path.read_text(encoding="utf-8"))
    if classify_measurement(measurement) == "error":
        raise RuntimeError(measurement["reason"])
    return measurement


def _write_progress_event(event: dict[str, Any]) -> None:
    """Append `event` to the file that `track` polls. asv buffers whatever a benchmark prints."""
    if CACHE_DIRECTORY_VARIABLE in os.environ:
        with Path(os.environ[CACHE_DIRECTORY_VARIABLE], PROGRESS_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")
