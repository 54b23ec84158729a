"""The result of a fit. This is a stored format: add fields with defaults, and never rename or drop one."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from gpkernels.errors import UsageError
from gpkernels.measure.cell import Cell
from gpkernels.targets.spec import abbreviate_argument

SCHEMA = 1

type Status = Literal["ok", "unconverged", "wrong", "failed"]


@dataclass(frozen=True, kw_only=True)
class Record:
    """The configuration, metrics and status of one fit.

    The fields from `model` to `chain_method` describe the configuration as it ran, as in `Cell`. Times are in seconds,
    and memory is in bytes. A metric is None if it was not measured or is not valid, such as `ess_per_second` for a
    `wrong` fit. `status` is `"ok"`, `"unconverged"`, `"wrong"` or `"failed"`, and `reason` gives the cause of any but
    the first. docs/measuring.md defines each metric.
    """

    schema: int = SCHEMA
    model: str
    form: str
    sampler: str
    device: str
    dtype: str
    seed: int
    chains: int
    warmup: int
    draws: int
    data: str | None = None
    args: dict[str, Any] = field(default_factory=dict)
    report: list[str] = field(default_factory=list)
    target_accept: float | None = None
    max_tree_depth: int | None = None
    dense_mass: bool = False
    until_ess: int | None = None
    chain_method: str | None = None
    superchains: int | None = None
    wrapped: bool = False
    blas_threads: int | None = None

    wall_seconds: float | None = None
    setup_seconds: float | None = None
    compile_seconds: float | None = None
    trace_seconds: float | None = None
    warmup_seconds: float | None = None
    sampling_seconds: float | None = None
    transfer_seconds: float | None = None
    peak_memory_bytes: int | None = None
    peak_device_memory_bytes: int | None = None
    gradients: int | None = None
    divergences: int | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None
    rhat: float | None = None
    ess_per_second: float | None = None
    cpu_contention: float | None = None

    status: Status
    reason: str | None = None
    advice: str | None = None
    reference: bool = False
    notes: list[str] = field(default_factory=list)
    machine: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_cell(cls, cell: Cell, **results: Any) -> Record:
        """Build the record of a fit.

        Args:
            cell: The configuration that was fitted.
            **results: The other fields, including `status`. They override `cell`, and non-finite floats become None.

        Returns:
            A record that can be serialized as JSON.
        """
        configuration = {name: getattr(cell, name) for name in _FIELD_NAMES & vars(cell).keys() - {"reference"}} | {
            "model": cell.model_name,
            "form": cell.form_name,
            "data": None if cell.data is None else str(cell.data),
            "args": {name: _to_json_value(abbreviate_argument(value)) for name, value in cell.args.items()},
            "report": list(cell.report),
        }
        finite_results = {name: None if _is_not_finite(value) else value for name, value in results.items()}
        values: dict[str, Any] = configuration | finite_results
        return cls(**values)

    @classmethod
    def from_json(cls, text: str) -> Record:
        """Parse a record, as `from_dict` does.

        Args:
            text: The output of `to_json`, or one line of `gpkernels bench --json`.

        Returns:
            The stored record.

        Raises:
            UsageError: The record's schema is newer than this version supports.
        """
        return cls.from_dict(json.loads(text))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Record:
        """Build a record from its stored fields.

        Args:
            stored: The output of `to_dict`. Unknown keys are ignored, and missing optional ones take their defaults.

        Returns:
            The stored record.

        Raises:
            UsageError: The record's schema is newer than this version supports.
        """
        if stored["schema"] > SCHEMA:
            raise UsageError(
                f"a record of schema {stored['schema']} needs a newer gpkernels: this one reads <= {SCHEMA}"
            )
        return cls(**{name: value for name, value in stored.items() if name in _FIELD_NAMES})

    def to_dict(self) -> dict[str, Any]:
        """Return a deep copy of the fields, by name."""
        return asdict(self)

    def to_json(self) -> str:
        """Return the fields as one line of JSON."""
        return json.dumps(self.to_dict(), allow_nan=False, default=int)

    @property
    def title(self) -> str:
        """The name of the posterior: the model with its arguments and data."""
        words = self.model, *(f"{name}={value}" for name, value in self.args.items())
        return " ".join(words) + (f" on {self.data}" if self.data else "")

    @property
    def machine_kind(self) -> str:
        """The CPU model, core count and GPU. Timings are comparable only between records with equal values."""
        cores = self.machine.get("cores")
        unit = "core" if cores == 1 else "cores"
        kind = f"{cores} {unit} of {self.machine.get('cpu')}" if cores else "an unknown machine"
        return kind + (f" with {self.machine['gpu']}" if self.machine.get("gpu") else "")

    @property
    def seconds_per_1000_ess(self) -> float | None:
        """The wall time per 1,000 effective draws: 1000 / `ess_per_second`."""
        return _divide(1000, self.ess_per_second)

    @property
    def gradients_per_ess(self) -> float | None:
        """The gradient evaluations per effective draw: `gradients` / `ess_bulk`."""
        return _divide(self.gradients, self.ess_bulk)

    @property
    def seconds_per_gradient(self) -> float | None:
        """The sampling time divided by the gradient count of all chains. It includes the sampler's overhead."""
        return _divide(self.sampling_seconds, self.gradients)


_FIELD_NAMES = {entry.name for entry in fields(Record)}


def _divide(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator is not None and denominator else None


def _is_not_finite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _to_json_value(value: Any) -> Any:
    return value if isinstance(value, str | int | float | None) and not _is_not_finite(value) else repr(value)
